"""The layers, parameters and cost that `zoo info` prints."""

from collections.abc import Mapping, Sequence
from typing import Any

from zoo.cli import console
from zoo_trainer.errors import listing

_HEADER = ("layer", "type", "output", "parameters", "multiply-adds")


def show_network(network: Mapping[str, Any]) -> None:
    if network["layers"]:
        console.heading("Layers (--depth N shows more)")
        rows = [_HEADER, *map(_row, network["layers"])]
        widths = [max(len(row[column]) for row in rows) for column in (3, 4)]
        header, *body = [(*row[:3], *map(str.rjust, row[3:], widths)) for row in rows]
        console.table(body, header, indent="  ")
    totals = []
    if (parameters := network["parameters"]) is not None:
        sizes = ", ".join(f"{count:,} {name}" for name, count in network["vocabularies"].items())
        exact = f" ({parameters:,})" * (parameters >= 1000)
        totals.append(("parameters", _rounded(parameters) + exact + f", with {sizes}" * bool(sizes)))
    if network["training_only_parameters"]:
        totals.append(("", f"and {_rounded(network['training_only_parameters'])} that only training uses"))
    if network["multiply_adds"] is not None:
        inputs = ", ".join(f"{name} {_shape(shape)}" for name, shape in network["inputs"].items() if shape)
        totals.append(("multiply-adds", f"{_rounded(network['multiply_adds'])}, for {inputs}"))
        idle = [
            layer["name"]
            for layer in network["layers"]
            if layer["parameters"] and layer["multiply_adds"] is None and not layer["level"]
        ]
        if idle:
            totals.append(("", f"without {listing(idle, 8)}, which that pass does not run"))
    if network["error"]:
        totals.append(("not known", network["error"]))
    console.heading("Size and cost")
    console.table(totals, indent="  ")


def _row(layer: Mapping[str, Any]) -> tuple[str, ...]:
    return (
        "  " * layer["level"] + layer["name"],
        layer["type"],
        _shape(layer["output"] or ()),
        f"{layer['parameters']:,}" if layer["parameters"] else "",
        _rounded(layer["multiply_adds"]) if layer["multiply_adds"] else "",
    )


def _shape(shape: Sequence[int]) -> str:
    return "x".join(map(str, shape))


def _rounded(count: int) -> str:
    for size, letter in (10**12, "T"), (10**9, "G"), (10**6, "M"), (10**3, "k"):
        if count >= size:
            return f"{count / size:.2f} {letter}"
    return str(count)
