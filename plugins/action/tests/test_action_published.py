"""Other tools' checkpoints, from a saved file to the scores of a video. Their weights are random."""

import logging
from collections import OrderedDict
from functools import partial

import numpy as np
import pytest
import torch
import torchvision
from safetensors.torch import load_file
from torch import nn
from torchvision.models.video import resnet as tv

import zoo
from zoo_action.checkpoints import identify
from zoo_action.data.made_up import write_squares, write_video
from zoo_action.task import ClipClassifier

KINETICS = tv.R3D_18_Weights.DEFAULT.meta["categories"]
VIDEO = (0.43216, 0.394666, 0.37645), (0.22803, 0.22145, 0.216989)
IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
SMALL = {"image_size": 28, "frames": 8}
AS_TSM_SAVES = {"entry": "state_dict", "prefix": "module.", "arch": "resnet50"}


def named(**modules):
    return nn.Sequential(OrderedDict(modules))


def conv(inputs, outputs, size=1, stride=1, groups=1):
    padding = 0 if size == 1 else [length // 2 for length in size]
    return nn.Conv3d(inputs, outputs, size, stride, padding, groups=groups, bias=False)


def with_eps(net, eps):
    for module in net.modules():
        if isinstance(module, nn.BatchNorm3d):
            module.eps = eps
    return net


def stem_pool():
    return nn.MaxPool3d((1, 3, 3), (1, 2, 2), (0, 1, 1))


class Narrow(tv.VideoResNet):
    """torchvision's net of two blocks a stage, an eighth as wide."""

    def __init__(self, unit, block=tv.BasicBlock, factorised=False, pool=nn.Identity):
        convs = [conv(3, 8, (3, 7, 7), (1, 2, 2))]
        if factorised:
            convs = [conv(3, 5, (1, 7, 7), (1, 2, 2)), conv(5, 8, (3, 1, 1))]
        stem = [layer for each in convs for layer in (each, nn.BatchNorm3d(each.out_channels), nn.ReLU())]
        super().__init__(block, [unit] * 4, [2, 2, 2, 2], lambda: nn.Sequential(*stem, pool()))
        self.fc = nn.Linear(self.inplanes, 400)

    def _make_layer(self, block, unit, planes, blocks, stride):
        self.inplanes = 8 if planes == 64 else self.inplanes
        return super()._make_layer(block, unit, planes // 8, blocks, stride)


def vmz(unit, block=tv.Bottleneck):
    """torchvision's skeleton, with other units."""

    def make(inputs, outputs, _, stride=1):
        if unit == "r2plus1d":
            return tv.Conv2Plus1D(inputs, outputs, 9 * inputs * outputs // (3 * inputs + outputs), stride)
        depthwise = conv(outputs, outputs, (3, 3, 3), stride, outputs)
        mixed = nn.Sequential(conv(inputs, outputs), nn.BatchNorm3d(outputs), depthwise)
        return mixed if unit == "ip" else depthwise

    make.get_downsample_stride = tv.Conv3DSimple.get_downsample_stride
    net = Narrow(make, block, factorised=True) if unit == "r2plus1d" else Narrow(make, block, pool=stem_pool)
    return with_eps(net, 1e-3)


class Residual(nn.Module):
    def __init__(self, branch, shortcut):
        super().__init__()
        self.ways = [*branch.values()], [*shortcut.values()]
        for name, module in (branch | shortcut).items():
            self.add_module(name, module)

    def forward(self, features):
        return sum(nn.Sequential(*way)(features) for way in self.ways).relu()


def stages(block):
    """Four of two blocks each, an eighth as wide as the published ones."""
    for inputs, inner, stride in (8, 8, 1), (32, 16, 2), (64, 32, 2), (128, 64, 2):
        yield nn.Sequential(block(inputs, inner, stride), block(4 * inner, inner, 1))


def mmaction(unit, classes=400):
    def layer(inputs, outputs, *sizes, relu=True):
        act = nn.ReLU() if relu else nn.Identity()
        return named(conv=conv(inputs, outputs, *sizes), bn=nn.BatchNorm3d(outputs, 1e-3), activate=act)

    def block(inputs, inner, stride):
        mixing = [layer(inner, inner, relu=False)] if unit == "ip" else []
        middle = nn.Sequential(*mixing, layer(inner, inner, (3, 3, 3), stride, inner))
        branch = {
            "conv1": layer(inputs, inner),
            "conv2": middle,
            "conv3": layer(inner, 4 * inner, relu=False),
        }
        shortcut = {"downsample": layer(inputs, 4 * inner, 1, stride, relu=False)}
        return Residual(branch, shortcut if inputs != 4 * inner else {})

    layers = {f"layer{number}": stage for number, stage in enumerate(stages(block), 1)}
    return named(
        backbone=named(conv1=layer(3, 8, (3, 7, 7), (1, 2, 2)), maxpool=stem_pool(), **layers),
        cls_head=named(pool=nn.AdaptiveAvgPool3d(1), flat=nn.Flatten(), fc_cls=nn.Linear(256, classes)),
    )


def pytorchvideo(kernel=(3, 3, 3)):
    def block(inputs, inner, stride):
        convs = conv(inputs, inner), conv(inner, inner, kernel, stride, inner), conv(inner, 4 * inner)
        layers = {}
        for letter, layer in zip("abc", convs, strict=True):
            layers |= {f"conv_{letter}": layer, f"norm_{letter}": nn.BatchNorm3d(layer.out_channels)}
            layers |= {f"act_{letter}": nn.ReLU()} if letter != "c" else {}
        shortcut = {
            "branch1_conv": conv(inputs, 4 * inner, 1, stride),
            "branch1_norm": nn.BatchNorm3d(4 * inner),
        }
        return Residual({"branch2": named(**layers)}, shortcut if inputs != 4 * inner else {})

    stem = named(
        conv=conv(3, 8, (3, 7, 7), (1, 2, 2)), norm=nn.BatchNorm3d(8), act=nn.ReLU(), pool=stem_pool()
    )
    head = named(pool=nn.AdaptiveAvgPool3d(1), flat=nn.Flatten(), proj=nn.Linear(256, 400))
    return named(blocks=nn.Sequential(stem, *(named(res_blocks=stage) for stage in stages(block)), head))


class Shift(nn.Module):
    def forward(self, frames):
        """Of one clip."""
        part, padded = frames.shape[1] // 8, nn.functional.pad(frames, (0, 0, 0, 0, 0, 0, 1, 1))
        return torch.cat([padded[2:, :part], padded[:-2, part : 2 * part], frames[:, 2 * part :]], 1)


class Tsm(nn.Module):
    def __init__(self, shifted_blocks=slice(None)):
        super().__init__()
        kind = torchvision.models.resnet.Bottleneck
        self.base_model = torchvision.models.ResNet(kind, [1, 1, 1, 1])
        self.base_model.fc, self.new_fc = nn.Identity(), nn.Linear(2048, 400)
        for block in [module for module in self.modules() if isinstance(module, kind)][shifted_blocks]:
            block.conv1 = named(shift=Shift(), net=block.conv1)

    def forward(self, clip):
        return self.new_fc(self.base_model(clip[0].transpose(0, 1))).mean(0, keepdim=True)


def randomised(make):
    """The variances are small, so that BatchNorm's epsilon counts."""
    torch.manual_seed(0)
    net = make().eval().requires_grad_(False)
    for module in net.modules():
        if isinstance(module, nn.Conv2d | nn.Conv3d):
            module.weight.normal_(0, 0.1 * (1.5 / module.weight[0].numel()) ** 0.5)
        elif isinstance(module, nn.BatchNorm2d | nn.BatchNorm3d):
            module.weight.uniform_(0.5, 1.5)
            module.bias.normal_(0, 0.1)
            module.running_mean.normal_(0, 0.01)
            module.running_var.uniform_(0.005, 0.02)
    return net


def saved(net, path, prefix="", entry="", **beside):
    tensors = {prefix + name: tensor for name, tensor in net.state_dict().items()}
    torch.save({entry: tensors, **beside} if entry else tensors, path)
    return path


def filmed(path, count, height, width):
    patches = np.random.default_rng(0).integers(0, (256, 200, 140), (count, 8, 8, 3), np.uint8)
    frames = patches.repeat(-(-height // 8), 1).repeat(-(-width // 8), 2)[:, :height, :width]
    write_video(path, frames, np.zeros(1600))
    return torch.from_numpy(frames.copy())


def centre(frames, side, statistics):
    top, left = ((length - side) // 2 for length in frames.shape[1:3])
    mean, std = torch.tensor(statistics)
    return ((frames[:, top : top + side, left : left + side] / 255 - mean) / std).permute(3, 0, 1, 2)[None]


def assert_scores(file, video, logits, classes=KINETICS, **options):
    (record,) = zoo.predict(file, video, top_k=len(classes), **options)
    scores = {entry["label"]: entry["score"] for entry in record["top"]}
    ours, theirs = torch.tensor([scores[name] for name in classes]).log(), logits[0].log_softmax(0)
    assert (ours - theirs).abs().max() < 1e-4 * theirs.std()


def weights_of(make):
    with torch.device("meta"):
        return zoo.Weights("file", dict(make().state_dict()))


@pytest.mark.parametrize("unit", [tv.Conv3DSimple, tv.Conv2Plus1D])
def test_torchvision_nets_score_a_video_as_with_their_own_transform(unit, tmp_path):
    net = randomised(partial(Narrow, unit, factorised=unit is tv.Conv2Plus1D))
    frames = filmed(tmp_path / "clip.mkv", 31, 128, 172)
    # It squeezes all but 171 columns, and rounds the crop's place up where we round down.
    clip = tv.R3D_18_Weights.DEFAULT.transforms()(frames[::2, :, :171].permute(0, 3, 1, 2).contiguous())
    assert_scores(saved(net, tmp_path / "net.pth"), tmp_path / "clip.mkv", net(clip[None]))


@pytest.mark.parametrize(
    ("make", "wrapping", "length", "taken", "side", "statistics"),
    [
        (partial(vmz, "r2plus1d", tv.BasicBlock), {}, 32, slice(None), 112, VIDEO),
        (partial(vmz, "r2plus1d"), {}, 32, slice(None), 112, VIDEO),
        (partial(vmz, "ir"), {}, 63, slice(0, None, 2), 224, VIDEO),
        (partial(vmz, "ip"), {"entry": "model"}, 63, slice(0, None, 2), 224, VIDEO),
        (partial(mmaction, "ir"), {"entry": "state_dict"}, 63, slice(0, None, 2), 224, IMAGENET),
        (partial(mmaction, "ip"), {}, 63, slice(0, None, 2), 224, IMAGENET),
        (pytorchvideo, {"entry": "model_state"}, 63, slice(0, None, 2), 224, ([0.45] * 3, [0.225] * 3)),
        (Tsm, AS_TSM_SAVES, 24, slice(1, None, 3), 224, IMAGENET),
    ],
    ids=["ig65m", "vmz-r2plus1d", "vmz-ir", "vmz-ip", "mmaction-ir", "mmaction-ip", "pytorchvideo", "tsm"],
)
def test_each_layout_gets_its_makers_clips(make, wrapping, length, taken, side, statistics, tmp_path):
    net, frames = randomised(make), filmed(tmp_path / "clip.mkv", length, side * 8 // 7, side * 9 // 7)
    logits = net(centre(frames[taken], side, statistics))
    assert_scores(saved(net, tmp_path / "net.pth", **wrapping), tmp_path / "clip.mkv", logits)


def test_a_short_clip_keeps_the_makers_strides_and_own_classes_are_numbered(tmp_path):
    net, frames = randomised(partial(mmaction, "ir", 3)), filmed(tmp_path / "clip.mkv", 11, 32, 32)
    file, logits = (
        saved(net, tmp_path / "net.ckpt", "model.", "state_dict"),
        net(centre(frames[::2], 28, IMAGENET)),
    )
    assert_scores(file, tmp_path / "clip.mkv", logits, ["0", "1", "2"], image_size=28, frames=6)


def test_a_head_behind_a_dropout_is_found(tmp_path):
    def make():
        net = vmz("ir")
        net.fc = nn.Sequential(nn.Dropout(), nn.Linear(256, 2))
        return net

    net, frames = randomised(make), filmed(tmp_path / "clip.mkv", 15, 32, 32)
    logits = net(centre(frames[::2], 28, VIDEO))
    assert_scores(saved(net, tmp_path / "net.pth"), tmp_path / "clip.mkv", logits, ["0", "1"], **SMALL)


def deep(stem, unit, block, blocks):
    return partial(tv.VideoResNet, block, [unit] * 4, blocks, stem)


def flow_tsm():
    net = Tsm()
    net.base_model.conv1 = nn.Conv2d(10, 64, 7, bias=False)
    return net


@pytest.mark.parametrize(
    ("make", "model"),
    [
        (tv.r3d_18, "r3d-18"),
        (tv.r2plus1d_18, "r2plus1d-18"),
        (deep(tv.R2Plus1dStem, tv.Conv2Plus1D, tv.BasicBlock, [3, 4, 6, 3]), "r2plus1d-34"),
        (deep(tv.BasicStem, tv.Conv3DSimple, tv.Bottleneck, [3, 4, 6, 3]), "r3d-50"),
        (partial(mmaction, "ip"), "ip-csn-50"),
        (Tsm, "tsm-resnet50"),
        (tv.mc3_18, ""),
        (partial(pytorchvideo, (1, 3, 3)), ""),
        (partial(Tsm, slice(0, None, 2)), ""),
        (flow_tsm, ""),
        (torchvision.models.resnet50, ""),
        (torchvision.models.video.s3d, ""),
        (partial(torchvision.models.detection.retinanet_resnet50_fpn, weights_backbone=None), ""),
        (partial(nn.TransformerEncoderLayer, 8, 2), ""),
    ],
)
def test_only_our_nets_are_identified(make, model):
    assert identify(weights_of(make)) == model


def test_classes_and_options_that_the_weights_have_are_kept():
    tensors = weights_of(partial(mmaction, "ir", 2)).tensors
    read = ClipClassifier.interpret(zoo.Weights("file", tensors, "", {"frames": 16}, {"classes": ["b", "a"]}))
    assert (read.model, read.options["frames"], read.facts) == ("", 16, {"classes": ["b", "a"]})


@pytest.mark.parametrize(
    ("make", "given", "right"),
    [
        (partial(mmaction, "ir"), "ip-csn-50", "ir-csn-50"),
        (Tsm, "r3d-50", "tsm-resnet50"),
        (partial(Narrow, tv.Conv3DSimple), "r3d-34", "r3d-18"),
    ],
)
def test_the_wrong_model_is_refused_with_the_name_of_the_right_one(make, given, right, tmp_path):
    with pytest.raises(zoo.ZooError, match=f"weights of {right}"):
        zoo.load(given, load=[str(saved(make(), tmp_path / "net.pth"))])


@pytest.fixture(scope="module")
def squares(tmp_path_factory):
    folder = tmp_path_factory.mktemp("squares")
    write_squares(folder / "train", 4)
    write_squares(folder / "val", 2, seed=1)
    return folder


def test_finetuning_needs_no_name_and_keeps_a_csn_s_statistics(squares, cli, tmp_path):
    net = randomised(partial(mmaction, "ir"))
    settings = [word for name, value in SMALL.items() for word in ("--set", f"{name}={value}")]
    file, run = saved(net, tmp_path / "net.pth"), tmp_path / "run"
    cli("finetune", "--load", file, "--data", squares, "--out", run, "--steps", "2", *settings)
    variance = load_file(run / "last.safetensors")["net.bn1.running_var"]
    assert torch.equal(variance, net.backbone.conv1.bn.running_var)
    assert zoo.predict(run, squares / "val/left/000.mkv")[0]["label"] in ("left", "right")


def test_gblend_takes_one_as_its_visual_net_and_says_what_to_set(squares, tmp_path, caplog):
    file = saved(randomised(pytorchvideo), tmp_path / "net.pth")
    shape = {"net": "ir-csn", "depth": 50, "width": 8, "blocks": (2, 2, 2, 2)}
    with caplog.at_level(logging.WARNING, "zoo"):
        zoo.train("gblend", squares, out=tmp_path / "run", load=[f"visual={file}"], steps=1, **shape, **SMALL)
    assert "--set 'mean=[0.45,0.45,0.45]'" in caplog.text
