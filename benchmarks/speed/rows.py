"""What the table compares, and the targets."""

from collections.abc import Callable
from dataclasses import dataclass

GOAL = 0.88  # top-1


@dataclass(frozen=True)
class Reading:
    value: float
    score: float | None = None  # of the model on disk at the end
    short: bool = False  # it ended or was stopped below the goal, so its time to the goal is above `value`


@dataclass(frozen=True)
class Target:
    text: str
    holds: Callable[[float], bool]  # of the ratio
    score_loss: float | None = None  # the most that zoo's score may lie below the peer's


@dataclass(frozen=True)
class Row:
    case: str
    work: str
    baseline: str
    readings: tuple[str, str]  # zoo's and the peer's
    unit: str
    target: Target | None = None
    zoo_over_peer: bool = False  # the ratio of rates and costs; that of times is the peer's over zoo's
    ratio_format: str = "{:.2f}x"
    score_name: str = "top-1"


def at_least(ratio: float) -> Target:
    return Target(f"{ratio:g}x", lambda measured: measured >= ratio)


_SOONER = Target("sooner", lambda ratio: ratio > 1)
_TUNED, _TO_GOAL = "timm, tuned", f"Until a model of {GOAL} is on disk"
_PROBE = "transformers' DINOv2 and scikit-learn"
_TINY = "CPU time of a tiny model's step"

# fmt: off
CLASSIFIER_ROWS = [
    Row("head_only", "`finetune --head-only`, the whole command", _PROBE,
        ("zoo", "probe"), "s", Target("4x, at most half a point below", at_least(4).holds, score_loss=0.005)),
    Row("head_only", "The same again, from stored features", "the same",
        ("again", "probe"), "s"),
    Row("finetune", "The default `finetune`, until a model as good as the peer's last is on disk", _TUNED,
        ("default last", "tuned last"), "s", at_least(8)),
    Row("finetune", "The same, not counting the draft", _TUNED,
        ("default validated", "tuned last"), "s"),
    Row("finetune", "The same from ResNet-18 at 160 px", _TUNED,
        ("zoo last", "tuned last"), "s"),
    Row("finetune", "Its whole command", _TUNED,
        ("zoo whole", "tuned whole"), "s",
        Target("sooner, at most a point below", _SOONER.holds, score_loss=0.01)),
    Row("finetune", _TO_GOAL, _TUNED,
        ("zoo goal", "tuned goal"), "s", at_least(3)),
    Row("finetune", "The same", "timm, tuned, early layers frozen",
        ("zoo goal", "frozen goal"), "s", _SOONER),
    Row("finetune", "The same", "timm's script defaults",
        ("zoo goal", "defaults goal"), "s", at_least(10)),
    Row("resnet50", "ResNet-50 training", "Lightning as it comes",
        ("zoo rate", "lightning rate"), "images/s", at_least(1.4), zoo_over_peer=True),
    Row("resnet50", "Its peak memory", "Lightning as it comes",
        ("zoo memory", "lightning memory"), "GB",
        Target("at most 1.2x", lambda ratio: ratio <= 1.2), zoo_over_peer=True),
    Row("tiny", _TINY, "a bare loop",
        ("zoo", "bare"), "ms",
        Target("under 103%", lambda ratio: ratio < 1.03), zoo_over_peer=True, ratio_format="{:.1%}"),
    Row("tiny", "The same", "Lightning, tuned",
        ("zoo", "lightning"), "ms", _SOONER),
    Row("photos", "Five epochs on 12-megapixel JPEGs", "torchvision's `ImageFolder`",
        ("zoo", "imagefolder"), "s", at_least(3)),
    Row("predict", "`predict` over a folder, start-up left out", "eager timm",
        ("zoo", "timm"), "images/s", at_least(1.5), zoo_over_peer=True),
]
# fmt: on
