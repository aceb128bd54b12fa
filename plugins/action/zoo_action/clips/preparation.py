"""The transform: from a raw sample to its views, each a crop of a clip with that clip's sound."""

import random
import zlib
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from zoo import Facts, SampleError
from zoo_action.clips import flow, sampling
from zoo_action.clips.footage import Clip
from zoo_action.clips.log_mel import log_mel
from zoo_action.clips.reading import Memory, Reader
from zoo_action.options import BaseOptions

_HELD_OUT_ONE_IN = 5


@dataclass
class Preparation:
    """Gives (inputs, target). The inputs are, as far as the model takes them:

    clips     (views, frames, height, width, channels): uint8 colours, or floats with flow in pixels
    sounds    (views, 1, 100, 40)
    held_out  whether G-Blend's estimates measure on this video
    """

    options: BaseOptions
    facts: Facts
    memory: Memory
    hears: bool
    training: bool

    def __call__(self, sample: tuple[Clip, Any]) -> tuple[dict[str, Any], Any]:
        (clip, label), options = sample, self.options
        reader = self.memory.open(clip)
        footage = reader.footage
        if options.input == "audio" and not footage.has_sound:
            raise SampleError(f"{footage.name} has no sound, and input=audio takes nothing else.")
        length = max(footage.length - (options.flow_gap if "flow" in options.input else 0), 1)
        choose = sampling.training_frames if self.training else sampling.testing_frames
        chosen = choose(length, options).reshape(-1, options.frames).tolist()

        inputs: dict[str, Any] = {}
        if options.input != "audio":
            inputs["clips"] = self._clips(reader, chosen)
        if self.hears:
            sounds = torch.stack([log_mel(reader.mel_power(*self._heard(c, footage.length))) for c in chosen])
            crops = len(inputs.get("clips", sounds)) // len(sounds)
            inputs["sounds"] = sounds.repeat_interleave(crops, 0)
            inputs["held_out"] = zlib.crc32(clip.name.encode(errors="replace")) % _HELD_OUT_ONE_IN == 0
        return inputs, self._target(label)

    def _heard(self, frames: list[int], length: int) -> tuple[int, int]:
        """Segments stand for the whole video, so a sound before the first frame that is taken counts too."""
        return (frames[0], frames[-1]) if self.options.sampling == "dense" else (0, length - 1)

    def _target(self, label: int | list[int] | None) -> Any:
        if label is None or not self.facts.get("multi_label"):
            return label
        target = torch.zeros(len(self.facts["classes"]))
        target[label] = 1
        return target

    def _clips(self, reader: Reader, chosen: list[list[int]]) -> Tensor:
        options, indexes = self.options, sorted({index for clip in chosen for index in clip})
        zoom = sampling.JITTER if self.training and options.crop_style == "jitter" else 1
        side = options.image_size if options.stretch else round(options.short_side * zoom)
        if "flow" in options.input:
            pictures = self._flows(reader, indexes, side)
        else:
            pictures = reader.frames(indexes, side, self.training)
        height, width = pictures[indexes[0]].shape[:2]
        if options.stretch:
            boxes = [(0, 0, width, height)]
        elif self.training:
            boxes = [sampling.training_box(width, height, options)]
        else:
            boxes = sampling.testing_boxes(width, height, options)
        views = [
            [pictures[index][top : top + down, left : left + across] for index in clip]
            for clip in chosen
            for left, top, across, down in boxes
        ]
        clips = torch.from_numpy(np.array(views))
        if self.training or options.stretch:
            clips = torch.stack([self._scaled(clip) for clip in clips])
        if options.input == "flow+magnitude":
            clips = torch.cat([clips, clips.norm(dim=-1, keepdim=True)], -1)
        # Colours go first, where the filters of image weights expect them.
        return clips.roll(-2, -1) if options.input == "rgb+flow" else clips

    def _flows(self, reader: Reader, indexes: list[int], side: int) -> dict[int, np.ndarray]:
        options = self.options
        steps = {index: flow.steps_of(index, reader.footage.length - 1, options) for index in indexes}
        frames = reader.frames([step for each in steps.values() for step in each], side, self.training)
        pictures = {}
        for index in indexes:
            planes = [flow.flow_along(steps[index], frames, options.flow_method)]
            if options.input in ("flow+grey", "rgb+flow"):
                planes.append(frames[index] if options.input == "rgb+flow" else flow.grey(frames[index]))
            pictures[index] = np.dstack(planes).astype(np.float32)
        return pictures

    def _scaled(self, clip: Tensor) -> Tensor:
        """Scaled to `image_size` and perhaps mirrored. Flow is scaled and mirrored with its picture."""
        size, (height, width) = self.options.image_size, clip.shape[1:3]
        clip = F.interpolate(clip.permute(0, 3, 1, 2), (size, size), mode="bilinear", antialias=True)
        mirrored = self.training and self.options.flip and random.random() < 0.5
        clip = (clip.flip(3) if mirrored else clip).permute(0, 2, 3, 1)
        if "flow" in self.options.input:
            clip[..., :2] *= torch.tensor([(-size if mirrored else size) / width, size / height])
        return clip
