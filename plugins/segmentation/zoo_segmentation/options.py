"""The options of the segmentation models."""

from typing import Annotated, Any, Literal

import msgspec

from zoo import Options, about

Auto = Literal["auto"]
Spread = Annotated[float, msgspec.Meta(gt=0)]
Width = Annotated[int, about("Channels of the finest level; each coarser one doubles them.", ge=1)]


class BaseOptions(Options, frozen=True):
    image_size: Annotated[
        Annotated[int, msgspec.Meta(ge=32)] | Literal["auto"],
        about("Side of a tile, in the image's own pixels. auto is 256, or less for small images."),
    ] = "auto"
    resize: Annotated[bool, about("Stretch each image to `image_size`, in place of cutting tiles.")] = False
    overlap: Annotated[float, about("Least share by which predicted tiles overlap.", ge=0, le=0.9)] = 0.25
    focus: Annotated[float, about("Share of training tiles placed on a small class.", ge=0, le=1)] = 0.5
    flip: Annotated[bool, about("Mirror half of the training tiles.")] = True
    vertical_flip: Annotated[bool, about("Turn training tiles any way up, as views from above allow.")] = True
    zoom: Annotated[float, about("Most that a training tile is enlarged or shrunk by.", ge=1, le=4)] = 1
    rotate: Annotated[bool, about("Turn training tiles by any angle.")] = False
    pixel_balance: Annotated[
        float, about("A pixel's cross-entropy weighs its class's share to minus this power.", ge=0, le=1)
    ] = 0
    test_flips: Annotated[bool, about("Average each tile's prediction over its four mirror images.")] = False
    least_crop: Annotated[float, about("Least share of a side that `resize` trains on.", gt=0, le=1)] = 0.7
    colour_jitter: Annotated[float, about("Random contrast and brightness, in deviations.", ge=0, le=1)] = 0.2


class UNetOptions(BaseOptions, frozen=True):
    width: Width = 32
    batch_norm: Annotated[bool, about("BatchNorm after each convolution; the paper has none.")] = True


class MSFCNOptions(BaseOptions, frozen=True):
    variant: Annotated[Literal["2d", "3d"], about("2d stacks dates as channels; 3d convolves them.")] = "2d"
    width: Annotated[
        Annotated[int, msgspec.Meta(ge=1)] | Literal["auto"],
        about("Channels of the finest level. auto is 64 in 2d and 32 in 3d."),
    ] = "auto"


class MACUNetOptions(BaseOptions, frozen=True):
    width: Width = 16


class EncoderOptions(BaseOptions, frozen=True):
    resize: Annotated[
        bool | Auto, about("Stretch each image to `image_size`; auto does so for photos, and tiles scenes.")
    ] = "auto"  # type: ignore[assignment]
    vertical_flip: Annotated[
        bool | Auto, about("Turn training tiles any way up; auto does unless images are resized.")
    ] = "auto"  # type: ignore[assignment]
    backbone: Annotated[
        str, about("The encoder: any net of timm. auto is the one loaded into it, else resnet18.")
    ] = "auto"
    backbone_args: Annotated[dict[str, Any], about("Further arguments of its class in timm.")] = {}
    frozen_stages: Annotated[
        Annotated[int, msgspec.Meta(ge=0, le=5)] | Auto,
        about(
            "Its stages, the stem included, that are not trained; auto is all of a trained ViT, else none."
        ),
    ] = "auto"
    frozen_backbone_bn: Annotated[
        bool | Auto, about("Make its BatchNorm constant; auto does from trained weights.")
    ] = "auto"
    mean: Annotated[
        tuple[float, float, float] | Auto, about("Of RGB in 0..1, for photos; auto is the encoder's.")
    ] = "auto"
    std: Annotated[
        tuple[Spread, Spread, Spread] | Auto, about("Of RGB in 0..1, for photos; auto is the encoder's.")
    ] = "auto"
    width: Annotated[int, about("Channels of the decoder's finest level.", ge=1)] = 16
    cache_mb: Annotated[float, about("Memory for a frozen ViT's features, on a CPU.", ge=0)] = 1024
