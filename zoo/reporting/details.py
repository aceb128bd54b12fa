"""What metrics report beyond one number: confusions, mistakes and scores per class or per sample."""

from typing import Any

from zoo.reporting.charts import scatter
from zoo.reporting.markup import Markup, card, is_number, joined, note, shown, table, tag
from zoo.reporting.runs import RunRecord
from zoo.reporting.thumbnails import mistakes_in, read_thumbnails

_GRID_CLASSES = 40
_MOST_ROWS = 200
_TITLES = {"recall": "Recall per class", "mistakes": "Worst mistakes"}
_PLACES = {"confusion": -1, "scatter": -1, "mistakes": 1}
_COLUMNS = {"label": "predicted", "score": "confidence"}


def detail_cards(run: RunRecord) -> list[Markup]:
    details, cards, plain = run.entry("details", dict), [], []
    for name, value in sorted(details.items(), key=lambda item: _PLACES.get(item[0], 0)):
        title = _TITLES.get(name, name.replace("_", " "))
        if name == "confusion" and (confusion := _confusion(value)):
            cards += confusion
        elif name == "scatter" and (points := _points(value)):
            explanation = note("Across: the true value. Up: the prediction. Right ones lie on the line.")
            cards.append(card("Predictions and true values", scatter(points), explanation))
        elif name == "mistakes" and (gallery := _gallery(mistakes_in(details), read_thumbnails(run.folder))):
            cards.append(card(title, gallery))
        elif not isinstance(value, dict | list):
            plain.append((name, value))
        elif value:
            cards.append(card(title, _listing(value, _COLUMNS if name == "mistakes" else {})))
    return cards + ([card("Other figures", table((), plain))] if plain else [])


def _gallery(mistakes: list[dict[str, Any]], thumbnails: dict[str, str]) -> Markup:
    """Nothing where no mistake has a picture; a table then serves better."""
    if not any(row["input"] in thumbnails and {"true", "label"} <= row.keys() for row in mistakes):
        return Markup()
    figures = []
    for row in mistakes[:_MOST_ROWS]:
        name, jpeg, score = row["input"], thumbnails.get(row["input"]), row.get("score")
        picture = tag("img", src=f"data:image/jpeg;base64,{jpeg}", alt=name) if jpeg else tag("span")
        caption = [
            tag("div", tag("b", shown(row.get("label"))), f" {score:.0%}" if is_number(score) else None),
            tag("div", "is ", shown(row.get("true"))),
            tag("small", tag("bdi", name)),
        ]
        figures.append(tag("figure", picture, tag("figcaption", caption), title=name))
    explanation = note("Under each picture: the prediction, with a class's confidence; the truth; the file.")
    return joined(tag("div", figures, class_="gallery"), explanation)


def _points(value: Any) -> list[tuple[float, float]]:
    try:
        pairs = list(zip(value["true"], value["predicted"], strict=True))
    except (KeyError, TypeError, ValueError):
        return []
    return [pair for pair in pairs if all(is_number(each) and abs(each) < 1e300 for each in pair)]


def _confusion(value: Any) -> list[Markup]:
    """Nothing for a value of another form, which is then listed like any other."""
    try:
        classes = [str(name) for name in value["classes"]]
        cells = value.get("cells") or [
            (i, j, n) for i, row in enumerate(value["matrix"]) for j, n in enumerate(row)
        ]
        counts = {(true, guess): int(count) for true, guess, count in cells if count}
        confused = [(classes[i], classes[j], n) for (i, j), n in counts.items() if i != j]
    except (KeyError, IndexError, TypeError, ValueError):
        return []
    if len(classes) <= _GRID_CLASSES:
        return [
            card(
                "Confusion matrix",
                _grid(classes, counts),
                note("Rows are true classes; columns are predictions."),
            )
        ]
    confused.sort(key=lambda row: -row[2])
    return [card("Most frequent confusions", _first_rows(("true", "predicted", "count"), confused))]


def _grid(classes: list[str], counts: dict[tuple[int, int], int]) -> Markup:
    rows = []
    for true, name in enumerate(classes):
        row = [counts.get((true, guess), 0) for guess in range(len(classes))]
        cells = (
            tag(
                "td",
                count or "",
                class_="right" if guess == true else "wrong",
                style=f"--share:{(count / sum(row)) ** 0.5:.2f}" if count > 0 else None,
                title=f"{count:,} of {sum(row):,} {name} taken for {classes[guess]}" if count else None,
            )
            for guess, count in enumerate(row)
        )
        rows.append(tag("tr", tag("th", name, title=name), cells))
    header = tag("tr", tag("th"), (tag("th", tag("span", name), title=name) for name in classes))
    return tag(
        "div", tag("table", tag("thead", header), tag("tbody", rows), class_="confusion"), class_="wide"
    )


def _listing(value: dict[str, Any] | list[Any], renamed: dict[str, str]) -> Markup:
    items = list(value.values()) if isinstance(value, dict) else value
    if all(isinstance(item, dict) for item in items):
        columns = list(dict.fromkeys(key for item in items for key in item))
        header, rows = (
            [renamed.get(key, key) for key in columns],
            [[item.get(k) for k in columns] for item in items],
        )
        if isinstance(value, dict):
            header, rows = ["", *header], [[name, *row] for name, row in zip(value, rows, strict=True)]
        return _first_rows(header, rows)
    if isinstance(value, list):
        return _first_rows((), [[item] for item in value])
    if not all(is_number(item) and item >= 0 for item in items):
        return _first_rows((), list(value.items()))
    full = max(1, *items)
    lowest_first = sorted(value.items(), key=lambda item: item[1])
    return _first_rows(
        (), [(name, score, tag("meter", shown(score), value=score / full)) for name, score in lowest_first]
    )


def _first_rows(header: Any, rows: list[Any]) -> Markup:
    rest = note(f"{len(rows) - _MOST_ROWS:,} more are in summary.json.") if len(rows) > _MOST_ROWS else None
    return joined(table(header, rows[:_MOST_ROWS]), rest)
