import pickle
import random
import re
import shutil
import tracemalloc

import h5py
import numpy as np
import pytest
import torch
from PIL import Image

import zoo
from zoo.config.resolving import resolve
from zoo.datasets.assembly import assemble
from zoo.datasets.opening import open_sources
from zoo_video_sr.clips import Box, Clip, Pair
from zoo_video_sr.data import made_up
from zoo_video_sr.data.made_up import graded, scene, write_video
from zoo_video_sr.examples import PairCrop, RandomCrop, WholeClip
from zoo_video_sr.resample import BICUBIC, GAUSSIAN, trim


def opened(model, path, **options):
    """The splits, with the automatic one made, and the source's notes."""
    resolved = resolve(model, options={"data": [str(path)], **options})
    sources = open_sources(resolved)
    splits = assemble(resolved, sources).splits
    samples = {name: [s.samples[i] for i in range(len(s.samples))] for name, s in splits.items()}
    return samples, " ".join(sources[0].notes())


def pixels(clip):
    return clip.read(range(len(clip)), Box(0, 0, *clip.size)).permute(0, 2, 3, 1).numpy()


def write_frames(folder, frames, pattern="frame{}.png"):
    folder.mkdir(parents=True, exist_ok=True)
    for number, frame in enumerate(frames, 1):
        Image.fromarray(frame).save(folder / pattern.format(number))


@pytest.mark.parametrize("cache_gb", [8, 0])
def test_segments_cover_a_video_once_and_never_cross_a_cut(tmp_path, cache_gb):
    frames = np.concatenate([scene(0, 31), scene(1, 2), scene(2, 20)])
    splits, notes = opened("frvsr", write_video(tmp_path / "cuts.mp4", frames), cache_gb=cache_gb)
    clips = sorted(splits["train"] + splits["val"], key=lambda clip: clip.start)
    assert [t for clip in clips for t in range(clip.start, clip.stop)] == [*range(31), *range(33, 53)]
    assert [clip.start for clip in clips if clip.opens] == [0, 33]
    assert [clip.stop for clip in clips if clip.closes] == [31, 53]
    assert splits["val"] and "under 3 frames, left out: 1 (cuts.mp4:31)" in notes
    for clip in pickle.loads(pickle.dumps(clips)):
        assert np.array_equal(pixels(clip), frames[clip.start : clip.stop])


def test_the_cuts_of_real_footage(real_data):
    splits, _ = opened("frvsr", real_data / "video/bikes.mp4", cache_gb=0, val_fraction=0)
    assert [clip.start for clip in splits["train"] if clip.opens] == [0, 30, 76, 137, 187, 242]


def test_eval_knows_the_training_frames_of_a_shortened_video(cli, tmp_path):
    video = write_video(tmp_path / "long.mp4", scene(0, 35))
    cli("train", "frvsr", "--recipe", "quick", "--data", video, "--steps", 1, "--out", "run")
    (held,) = opened("frvsr", video)[0]["val"]
    result = zoo.evaluate("run", max_frames=33)
    assert (result["split"], result["samples"]) == ("val", 1)
    assert result["details"]["frames"] <= len(held)


def test_the_cache_follows_a_changed_file_keeps_its_bound_and_may_be_deleted(tmp_path, monkeypatch):
    monkeypatch.setenv("ZOO_CACHE", str(tmp_path / "cache"))
    for seed in range(3):
        video = write_video(tmp_path / "video.mp4", scene(seed))
        bound = 1.5 * scene(seed).nbytes / 1e9
        (clip,) = opened("frvsr", video, cache_gb=bound, segment_frames=7, val_fraction=0)[0]["train"]
        assert np.array_equal(pixels(clip), scene(seed))
        assert len(list(tmp_path.glob("cache/*/*.frames"))) == 1
    shutil.rmtree(tmp_path / "cache")
    assert np.array_equal(pixels(clip), scene(2))


