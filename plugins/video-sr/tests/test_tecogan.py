import json
import math

import pytest
import torch
from host_waits import counted_waits
from safetensors.torch import load_file, save_file
from torch.nn import functional as F

import zoo
from zoo.losses import Verdict
from zoo_trainer.hardware.devices import map_tensors
from zoo_video_sr.perceptual import Perceptual
from zoo_video_sr.resample import enlarge_corner
from zoo_video_sr.tecogan.discriminator import flows_to_middle, ping_pong
from zoo_video_sr.tecogan.generator import fold
from zoo_video_sr.tecogan.motion import warp

TINY = ["--recipe", "quick", "--set", "crop=8", "--set", "pretrained=false", "--batch-size", "2"]


def count(module):
    return sum(parameter.numel() for parameter in module.parameters())


def test_the_published_sizes(build):
    frvsr, tecogan = build("frvsr", "paper"), build("tecogan", "paper")
    assert count(frvsr.generator.flow) == 1_745_506
    assert (count(frvsr.generator.detail), count(tecogan.generator.detail)) == (843_587, 1_286_723)
    assert (count(frvsr.generator), count(tecogan.generator)) == (2_589_093, 3_032_229)
    assert count(tecogan.discriminator) == 802_817


def test_ten_frames_become_nineteen_and_six_triplets(build):
    task = build("tecogan")
    low, high = ping_pong(torch.rand(1, 10, 3, 32, 32)), ping_pong(torch.rand(1, 10, 3, 128, 128))
    assert low.shape[1] == 19 and torch.equal(low, low.flip(1))
    (seen,) = task.triplets(low, torch.zeros(1, 18, 2, 32, 32), high)
    assert seen.shape == (6, 27, 128, 128)
    assert task.discriminator(seen).scores.shape == (6, 1, 8, 8)

    # RRRGGGBBB: channel 5 of triplet 2 is the green of frame 8.
    assert torch.equal(seen[2, 5], 2 * high[0, 8, 1] - 1)
    centre = F.pad(seen[:, :9, 16:112, 16:112], (16,) * 4)
    torch.testing.assert_close(seen[:, 9:18], centre, atol=1e-4, rtol=0)
    assert torch.equal(seen[2, 23, ::4, ::4], low[0, 8, 1])


def test_a_triplet_takes_the_flows_that_lead_to_its_middle():
    numbered = torch.arange(18.0).view(1, 18, 1, 1, 1)
    assert flows_to_middle(numbered).view(6, 2).tolist() == [[3 * j, 16 - 3 * j] for j in range(6)]


def test_zero_flow_is_the_identity_and_a_whole_flow_a_shift():
    image, flow = torch.rand(1, 3, 16, 32), torch.zeros(1, 2, 16, 32)
    assert torch.equal(warp(image, flow), image)
    flow[:, 0], flow[:, 1] = 2, -3
    assert torch.equal(warp(image, flow), F.pad(image, (0, 3, 2, 0), "replicate")[..., :16, 3:])


@pytest.mark.parametrize("mode", ["bilinear", "bicubic"])
def test_enlargements_are_anchored_at_the_corner(mode):
    image = torch.rand(1, 3, 5, 7)
    large = enlarge_corner(image, 4, mode)
    assert torch.equal(large[..., ::4, ::4], image)
    # With one more row and column, `align_corners` has the same grid.
    extended = F.interpolate(F.pad(image, (0, 1, 0, 1), "replicate"), (21, 29), mode=mode, align_corners=True)
    torch.testing.assert_close(large, extended[..., :20, :28])


def test_blocks_fold_by_row_then_column_then_colour():
    image = torch.rand(1, 3, 8, 12)
    assert torch.equal(fold(image, 4)[0, (2 * 4 + 1) * 3 + 2], image[0, 2, 2::4, 1::4])


@torch.no_grad()
def test_a_frame_alters_the_next_output_and_no_earlier_one(build):
    generator, low = build("frvsr", start="random").generator, torch.rand(1, 5, 3, 9, 12)
    changed = low.clone()
    changed[:, 2] = torch.rand(3, 9, 12)
    before, after = generator(low)[0], generator(changed)[0]
    assert torch.equal(before[:, :2], after[:, :2])
    assert not torch.allclose(before[:, 3], after[:, 3])


@torch.no_grad()
def test_streaming_warms_up_on_frames_five_to_one(build):
    task, low = build("frvsr", start="random"), torch.rand(1, 8, 3, 10, 6)
    expected = task.generator(low[:, [5, 4, 3, 2, 1, *range(8)]])[0][:, 5:]
    torch.testing.assert_close(torch.stack(list(task.restore(low.unbind(1))), 1), expected)


