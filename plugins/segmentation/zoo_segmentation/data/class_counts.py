"""How many pixels of each code a scene's mask has, region by region."""

import hashlib
from collections import Counter
from pathlib import Path

from zoo_segmentation.data.masks import Mask
from zoo_segmentation.data.regions import cut
from zoo_segmentation.data.scenes import Scene, check_aligned
from zoo_segmentation.rasters.raster import blaming
from zoo_segmentation.sample import Window

_CUTS = 4
_PROBES, _PROBE_BYTES = 8, 4096


class CountedScene:
    """`finely` cuts the scene into enough regions to hold some out. A `whole` one is a single region."""

    def __init__(self, scene: Scene, mask: Mask, finely: bool, whole: bool) -> None:
        self.scene, self.mask, self._whole = scene, mask, whole
        check_aligned(self.scene.rasters[0], self.mask.raster)
        self.counts: dict[Window, Counter[int]] = {}  # of the mask's codes, by region
        self.divide(finely)
        total = sum(self.counts.values(), Counter[int]())
        self.codes = sorted(total)
        # Uncompressed tiles all have one size and often one name, so only their contents tell them apart.
        contents = b"".join(
            [repr(sorted(total.items())).encode(), *(_probe(each.path) for each in scene.rasters)]
        )
        self.mark = hashlib.blake2b(contents, digest_size=8).hexdigest()

    def divide(self, finely: bool) -> None:
        size = self.scene.height, self.scene.width
        windows = [Window(0, 0, *size)] if self._whole else cut(*size, _CUTS if finely else 1)
        if windows != list(self.counts):
            self.counts = {window: self.mask.count(window) for window in windows}


def _probe(path: Path) -> bytes:
    with blaming(path), open(path, "rb") as file:
        size, pieces = path.stat().st_size, []
        for number in range(_PROBES):
            file.seek(size * number // _PROBES)
            pieces.append(file.read(_PROBE_BYTES))
    return b"".join([str(size).encode(), *pieces])
