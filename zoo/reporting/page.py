"""The page, section by section. It has no script, and its policy forbids every request."""

import json
from collections.abc import Callable, Sequence
from typing import Any

from zoo.base.urls import without_secrets
from zoo.reporting.advice import advice, comparison
from zoo.reporting.charts import swatch
from zoo.reporting.curves import training_charts, validation_charts
from zoo.reporting.details import detail_cards, suspect_cards
from zoo.reporting.markup import Markup, card, is_number, joined, note, shown, table, tag
from zoo.reporting.runs import RunRecord
from zoo.reporting.samples import sample_cards
from zoo.reporting.style import STYLE
from zoo_trainer.errors import listing

Runs = Sequence[RunRecord]

_POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src data:; media-src data:"
_SAMPLE_BYTES = 16 * 2**20
REFRESH_SECONDS = 60
_LOAD_ROWS = (
    "prefix",
    "adapted",
    "reset",
    "carried_rows",
    "skipped",
    "missing",
    "unused",
    "wrong_shape",
    "notes",
)

SIGNATURE = tag("meta", name="generator", content="zoo")


def render(runs: Runs) -> str:
    title = runs[0].label if len(runs) == 1 else f"{len(runs)} runs compared"
    sections = {
        "Result": _result(runs),
        "Options that differ": _options(runs, differing=True),
        "Validation": _cards(validation_charts(runs), "charts"),
        "Training": _cards(training_charts(runs), "charts"),
        "Details": _per_run(runs, detail_cards),
        "Suspect labels": _per_run(runs, suspect_cards),
        "Samples": _per_run(runs, lambda run: sample_cards(run, _SAMPLE_BYTES // len(runs))),
        "Loaded weights": _per_run(runs, _loads),
        "Options": _options(runs, differing=False),
    }
    anchors = {name: name.lower().replace(" ", "-") for name, content in sections.items() if content}
    running = any(run.summary.get("status") == "running" for run in runs)
    head = [
        tag("meta", charset="utf-8"),
        tag("meta", http_equiv="Content-Security-Policy", content=_POLICY),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("meta", http_equiv="refresh", content=REFRESH_SECONDS) if running else None,
        SIGNATURE,
        tag("link", rel="icon", href="data:,"),  # or a browser asks the server for one
        tag("title", f"{title} · zoo"),
        tag("style", Markup(STYLE)),
    ]
    body = [
        tag(
            "header",
            tag("h1", title),
            tag("nav", (tag("a", name, href=f"#{a}") for name, a in anchors.items())),
        ),
        (tag("section", tag("h2", name), sections[name], id=anchor) for name, anchor in anchors.items()),
    ]
    return f"<!doctype html>\n{tag('html', tag('head', head), tag('body', body), lang='en')}\n"


def _cards(cards: Sequence[Markup], layout: str) -> Markup:
    return tag("div", cards, class_=layout) if cards else Markup()


def _label(run: RunRecord) -> Markup:
    return joined(swatch(run.number), run.label)


def _per_run(runs: Runs, cards_of: Callable[[RunRecord], list[Markup]]) -> Markup:
    found = [(run, cards) for run in runs if (cards := cards_of(run))]
    return joined(
        [tag("h3", _label(run)) if len(runs) > 1 else None, _cards(cards, "cards")] for run, cards in found
    )


def _result(runs: Runs) -> Markup:
    main = [run.summary.get("main_metric") for run in runs]
    names = sorted(
        dict.fromkeys(n for run in runs for n in run.entry("metrics", dict)), key=lambda n: n not in main
    )
    facts = [_facts(run) for run in runs]
    if len(runs) == 1:
        scores = runs[0].entry("metrics", dict)
        tiles = [
            tag(
                "div",
                tag("b", shown(scores[n])),
                n,
                _interval(runs[0], n),
                class_="tile main" if n in main else "tile",
            )
            for n in names
        ]
        pairs = (tag("div", tag("dt", name), tag("dd", value)) for name, value in facts[0].items() if value)
        overview = joined(_cards(tiles, "tiles"), tag("dl", pairs))
    else:
        columns = [name for name in facts[0] if any(known[name] for known in facts)]
        rows = (
            [
                _label(run),
                *(_with_interval(run, n) for n in names),
                *(known[c] for c in columns),
            ]
            for run, known in zip(runs, facts, strict=True)
        )
        overview = tag("div", table(["run", *names, *columns], rows), class_="card")
    warnings = (
        tag("p", f"{run.label}: " * (len(runs) > 1), without_secrets(text), class_="warning")
        for run in runs
        for text in _warnings(run)
    )
    protocols = dict.fromkeys(str(text) for run in runs for text in run.entry("protocols", list))
    sentences = advice(runs[0]) if len(runs) == 1 else comparison(runs)
    said = tag("ul", (tag("li", text) for text in sentences), class_="card advice") if sentences else None
    return joined(warnings, said, overview, map(note, protocols))


def _interval(run: RunRecord, name: str) -> Markup | None:
    interval = run.entry("interval", dict)
    if interval.get("metric") != name or not is_number(level := interval.get("level")):
        return None
    return tag(
        "small", f"{level:.0%} interval: {shown(interval.get('low'))} to {shown(interval.get('high'))}"
    )


def _with_interval(run: RunRecord, name: str) -> Any:
    score, interval = run.entry("metrics", dict).get(name, ""), _interval(run, name)
    return joined(shown(score), interval) if interval else score


def _facts(run: RunRecord) -> dict[str, str]:
    summary, best = run.summary, run.entry("best", dict)
    step, total, seconds = (summary.get(key) for key in ("step", "total_steps", "seconds"))
    kept = {"ema": "EMA", "live": "live"}.get(str(best.get("weights")))
    return {
        "model": shown(summary.get("model") or run.options.get("model", "")),
        "status": "stopped early" if summary.get("stopped_early") else shown(summary.get("status", "")),
        "steps": " of ".join(dict.fromkeys(shown(count) for count in (step, total) if is_number(count))),
        "time": _duration(seconds) if is_number(seconds) else "",
        "weights kept": f"{kept}, step {shown(best.get('step'))}" if kept else "",
        "samples scored": shown(summary.get("samples") or ""),
    }


def _duration(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    if minutes >= 60:
        return f"{minutes // 60} h {minutes % 60} min"
    return f"{minutes} min {rest} s" if minutes else f"{rest} s"


def _warnings(run: RunRecord) -> list[str]:
    warnings = [shown(run.summary["error"])] if run.summary.get("error") else []
    if bad := run.entry("bad_samples", dict):
        warnings.append(
            f"Samples skipped as unreadable: {len(bad):,}. {listing(f'{n} ({c})' for n, c in bad.items())}"
        )
    return warnings + run.problems


def _loads(run: RunRecord) -> list[Markup]:
    cards = []
    for load in (load for load in run.entry("loads", list) if isinstance(load, dict)):
        share = f", {load['share']:.1%} of the parameters" if is_number(load.get("share")) else ""
        rows = [("loaded", f"{shown(load.get('loaded', 0))} tensors{share}")]
        for key in filter(load.get, _LOAD_ROWS):
            name = {"reset": "reset on purpose", "prefix": "prefix cut"}.get(key, key.replace("_", " "))
            rows.append((name, _entries(load[key])))
        title = without_secrets(shown(load.get("source", ""))) + (
            f" into {load['part']}" if load.get("part") else ""
        )
        cards.append(card(title, table((), rows)))
    return cards


def _entries(value: Any) -> str:
    if isinstance(value, dict):
        return joined(tag("div", f"{key}: ", _entries(item)) for key, item in value.items())
    if isinstance(value, list) and len(value) > 5:
        return tag("details", tag("summary", listing(value, 3)), shown(value))
    return shown(value)


def _options(runs: Runs, differing: bool) -> Markup:
    """Those that differ between the runs, or those that all share, with the versions."""
    settings = [
        {
            name: json.dumps(value, ensure_ascii=False, default=str, sort_keys=True)
            for name, value in run.options.items()
        }
        | {f"version of {name}": str(version) for name, version in run.entry("versions", dict).items()}
        for run in runs
    ]
    rows = {name: [own.get(name, "") for own in settings] for own in settings for name in own}
    cells = {
        name: [tag("code", without_secrets(value)) for value in values]
        for name, values in sorted(rows.items())
        if (len(set(values)) > 1) == differing
    }
    if not cells:
        return Markup()
    if differing:
        header = ["option", *map(_label, runs)]
        return tag("div", table(header, ([name, *values] for name, values in cells.items())), class_="card")
    return tag(
        "div",
        (tag("div", tag("span", name), values[0]) for name, values in cells.items()),
        class_="card options",
    )
