import pytest
import torch
from torch.nn import functional as F
from torchvision.ops import deform_conv2d

import zoo
from zoo_trainer.optimizing.schedules import rate_factor
from zoo_video_sr.data import made_up
from zoo_video_sr.examples import Example
from zoo_video_sr.options import SlomoOptions
from zoo_video_sr.scores import psnr
from zoo_video_sr.slomo.deformable import DeformableConv, deform_by_sampling
from zoo_video_sr.slomo.generator import Generator


def count(module):
    return sum(parameter.numel() for parameter in module.parameters())


@torch.no_grad()
def test_the_published_sizes_and_shapes(build):
    zooming, plain = build("zooming-slomo", "paper").generator, build("slomo", "paper").generator
    assert (count(zooming), count(plain)) == (11_102_771, 10_807_347)
    assert count(zooming.pcd_align.L1_dcnpack_1) == 161_560
    assert (count(zooming.pcd_align), count(zooming.ConvBLSTM)) == (2_224_016, 5_063_392)
    assert zooming(torch.rand(1, 4, 3, 16, 16)).shape == (1, 7, 3, 64, 64)
    assert plain(torch.rand(1, 4, 3, 16, 16)).shape == (1, 7, 3, 16, 16)
    assert plain(torch.rand(1, 2, 3, 4, 4)).shape == (1, 3, 3, 4, 4)


def test_a_bare_file_with_the_authors_names_loads(build, tmp_path):
    tensors = build("zooming-slomo", start="random").generator.state_dict()
    assert {
        "ConvBLSTM.forward_net.pcd_h.pcd_align.L1_dcnpack_2.conv_offset_mask.weight",
        "ConvBLSTM.forward_net.cell_list.0.conv.bias",
        "ConvBLSTM.forward_net.pcd_c.fea_L3_conv2.weight",
        "ConvBLSTM.conv_1x1.weight",
        "feature_extraction.0.conv1.weight",
        "recon_trunk.0.conv2.bias",
        "pcd_align.L2_fea_conv_1.weight",
        "HRconv.weight",
    } <= tensors.keys()
    torch.save(tensors, tmp_path / "bare.pth")
    shape = {"width": 4, "offset_groups": 1, "front_blocks": 1, "blocks": 1}
    loaded = zoo.load("zooming-slomo", load=[str(tmp_path / "bare.pth")], **shape).task.generator
    torch.testing.assert_close(loaded.state_dict(), tensors)


@pytest.mark.parametrize("gradients", [True, False])
def test_offsets_of_zero_halve_a_convolution_and_even_ones_move_it_up(gradients):
    conv, (features, guide) = DeformableConv(4, 2), torch.rand(2, 1, 4, 8, 9)
    conv.bias.data.normal_()
    expected = 0.5 * F.conv2d(features, conv.weight, padding=1) + conv.bias[:, None, None]
    with torch.set_grad_enabled(gradients):
        torch.testing.assert_close(conv(features, guide), expected)
        conv.conv_offset_mask.bias.data[0:36:2] = 1
        torch.testing.assert_close(conv(features, guide)[..., :-1, :], expected[..., 1:, :])


def test_the_training_path_equals_torchvision_in_values_and_gradients():
    torch.manual_seed(0)
    shapes = (2, 6, 5, 7), (2, 36, 5, 7), (6, 6, 3, 3), (6,), (2, 18, 5, 7)
    inputs = [(3 * torch.randn(shape, dtype=torch.float64)).requires_grad_() for shape in shapes]
    ours, theirs = deform_by_sampling(*inputs), deform_conv2d(*inputs[:4], padding=1, mask=inputs[4])
    torch.testing.assert_close(ours, theirs)
    slope = torch.randn_like(ours)
    torch.testing.assert_close(*(torch.autograd.grad(output, inputs, slope) for output in (ours, theirs)))


