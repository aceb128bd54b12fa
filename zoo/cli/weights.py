"""`zoo weights`."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

import click

import zoo
from zoo.cli import console, flags
from zoo_trainer.errors import ZooError, listing


@click.group()
def weights() -> None:
    """List and check published weights."""


@weights.command("list")
@click.argument("pattern", default="")
@flags.as_json
def list_weights(pattern: str, as_json: bool) -> None:
    """List published weights, with their licences and scores.

    PATTERN is a part of their name or of their model's, or a glob.
    """
    entries = zoo.list_weights(pattern)
    if as_json:
        console.result_json(entries)
    elif entries:
        rows = [(entry["name"], entry["model"], *terms(entry)) for entry in entries]
        console.table(rows, header=("weights", "model", "licence", "published score", ""))
    else:
        console.message(f"No weights match '{pattern}'. `zoo weights list` shows them all.")


def terms(entry: Mapping[str, Any]) -> tuple[str, str, str]:
    """The licence, the score, and what else to know before choosing them."""
    score, notes = entry["score"], [entry["summary"] or entry["source"]]
    if entry["default"]:
        notes.insert(0, "The default")
    if entry["lacks"]:
        notes.append(f"Lacks {' and '.join(entry['lacks'])}")
    shown = f"{score['metric']} {score['value']:g}" if score else "-"
    return entry["licence"], shown, " ".join(f"{note.rstrip('.')}." for note in notes)


@weights.command()
@click.argument("names", metavar="[NAME]...", nargs=-1)
@flags.as_json
def check(names: tuple[str, ...], as_json: bool) -> None:
    """Download, verify and load published weights, and predict with each.

    NAME is that of weights or of a model. With none, all are checked, which downloads gigabytes.
    """

    def show(finding: Mapping[str, Any]) -> None:
        console.result(f"{finding['status']:<8}{finding['name']}: {finding['message']}")

    findings = zoo.check_weights(names, progress=None if as_json else show)
    if as_json:
        console.result_json(findings)
    counts = Counter(finding["status"] for finding in findings)
    console.message(", ".join(f"{count} {status}" for status, count in counts.items()))
    if failed := [finding["name"] for finding in findings if finding["status"] == "failed"]:
        raise ZooError(f"These weights do not work: {listing(failed)}.")
