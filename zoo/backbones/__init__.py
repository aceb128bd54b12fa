"""timm's nets as parts of any model, with the weights of timm or of transformers."""

from zoo.backbones.building import build_backbone, feature_maps, for_backbone, is_vit
from zoo.backbones.cache import FeatureCache
from zoo.backbones.choosing import choose_backbone
from zoo.backbones.names import for_timm

__all__ = [
    "FeatureCache",
    "build_backbone",
    "choose_backbone",
    "feature_maps",
    "for_backbone",
    "for_timm",
    "is_vit",
]
