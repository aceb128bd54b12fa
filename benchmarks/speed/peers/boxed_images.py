"""A program that lists detection data as zoo splits it, for peers that are to see the same images.

It takes DATA FILE SEED. Where DATA does not exist, it is made up.
"""

import json
import sys
from pathlib import Path
from typing import Any

from zoo.config.resolving import resolve
from zoo.datasets.assembly import assemble
from zoo.datasets.opening import open_sources
from zoo_detection.data.coco import CocoSource


def described(scene: Any) -> dict[str, Any]:
    if not isinstance(scene.image, str | Path):
        sys.exit("The peers read images from files of their own, and this data has them packed.")
    columns = {name: getattr(scene.truth, name).tolist() for name in ("boxes", "labels", "ignored")}
    return {"file": str(scene.image), "size": scene.truth.size, **columns}


def main() -> None:
    data, file, seed = sys.argv[1:]
    if not Path(data).exists():
        Path(data).mkdir(parents=True)
        CocoSource.sample(Path(data))
    resolved = resolve("fasterrcnn", options={"data": data, "seed": int(seed)})
    assembly = assemble(resolved, open_sources(resolved))
    splits = {name: assembly.splits[name].samples for name in ("train", "val")}
    listing = {name: [described(scenes[at]) for at in range(len(scenes))] for name, scenes in splits.items()}
    Path(file).write_text(json.dumps({"classes": assembly.facts["classes"], **listing}))


if __name__ == "__main__":
    main()
