"""CPU time of indexing image data: python benchmarks/image_data.py index|duplicates COUNT."""

import os
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
from PIL import Image

from zoo.images import near_duplicate_groups
from zoo_classification.data.folders import ImageFolders
from zoo_classification.data.options import FolderOptions, TableOptions
from zoo_classification.data.tables import ImageTables


def seconds(work: Callable[[], object]) -> float:
    start = time.process_time()
    work()
    return time.process_time() - start


def index(folder: Path, count: int) -> None:
    """Class folders of 1,000 links to a small image each, and a CSV file that lists them."""
    names = [f"n{number // 1000:08}/image_{number:08}.png" for number in range(count)]
    for number, name in enumerate(names):
        if number % 1000:
            os.link(folder / names[number - number % 1000], folder / name)
        else:
            (folder / name).parent.mkdir()
            Image.new("RGB", (8, 8)).save(folder / name)
    (folder / "labels.csv").write_text("image,label\n" + "".join(f"{name},{name[:9]}\n" for name in names))
    for source in (ImageFolders(folder, FolderOptions()), ImageTables(folder, TableOptions())):
        print(f"{type(source).__name__}: {seconds(lambda: source.splits(source.facts())):.2f} s")  # noqa: B023


class Scenes:
    """Random 16 px pictures, of which every hundredth is a brighter copy of the one before."""

    def __init__(self, count: int) -> None:
        self.coarse = np.random.default_rng(0).integers(20, 220, (count, 6, 6), np.uint8)
        self.coarse[1::100] = self.coarse[:-1:100] * 1.08

    def __len__(self) -> int:
        return len(self.coarse)

    def __getitem__(self, index: int) -> Image.Image:
        return Image.fromarray(self.coarse[index]).resize((16, 16), Image.Resampling.BILINEAR)


def duplicates(count: int) -> None:
    scenes, groups = Scenes(count), list[int]()
    spent = seconds(lambda: groups.extend(near_duplicate_groups(scenes)))
    found = int(np.equal(groups[1::100], groups[:-1:100]).sum())
    wrong = count - len(set(groups)) - found
    print(f"{spent:.1f} s; {found:,} of {len(groups[1::100]):,} copies found, {wrong:,} other images joined")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        match sys.argv[1:]:
            case ["index", count]:
                index(Path(scratch), int(count))
            case ["duplicates", count]:
                duplicates(int(count))
            case _:
                sys.exit(__doc__)
