"""`zoo plugin check`."""

import os

import click

from zoo.cli import completion, console, flags
from zoo_trainer.errors import ZooError, listing

_FIELDS = ("model", "check", "status", "message", "seconds")


@click.command()
@click.argument("name", required=False, shell_complete=completion.models)
@flags.as_json
def check(name: str | None, as_json: bool) -> None:
    """Run the conformance kit on a model, a plugin or all that is installed.

    It trains briefly on the data source's own sample, on the CPU. Each failure says what to change.
    """
    from zoo.testing import CHECKS, Conformance, models_of

    models, findings = models_of(name), []
    for model in models:
        if not as_json:
            console.result(model, bold=True)
        with Conformance(model) as conformance:
            for title in CHECKS:
                findings.append(finding := conformance.run(title))
                if finding.error and os.environ.get("ZOO_TRACEBACK") == "1":
                    raise finding.error
                if not as_json:
                    status = "FAILED" if finding.status == "failed" else finding.status
                    console.table([[f"{title:9}", f"{status:7}", finding.message]], indent="  ")
    if as_json:
        console.result_json([{field: getattr(finding, field) for field in _FIELDS} for finding in findings])
    if failed := [f"{finding.model} ({finding.check})" for finding in findings if finding.status == "failed"]:
        raise ZooError(f"{console.counted(len(failed), 'check')} failed: {listing(failed)}.")
    seconds = sum(finding.seconds for finding in findings)
    console.message(f"{console.counted(len(models), 'model')} passed in {seconds:.0f} s.")
