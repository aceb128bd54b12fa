"""Sampling, crops, flow and sound, from a raw sample to what a net takes."""

import random

import cv2
import numpy as np
import pytest
import torch

import zoo
from zoo_action.clips import log_mel, sampling
from zoo_action.clips.footage import Clip, Span
from zoo_action.clips.preparation import Preparation
from zoo_action.clips.reading import Memory
from zoo_action.data.made_up import write_video
from zoo_action.options import ActionOptions


def prepared(source, training=False, span=None, memory=None, hears=False, **options):
    options = ActionOptions(**{"image_size": 32, "crop_fraction": 1} | options)
    clip = Clip(source if isinstance(source, np.ndarray) else str(source), span or Span())
    return Preparation(options, {}, memory or Memory(0), hears, training)((clip, 0))[0]


def seed(number):
    random.seed(number), np.random.seed(number)


def shown(inputs):
    """The numbers of the frames in each view of `numbered`."""
    return (inputs["clips"].float().mean((2, 3, 4)) / 5).round().int().tolist()


@pytest.fixture(scope="module")
def numbered(tmp_path_factory):
    """Four seconds, where frame n has the grey 5 n, and a tone of 2 kHz sounds in the third."""
    path, times = tmp_path_factory.mktemp("clips") / "numbered.mkv", np.arange(64_000) / 16_000
    frames = np.broadcast_to(np.arange(0, 240, 5, np.uint8)[:, None, None, None], (48, 32, 48, 3))
    write_video(path, frames, 0.5 * np.sin(2 * np.pi * 2000 * times) * (times.astype(int) == 2))
    return path


def test_segments_take_the_middle_frame_of_each_part(numbered):
    assert shown(prepared(numbered)) == [[6 * part + 2 for part in range(8)]]
    assert shown(prepared(numbered, frames=2, test_clips=3)) == [[3, 27], [11, 35], [19, 43]]


def test_dense_test_clips_reach_from_end_to_end(numbered):
    views = shown(prepared(numbered, sampling="dense", frames=4, frame_stride=3, test_clips=3, test_crops=3))
    assert views == [[0, 3, 6, 9]] * 3 + [[19, 22, 25, 28]] * 3 + [[38, 41, 44, 47]] * 3


@pytest.mark.parametrize("kind", ["segments", "dense"])
def test_frames_are_in_order_and_in_range_for_any_length(kind):
    seed(0)
    for length in range(1, 40):
        options = ActionOptions(sampling=kind, test_clips=3)
        drawn = np.array([sampling.training_frames(length, options) for _ in range(80)])
        for clips in drawn, sampling.testing_frames(length, options):
            assert clips.shape[1] == 8 and clips.min() >= 0 and clips.max() < length
            assert (np.diff(clips) >= (length >= 8)).all()
        assert kind == "dense" or len(np.unique(drawn)) == length


def test_a_span_limits_the_frames(numbered):
    assert shown(prepared(numbered, span=Span(first=10, last=13), frames=4)) == [[10, 11, 12, 13]]
    assert shown(prepared(numbered, span=Span(start=1, end=1.25), frames=3)) == [[12, 13, 14]]
    with pytest.raises(zoo.SampleError, match="has 48 frames"):
        prepared(numbered, span=Span(start=9))


def test_a_first_read_takes_only_the_needed_frames_and_memory_changes_nothing(numbered, monkeypatch):
    asked, read = [], zoo.video.Video.read
    monkeypatch.setattr(
        zoo.video.Video, "read", lambda v, i, **more: asked.append(len(i)) or read(v, i, **more)
    )
    outcomes = []
    for memory in Memory(0), Memory(16):
        seed(0)
        outcomes.append([prepared(numbered, True, memory=memory, hears=True) for _ in range(4)])
    torch.testing.assert_close(*outcomes, rtol=0, atol=0)
    assert asked == [8, 8, 8, 8, 8, 48]


def test_times_of_a_cut_apply_only_to_a_video_that_is_longer(numbered):
    assert shown(prepared(numbered, span=Span(start=7, end=11, may_be_cut=True), frames=1)) == [[23]]
    assert shown(prepared(numbered, span=Span(start=2, end=3, may_be_cut=True), frames=1)) == [[29]]


@pytest.mark.parametrize("megabytes", [0, 1])
def test_the_parts_of_a_video_share_one_index(numbered, megabytes):
    memory = Memory(megabytes)
    parts = [memory.open(Clip(str(numbered), Span(first=first))) for first in range(3)]
    assert len({id(part.footage.video) for part in parts}) == 1