def test_frame_folders_are_read_in_numeric_order_and_faults_are_counted(tmp_path):
    frames = scene(0, 12)
    write_frames(tmp_path / "train/HR/walk", frames)
    write_frames(tmp_path / "train/LR/walk", frames[:, ::4, ::4])
    write_frames(tmp_path / "val/city", scene(1, 8), "{:04}.png")
    (tmp_path / "val/city/0004.png").write_bytes(b"not a picture")
    (tmp_path / "train/broken.mp4").write_bytes(b"not a video")
    splits, notes = opened("slomo", tmp_path, segment_frames=25)
    assert [np.array_equal(pixels(clip), frames) for clip in splits["train"]] == [True]
    assert [(clip.start, clip.stop) for clip in splits["val"]] == [(0, 3), (4, 8)]
    assert all(part in notes for part in ("reduced copies", "val/city/0004.png", "train/broken.mp4"))


def test_data_that_cannot_be_used_is_explained(tmp_path):
    (tmp_path / "broken.mp4").write_bytes(b"not a video")
    with pytest.raises(zoo.ZooError, match=r"broken\.mp4.*damaged"):
        opened("frvsr", tmp_path / "broken.mp4")
    with pytest.raises(zoo.ZooError, match="no scene of 3 frames"):
        opened("frvsr", write_video(tmp_path / "short.mp4", scene(0, 2)))


def test_vimeo_lists_as_people_save_them(tmp_path):
    made_up.write_vimeo(tmp_path)
    listed = tmp_path / "sep_trainlist.txt"
    listed.write_text("00001\\0001\r\n\r\n00002/0001/ \r\n00007/0001\r\n00099/0001\r\n", "utf-16")
    splits, notes = opened("zooming-slomo", tmp_path, val_fraction=0)
    assert {name: [clip.scene for clip in clips] for name, clips in splits.items()} == {
        "train": ["00001/0001", "00002/0001"],
        "test": ["00007/0001"],
    }
    assert np.array_equal(pixels(splits["train"][1]), scene(1))
    assert "line 4: 00007/0001" in notes and "line 5: 00099/0001" in notes
    assert len(opened("zooming-slomo", tmp_path / "sep_testlist.txt")[0]["train"]) == 1

    listed.write_text("00001/0001\n../elsewhere\n")
    with pytest.raises(zoo.ZooError, match=r"sep_trainlist\.txt, line 2"):
        opened("zooming-slomo", tmp_path)


@pytest.mark.parametrize("degradation", [GAUSSIAN, BICUBIC])
@pytest.mark.parametrize("size", [(48, 64), (20, 24)])
def test_augmented_inputs_stay_aligned_with_their_targets(degradation, size):
    crop = RandomCrop(4, degradation, 5, 8, 2, flips=(0, -2, -1), transpose=True, drift=0.5, recolour=0.5)
    random.seed(0)
    for _ in range(12):
        example = crop(scene(0, 7, *size))
        assert example.high.shape == (5, 3, 32, 32)
        expected = degradation.reduce(example.high[::2].float(), 4).clamp(0, 255)
        assert trim(example.low - expected, degradation.margin).abs().max() < 0.501


def test_a_short_clip_turns_round_at_an_input_frame():
    counting = np.arange(6, dtype=np.uint8).reshape(6, 1, 1, 1).repeat(3, 3)
    example = RandomCrop(1, BICUBIC, 7, 8, stride=2)(Clip(counting, 1, 5))
    assert example.high[:, 0, 0, 0].tolist() == [1, 2, 3, 2, 1, 2, 3]


def test_frames_of_any_size_are_scored_on_whole_blocks():
    example = WholeClip(4, GAUSSIAN)(scene(0, 3, 23, 30))
    assert (example.low.shape[-2:], example.high.shape[-2:]) == ((5, 7), (20, 28))


@pytest.mark.parametrize("names", [("SDR/a.mp4", "HDR/a.mkv"), ("a_sdr.mp4", "a_HDR10.mp4")])
def test_video_pairs_give_both_files_own_values(tmp_path, names):
    frames = scene(0, 5)
    write_video(tmp_path / names[0], frames[:, ::2, ::2])
    write_video(tmp_path / names[1], graded(frames[::-1].copy()))
    write_video(tmp_path / "lonely_sdr.mp4", frames)
    splits, notes = opened("jsi-net", tmp_path, val_fraction=0)
    example = PairCrop(2)(splits["train"][1])
    assert np.array_equal(example.high[0].permute(1, 2, 0), graded(frames)[3])
    assert torch.equal(example.low, PairCrop(1)(Pair(frames[:, ::2, ::2], None, 1)).low)
    assert "no SDR or HDR partner, left out: 1 (lonely_sdr.mp4)" in notes


