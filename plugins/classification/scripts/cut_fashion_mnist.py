"""Cut the embedded sample out of Fashion-MNIST: the first images of each class, stacked in one PNG a class.

python plugins/classification/scripts/cut_fashion_mnist.py FOLDER

FOLDER holds the four original .gz files, as Debian's dataset-fashion-mnist package does.
"""

import gzip
import sys
from pathlib import Path

import numpy as np
from PIL import Image

CLASSES = (
    "t-shirt",
    "trouser",
    "pullover",
    "dress",
    "coat",
    "sandal",
    "shirt",
    "sneaker",
    "bag",
    "ankle-boot",
)
TARGET = Path(__file__).parents[1] / "zoo_classification" / "data" / "fashion-mnist"


def read_idx(path: Path, header: int) -> np.ndarray:
    return np.frombuffer(gzip.decompress(path.read_bytes()), np.uint8, offset=header)


def main(folder: Path) -> None:
    for split, original, count in (("train", "train", 200), ("val", "t10k", 50)):
        images = read_idx(folder / f"{original}-images-idx3-ubyte.gz", 16).reshape(-1, 28, 28)
        labels = read_idx(folder / f"{original}-labels-idx1-ubyte.gz", 8)
        for number, name in enumerate(CLASSES):
            sheet = images[labels == number][:count].reshape(-1, 28)
            Image.fromarray(sheet).save(TARGET / f"{split}.{name}.png", optimize=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
