"""A plain probe: transformers' DINOv2 with its own preprocessing, under scikit-learn. WEIGHTS DATA DEVICE"""

import json
import sys
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from sklearn.linear_model import LogisticRegression
from transformers import AutoImageProcessor, AutoModel

_BATCH = 32


@torch.inference_mode()
def main() -> None:
    weights, data, device = sys.argv[1:]
    processor, net = (
        AutoImageProcessor.from_pretrained(weights),
        AutoModel.from_pretrained(weights).to(device),
    )

    def features_and_labels(split: str) -> tuple[Any, list[str]]:
        suffixes = Image.registered_extensions()
        files = sorted(file for file in Path(data, split).glob("*/*") if file.suffix.lower() in suffixes)
        features = []
        for start in range(0, len(files), _BATCH):
            images = [Image.open(file).convert("RGB") for file in files[start : start + _BATCH]]
            features.append(net(**processor(images, return_tensors="pt").to(device)).pooler_output.cpu())
        return torch.cat(features).numpy(), [file.parent.name for file in files]

    head = LogisticRegression(max_iter=1000).fit(*features_and_labels("train"))
    print(json.dumps({"top1": head.score(*features_and_labels("val"))}))


if __name__ == "__main__":
    main()
