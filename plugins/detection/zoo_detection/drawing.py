"""Boxes drawn on pictures."""

import colorsys
from collections.abc import Sequence

from PIL import Image, ImageDraw

from zoo.images import font_for
from zoo_detection.scenes import ANY_CLASS, Detections, Truth

_GREY = (170, 170, 170)
_PANEL_SIDE = 512
_GAP = 8


def draw_detections(
    image: Image.Image, found: Detections, classes: Sequence[str], scale: float = 1
) -> Image.Image:
    """A copy of `image` with the boxes, the most confident on top."""
    image = image.copy()
    rows = zip((found.boxes * scale).tolist(), found.labels.tolist(), found.scores.tolist(), strict=True)
    _draw_boxes(
        image, [(box, f"{classes[label]} {score:.2f}", _colour(label)) for box, label, score in rows][::-1]
    )
    return image


def draw_comparison(
    image: Image.Image, truth: Truth, found: Detections, classes: Sequence[str]
) -> Image.Image:
    """The true boxes on the left, with ignore regions in grey, and the predicted ones on the right."""
    scale = max(_PANEL_SIDE, *image.size) / max(truth.size)
    width, height = (max(round(side * scale), 1) for side in truth.size)
    left = image.resize((width, height), Image.Resampling.BICUBIC)
    right = draw_detections(left, found, classes, scale)
    marks = [
        (box, "ignored" if label == ANY_CLASS else classes[label], _GREY if ignored else _colour(label))
        for box, label, ignored in zip(
            (truth.boxes * scale).tolist(), truth.labels, truth.ignored, strict=True
        )
    ]
    _draw_boxes(left, marks)
    sheet = Image.new("RGB", (2 * width + _GAP, height + 24), "white")
    for x, panel, title in ((0, left, "true"), (width + _GAP, right, "predicted")):
        sheet.paste(panel, (x, 24))
        ImageDraw.Draw(sheet).text((x + 4, 3), title, "black", font_for(title, 15))
    return sheet


def _draw_boxes(image: Image.Image, marks: Sequence[tuple[Sequence[float], str, tuple[int, ...]]]) -> None:
    """Each mark is a box, a caption and a colour. Captions come last, so that no line crosses one."""
    pen, longest = ImageDraw.Draw(image), max(image.size)
    font = font_for("".join(caption for _, caption, _ in marks), max(round(longest / 56), 11))
    for box, _, colour in marks:
        pen.rectangle(box, outline=colour, width=max(round(longest / 320), 1))
    for box, caption, colour in marks:
        _, _, width, height = pen.textbbox((2, 0), caption, font)
        x, y = max(min(box[0], image.width - width - 2), 0), max(box[1] - height - 2, 0)
        pen.rectangle((x, y, x + width + 2, y + height + 2), fill=colour)
        pen.text((x + 2, y), caption, "black", font)


def _colour(label: int) -> tuple[int, ...]:
    """Light enough for black text. Steps of the golden ratio keep neighbouring classes apart."""
    return tuple(round(255 * value) for value in colorsys.hsv_to_rgb((0.33 + label * 0.618) % 1, 0.6, 1))