def test_pixel_losses_have_the_papers_scale(build):
    low, high = torch.rand(2, 3, 3, 8, 8), torch.rand(2, 3, 3, 32, 32)
    terms = build("frvsr").pixel_terms(low, high, high + 0.1, torch.zeros(2, 2, 2, 8, 8))
    assert terms["content"].item() == pytest.approx(12 * 0.01, rel=1e-4)
    assert terms["warp"].item() == pytest.approx(3 * F.mse_loss(low[:, :-1], low[:, 1:]).item(), rel=1e-4)


def test_ping_pong_loss_is_zero_without_memory(build, batch_for):
    task = build("tecogan", start="random")
    batch = batch_for(task)
    assert list(task.step(batch))[-1].terms["ping_pong"] > 0
    task.generator.detail.first.weight.data[:, 3:] = 0
    assert list(task.step(batch))[-1].terms["ping_pong"] == 0


def test_an_undecided_discriminator_has_no_lead(build, batch_for):
    task = build("tecogan")
    task.discriminator.last.weight.data.zero_()
    judged, _ = task.step(batch_for(task))
    assert judged.terms["discriminator"].item() == pytest.approx(2 * math.log(2))
    assert task.balance == 0


@pytest.mark.parametrize("micro_batches", [1, 2])
@torch.no_grad()
def test_a_lead_of_one_shuts_the_gate_after_51_updates(build, batch_for, micro_batches):
    task = build("tecogan", frames=2)
    batch = batch_for(task, size=1)
    (truth,) = task.triplets(
        ping_pong(task.stacked(batch)[0]), torch.zeros(1, 2, 2, 8, 8), ping_pong(task.stacked(batch)[1])
    )

    def judge(inputs):
        probability = 0.9 if torch.equal(inputs, truth) else 0.9 / math.e
        return Verdict(torch.tensor([probability]).logit(), [inputs] * 4)

    task.discriminator.forward = judge
    asked = []
    for micro_batch in range(53 * micro_batches):
        task.progress.closes_step = micro_batch % micro_batches == micro_batches - 1
        asked.append([update.optimizers for update in task.step(batch)])
    both, generator = ["discriminator", ("generator", "flow")], [("generator", "flow")]
    assert asked == [both] * 51 * micro_batches + [generator] * 2 * micro_batches


@pytest.mark.parametrize("design", ["published", "compact"])
def test_a_step_reads_one_number_which_is_sent_before_the_last_backward_pass(build, batch_for, design):
    task = build("tecogan", frames=2, design=design).to("meta")
    batch = map_tensors(batch_for(task, size=1), lambda tensor: tensor.to("meta"))
    with counted_waits() as waits:
        for update in task.step(batch):
            waits.append("backward")
            sum(update.terms.values()).backward(inputs=list(task.parameters()))
    assert waits == ["backward", "download", "backward"]


def test_a_shut_gate_leaves_the_discriminator_as_it_is(cli, discs, tmp_path):
    def weights(steps):
        shut = "--set", "gate=-1", "--set", "loss_weights.perceptual=0"
        cli("train", "tecogan", "--data", discs, *TINY, *shut, "--steps", steps, "--out", steps)
        files = sorted((tmp_path / str(steps) / "checkpoints").glob("*/*.safetensors"))
        return {name: tensor for file in files for name, tensor in load_file(file).items()}

    early, late = weights(1), weights(3)
    judging = [name for name in early if "discriminator." in name]
    assert judging and all(torch.equal(early[name], late[name]) for name in judging)
    assert any(not torch.equal(early[name], late[name]) for name in early if "generator.detail" in name)


def test_growing_keeps_the_output_and_the_new_blocks_learn(cli, discs):
    narrow = [f"--set={s}" for s in ("blocks=10", "width=4", "flow_width=2", "scale=2", "start=random")]
    cli("train", "frvsr", "--data", discs, *TINY, *narrow, "--steps", 1, "--out", "first")
    grow = "train", "tecogan", "--load", "first", "--data", discs, *TINY, "--set", "perceptual_layers=[0]"
    cli(*grow, "--steps", 1, "--lr", 0, "--out", "grown")
    first, grown = zoo.load("first").task.generator, zoo.load("grown").task.generator
    low = torch.rand(1, 3, 3, 8, 8)
    assert len(grown.detail.blocks) == 16
    assert torch.equal(first(low)[0], grown(low)[0])

    cli(*grow, "--steps", 3, "--set", "log_every=1", "--out", "trained")
    trained = zoo.load("trained").task.generator
    for before, after in zip(grown.detail.blocks[10:], trained.detail.blocks[10:], strict=True):
        assert not before.conv2.weight.any() and after.conv2.weight.any()
        assert not torch.equal(before.conv1.weight, after.conv1.weight)
    with open("trained/metrics.jsonl") as rows:
        terms = {"content", "warp", "ping_pong", "adversarial", "features", "perceptual", "discriminator"}
        assert terms <= json.loads(next(rows)).keys()