@pytest.mark.parametrize(
    ("hdr", "message"),
    [
        (graded(scene(0, 4)), "has 3 frames and"),
        (graded(scene(0, 3, 48, 96)), "96x48"),
        (scene(0, 3), "8-bit"),
    ],
)
def test_videos_that_are_no_pair_are_refused(tmp_path, hdr, message):
    write_video(tmp_path / "sdr/a.mp4", scene(0, 3))
    write_video(tmp_path / "hdr/a.mp4", hdr)
    with pytest.raises(zoo.ZooError, match=message):
        opened("jsi-net", tmp_path)


def test_either_side_is_derived_from_the_other_and_the_user_is_told(cli, tmp_path):
    frames = scene(0, 5)
    sdr, hdr = write_video(tmp_path / "one.mp4", frames), write_video(tmp_path / "two.mp4", graded(frames))
    from_sdr, from_hdr = (
        PairCrop(2)(opened("jsi-net", v, val_fraction=0)[0]["train"][0]) for v in (sdr, hdr)
    )
    assert torch.equal(from_sdr.high, from_hdr.high)
    assert (from_sdr.low.float() - from_hdr.low).abs().mean() < 1
    assert "synthetic" in cli("data", "check", "jsi-net", "--data", sdr).err


def test_frames_of_a_segment_are_held_out_together(tmp_path):
    splits, _ = opened("jsi-net", write_video(tmp_path / "video.mp4", scene(0, 35)))
    held = [pair.index for pair in splits["val"]]
    assert held == list(range(held[0], held[0] + 7)) and len(splits["train"]) == 28


def write_mat(path, variable, values):
    with h5py.File(path, "w", userblock_size=512) as file:
        file[variable] = values


@pytest.mark.parametrize(("scale", "code", "size"), [(1, 20, (16, 24)), (2, 20, (32, 48)), (4, 40, (32, 48))])
def test_mat_files_are_paired_by_scale_and_transposed(tmp_path, scale, code, size):
    hdr = np.random.default_rng(0).integers(64, 940, (20, 3, 48, 32), np.uint16)
    write_mat(tmp_path / "HDR_youtube_80.mat", "HDR_data", hdr)
    write_mat(tmp_path / "SDR_youtube_80.mat", "SDR_data", np.full((20, 3, 24, 16), 20, np.uint8))
    write_mat(tmp_path / "SDR_youtube_80_x4.mat", "SDR_data", np.full((20, 3, 12, 8), 40.0))
    write_mat(tmp_path / "testset_HDR.mat", "HDR_YUV", hdr[0])
    write_mat(tmp_path / "testset_SDR_x2.mat", "SDR_YUV", np.full((3, 24, 16), 20, np.uint8))
    splits, _ = opened("jsi-net", tmp_path, scale=scale)
    assert {name: len(pairs) for name, pairs in splits.items()} == {"train": 18, "val": 2, "test": 1}
    example = PairCrop(scale)(splits["val"][0])
    assert example.low.unique().tolist() == [code] and example.high.shape[-2:] == size
    assert example.low.shape[-2:] == (size[0] // scale, size[1] // scale)
    assert scale == 1 or np.array_equal(example.high[0], hdr[18].swapaxes(1, 2))
    assert opened("jsi-net", tmp_path / "testset_SDR_x2.mat", scale=scale)[0].keys() == {"test"}


def test_mat_files_of_the_published_size_are_read_lazily(tmp_path):
    for name, side in (("SDR", 80), ("HDR", 160)):
        with h5py.File(tmp_path / f"{name}.mat", "w") as file:
            file.create_dataset(f"{name}_data", (39_840, 3, side, side), np.uint16, fillvalue=128)
    tracemalloc.start()
    splits, _ = opened("jsi-net", tmp_path, val_fraction=500 / 39_840)
    example = PairCrop(2, 80)(splits["train"][-1])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(splits["val"]) == 500 and example.high.shape == (1, 3, 160, 160) and peak < 50e6


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (np.full((2, 3, 8, 8), 0.5), "from 0 to 1023"),
        (np.full((2, 3, 8, 8), 32768, np.uint16), "from 0 to 1023"),
        (np.full((2, 8, 8, 3), 512, np.uint16), "height x width x 3"),
        (None, "-v7.3"),
    ],
)
def test_mat_files_that_would_be_misread_are_refused(tmp_path, values, message):
    write_mat(tmp_path / "SDR.mat", "SDR_data", np.full((2, 3, 4, 4), 128, np.uint8))
    if values is None:
        (tmp_path / "HDR.mat").write_bytes(b"MATLAB 5.0 MAT-file".ljust(200))
    else:
        write_mat(tmp_path / "HDR.mat", "HDR_data", values)
    with pytest.raises(zoo.ZooError, match=message):
        opened("jsi-net", tmp_path)


