"""Eager timm in batches, as its quick-start guide does for one image: WEIGHTS FOLDER DEVICE."""

import json
import sys
from pathlib import Path

import timm
import torch
from PIL import Image
from timm.data import create_transform, resolve_data_config

_BATCH = 32


@torch.inference_mode()
def main() -> None:
    net = timm.create_model(sys.argv[1].removeprefix("timm/"), pretrained=True).eval().to(sys.argv[3])
    transform = create_transform(**resolve_data_config(model=net))
    files = sorted(Path(sys.argv[2]).rglob("*.jpg"))
    for start in range(0, len(files), _BATCH):
        batch = files[start : start + _BATCH]
        images = torch.stack([transform(Image.open(file).convert("RGB")) for file in batch])
        scores, classes = net(images.to(sys.argv[3])).softmax(1).topk(5)
        for file, score, top in zip(batch, scores[:, 0].tolist(), classes.tolist(), strict=True):
            print(json.dumps({"input": str(file), "score": score, "top": top}))


if __name__ == "__main__":
    main()
