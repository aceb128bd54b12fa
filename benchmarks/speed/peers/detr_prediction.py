"""transformers' pipeline over a folder. It prints each image's boxes under the names that zoo uses."""

import argparse
import json
from pathlib import Path

from transformers import pipeline


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("weights")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--threshold", type=float, default=0.5)
    parser.add_argument("--size", type=int, help="of the shorter side; by default the published one")
    given = parser.parse_args()
    detector = pipeline("object-detection", given.weights, device=given.device)
    if given.size:
        detector.image_processor.size.shortest_edge = given.size
    files = [str(file) for file in sorted(given.folder.iterdir())]
    # Given a generator, it answers as it goes.
    for file, found in zip(files, detector((file for file in files), threshold=given.threshold), strict=True):
        columns = {
            "boxes": [list(each["box"].values()) for each in found],
            "labels": [each["label"] for each in found],
            "scores": [each["score"] for each in found],
        }
        print(json.dumps({"input": file, **columns}))


if __name__ == "__main__":
    main()
