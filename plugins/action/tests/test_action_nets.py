"""The nets against their papers' figures, and against the 2D ResNets that they start from."""

import copy
import math

import pytest
import timm
import torch
from torch import nn

import zoo
from zoo_action.blending import blend_weights
from zoo_action.gblend import GBlend
from zoo_action.nets.blocks import shift
from zoo_action.nets.towers import AudioTower, VisualTower
from zoo_action.options import ActionOptions, BlendOptions
from zoo_action.task import ClipClassifier
from zoo_trainer.speed.recomputing import blocks_to_recompute, recomputed

TINY = {"width": 8, "blocks": (1, 1, 1, 1), "zero_init_residual": False, "backbone_lr_scale": 1.0}


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def shapeless(kind=VisualTower, **options):
    with torch.device("meta"):
        return kind(ActionOptions(**options), 400)


def built(kind, options, classes=3, multi_label=False):
    task = kind(options, {"classes": list("abcde"[:classes]), "multi_label": multi_label})
    task.criterion = task.criteria()
    return task


def batch_of(targets):
    count = len(targets)
    clips = torch.randint(256, (count, 1, 8, 32, 32, 3), dtype=torch.uint8)
    return {"clips": clips, "sounds": torch.rand(count, 1, 1, 100, 40) * 20}, targets


@pytest.mark.parametrize(
    ("net", "depth", "count"),
    [
        ("r3d", 18, 33_371_472),
        ("r2plus1d", 18, 33_370_839),
        ("r2plus1d", 34, 63_697_175),
        ("r2plus1d", 152, 118_226_785),
        ("ir-csn", 50, 13_131_152),
        ("ir-csn", 152, 29_703_568),
        ("ip-csn", 50, 14_396_176),
        ("ip-csn", 152, 33_016_592),
        ("tsm", 50, 24_327_632),
    ],
)
def test_parameter_counts(net, depth, count):
    assert sum(parameter.numel() for parameter in shapeless(net=net, depth=depth).parameters()) == count


def test_the_middle_width_is_worked_out_for_each_unit():
    net = shapeless(net="r2plus1d")
    units = net.layer1[0].conv1, net.layer2[0].conv1, net.layer2[0].conv2
    assert [unit.spatial.out_channels for unit in units] == [144, 230, 288]


@pytest.mark.parametrize(("frames", "left"), [(8, 1), (32, 4), (6, 2), (3, 2)])
def test_what_reaches_the_head(frames, left):
    net = VisualTower(ActionOptions(net="r2plus1d", stem_pool=False, frames=frames, **TINY), 2).eval()
    with torch.no_grad():
        assert net.feature_map(torch.zeros(1, frames, 3, 112, 112)).shape[2:] == (left, 7, 7)


def test_a_log_mel_reaches_the_head_as_4_by_2():
    assert AudioTower(ActionOptions(**TINY), 2).feature_map(torch.zeros(2, 1, 100, 40)).shape == (2, 64, 4, 2)


def test_the_shift_moves_two_eighths_within_each_video():
    features = torch.rand(2, 4, 16, 3, 5) + 1
    shifted = shift(features.flatten(0, 1), 4).unflatten(0, (2, 4))
    assert torch.equal(shifted[:, :, 4:], features[:, :, 4:])
    assert torch.equal(shifted[:, :-1, :2], features[:, 1:, :2])
    assert torch.equal(shifted[:, 1:, 2:4], features[:, :-1, 2:4])
    assert not shifted[:, -1, :2].any() and not shifted[:, 0, 2:4].any()


@pytest.mark.parametrize("shifts", [True, False])
def test_only_the_shift_sees_the_order_of_frames(shifts):
    net = VisualTower(ActionOptions(net="tsm", depth=50, shift=shifts, **TINY), 5).eval()
    clips = torch.rand(2, 8, 3, 32, 32) * 255
    assert torch.allclose(net(clips), net(clips[:, torch.randperm(8)]), atol=1e-4) != shifts


