"""What the action models add to the options that every model has."""

from typing import Annotated, Any, Literal

import msgspec

from zoo import Options, about

Auto = Literal["auto"]
Count = Annotated[int, msgspec.Meta(ge=1, le=100)]
Finite = Annotated[float, msgspec.Meta(ge=-1e6, le=1e6)]
Spread = Annotated[float, msgspec.Meta(gt=0, le=1e6)]
Net = Literal["r3d", "r2plus1d", "ir-csn", "ip-csn", "tsm"]
Input = Literal["rgb", "flow", "flow+magnitude", "flow+grey", "rgb+flow", "audio"]

IMAGE_WIDTH = 64
_NET = about("The kind of net that sees the frames.")
STAGE_BLOCKS = {18: (2, 2, 2, 2), 34: (3, 4, 6, 3), 50: (3, 4, 6, 3), 101: (3, 4, 23, 3), 152: (3, 8, 36, 3)}
DEPTHS = {
    "r3d": (18, 34, 50),
    "r2plus1d": (18, 34, 50, 101, 152),
    "ir-csn": (50, 101, 152),
    "ip-csn": (50, 101, 152),
    "tsm": (18, 50),
}

# What belongs to a set of weights, whichever recipe they go into.
CLIP_FORMAT = (
    *("input", "frames", "sampling", "frame_stride"),
    *("image_size", "crop_fraction", "stretch", "mean", "std"),
)
_SHAPE = ("width", "blocks", "bottleneck_scale", "stem_pool", "stem_frames", "stem_stride", "ported")
INHERITED = (*_SHAPE, *CLIP_FORMAT)


def model_name(net: str, depth: int) -> str:
    return f"tsm-resnet{depth}" if net == "tsm" else f"{net}-{depth}"


class BaseOptions(Options, frozen=True):
    input: Annotated[Input, about("What the net takes from a video.")] = "rgb"
    frames: Annotated[int, about("Frames of a clip.", ge=1, le=1024)] = 8
    sampling: Annotated[
        Literal["segments", "dense"], about("A frame from each part of the video, or frames in a row.")
    ] = "segments"
    frame_stride: Annotated[int, about("Distance of the frames of a dense clip.", ge=1)] = 2
    image_size: Annotated[int, about("Side of a crop.", ge=16, le=4096)] = 224
    crop_fraction: Annotated[float, about("Share of the short side in a centre crop.", ge=0.1, le=1)] = 0.875
    stretch: Annotated[bool, about("Stretch whole frames to a square, in place of cropping them.")] = False
    mean: Annotated[tuple[Finite, Finite, Finite], about("Of R, G and B in 0..1.")] = (0.485, 0.456, 0.406)
    std: Annotated[tuple[Spread, Spread, Spread], about("Of R, G and B in 0..1.")] = (0.229, 0.224, 0.225)
    flow_method: Annotated[Literal["farneback", "tvl1"], about("How optical flow is computed.")] = "farneback"
    flow_gap: Annotated[int, about("Frames that one flow field reaches ahead.", ge=1, le=100)] = 1
    flow_chain: Annotated[bool, about("Bridge the gap by following one-frame flows.")] = False
    cache_mb: Annotated[float, about("Memory of each loader for videos that it reads again.", ge=0)] = 512

    crop_style: Annotated[
        Literal["jitter", "corners", "center"],
        about("Training crops: any place at up to 1.25 times the scale, TSM's 13 places, or as in testing."),
    ] = "jitter"
    flip: Annotated[bool, about("Mirror half of the training clips, if left and right do not matter.")] = (
        False
    )
    label_smoothing: Annotated[float, about("Share of a target spread over all classes.", ge=0, lt=1)] = 0
    test_clips: Annotated[int, about("Evenly spaced clips whose scores are averaged.", ge=1, le=1000)] = 1
    test_crops: Annotated[Literal[1, 3], about("The centre, or three squares of the whole short side.")] = 1

    @property
    def short_side(self) -> int:
        """Of the frames that test crops are cut from."""
        return round(self.image_size / self.crop_fraction)


class FrameOptions(BaseOptions, frozen=True):
    input: Annotated[Literal["rgb"], about("What the net takes from a video.")] = "rgb"
    backbone: Annotated[
        str, about("The net of timm that sees each frame; auto is the one loaded into it, else DINOv2.")
    ] = "auto"
    backbone_args: Annotated[dict[str, Any], about("Further arguments of its class in timm.")] = {}
    mean: Annotated[tuple[Finite, Finite, Finite] | Auto, about("Of R, G and B; auto is the backbone's.")] = (
        "auto"  # type: ignore[assignment]
    )
    std: Annotated[tuple[Spread, Spread, Spread] | Auto, about("Of R, G and B; auto is the backbone's.")] = (
        "auto"  # type: ignore[assignment]
    )
    temporal_width: Annotated[int, about("Channels of the convolution over time.", ge=1, le=4096)] = 64
    augment: Annotated[bool, about("Draw new frames and crops in training; a CPU then takes far longer.")] = (
        False
    )