@pytest.mark.parametrize("name", ["zooming-slomo", "slomo"])
def test_a_perfect_prediction_costs_a_thousandth_an_element(build, name):
    task = build(name, "paper", width=8, blocks=1)
    side, options = task.options.crop * task.scale, task.options
    high = torch.zeros(options.frames, 3, side, side, dtype=torch.uint8)
    task.generator.forward = lambda low: high.expand(options.batch_size, *high.shape) / 255
    terms = task.loss([Example(high[::2], high)] * options.batch_size)
    loss = sum(task.weight_of(name) * term.item() for name, term in terms.items())
    assert loss == pytest.approx(0.001 * options.batch_size * high.numel(), rel=1e-4)


def test_the_papers_rate_restarts_every_150000_steps(build):
    class InSteps:
        def steps(self, moment, span):
            return moment

    options = build("zooming-slomo", "paper", width=8, blocks=1).options
    steps = 0, 75_000, 149_999, 150_000
    rates = [options.lr * rate_factor(options, InSteps(), step, options.steps, 0) for step in steps]
    assert rates == pytest.approx([4e-4, 2e-4, 1e-7, 4e-4], rel=1e-3)


@torch.no_grad()
def test_the_first_and_last_frames_see_each_other(build):
    generator = build("zooming-slomo", start="random", width=8).generator.double()
    frames = torch.rand(1, 4, 3, 8, 8, dtype=torch.float64)
    for edited, watched in ((-1, 0), (0, -1)):
        changed = frames.clone()
        changed[:, edited] = 1 - changed[:, edited]
        assert not torch.equal(generator(frames)[:, watched], generator(changed)[:, watched])


@pytest.mark.parametrize("name", ["zooming-slomo", "slomo"])
@torch.no_grad()
def test_an_untrained_net_gives_its_baseline(build, name):
    task = build(name, width=8, offset_groups=4)
    frames = (torch.from_numpy(made_up.scene(0, 3, 21, 30)).permute(0, 3, 1, 2) / 255).split(1)
    assert psnr(torch.cat(list(task.restore(frames))), torch.cat(list(task.baseline(frames)))) > 37


@pytest.mark.parametrize("length", [1, 2, 4, 5, 8])
@torch.no_grad()
def test_windows_cover_a_scene_of_any_length_and_keep_real_frames(build, length):
    frames = torch.rand(length, 3, 5, 6)
    outputs = torch.cat(list(build("slomo", frames=7).restore(frames.split(1))))
    assert len(outputs) == 2 * length - 1 and torch.equal(outputs[::2], frames)
    torch.testing.assert_close(outputs[1::2], (frames[1:] + frames[:-1]) / 2, atol=0.01, rtol=0)


@pytest.mark.parametrize(("setting", "message"), [("frames=4", "must be odd"), ("width=12", "must divide")])
def test_impossible_shapes_are_refused(cli, setting, message):
    assert message in cli("train", "slomo", "--set", setting, fails=True).err


@torch.no_grad()
def test_all_frames_at_once_equal_one_at_a_time(build):
    generator, frames = build("zooming-slomo", start="random").generator, torch.rand(2, 3, 3, 8, 8)
    torch.testing.assert_close(generator.train()(frames), generator.eval()(frames), atol=1e-7, rtol=0)


@pytest.mark.parametrize("model", ["zooming-slomo", "slomo"])
def test_a_bare_file_in_the_authors_layout_names_its_model_and_sizes(model, tmp_path):
    sizes = {"width": 8, "offset_groups": 2, "front_blocks": 1, "blocks": 2}
    net = Generator(SlomoOptions(**sizes, start="random"), 4 if model == "zooming-slomo" else 1).eval()
    torch.save(net.state_dict(), tmp_path / "bare.pth")
    predictor, frames = zoo.load(tmp_path / "bare.pth"), torch.rand(1, 2, 3, 8, 8)
    assert predictor.model == model
    torch.testing.assert_close(predictor.task(frames), net(frames))