def blend_gradients(weights):
    """As the trainer weighs a step's terms."""
    torch.manual_seed(0)
    options = BlendOptions(loss_weights=dict(zip(("audio", "visual", "joint"), weights, strict=True)), **TINY)
    task, batch = built(GBlend, options), batch_of(torch.tensor([0, 1, 2, 0]))
    task.optimizers()
    (update,) = task.step(batch)
    loss = sum(task.weight_of(name) * term for name, term in update.terms.items() if task.weight_of(name))
    loss.backward()
    return task, batch, loss


def test_the_joint_weight_alone_is_plain_fusion():
    task, batch, loss = blend_gradients((0, 0, 1))
    plain = copy.deepcopy(task.net)
    plain.zero_grad()
    clips, sounds = task.view(batch)
    fused = torch.cat([plain.audio.features(sounds), plain.visual.features(clips)], 1)
    expected = nn.functional.cross_entropy(plain.fc(plain.fusion(fused)), batch[1])
    expected.backward()
    torch.testing.assert_close(loss, expected)
    torch.testing.assert_close(*([p.grad for p in net.parameters()] for net in (task.net, plain)))


def test_the_audio_weight_alone_gives_the_visual_tower_no_gradient():
    task, _, _ = blend_gradients((1, 0, 0))
    assert all(parameter.grad is None for parameter in task.net.visual.parameters())
    assert all(parameter.grad.any() for parameter in task.net.audio.parameters())


def test_an_estimate_leaves_the_model_alone():
    task = built(GBlend, BlendOptions(blend="offline", **TINY))
    task.optimizers()
    task.progress.stage, before = "estimate", copy.deepcopy(task.net.state_dict())
    inputs, targets = batch_of(torch.tensor([0, 1, 2, 0]))
    (update,) = task.step((inputs | {"held_out": targets == 1}, targets))
    sum(update.terms.values()).backward()
    assert update.optimizers == ("probes",) and all(p.grad is None for p in task.net.parameters())
    torch.testing.assert_close(task.net.state_dict(), before, rtol=0, atol=0)


def test_blend_weights_are_gain_over_squared_overfitting():
    merits = [0.5 / 1.0**2, 1.0 / 0.5**2, 1.2 / 0.6**2]
    found = blend_weights(training_falls=[1.5, 1.5, 1.8], held_out_falls=[0.5, 1.0, 1.2])
    assert list(found.values()) == pytest.approx([merit / sum(merits) for merit in merits])
    assert blend_weights([1, 1, 1], [-0.2, 0.5, -0.1]) == {"audio": 0, "visual": 0.9, "joint": 0.1}
    assert blend_weights([1, 1, 1], [-1, 0, -1]) == {}


@pytest.mark.parametrize(
    ("targets", "expected"), [(torch.tensor([0, 4]), math.log(5)), (torch.eye(5)[:2], math.log(2))]
)
def test_the_loss_of_zero_logits(targets, expected):
    task = built(ClipClassifier, ActionOptions(**TINY), 5, multi_label=targets.ndim == 2)
    nn.init.zeros_(task.net.fc.weight), nn.init.zeros_(task.net.fc.bias)
    assert task.loss(batch_of(targets))["classification"].item() == pytest.approx(expected)


@pytest.mark.parametrize("net", ["r2plus1d", "tsm"])
def test_activation_checkpointing_saves_memory_and_changes_nothing(net):
    clips, outcomes, kept = torch.rand(2, 8, 3, 32, 32) * 255, [], []
    for recomputes in False, True:
        torch.manual_seed(0)
        options = ActionOptions(net=net, activation_checkpointing=recomputes, **TINY)
        task, sizes = built(ClipClassifier, options, 3), []
        with (
            recomputed(blocks_to_recompute(task)),
            torch.autograd.graph.saved_tensors_hooks(
                lambda t, s=sizes: s.append(t.numel()) or t, lambda t: t
            ),
        ):
            loss = task.net(clips).square().sum()
        loss.backward()
        outcomes.append([[p.grad for p in task.parameters()], list(task.buffers())])
        kept.append(sum(sizes))
    torch.testing.assert_close(*outcomes, rtol=0, atol=0)
    assert kept[1] < 0.8 * kept[0]


