"""The source of the kind "sdr-hdr-pairs" that reads MATLAB files."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from zoo import Facts, PackedStrings, SampleError, Split, ZooError, listing
from zoo.files import is_hidden
from zoo_video_sr.clips import Pair
from zoo_video_sr.data import made_up
from zoo_video_sr.data.mat_files import MatFile
from zoo_video_sr.data.pair_sources import PairSource, check_fit


class MatPairs(PairSource):
    """The MATLAB files of JSI-GAN's authors: their folder, or one file, whose partner lies beside it."""

    @classmethod
    def recognises(cls, path: Path) -> bool:
        return bool(_mat_paths(path))

    @classmethod
    def sample(cls, folder: Path) -> Path:
        return made_up.write_mat(folder)

    @classmethod
    def sample_inputs(cls, path: Path) -> list[Path]:
        return sorted(path.glob("SDR*.mat"))

    def splits(self, facts: Facts) -> dict[str, Split]:
        named = None if self.path.is_dir() else MatFile.open(self.path)
        files = []
        for path in _mat_paths(self.path if self.path.is_dir() else self.path.parent):
            try:
                file = MatFile.open(path)
            except SampleError:
                if self.path.is_dir():
                    raise
                continue
            if file is None:
                self.ignore(".mat files with no SDR or HDR variable, ignored", path.name)
            elif (
                named is None
                or path == self.path
                or (file.format != named.format and file.is_test == named.is_test)
            ):
                files.append(file)
        splits = {}
        for test in {file.is_test for file in files}:
            sdr, hdr = self._choose([file for file in files if file.is_test == test])
            count = hdr.shape[0]
            held = min(math.ceil(self.options.val_fraction * count - 0.01), count - 1)
            spans = (
                {"test": range(count)}
                if test
                else {"train": range(count - held), "val": range(count - held, count)}
            )
            for split, span in spans.items():
                if span:
                    names = PackedStrings(f"{hdr.path.name}:{index}" for index in span)
                    splits[split] = Split(
                        _Patches(Pair(sdr, hdr, 0, hdr.path.name, sdr_is_yuv=True), span), names=names
                    )
        if not splits:
            raise ZooError(
                f"No .mat file at {self.path} has SDR_data, HDR_data, SDR_YUV or HDR_YUV. Check --data."
            )
        return splits

    def _choose(self, files: Sequence[MatFile]) -> tuple[MatFile, MatFile]:
        """The one HDR file, and the SDR file that is closest to the model's scale."""
        sdrs, hdrs = ([file for file in files if file.format == format] for format in ("yuv8", "yuv10"))
        if len(hdrs) == 1 and sdrs:
            ratios = [hdrs[0].shape[1] / sdr.shape[1] for sdr in sdrs]
            misfits = [(abs(math.log2(ratio / self.options.scale)), ratio) for ratio in ratios]
            if misfits.count(min(misfits)) == 1:
                sdr = sdrs[misfits.index(min(misfits))]
                check_fit(sdr, hdrs[0])
                return sdr, hdrs[0]
        raise ZooError(
            f"Cannot make a pair of {listing(file.path for file in files)}. A folder needs one HDR file, "
            "and one SDR file for each scale."
        )


@dataclass(frozen=True)
class _Patches:
    pair: Pair
    span: range

    def __len__(self) -> int:
        return len(self.span)

    def __getitem__(self, index: int) -> Pair:
        return replace(self.pair, index=self.span[index])


def _mat_paths(path: Path) -> list[Path]:
    candidates = sorted(path.iterdir()) if path.is_dir() else [path]
    return [file for file in candidates if file.suffix.lower() == ".mat" and not is_hidden(file.name)]
