"""Small random nets of the transformers library, saved as it saves them, with their processors."""

import numpy as np
import torch
import transformers as t
from PIL import Image

NAMES = ["disc", "square", "kite"]
ENCODER = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 24}
_DINO = {
    "hidden_size": 16,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "patch_size": 7,
    "image_size": 70,
}
_STAGES = ["stage1", "stage2", "stage3", "stage4"]
_RESNET = {"embedding_size": 8, "hidden_sizes": [8, 16, 16, 16], "depths": [1, 1, 1, 1]}
_HALVES = {
    "d_model": 32,
    "encoder_layers": 1,
    "decoder_layers": 2,
    "encoder_ffn_dim": 32,
    "decoder_ffn_dim": 32,
}
_REAL_TIME = _HALVES | {
    "encoder_hidden_dim": 32,
    "encoder_in_channels": [16, 16, 16],
    "decoder_in_channels": [32, 32, 32],
    "num_queries": 12,
    "num_denoising": 4,
}
_HGNET = {
    "stem_channels": [3, 8, 8],
    "stage_in_channels": [8, 16, 16, 16],
    "stage_mid_channels": [8, 8, 8, 8],
    "stage_out_channels": [16, 16, 16, 16],
    "hidden_sizes": [16, 16, 16, 16],
    "stage_num_blocks": [1, 1, 1, 1],
    "stage_numb_of_layers": [1, 1, 1, 1],
}
_SQUARE = {"size": {"height": 64, "width": 64}}
_SIDES = {"size": {"shortest_edge": 64, "longest_edge": 106}}
_CROPPED = {"size": {"shortest_edge": 64}, "crop_size": {"height": 56, "width": 56}}
_CLIPS = {"size": {"shortest_edge": 32}, "crop_size": {"height": 32, "width": 32}}
_VIDEO = ENCODER | {"image_size": 32, "num_frames": 4}


def _backbone(kind, stages, **sizes):
    return {"backbone_config": {"model_type": kind, "out_features": _STAGES[-stages:], **sizes}}


# The net's class, its config, the processor's class and its settings.
FAMILIES = {
    "vit": ("ViTForImageClassification", ENCODER | {"image_size": 64}, "ViT", _SQUARE),
    "dinov2": ("Dinov2ForImageClassification", _DINO, "Bit", _CROPPED),
    "dinov2-gated": ("Dinov2ForImageClassification", _DINO | {"use_swiglu_ffn": True}, "Bit", _CROPPED),
    "dinov2-registers": ("Dinov2WithRegistersForImageClassification", _DINO, "Bit", _CROPPED),
    "swin": (
        "SwinForImageClassification",
        {"image_size": 64, "embed_dim": 8, "depths": [1, 1], "num_heads": [1, 2], "window_size": 4},
        "ViT",
        _SQUARE,
    ),
    "convnext": (
        "ConvNextForImageClassification",
        {"hidden_sizes": [8, 8, 8, 8], "depths": [1, 1, 1, 1], "layer_scale_init_value": 1.0},
        "ConvNext",
        {"size": {"shortest_edge": 56}},
    ),
    "mobilevit": (  # takes BGR, and no normalisation
        "MobileViTForImageClassification",
        {"hidden_sizes": [8, 8, 8], "neck_hidden_sizes": [8] * 7, "image_size": 64},
        "MobileViT",
        {"size": {"shortest_edge": 72}, "crop_size": {"height": 64, "width": 64}},
    ),
    "detr": (
        "DetrForObjectDetection",
        _HALVES | {"num_queries": 8} | _backbone("resnet", 1, **_RESNET),
        "Detr",
        _SIDES,
    ),
    "deformable-detr": (
        "DeformableDetrForObjectDetection",
        _HALVES | {"num_queries": 40, "num_feature_levels": 2} | _backbone("resnet", 2, **_RESNET),
        "DeformableDetr",
        _SIDES,
    ),
    "rt-detr": (
        "RTDetrForObjectDetection",
        _REAL_TIME | _backbone("rt_detr_resnet", 3, **_RESNET),
        "RTDetr",
        _SQUARE,
    ),
    "d-fine": ("DFineForObjectDetection", _REAL_TIME | _backbone("hgnet_v2", 3, **_HGNET), "RTDetr", _SQUARE),
    "yolos": (
        "YolosForObjectDetection",
        ENCODER | {"image_size": [64, 96], "num_detection_tokens": 8},
        "Yolos",
        _SIDES,
    ),
    "segformer": (
        "SegformerForSemanticSegmentation",
        {
            "depths": [1] * 4,
            "hidden_sizes": [8] * 4,
            "num_attention_heads": [1] * 4,
            "decoder_hidden_size": 8,
        },
        "Segformer",
        _SQUARE,
    ),
    "upernet": (
        "UperNetForSemanticSegmentation",
        {"hidden_size": 8, "auxiliary_in_channels": 16, "pool_scales": [1, 2]}
        | _backbone("resnet", 4, **_RESNET),
        "Segformer",
        _SQUARE,
    ),
    "mask2former": (
        "Mask2FormerForUniversalSegmentation",
        {"feature_size": 32, "mask_feature_size": 32, "hidden_dim": 32, "encoder_feedforward_dim": 32}
        | {"encoder_layers": 1, "decoder_layers": 2, "dim_feedforward": 32, "num_queries": 5}
        | {"train_num_points": 64}
        | _backbone("resnet", 4, **_RESNET),
        "Mask2Former",
        _SQUARE,
    ),
    "videomae": ("VideoMAEForVideoClassification", _VIDEO, "VideoMAE", _CLIPS),
    "timesformer": ("TimesformerForVideoClassification", _VIDEO, "VideoMAE", _CLIPS),
    "vivit": ("VivitForVideoClassification", _VIDEO, "Vivit", _CLIPS),
}


def save_family(family, folder, names=NAMES, kind=None, **changes):
    """Returns the net and its processor. The weights are large enough for the answers to vary."""
    own_kind, sizes, processor_name, settings = FAMILIES[family]
    kind = getattr(t, kind or own_kind)
    torch.manual_seed(0)
    net = kind(kind.config_class(id2label=dict(enumerate(names)), **sizes | changes)).eval()
    with torch.no_grad():
        for parameter in net.parameters():
            if parameter.ndim > 1:
                parameter.normal_(std=1.3 * parameter[0].numel() ** -0.5)
            else:
                parameter.add_(0.1 * torch.randn_like(parameter))
    processor = getattr(t, f"{processor_name}ImageProcessor")(**settings)
    net.save_pretrained(folder)
    processor.save_pretrained(folder)
    return net, processor


def smooth_photo(path, width=120, height=80):
    """Smooth, so that two libraries' filters give much the same pixels."""
    coarse = np.random.default_rng(0).integers(0, 256, (4, 6, 3), np.uint8)
    Image.fromarray(coarse).resize((width, height), Image.Resampling.BICUBIC).save(path)
    return path
