"""Which logged values share a chart."""

from collections.abc import Sequence

from zoo.reporting.charts import Line, chart
from zoo.reporting.markup import Markup
from zoo.reporting.runs import RunRecord


def _names(runs: Sequence[RunRecord], training: bool) -> list[tuple[str, str]]:
    return list(dict.fromkeys(key for run in runs for key in run.curves if (key[0] == "train") == training))


def _is_rate(name: str) -> bool:
    return name == "lr" or name.startswith("lr_")


def _line(
    runs: Sequence[RunRecord], run: RunRecord, key: tuple[str, str], label: str, variant: int
) -> list[Line]:
    """One run's variants differ in colour. Among several, colour tells the run and dashes the variant."""
    if key not in run.curves:
        return []
    if len(runs) == 1:
        return [Line(label, run.curves[key], variant, dashed=variant > 0)]
    return [Line(f"{run.label} {label}".rstrip(), run.curves[key], run.number, dashed=variant > 0)]


def validation_charts(runs: Sequence[RunRecord]) -> list[Markup]:
    """A chart for each metric, the main one first, with the live weights against their average."""
    keys = _names(runs, training=False)
    main = [run.summary.get("main_metric") for run in runs]
    charts = []
    for split, name in sorted(keys, key=lambda key: key[1] not in main):
        if name.startswith("ema_") and (split, name.removeprefix("ema_")) in keys:
            continue
        lines = []
        for run in runs:
            averaged = _line(runs, run, (split, f"ema_{name}"), "EMA", 1)
            live = _line(runs, run, (split, name), "live" if averaged else "", 0)
            best = run.entry("best", dict)
            for line in averaged if best.get("weights") == "ema" else live:
                line.kept_step = best.get("step")
            lines += live + averaged
        charts.append(
            chart(name if split == "val" else f"{name} ({split})", lines, may_be_log=name == "loss")
        )
    return charts


def training_charts(runs: Sequence[RunRecord]) -> list[Markup]:
    """The loss, its terms and the rates, without those that only repeat an earlier chart."""
    keys = sorted(_names(runs, training=True), key=lambda key: (key[1] != "loss", _is_rate(key[1])))
    charts = []
    for key in keys:
        name = key[1]
        rate = _is_rate(name)
        total = ("train", "lr" if rate else "loss")
        if key != total and all(run.curves.get(key) in (None, run.curves.get(total)) for run in runs):
            continue
        title = f"learning rate {name[3:]}".rstrip() if rate else name
        lines = [line for run in runs for line in _line(runs, run, key, "", 0)]
        charts.append(chart(title, lines, may_be_log=not rate))
    return charts
