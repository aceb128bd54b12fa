"""`zoo slim`."""

from collections.abc import Mapping
from contextlib import closing
from pathlib import Path
from typing import Any

import click

import zoo
from zoo.cli import completion, console, flags
from zoo.cli.progress import Display

_MOST_METRICS = 3


@click.command()
@flags.target
@click.option("--prune", type=float, metavar="SHARE", help="Remove this share of the channels, then recover.")
@click.option(
    "--teacher",
    metavar="RUN",
    shell_complete=completion.paths,
    help="A model to learn from. Default, when pruning: the original.",
)
@click.option("--int8/--no-int8", default=None, help="Write int8.onnx, calibrated on the training data.")
@flags.load()
@flags.data("The data to recover, calibrate and score on. Repeatable. Default: the run's own.")
@click.option(
    "--out",
    type=click.Path(path_type=Path),
    metavar="DIR",
    help="Default: runs/MODEL-TIMESTAMP, or for int8 alone the run's folder.",
)
@flags.settings
@flags.length
@flags.count("--batch-size", "Samples per step, over all devices together.")
@click.option("--lr", type=float, metavar="RATE", help="Peak learning rate. Default: the run's own.")
@flags.workers
@flags.device
@flags.devices
@click.option("--resume", is_flag=True, help="Start the work in --out, continue it, or find it finished.")
@flags.as_json
def slim(as_json: bool, **arguments: Any) -> None:
    """Make a trained model smaller and faster.

    Name the steps with --prune, --teacher and --int8. With none of them it prunes a quarter of the channels
    and quantises, as far as the model allows. It prints size, speed and score before and after.
    """
    with closing(Display()) as display:
        result = zoo.slim(trackers=[display], **arguments)
    if as_json:
        console.result_json(result)
    else:
        _show(result)


def _show(result: Mapping[str, Any]) -> None:
    before, after, timing = result["before"], result["after"], result["timing"]
    rows = [before, *([result["recovered"]] if result["recovered"] not in (None, after) else []), after]
    metrics = [result["main_metric"]] if result["main_metric"] in before["metrics"] else [*before["metrics"]]
    metrics = metrics[:_MOST_METRICS]
    console.result()
    console.table(
        [
            (
                row["name"],
                f"{row['bytes'] / 1e6:.2f} MB" if before["bytes"] >= 1e6 else f"{row['bytes'] / 1e3:.1f} kB",
                console.number(row["parameters"]),
                f"{row['ms_per_sample']:.3g}",
                *(console.number(row["metrics"].get(name, "-")) for name in metrics),
                row["output"],
            )
            for row in rows
        ],
        header=("", "size", "parameters", "ms/sample", *metrics, "file"),
    )
    changes = [
        _ratio(before["bytes"] / after["bytes"], "smaller", "larger"),
        _ratio(before["ms_per_sample"] / after["ms_per_sample"], "faster", "slower"),
        *(f"{n} {after['metrics'][n] - before['metrics'][n]:+.4f}" for n in metrics if n in after["metrics"]),
    ]
    console.heading(", ".join(changes))
    scored = f" Scored on {console.counted(before['samples'], 'validation sample')}." if metrics else ""
    console.result(
        f"Timed in {timing['runtime']} on {timing['device']}, in batches of {timing['batch_size']}.{scored}"
    )
    for note in result["notes"]:
        console.result(note)


def _ratio(value: float, better: str, worse: str) -> str:
    return f"{value:.1f} times {better}" if value >= 1 else f"{1 / value:.1f} times {worse}"
