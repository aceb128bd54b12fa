"""Which logged values share a chart."""

from collections.abc import Sequence

from zoo.reporting.charts import Line, chart
from zoo.reporting.markup import Markup, note, shown
from zoo.reporting.runs import RunRecord

_Chart = tuple[str, list[Line], bool]  # its title, its lines, and whether its scale may be logarithmic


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


def _drawn(charts: Sequence[_Chart], always: Sequence[object]) -> list[Markup]:
    """A value that never moves gets a few words in place of a chart, unless its title is in `always`."""
    cards, constants = [], []
    for title, lines, may_be_log in charts:
        values = {value for line in lines for _, value in line.points}
        if len(values) == 1 and len(lines[0].points) > 1 and title not in always:
            constants.append(f"{title} = {shown(values.pop())}")
        else:
            cards.append(chart(title, lines, may_be_log))
    return cards + ([note(f"The same throughout: {', '.join(constants)}.")] if constants else [])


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
        charts.append((name if split == "val" else f"{name} ({split})", lines, name == "loss"))
    ringed = any(line.kept_step in dict(line.points) for _, lines, _ in charts for line in lines)
    return _drawn(charts, always=main) + [note("A ring marks the weights that were kept.")] * ringed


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
        charts.append((title, lines, not rate))
    return _drawn(charts, always=("loss", "learning rate"))
