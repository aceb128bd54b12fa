"""What all of this plugin's data sources share."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, ClassVar

from zoo import DataSource, Job, SampleError, ZooError, images, video
from zoo_video_sr.data.finding import name_within, walk
from zoo_video_sr.data.footage import Footage, gather, open_footage
from zoo_video_sr.data.streaming import convert
from zoo_video_sr.data.survey import Survey, Surveyor


class FootageSource(DataSource):
    suffixes: ClassVar[Sequence[str]] = (*video.SUFFIXES, *images.SUFFIXES)

    @classmethod
    def recognises(cls, path: Path) -> bool:
        return next(walk(path), None) is not None

    @classmethod
    def predict(cls, items: Sequence[Any], job: Job) -> Iterator[dict[str, Any]]:
        for item in items:
            if not isinstance(item, Path):
                raise ZooError(f"This model takes videos and frames as files, not a {type(item).__name__}.")
        for files in gather(items):
            item = files[0].parent if len(files) > 1 else files[0]
            try:
                yield job.record(item, **convert(cls.open_input(files, job), job))
            except SampleError as error:
                yield job.record(item, error=str(error))

    @classmethod
    def open_input(cls, files: Sequence[Path], job: Job) -> Footage:
        return open_footage(files)

    def surveyed(self, hdr_codes: bool = False) -> Iterator[tuple[str, Footage, Survey]]:
        """Each video and each run of frames below the path, after its name."""
        surveyor, errors = Surveyor(self.options), []
        runs = gather(walk(self.path, self.ignore))
        for files in runs:
            name = name_within(self.path, files[0])
            try:
                footage = open_footage(files, hdr_codes)
                yield name, footage, self.survey(surveyor, footage, name)
            except SampleError as error:
                errors.append(error)
                self.ignore("unreadable footage, left out", f"{name} ({error})")
        if errors and len(errors) == len(runs):
            raise ZooError(str(errors[0]))
        if not runs:
            raise ZooError(f"{self.path} holds no video and no frames. Check --data.")

    def survey(self, surveyor: Surveyor, footage: Footage, name: str) -> Survey:
        survey = surveyor.survey(footage)
        for index in survey.damaged:
            frame = f"{name}:{index}" if footage.video else name_within(self.path, footage.files[index])
            self.ignore("frames that are damaged or differ in size from the first, left out", frame)
        if 0 < self.options.max_frames < footage.shape[0]:
            self.ignore(f"videos cut to max_frames={self.options.max_frames}", name)
        if survey.reel is footage and self.options.cache_gb:
            self.ignore("videos that cache_gb has no room for, read more slowly", name)
        return survey