def test_three_crops_cover_the_long_side():
    frames = np.broadcast_to(np.arange(96, dtype=np.uint8)[:, None], (2, 32, 96, 3))
    clips = prepared(frames, frames=2, test_crops=3, image_size=28, crop_fraction=0.875)["clips"]
    assert clips[:, 0, 0, :, 0].flatten().tolist() == list(range(96))


def test_corner_crops_have_the_published_sizes_and_places():
    seed(0)
    boxes = {sampling.training_box(340, 256, ActionOptions(crop_style="corners")) for _ in range(3000)}
    assert {box[2] for box in boxes} == {256, 224, 192, 169} and len({box[2:] for box in boxes}) == 10
    assert sum(box[2:] == (224, 192) for box in boxes) == 13


def drifting(frames=6, speed=1):
    """A smooth texture that moves right."""
    noise = cv2.GaussianBlur(np.random.default_rng(0).random((64, 64, 3)), (0, 0), 2)
    texture = (255 * (noise - noise.min()) / np.ptp(noise)).astype(np.uint8)
    return np.stack([np.roll(texture, speed * at, 1) for at in range(frames)])


@pytest.mark.parametrize(
    ("options", "channels", "moved"),
    [
        ({"input": "flow"}, 2, 1),
        ({"input": "flow+magnitude", "flow_gap": 2}, 3, 2),
        ({"input": "flow+grey", "flow_gap": 4, "flow_chain": True}, 3, 4),
        ({"input": "rgb+flow", "flow_method": "tvl1"}, 5, 1),
    ],
)
def test_flow_measures_the_movement(options, channels, moved):
    clips = prepared(drifting(), image_size=64, frames=2, **options)["clips"]
    assert clips.shape == (1, 2, 64, 64, channels)
    medians = clips[..., 16:48, 16:48, :].flatten(0, 3).median(0).values.tolist()
    assert medians[3 * ("rgb" in options["input"]) :][:2] == pytest.approx([moved, 0], abs=0.2)
    if "magnitude" in options["input"]:
        assert medians[2] == pytest.approx(moved, abs=0.2)


def test_mirroring_negates_u_and_zooming_scales_it():
    found = []
    for number in range(8):
        seed(number)
        clip = prepared(drifting(speed=2), True, input="flow+grey", image_size=64, frames=2, flip=True)[
            "clips"
        ][0]
        greys = clip[:, :, :, 2].numpy()
        found.append(clip[..., 0].median().item())
        assert np.sign(cv2.phaseCorrelate(*greys)[0][0]) == np.sign(found[-1])
    assert min(found) < 0 < max(found) and all(1.8 < abs(u) < 2.7 for u in found)


def test_the_log_mel_follows_its_definition():
    sound = np.random.default_rng(0).normal(0, 0.1, 99 * 160).astype(np.float32)
    sound[8000:] *= 1e-4
    edges = 700 * np.expm1(np.linspace(0, 1127 * np.log1p(8000 / 700), 42) / 1127)
    bank = np.array([np.interp(np.arange(129) * 62.5, edges[at : at + 3], [0, 1, 0]) for at in range(40)])
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(sound, 128), 256)[::160] * np.hanning(257)[:-1]
    power = 1.0807e9 * (bank / bank.sum(1, keepdims=True)) @ np.abs(np.fft.rfft(windows).T) ** 2
    expected = np.where(power > np.e, np.log(power), power / np.e).T
    assert (power < np.e).any()
    np.testing.assert_allclose(log_mel.log_mel(log_mel.mel_power(sound))[0], expected, atol=2e-3)


@pytest.mark.parametrize("heard_whole", [15, 0])
def test_each_clip_gets_its_own_sound(numbered, monkeypatch, heard_whole):
    monkeypatch.setattr("zoo_action.clips.reading._HEARD_WHOLE", heard_whole)
    sounds = prepared(numbered, hears=True, sampling="dense", frames=12, frame_stride=1, test_clips=4)[
        "sounds"
    ]
    assert sounds.shape == (4, 1, 100, 40)
    assert (sounds[:, 0, 10:90].amax(2).mean(1) > 20).tolist() == [False, False, True, False]


def test_footage_without_sound_is_silence_beside_pictures_and_an_error_alone():
    assert not prepared(drifting(), hears=True)["sounds"].any()
    with pytest.raises(zoo.SampleError, match="has no sound"):
        prepared(drifting(), hears=True, input="audio")
