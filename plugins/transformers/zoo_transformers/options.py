"""What these models add to the options of their tasks."""

from typing import Annotated

import zoo_action
import zoo_classification
import zoo_detection
import zoo_segmentation
from zoo import about

# As text, since TOML cannot hold its nulls. A run keeps it, and so resumes without the hub.
NetConfig = Annotated[str, about("The net's config.json. Loaded weights bring their own.")]
Reversed = Annotated[bool, about("The net takes blue, green and red, in that order.")]


class ClassifierOptions(zoo_classification.BaseOptions, frozen=True):
    net_config: NetConfig = '{"model_type": "swin"}'
    bgr: Reversed = False


class DetectorOptions(zoo_detection.BaseOptions, frozen=True):
    net_config: NetConfig = '{"model_type": "detr"}'
    bgr: Reversed = False
    backbone_lr_scale: Annotated[float, about("Factor of the rate for a backbone, if it has one.", gt=0)] = 1
    cache_mb: Annotated[
        float, about("Memory for the features of DETR's frozen backbone, on a CPU.", ge=0)
    ] = 0


class SegmenterOptions(zoo_segmentation.BaseOptions, frozen=True):
    net_config: NetConfig = '{"model_type": "segformer"}'
    bgr: Reversed = False
    mean: Annotated[list[float], about("Of R, G and B in 0..1, for 8-bit photos; empty measures them.")] = []
    std: Annotated[list[float], about("Of R, G and B in 0..1, for 8-bit photos; empty measures them.")] = []


class VideoOptions(zoo_action.BaseOptions, frozen=True):
    net_config: NetConfig = '{"model_type": "videomae"}'
    bgr: Reversed = False