def test_footage_beyond_the_cache_is_spread_over_it_and_still_scored(tmp_path):
    frames = np.concatenate([scene(0, 50, 16, 16), scene(0, 50, 16, 16)[::-1]] * 3)
    video, half = write_video(tmp_path / "long.mp4", frames), 0.51 * frames.nbytes / 1e9
    everything = opened("frvsr", video, cache_gb=half, val_fraction=0)[0]["train"]
    assert np.array_equal(np.concatenate([pixels(clip) for clip in everything]), frames)

    splits, _ = opened("frvsr", video, cache_gb=half, val_fraction=0, cached_only=True)
    assert [clip.start for clip in splits["train"]] == [75, 100, 125, 225, 250, 275]
    assert len(splits["uncached"]) == 6
    video.unlink()
    assert all(np.array_equal(pixels(clip), frames[clip.start : clip.stop]) for clip in splits["train"])


def test_reds_a_run_inside_it_and_vimeo_in_its_archives_folder(tiny_run, tmp_path):
    for folder in ("train_sharp/000", "val_sharp/000", "train_sharp_bicubic/X4/000", "test_tubes"):
        write_frames(tmp_path / "reds" / folder, scene(0, 3))
    shutil.copytree(tiny_run("frvsr"), tmp_path / "reds/run")
    splits, notes = opened("jsi-net", tmp_path / "reds")
    assert {name: {pair.scene.split("/")[0] for pair in pairs} for name, pairs in splits.items()} == {
        "train": {"train_sharp", "test_tubes"},
        "val": {"val_sharp"},
    }
    assert "train_sharp_bicubic" in notes

    made_up.write_vimeo(tmp_path / "download/vimeo_septuplet")
    assert len(opened("slomo", tmp_path / "download")[0]["test"]) == 1


def test_numbered_photos_are_stills(tiny_run, tmp_path):
    (photos := tmp_path / "photos").mkdir()
    for number, width in enumerate((20, 24, 24, 16)):
        Image.fromarray(scene(number, 1, 16, width)[0]).save(photos / f"IMG_{number}.jpg")
    assert len(opened("jsi-net", photos, val_fraction=0)[0]["train"]) == 4
    records = zoo.predict(tiny_run("frvsr"), photos, out=tmp_path / "out")
    assert [(record["output"][-9:], record["width"]) for record in records] == [
        (f"IMG_{number}.png", width) for number, width in enumerate((80, 96, 96, 64))
    ]


@pytest.mark.parametrize("change", [{"segment_frames": 40}, {"scene_cuts": False}])
def test_training_footage_is_not_scored_in_other_segments(tiny_run, discs, tmp_path, change):
    run = tiny_run("frvsr")
    model = shutil.copy(run / "model.safetensors", tmp_path)
    for target in run, model:
        with pytest.raises(zoo.ZooError, match="training frames would be scored") as refusal:
            zoo.evaluate(target, discs, **change)
    advised = re.findall(r"--set (\w+=\w+)", str(refusal.value))
    assert zoo.evaluate(run, settings=advised) == zoo.evaluate(run)
    unseen = write_video(tmp_path / "unseen.mp4", scene(9, 9))
    assert zoo.evaluate(run, unseen, **change)["samples"] >= 1


def test_max_frames_moves_no_frame_to_another_segment(tmp_path):
    video = write_video(tmp_path / "video.mp4", scene(0, 24))

    def starts(limit):
        options = {"segment_frames": 7, "max_frames": limit, "val_fraction": 0, "scene_cuts": False}
        clips = opened("frvsr", video, **options)[0]["train"]
        return {frame: clip.start for clip in clips for frame in range(clip.start, clip.stop)}

    whole = starts(0)
    assert len(whole) == 24
    for limit in range(3, 24):
        assert starts(limit).items() <= whole.items() and len(starts(limit)) >= limit - 3