class ActionOptions(BaseOptions, frozen=True):
    net: Annotated[Net, _NET] = "r3d"
    depth: Annotated[Literal[18, 34, 50, 101, 152], about("Layers; from 50 on, in bottlenecks.")] = 18
    blocks: Annotated[
        tuple[Count, Count, Count, Count] | Auto, about("Blocks in each stage; auto follows `depth`.")
    ] = "auto"
    width: Annotated[int, about("Channels of the first stage; image weights need 64.", ge=8, le=1024)] = 64
    bottleneck_scale: Annotated[float, about("Factor of a bottleneck's inner width.", gt=0, le=16)] = 1
    stem_pool: Annotated[bool, about("Halve the picture once more after the stem.")] = True
    stem_frames: Annotated[Literal[3, 5], about("Frames that a 3D stem's kernel spans.")] = 3
    stem_stride: Annotated[int, about("A 3D stem's stride in time.", ge=1, le=8)] = 1
    ported: Annotated[
        bool,
        about(
            "Set by another tool's video weights: short clips keep all strides, and a CSN is tuned gently."
        ),
    ] = False
    shift: Annotated[bool, about("TSM's shift; without it the order of frames is lost.")] = True
    dropout: Annotated[float, about("Before the head.", ge=0, lt=1)] = 0
    zero_init_residual: Annotated[bool, about("A block with random weights starts as its shortcut.")] = True
    frozen_backbone_bn: Annotated[
        bool | Auto,
        about("Keep the visual net's BatchNorm statistics; auto where its weights fit as they are."),
    ] = "auto"
    backbone_lr_scale: Annotated[
        Spread | Auto, about("Factor of the visual net's rate; auto is 0.1 with frozen statistics, else 1.")
    ] = "auto"

    def __post_init__(self) -> None:
        if self.is_separated and self.depth < 50:
            raise ValueError(f"{self.net} is made of bottlenecks. Choose a depth of 50, 101 or 152.")
        if not self.shift and self.net != "tsm":
            raise ValueError(f"{self.net} has no shift to turn off. Only the TSM models have one.")

    @property
    def is_separated(self) -> bool:
        return self.net.endswith("csn")

    @property
    def stage_blocks(self) -> tuple[int, ...]:
        return STAGE_BLOCKS[self.depth] if self.blocks == "auto" else self.blocks

    @property
    def fits_image_weights(self) -> bool:
        shape = self.width, self.bottleneck_scale, self.stage_blocks
        return self.input != "audio" and shape == (IMAGE_WIDTH, 1, STAGE_BLOCKS[self.depth])


# A model's name says which net it is, so only gblend lets that change.
class R3dOptions(ActionOptions, frozen=True):
    net: Annotated[Literal["r3d"], _NET] = "r3d"


class R2Plus1dOptions(ActionOptions, frozen=True):
    net: Annotated[Literal["r2plus1d"], _NET] = "r2plus1d"


class IrCsnOptions(ActionOptions, frozen=True):
    net: Annotated[Literal["ir-csn"], _NET] = "ir-csn"


class IpCsnOptions(ActionOptions, frozen=True):
    net: Annotated[Literal["ip-csn"], _NET] = "ip-csn"


class TsmOptions(ActionOptions, frozen=True):
    net: Annotated[Literal["tsm"], _NET] = "tsm"


class BlendOptions(ActionOptions, frozen=True):
    blend: Annotated[
        Literal["fixed", "offline", "online"],
        about("Weigh the three losses by `loss_weights`, or by an estimate made once or repeatedly."),
    ] = "fixed"
    blend_share: Annotated[float, about("Share of the run that goes into estimates.", gt=0, le=0.9)] = 0.3
    blend_rounds: Annotated[int, about("Estimates in an online run.", ge=1, le=100)] = 3

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.blend != "fixed" and not all(self.loss_weights.values()):
            raise ValueError(
                "a loss of weight 0 is off, so no estimate can weigh it. Set blend=fixed, or no 0."
            )
        if self.input == "audio":
            raise ValueError(
                "`input` is what gblend takes beside the sound. For sound alone, use r3d-18 with it."
            )