def image_net(depth):
    """A narrow ResNet of timm's whose statistics are those of its inputs."""
    net = timm.create_model(
        f"resnet{depth}",
        layers=[1, 1, 1, 1],
        channels=[64, 128, 256, 512],
        num_classes=3,
        zero_init_last=False,
    )
    with torch.no_grad():
        filters = net.conv1.weight.flatten(1)  # a trained stem's filters are of low rank, too
        filters.copy_(torch.randn(64, 30) @ filters[:30] / 5)
        for norm in (module for module in net.modules() if isinstance(module, nn.BatchNorm2d)):
            norm.momentum = 1.0
            norm.weight.uniform_(0.5, 1.5), norm.bias.normal_(0, 0.2)
        net(torch.randn(8, 3, 64, 64))
    return net.eval()


@pytest.mark.parametrize(
    ("net", "depth"), [("r3d", 18), ("r3d", 50), ("r2plus1d", 18), ("r2plus1d", 50), ("tsm", 18)]
)
def test_image_weights_see_a_still_clip_as_its_picture(net, depth):
    teacher = image_net(depth)
    options = ActionOptions(net=net, depth=depth, blocks=(1, 1, 1, 1), shift=net != "tsm")
    task = built(ClipClassifier, options).eval()
    task.net.load_state_dict(task.adapt_weights(teacher.state_dict(), "net"), strict=False)
    picture = torch.randn(1, 3, 64, 64)
    clip = (picture * task.net.std + task.net.mean)[:, None].expand(-1, 8, -1, -1, -1)
    with torch.no_grad():
        expected = teacher.forward_features(picture).mean((2, 3))
        torch.testing.assert_close(task.net.features(clip), expected, atol=5e-3, rtol=0)


@pytest.mark.hub
def test_the_narrow_stem_of_r2plus1d_keeps_a_published_nets_features(real_data):
    teacher = timm.create_model("resnet18.a1_in1k", pretrained=True).eval()
    task = built(ClipClassifier, ActionOptions(net="r2plus1d", frames=2), 5).eval()
    tensors = task.adapt_weights(teacher.state_dict(), "net")
    task.net.load_state_dict({n: t for n, t in tensors.items() if not n.startswith("fc.")}, strict=False)
    photo = zoo.images.read_image(real_data / "action_frames/running/0001/img_00001.jpg").resize((96, 96))
    picture = zoo.images.to_tensor(photo)[None] * 255
    with torch.no_grad():
        expected = teacher.forward_features((picture - task.net.mean) / task.net.std).mean((2, 3))
        assert torch.cosine_similarity(task.net.features(torch.stack([picture] * 2, 1)), expected) > 0.99


@pytest.mark.parametrize("net", ["ir-csn", "ip-csn"])
def test_csn_takes_every_image_weight(net):
    task = built(ClipClassifier, ActionOptions(net=net, depth=50, blocks=(1, 1, 1, 1)))
    layers = {"layers": [1, 1, 1, 1], "num_classes": 3}
    tensors = task.adapt_weights(timm.create_model("resnet50", **layers).state_dict(), "net")
    assert {n: t.shape for n, t in tensors.items()} == {n: t.shape for n, t in task.net.state_dict().items()}


def test_a_multi_label_head_keeps_its_logits_through_loading():
    source, target = (built(ClipClassifier, ActionOptions(**TINY), multi_label=True) for _ in range(2))
    nn.init.normal_(source.net.fc.scale), nn.init.normal_(source.net.fc.offset)
    target.load_state_dict(target.adapt_weights(source.state_dict(), ""))
    features = torch.randn(4, 64)
    torch.testing.assert_close(target.net.fc(features), source.net.fc(features))


def test_options_that_cannot_work_are_refused():
    with pytest.raises(zoo.ZooError, match="depth of 50"):
        zoo.train("ir-csn-50", depth=18)
    with pytest.raises(zoo.ZooError, match="no shift"):
        zoo.train("r3d-18", shift=False)
    with pytest.raises(zoo.ZooError, match="net"):
        zoo.train("r3d-18", net="tsm")
    with pytest.raises(zoo.ZooError, match="weight 0"):
        zoo.train("gblend", blend="offline", loss_weights={"audio": 0})
