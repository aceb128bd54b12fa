"""`zoo export`."""

from pathlib import Path
from typing import Any

import click

import zoo
from zoo.cli import console, flags


@click.command("export")
@flags.target
@flags.load()
@click.option(
    "--format",
    type=click.Choice(["onnx", "pt2", "safetensors"]),
    help="Default: by the suffix of --out, or onnx.",
)
@click.option(
    "--out",
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="Default: export.FORMAT in the run folder.",
)
@flags.settings
@flags.as_json
def export(as_json: bool, **arguments: Any) -> None:
    """Write a model as ONNX, a torch.export program or plain weights."""
    done = zoo.export(**arguments)
    if as_json:
        console.result_json(done)
        return
    console.result(f"Wrote {done['output']} ({done['bytes'] / 1e6:,.1f} MB)", bold=True)
    if not done["checked"]:
        return
    rows = [
        ("input", name, f"{each['dtype']} ({', '.join(map(str, each['shape']))})")
        for name, each in done["inputs"].items()
    ]
    rows += [("output", name, each["dtype"]) for name, each in done["outputs"].items()]
    rows += [
        (
            "axis",
            name,
            f"from {axis['min']}" + (f", a multiple of {axis['multiple']}" * (axis["multiple"] > 1)),
        )
        for name, axis in done["axes"].items()
        if max(axis.values()) > 1
    ]
    console.table(rows, indent="  ")
    if done["usage"]:
        console.result(done["usage"])
    shapes = " and ".join(str(inputs[0]) for inputs in done["checked"])
    console.result(
        f"It agrees with the model at the shapes {shapes}, to {done['difference']:.1g} of the largest output."
    )