def test_the_papers_perceptual_layers_are_vgg19s_last_relus(build):
    options = build("tecogan", "paper", width=4).options
    with torch.device("meta"):
        net = Perceptual(options.perceptual_net, options.perceptual_layers, pretrained=False).net
    assert net.feature_info.module_name() == [f"features.{index}" for index in (8, 17, 26, 35)]


def test_the_perceptual_loss_is_zero_only_for_the_same_picture():
    loss, (one, other) = Perceptual("resnet10t", [0, 1], pretrained=False).eval(), torch.rand(2, 1, 3, 32, 32)
    assert loss(one, loss.features(one)) < 1e-4 < loss(other, loss.features(one))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("resnet-18", [0], False), "Did you mean resnet18"),
        (("resnet10t", [7], False), "perceptual_layers"),
        (("resnet10t", [0], False, "absent.pth"), "no file absent.pth"),
    ],
)
def test_a_wrong_perceptual_net_is_explained(arguments, message):
    with pytest.raises(zoo.ZooError, match=message):
        Perceptual(*arguments)


@pytest.mark.parametrize("gaussian", [True, False])
@torch.no_grad()
def test_weights_of_the_pytorch_port_give_what_its_conventions_give(tmp_path, gaussian):
    torch.manual_seed(0)
    units = {"encoder1": (6, 2), "encoder2": (2, 4), "encoder3": (4, 8)}
    units |= {"decoder1": (8, 16), "decoder2": (16, 8), "decoder3": (8, 4)}
    shapes = {f"fnet.{u}.{i}": (b, b if i else a) for u, (a, b) in units.items() for i in (0, 2)}
    shapes |= {
        "fnet.flow.0": (2, 4),
        "fnet.flow.2": (2, 2),
        "srnet.conv_in.0": (4, 51),
        "srnet.conv_out": (3, 4),
    }
    shapes |= {f"srnet.{part}.{i}": (4, 4) for part in ("resblocks.0.conv", "conv_up") for i in (0, 2)}
    tensors = {f"{name}.weight": torch.randn(*s, 3, 3) / (3 * s[1] ** 0.5) for name, s in shapes.items()}
    tensors |= {f"{name}.bias": torch.randn(shape[0]) / 20 for name, shape in shapes.items()}
    constants = {f"{net}upsample_func.kernels": torch.zeros(4, 4) for net in ("", "srnet.") if gaussian}
    save_file(tensors | constants, tmp_path / "port.safetensors")

    def conv(name, x):
        return F.conv2d(x, tensors[f"{name}.weight"], tensors[f"{name}.bias"], padding=1)

    def enlarge(x):
        return enlarge_corner(x, 4) if gaussian else F.interpolate(x, scale_factor=4, mode="bilinear")

    def upscale(frame, memory):
        x = conv("srnet.conv_in.0", torch.cat([frame, fold(memory, 4)], 1)).relu()
        x = x + conv("srnet.resblocks.0.conv.2", conv("srnet.resblocks.0.conv.0", x).relu())
        for name in ("srnet.conv_up.0", "srnet.conv_up.2"):
            x = F.conv_transpose2d(x, tensors[f"{name}.weight"], tensors[f"{name}.bias"], 2, 1, 1).relu()
        return conv("srnet.conv_out", x) + enlarge(frame)

    low = torch.rand(1, 2, 3, 16, 16)
    x = torch.cat([low[:, 1], low[:, 0]], 1)
    for unit in units:
        x = F.leaky_relu(conv(f"fnet.{unit}.2", F.leaky_relu(conv(f"fnet.{unit}.0", x), 0.2)), 0.2)
        x = F.max_pool2d(x, 2) if "encoder" in unit else F.interpolate(x, scale_factor=2, mode="bilinear")
    flow = 4 * enlarge(24 * conv("fnet.flow.2", F.leaky_relu(conv("fnet.flow.0", x), 0.2)).tanh())
    places = torch.stack(torch.meshgrid(torch.arange(64), torch.arange(64), indexing="xy"), -1)
    grid = (places + flow.permute(0, 2, 3, 1)) / 31.5 - 1
    first = upscale(low[:, 0], torch.zeros(1, 3, 64, 64))
    expected = upscale(low[:, 1], F.grid_sample(first, grid, padding_mode="border", align_corners=True))

    generator = zoo.load(tmp_path / "port.safetensors").task.generator
    torch.testing.assert_close(generator(low)[0][:, 1], expected, atol=1e-4, rtol=0)
