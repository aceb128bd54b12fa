"""Sources of the kind "sdr-hdr-pairs" that read videos.

The synthetic curve is the standard conversion (gamma 2.4, white at 203 nits, BT.2020, PQ) with highlights
stretched so that white reaches `peak_nits`, 1,000 by default.
"""

import logging
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from zoo import Facts, Job, SampleError, Split, ZooError, listing
from zoo.video import is_video_name
from zoo_video_sr.clips import Pair
from zoo_video_sr.data import made_up
from zoo_video_sr.data.finding import find_footage, name_within
from zoo_video_sr.data.footage import Footage, VideoFile
from zoo_video_sr.data.frame_cache import ScannedVideo
from zoo_video_sr.data.mat_files import MatFile
from zoo_video_sr.data.segments import VideoScenes, make_splits
from zoo_video_sr.data.source import FootageSource

_ROLE = re.compile(r"(?<![a-z])(sdr|hdr)(10)?(?![a-z])")


class PairSource(FootageSource):
    suffixes = (*FootageSource.suffixes, ".mat")

    @classmethod
    def open_input(cls, files: Sequence[Path], job: Job) -> Footage:
        if files[0].suffix.lower() != ".mat":
            return super().open_input(files, job)
        found = MatFile.open(files[0])
        if found is None or found.format != "yuv8":
            raise SampleError(f"{files[0]} has no variable SDR_YUV or SDR_data. Give an SDR file.")
        return found


class SyntheticPairs(PairSource):
    """Derives HDR from SDR footage, and SDR from HDR10 video, by one fixed curve."""

    demo_summary = "made-up shapes, with HDR derived from them"

    @classmethod
    def sample(cls, folder: Path) -> Path:
        return made_up.write_videos(folder)

    def splits(self, facts: Facts) -> dict[str, Split]:
        videos = []
        for name, scan in self.scanned(hdr_codes=True):
            footage = scan.array.footage
            pair = Pair(scan.array, None, 0, peak_nits=self.options.peak_nits)
            if footage.format != "rgb":
                _check_hdr10(footage)
                pair = replace(pair, sdr=None, hdr=scan.array)
            videos.append(VideoScenes(name, scan.array, scan.scenes, partial(_frame_of, pair)))
        logging.getLogger("zoo").info(
            "These SDR and HDR pairs are synthetic: one side is derived from the other by a fixed curve, "
            "with white at %g nits. A model learns that curve, not a colourist's grade.",
            self.options.peak_nits,
        )
        return make_splits(videos, self.options, by_frame=True)


class VideoPairs(PairSource):
    """Videos whose paths differ only in `sdr` and `hdr`: sdr/a.mp4 with hdr/a.mkv, or a_SDR with a_HDR."""

    @classmethod
    def recognises(cls, path: Path) -> bool:
        return {role for _, role in _by_role(path)} == {"sdr", "hdr"}

    @classmethod
    def sample(cls, folder: Path) -> Path:
        return made_up.write_video_pairs(folder)

    def splits(self, facts: Facts) -> dict[str, Split]:
        found, pairs = _by_role(self.path), []
        unused = set(filter(is_video_name, find_footage(self.path, self.ignore)))
        for key in sorted({key for key, role in found if (key, "sdr") in found and (key, "hdr") in found}):
            sdr_files, hdr_files = found[key, "sdr"], found[key, "hdr"]
            if len(files := sdr_files + hdr_files) > 2:
                raise ZooError(f"Cannot tell which of {listing(files)} are a pair. Keep one of each kind.")
            unused -= set(files)
            pairs.append(self._checked(*files))
        for file in sorted(unused):
            self.ignore("videos with no SDR or HDR partner, left out", name_within(self.path, file))
        if not pairs:
            raise ZooError(
                f"No two videos in {self.path} are a pair. Name them sdr/NAME and hdr/NAME, or NAME_sdr and "
                "NAME_hdr. To derive pairs from each video alone, use --set data_source=synthetic-hdr."
            )
        cache = self.frame_cache(footage for pair in pairs for footage in pair)
        return make_splits(
            [self._shared_scenes(*cache.scan(*pair)) for pair in pairs], self.options, by_frame=True
        )

    def _checked(self, sdr_file: Path, hdr_file: Path) -> tuple[Footage, Footage]:
        sdr, hdr = VideoFile(sdr_file), VideoFile(hdr_file)
        hdr.format = "yuv10"
        if sdr.video.colour.hdr:
            raise ZooError(f"{sdr_file} is named SDR but tagged as HDR. Are the two swapped?")
        _check_hdr10(hdr)
        if not hdr.video.colour.hdr:
            self.ignore("HDR videos with no PQ tag, taken as PQ", name_within(self.path, hdr_file))
        check_fit(sdr, hdr)
        return sdr, hdr

    def _shared_scenes(self, sdr: ScannedVideo, hdr: ScannedVideo) -> VideoScenes:
        names = [name_within(self.path, scan.array.footage.path) for scan in (sdr, hdr)]
        for name, scan in zip(names, (sdr, hdr), strict=True):
            self.note_gaps(name, scan)
        shared = [range(max(a.start, b.start), min(a.stop, b.stop)) for a in sdr.scenes for b in hdr.scenes]
        return VideoScenes(
            names[0], hdr.array, list(filter(None, shared)), partial(_frame_of, Pair(sdr.array, hdr.array, 0))
        )


def check_fit(sdr: Footage, hdr: Footage) -> None:
    (count, height, width, _), (hdr_count, hdr_height, hdr_width, _) = sdr.shape, hdr.shape
    if count != hdr_count:
        raise ZooError(
            f"{sdr.path} has {count:,} frames and {hdr.path} has {hdr_count:,}. Trim them to the same frames."
        )
    if (hdr_height, hdr_width) not in [(height * ratio, width * ratio) for ratio in (1, 2, 4)]:
        raise ZooError(
            f"{sdr.path} is {width}x{height} and {hdr.path} is {hdr_width}x{hdr_height}. "
            "The HDR side must be the same size, or exactly 2 or 4 times as large."
        )


def _check_hdr10(footage: Footage) -> None:
    assert footage.video is not None
    colour, bits = footage.video.colour, footage.video.bits
    faults = {f"{bits}-bit": bits < 10, "HLG": colour.transfer == "hlg", "full-range": colour.full_range}
    if any(faults.values()):
        raise ZooError(
            f"{footage.path} is {' and '.join(name for name, found in faults.items() if found)}. "
            "Convert it to HDR10: 10 bits, PQ, BT.2020 and limited range."
        )


def _frame_of(pair: Pair, frames: range, scene: range, name: str) -> Pair:
    return replace(pair, index=frames.start, scene=name)


def _by_role(folder: Path) -> dict[tuple[str, str], list[Path]]:
    """Videos by (their path without its role, "sdr" or "hdr")."""
    found = defaultdict(list)
    for file in filter(is_video_name, find_footage(folder)):
        name = name_within(folder, file).removesuffix(file.suffix).lower()
        if roles := _ROLE.findall(name):
            found[_ROLE.sub("", name), roles[-1][0]].append(file)
    return dict(found)
