"""Which class of the transformers library a config means. Only the library's own are ever used."""

from collections.abc import Mapping
from typing import Any

from zoo import Weights, ZooError, listing

# Of the nets that give masks with a class each, these take nothing but the image.
_BY_MASKS = ("mask2former", "maskformer")
_TABLES = {
    "detector": "OBJECT_DETECTION",
    "segmenter": "SEMANTIC_SEGMENTATION",
    "video": "VIDEO_CLASSIFICATION",
    "classifier": "IMAGE_CLASSIFICATION",
}
_HEADLESS = ("Model", "Backbone", "ForPreTraining", "ForMaskedImageModeling")


def identify(weights: Weights) -> str:
    config = weights.config
    if not (stated := stated_class(config)):
        return ""
    found = {task: _classes(task).get(config["model_type"], ()) for task in _TABLES}
    tasks = [task for task in found if stated in found[task]]
    if stated.endswith(_HEADLESS):
        tasks += [task for task in ("video", "classifier") if found[task]]
    return f"transformers-{tasks[0]}" if tasks else ""


def stated_class(config: Mapping[str, Any]) -> str:
    names = config.get("architectures")
    return (
        str(names[0])
        if isinstance(config.get("model_type"), str) and isinstance(names, list) and names
        else ""
    )


def class_for(task: str, config: Mapping[str, Any]) -> Any:
    import transformers

    kind, stated, known = str(config.get("model_type")), stated_class(config), _classes(task)
    if stated and not hasattr(transformers, stated):
        raise ZooError(
            f"{stated} is no class of transformers {transformers.__version__}, and zoo never runs a "
            "repository's own code. If the library has it by now, upgrade transformers."
        )
    if kind not in known:
        raise ZooError(
            f"transformers-{task} cannot be a '{kind}' net. It can be {listing(sorted(known), 50)}. With no "
            "model named, weights choose their own."
        )
    return getattr(transformers, stated if stated in known[kind] else known[kind][0])


def _classes(task: str) -> dict[str, tuple[str, ...]]:
    """Their names, by model type."""
    from transformers.models.auto import modeling_auto

    table = dict(getattr(modeling_auto, f"MODEL_FOR_{_TABLES[task]}_MAPPING_NAMES"))
    if task == "segmenter":
        table |= {
            kind: modeling_auto.MODEL_FOR_UNIVERSAL_SEGMENTATION_MAPPING_NAMES[kind] for kind in _BY_MASKS
        }
    return {kind: (names,) if isinstance(names, str) else tuple(names) for kind, names in table.items()}
