"""From raw readings to a Markdown table."""

import statistics
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from benchmarks.speed.cases import ROWS
from benchmarks.speed.rows import Reading, Row

START, END = "<!-- table -->", "<!-- end of table -->"
_COLUMNS = ("Work", "Baseline", "zoo", "Baseline's", "Ratio", "Target", "Result")

Pair = tuple[Reading, Reading]


def markdown(results: Mapping[str, Any]) -> str:
    """`results` is what the JSON file holds."""
    lines = [_COLUMNS, ("---",) * len(_COLUMNS)]
    lines += [cells(row, results["cases"][row.case]) for row in ROWS if row.case in results["cases"]]
    return "\n".join([*(f"| {' | '.join(line)} |" for line in lines), "", _caption(results)])


def cells(row: Row, case: Mapping[str, Any]) -> tuple[str, ...]:
    target = row.target.text if row.target else ""
    if "problem" in case or not case["repeats"]:
        return row.work, row.baseline, "", "", "", target, case.get("problem", "not run")
    ours, theirs = ([Reading(**repeat[name]) for repeat in case["repeats"]] for name in row.readings)
    pairs = list(zip(ours, theirs, strict=True))
    ratios = [Reading(_ratio(row, pair), short=pair[1].short and not pair[0].short) for pair in pairs]
    ratio = _spread(ratios, row.ratio_format.format)
    verdict = _verdict(row, pairs, statistics.median(ratio.value for ratio in ratios))
    return row.work, row.baseline, _side(ours, row), _side(theirs, row), ratio, target, verdict


def with_table(page: str, table: str) -> str:
    before, start, rest = page.partition(START)
    _, end, after = rest.partition(END)
    if not (start and end):
        raise ValueError(f"The page needs the lines {START} and {END}.")
    return f"{before}{START}\n{table}\n{END}{after}"


def _ratio(row: Row, pair: Pair) -> float:
    ours, theirs = pair
    if ours.short:  # a goal that zoo did not reach is lost, whatever the peer did
        return 0.0
    return ours.value / theirs.value if row.zoo_over_peer else theirs.value / ours.value


def _verdict(row: Row, pairs: Sequence[Pair], ratio: float) -> str:
    if row.target is None:
        return ""
    met = row.target.holds(ratio)
    if row.target.score_loss is not None:
        loss = statistics.median((theirs.score or 0) - (ours.score or 0) for ours, theirs in pairs)
        met = met and round(loss, 9) <= row.target.score_loss
    return "met" if met else "**missed**"


def _side(readings: Sequence[Reading], row: Row) -> str:
    text = _spread(readings, _three_digits, f" {row.unit}")
    scores = [reading.score for reading in readings if reading.score is not None]
    if short := sum(reading.short for reading in readings):
        where = f"at {', '.join(f'{score:.3f}' for score in scores)}" if scores else "with no model"
        return f"{text}; {short} of {len(readings)} ended {where}"
    return f"{text}, {row.score_name} {statistics.median(scores):.3f}" if scores else text


def _spread(readings: Sequence[Reading], shown: Callable[[float], str], unit: str = "") -> str:
    """The median, then the least and the greatest. `>` marks a median that rests on a lower bound."""
    values = [reading.value for reading in readings]
    bound = any(reading.short and reading.value <= statistics.median_high(values) for reading in readings)
    median = f"{'> ' if bound else ''}{shown(statistics.median(values))}{unit}"
    return f"{median} ({shown(min(values))} to {shown(max(values))})" if len(values) > 1 else median


def _three_digits(value: float) -> str:
    return f"{value:.{0 if value >= 100 else 1 if value >= 10 else 2}f}"


def _caption(results: Mapping[str, Any]) -> str:
    machine = results["machine"]
    counts = sorted({len(case["repeats"]) for case in results["cases"].values() if case["repeats"]}) or [0]
    versions = ", ".join(f"{name} {version}" for name, version in machine["versions"].items())
    spread = "Repeated rows show the median, with the least and the greatest in brackets. " * (counts[-1] > 1)
    return (
        f"{spread}Repeats: {' or '.join(map(str, counts))}.\n"
        f"{machine['processor']}, {machine['cores']} cores, {machine['threads']} threads; {versions}."
        + ("\nReduced sizes: these figures only show that the cases run." if results["reduced"] else "")
    )
