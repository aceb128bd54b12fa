"""Input size, tiles and anchors, chosen from the boxes of the training data.

"Small" objects are those at the fifth percentile. With several sources, the first one's boxes count. Training
uses tiles where whole images would shrink the small objects below 8 pixels.
"""

import logging
import math
from contextlib import suppress
from typing import Any

from zoo import Facts, SampleError, ZooError
from zoo.labels import class_counts
from zoo_detection.options import DetectorOptions, ImageOptions
from zoo_detection.scenes import Truth

log = logging.getLogger("zoo")

_COCOS_SMALL_OBJECT = 0.03
_HARD_BELOW = 8  # pixels
_SMALLEST_INPUT = 192
_FINE_LEVEL_BELOW = 16  # pixels; objects under two cells of P3 need P2
_LEAST_SHRINKING = 2  # from which tiles are worth their cost
_UNSEEN_SIZE = 1.5  # times the largest training image
_MOST_MEASURED = 5000  # images
_SMALLEST_TILE = 32


def measure_scenes(scenes: Any, facts: Facts) -> Facts:
    """What only training images can say. A model of the first release gets none of it, and so no tiles."""
    places, truths = range(0, len(scenes), len(scenes) // _MOST_MEASURED + 1), list[Truth]()
    for place in places if facts.get("data_revision") != 1 else ():
        with suppress(SampleError):
            truths += filter(None, [scenes[place].truth])
    if not truths:
        return {}
    labels = [label for truth in truths for label in truth.labels[~truth.ignored]]
    return {
        "training_images": len(scenes),
        "largest_image_side": max(min(truth.size) for truth in truths),
        **class_counts(facts, labels if places.step == 1 else None),
    }


def scale_for(options: ImageOptions, resize: str, size: tuple[int, int]) -> float:
    """From an image's own pixels to the net's, if it goes through whole."""
    side = min(size) if resize == "stretch" else max(min(size), max(size) / float(options.max_aspect))
    return int(options.image_size) / side


def tile_for(options: ImageOptions, facts: Facts, size: tuple[int, int]) -> int:
    """The side of an image's tiles in its own pixels, or 0 if it goes through the net whole."""
    if options.tile != "auto":
        return options.tile if max(size) > options.tile else 0
    if "largest_image_side" not in facts or "small_object" not in facts:
        return 0
    side, seen = max(min(size), max(size) / float(options.max_aspect)), int(options.image_size)
    is_larger = side > max(_UNSEEN_SIZE * facts["largest_image_side"], _LEAST_SHRINKING * seen)
    small = facts["small_object"] * facts["image_side"] * seen / side
    return facts["image_side"] if is_larger and small < _HARD_BELOW else 0


def overlap_for(options: ImageOptions, facts: Facts, tile: int) -> float:
    """So that most objects lie whole in some tile."""
    if options.tile_overlap != "auto":
        return options.tile_overlap
    return min(max(1.1 * facts.get("large_object", 0) * facts.get("image_side", 0) / tile, 0.2), 0.4)


def _training_tile(options: ImageOptions, facts: Facts) -> int:
    """By itself, if whole training images would shrink their small objects too far."""
    if options.tile != "auto":
        if 0 < options.tile < _SMALLEST_TILE:
            raise ZooError(
                f"tile is {options.tile}. Give at least {_SMALLEST_TILE} pixels, or 0 for no tiles."
            )
        return options.tile
    size = _image_size(options, facts)
    if "largest_image_side" not in facts or facts.get("small_object", 1) * size >= _HARD_BELOW:
        return 0
    small, large = (facts[key] * facts["image_side"] for key in ("small_object", "large_object"))
    tile = 32 * math.ceil(max(size * max(small / options.auto_object_size, 1), 2 * large) / 32)
    return tile if facts["image_side"] >= _LEAST_SHRINKING * tile else 0


def _per_tile(options: ImageOptions, facts: Facts) -> Facts:
    """The facts as if each tile were an image."""
    if not 0 < (tile := _training_tile(options, facts)) < facts.get("image_side", 0):
        return facts
    shares = {key: facts[key] * facts["image_side"] / tile for key in facts if key.endswith("_object")}
    return facts | shares | {"image_side": tile, "image_elongation": 1}


def _image_size(options: ImageOptions, facts: Facts) -> int:
    if options.image_size != "auto":
        return options.image_size
    small_object = facts.get("small_object", _COCOS_SMALL_OBJECT)
    wanted = max(options.auto_object_size / small_object, _SMALLEST_INPUT)
    # Enlarging adds no detail, so it is only done for objects that the pyramid would miss.
    useful = max(facts.get("image_side", 480), _FINE_LEVEL_BELOW / small_object)
    return min(32 * math.ceil(min(wanted, useful) / 32), options.max_image_size)


def settle_input(options: ImageOptions, facts: Facts) -> dict[str, Any]:
    """Values for the options that follow the data. The fallbacks describe COCO."""
    seen, tiles = _per_tile(options, facts), {}
    if seen is not facts:  # an epoch has about one tile for each object
        count = (facts["image_side"] / seen["image_side"]) ** 2 * facts.get("image_elongation", 1)
        samples = round(facts.get("training_images", 0) * min(count, facts.get("usual_objects", 1)))
        tiles = {"tile": seen["image_side"], "epoch_size": options.epoch_size or samples}
    return tiles | {
        "image_size": _image_size(options, seen),
        "max_aspect": min(max(seen.get("image_elongation", 1), 1.67), 4),
        "max_detections": max(100, 2 * facts.get("most_objects", 0)),
        "crowd_metrics": facts.get("crowdhuman", False),
    }


def settle_sizes(options: DetectorOptions, facts: Facts, last_level: int = 6) -> dict[str, Any]:
    """With the pyramid and the anchors."""
    values, facts = settle_input(options, facts), _per_tile(options, facts)
    image_size, small_object = values["image_size"], facts.get("small_object", _COCOS_SMALL_OBJECT)
    small_side = small_object * image_size

    first_level = options.first_level
    if first_level == "auto":
        first_level = 2 if small_side < _FINE_LEVEL_BELOW else 3
    stride = 2**first_level
    anchor_size = options.anchor_size
    if anchor_size == "auto":
        anchor_size = float(round(min(max(small_side, 2 * stride), 8 * stride)))
        if small_side < _HARD_BELOW and "small_object" in facts:
            log.warning(
                f"At image_size={image_size} the small objects measure {small_side:.1f} pixels; many will "
                f"be missed. --set image_size={math.ceil(_FINE_LEVEL_BELOW / small_object)} gives them "
                f"{_FINE_LEVEL_BELOW}, and takes longer."
            )
    # The largest anchor should overlap a large object by one half.
    reach = 0.7 * facts.get("large_object", 0) * image_size / anchor_size
    low, middle, high = facts.get("box_ratios", (0.5, 1.0, 2.0))
    spread = min(max(math.sqrt(high / low), 1.5), 3)
    return values | {
        "first_level": first_level,
        "anchor_size": anchor_size,
        "anchor_growth": round(min(max(reach ** (1 / (last_level - first_level)), 2), 3), 2),
        "anchor_ratios": [max(round(middle * spread**power, 2), 0.01) for power in (-1, 0, 1)],
        "clip_boxes": not facts.get("boxes_leave_image", False),
    }


def anchor_sides(options: DetectorOptions, levels: int) -> tuple[tuple[int, ...], ...]:
    """For each pyramid level, from the finest, the sides of its square anchors."""
    steps = [2 ** (scale / options.anchor_scales) for scale in range(options.anchor_scales)]
    first, growth = float(options.anchor_size), float(options.anchor_growth)
    return tuple(
        tuple(max(int(first * growth**level * step), 1) for step in steps) for level in range(levels)
    )
