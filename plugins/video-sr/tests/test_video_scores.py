import numpy as np
import pytest
import torch
from PIL import Image
from scipy.ndimage import gaussian_filter
from skimage.color import rgb2ycbcr
from skimage.metrics import peak_signal_noise_ratio, structural_similarity

import zoo
from zoo_video_sr.clips import Clip
from zoo_video_sr.data import made_up
from zoo_video_sr.resample import BICUBIC, GAUSSIAN, enlarge_centred
from zoo_video_sr.scores import psnr, ssim


def reference(output, truth, **more):
    window = {"gaussian_weights": True, "sigma": 1.5, "use_sample_covariance": False}
    return (
        peak_signal_noise_ratio(truth, output, data_range=1),
        structural_similarity(output, truth, data_range=1, **window, **more),
    )


def planar(frames):
    return torch.from_numpy(frames).movedim(-1, -3) / 255


def y_of(frame):
    """From a float (3, H, W), by way of 8 bits."""
    return rgb2ycbcr((frame.clamp(0, 1) * 255).round().byte().permute(1, 2, 0).numpy())[..., 0] / 255


@pytest.mark.parametrize("noise", [0.002, 0.05, 0.5])
def test_psnr_and_ssim_equal_scikit_images(noise):
    truth = planar(made_up.scene(1, 1, 37, 52))[0]
    output = truth + noise * torch.randn(truth.shape, generator=torch.Generator().manual_seed(0))
    expected = reference(output.double().numpy(), truth.double().numpy(), channel_axis=0)
    assert (psnr(output, truth), ssim(output, truth)) == pytest.approx(expected, abs=1e-5)


def test_degradations_equal_scipys_and_pillows():
    image = np.random.default_rng(0).random((32, 48), np.float32)
    blurred = gaussian_filter(image, 1.5, radius=4, mode="reflect")
    np.testing.assert_allclose(GAUSSIAN.reduce(torch.from_numpy(image), 4), blurred[::4, ::4], atol=1e-6)
    for scale in (2, 4):
        extended = Image.fromarray(np.pad(image, 2 * scale, "symmetric"))
        reduced = np.asarray(extended.resize((48 // scale + 4, 32 // scale + 4), Image.Resampling.BICUBIC))
        np.testing.assert_allclose(
            BICUBIC.reduce(torch.from_numpy(image), scale), reduced[2:-2, 2:-2], atol=1e-6
        )


def test_each_baseline_lies_on_the_grid_of_its_degradation():
    wave = torch.sin(torch.arange(96) / 8)
    image = (0.5 + wave[:, None] * wave / 2)[None, None]
    for own, other in ((GAUSSIAN, BICUBIC), (BICUBIC, GAUSSIAN)):
        low = own.reduce(image, 4)
        assert psnr(own.enlarge(low, 4), image) > psnr(other.enlarge(low, 4), image) + 6


def test_eval_fixes_and_prints_its_protocol_beside_a_bicubic_baseline(cli, tiny_run, tmp_path):
    frames = made_up.scene(9, 9, 84, 120)
    video = made_up.write_video(tmp_path / "other.mp4", frames)
    arguments = "eval", tiny_run("frvsr"), "--data", video, "--set", "segment_frames=25"
    result = cli(*arguments, "--json").json["metrics"]

    truth = planar(frames)
    low = (GAUSSIAN.reduce(truth, 4) * 255).round() / 255
    outputs = torch.cat(list(zoo.load(tiny_run("frvsr")).task.restore(low.split(1)))).detach()
    for suffix, clip in (("", outputs), ("_bicubic", GAUSSIAN.enlarge(low, 4))):
        # 84x120 keeps 64x96, and 9 frames keep 5.
        pairs = zip(clip[2:-2, :, 10:74, 12:108], truth[2:-2, :, 10:74, 12:108], strict=True)
        expected = np.mean([reference(y_of(output), y_of(target)) for output, target in pairs], axis=0)
        assert (result[f"psnr{suffix}"], result[f"ssim{suffix}"]) == pytest.approx(tuple(expected), abs=1e-4)

    printed = cli(*arguments)
    words = " ".join((printed.out + printed.err).split())
    assert all(part in words for part in ("BT.601 Y", "multiple of 32", "same grid", "psnr_bicubic"))


@torch.no_grad()
def scores_of(task, clips):
    (metric,) = task.metrics()
    metric.update(task.evaluate([task.transform(training=False)(clip) for clip in clips]), None, [])
    return metric


def test_zooming_slomo_averages_within_scenes_and_then_over_them(build):
    scenes, expected = [made_up.scene(0, 3, 24, 32), made_up.scene(1, 7, 24, 32)], []
    for truth in map(planar, scenes):
        large = enlarge_centred((BICUBIC.reduce(truth[::2], 4).clamp(0, 1) * 255).round() / 255, 4)
        guesses = [(large[t // 2] + large[(t + 1) // 2]) / 2 for t in range(len(truth))]
        expected.append(
            np.mean([reference(y_of(a), y_of(b))[0] for a, b in zip(guesses, truth, strict=True)])
        )
    metric = scores_of(build("zooming-slomo"), [Clip(s, 0, len(s), str(len(s))) for s in scenes])
    assert metric.compute()["psnr_bicubic"] == pytest.approx(np.mean(expected), abs=1e-3)


def test_slomo_scores_made_frames_and_counts_those_that_averaging_gets_exactly(build):
    moving = made_up.scene(0, 6, 24, 32)
    metric = scores_of(build("slomo"), [Clip(moving, 0, 6, "moving"), Clip(0 * moving, 0, 3, "black")])
    truth = planar(moving)
    expected = [reference(y_of((truth[t - 1] + truth[t + 1]) / 2), y_of(truth[t]))[0] for t in (1, 3)]
    assert metric.compute()["psnr_average"] == pytest.approx(np.mean(expected), abs=1e-3)
    assert (metric.details()["frames"], metric.details()["exact_frames"]) == (2, 1)


def test_only_validation_in_training_is_cropped(discs, tmp_path):
    run = zoo.train("frvsr", discs, recipe="quick", steps=1, width=4, val_crop=16, out=tmp_path / "run")
    whole = zoo.evaluate(run.folder)["metrics"]
    assert whole == zoo.evaluate(run.folder, val_crop=0)["metrics"]
    assert abs(whole["psnr_bicubic"] - run.metrics["psnr_bicubic"]) > 0.1
