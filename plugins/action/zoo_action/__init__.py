"""Action recognition: R3D, R(2+1)D, CSN, TSM, frozen frame features, and G-Blend for sound with pictures."""

from zoo import Base, Model, Offer, Situation
from zoo_action import options, recipes
from zoo_action.options import CLIP_FORMAT, DEPTHS, INHERITED, BaseOptions

__all__ = ["BASE", "BaseOptions"]

_KINETICS = {"classes": [str(number) for number in range(400)]}
_OPTIONS: dict[str, type[options.ActionOptions]] = {
    "r3d": options.R3dOptions,
    "r2plus1d": options.R2Plus1dOptions,
    "ir-csn": options.IrCsnOptions,
    "ip-csn": options.IpCsnOptions,
    "tsm": options.TsmOptions,
}
_SUMMARIES = {
    "r3d": "R3D-{} video classifier, a ResNet of 3D convolutions",
    "r2plus1d": "R(2+1)D-{} video classifier, which convolves space and time in turn",
    "ir-csn": "ir-CSN-{} video classifier, with depthwise 3D convolutions",
    "ip-csn": "ip-CSN-{} video classifier, which mixes channels before each depthwise convolution",
    "tsm": "TSM video classifier: a 2D ResNet-{} that shifts channels between frames",
}

BASE = Base(
    "action",
    "A video classifier: a logit for each class.",
    "zoo_action.base:VideoClassifier",
    api=1,
    data="video-folders",
    options=BaseOptions,
    defaults=recipes.DEFAULTS,
    recipes={"quick": recipes.QUICK},
    finetune={"epochs": 10, "min_steps": 100},
    check={"frames": 4, "image_size": 32, "steps": 6, "batch_size": 8},
    inherits=CLIP_FORMAT,
    facts=_KINETICS,
    priority=1,
)


def _classifier(net: str, depth: int) -> Model:
    return Model(
        options.model_name(net, depth),
        _SUMMARIES[net].format(depth),
        "zoo_action.task:ClipClassifier",
        api=1,
        data="video-folders",
        options=_OPTIONS[net],
        defaults=recipes.defaults(net, depth),
        recipes=recipes.recipes(net, depth),
        finetune=recipes.FINETUNE | {"head_fit": True},
        check=recipes.CHECK,
        inherits=INHERITED,
        facts=_KINETICS,
        identify="zoo_action.checkpoints:identify",
    )


R3D_18, R3D_34, R3D_50 = (_classifier("r3d", depth) for depth in DEPTHS["r3d"])
R2PLUS1D_18, R2PLUS1D_34, R2PLUS1D_50, R2PLUS1D_101, R2PLUS1D_152 = (
    _classifier("r2plus1d", depth) for depth in DEPTHS["r2plus1d"]
)
IR_CSN_50, IR_CSN_101, IR_CSN_152 = (_classifier("ir-csn", depth) for depth in DEPTHS["ir-csn"])
IP_CSN_50, IP_CSN_101, IP_CSN_152 = (_classifier("ip-csn", depth) for depth in DEPTHS["ip-csn"])
TSM_RESNET18, TSM_RESNET50 = (_classifier("tsm", depth) for depth in DEPTHS["tsm"])
GBLEND = Model(
    "gblend",
    "G-Blend video classifier, which hears as well as sees",
    "zoo_action.gblend:GBlend",
    api=1,
    data="video-folders",
    options=options.BlendOptions,
    defaults=recipes.defaults("r3d", 18) | {"head_fit": False},
    recipes=recipes.blend_recipes(),
    finetune=recipes.FINETUNE,
    check=recipes.BLEND_CHECK,
    inherits=(*INHERITED, "net", "depth"),
    facts=_KINETICS,
)
FRAME_FEATURES = Model(
    "frame-features",
    "Video classifier on frozen DINOv2 features of each frame: the one for a few clips",
    "zoo_action.frames:FrameClassifier",
    api=1,
    data="video-folders",
    options=options.FrameOptions,
    defaults=recipes.FRAME_DEFAULTS,
    recipes=recipes.FRAME_RECIPES,
    check=recipes.FRAME_CHECK,
    inherits=(*CLIP_FORMAT, "backbone", "backbone_args", "temporal_width"),
    facts=_KINETICS,
    offer="zoo_action:offer",
)


def offer(situation: Situation) -> Offer:
    return Offer(
        model="frame-features",
        load=["backbone=dinov2-small"],
        reason="DINOv2's features of each frame, and how they move, are learnt from a few clips",
        options={} if situation.device == "cpu" else {"image_size": 224},
    )
