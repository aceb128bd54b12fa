"""`zoo features`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import click

import zoo
from zoo.cli import completion, console, flags
from zoo_trainer.errors import ZooError, listing


@click.command()
@flags.target
@click.argument("path", metavar="IMAGE|FOLDER", shell_complete=completion.paths)
@click.option("--layer", metavar="NAME", help="The layer to look at; `zoo info` lists them.")
@click.option("--label", metavar="CLASS", help="The class of the overlay. Default: the predicted one.")
@flags.load()
@click.option("--out", type=click.Path(path_type=Path), metavar="DIR", help="Default: features.")
@flags.settings
@flags.eval_batch_size
@flags.device
@flags.as_json
def features(as_json: bool, **arguments: Any) -> None:
    """Draw what a model sees in an image, or embed a folder.

    An image gives a grid of a layer's channels and a class-activation overlay. A folder gives a
    safetensors file with a vector for each file in it.
    """
    result = zoo.features(**arguments)
    if as_json:
        console.result_json(result)
    else:
        for path, content in _rows(result):
            console.result(f"{content}  -> {path}")
    if unreadable := result.get("bad_samples"):
        for cause in () if as_json else unreadable.values():
            console.error(cause)
        raise ZooError(f"No embedding for {console.counted(len(unreadable), 'file')}: {listing(unreadable)}.")


def _rows(result: Mapping[str, Any]) -> list[tuple[str, str]]:
    if embedded := result.get("embeddings"):
        files, width = embedded["shape"]
        origin = f"the {embedded['side']} of {embedded['layer']}"
        return [(embedded["output"], f"{console.counted(files, 'file')} x {width:,}, from {origin}")]
    grid, heat = result["channels"], result["activation"]
    count, height, width = grid["shape"]
    share = f"{grid['shown']:,} of " * (grid["shown"] < count) + console.counted(count, "channel")
    subject = "all channels" if heat["label"] is None else f"{heat['label']} ({heat['score']:.1%})"
    return [
        (grid["output"], f"{share} of {grid['layer']}, {height} x {width}"),
        (heat["output"], f"{subject} at {heat['layer']}"),
    ]
