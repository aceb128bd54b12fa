"""The checks of what a plugin declares."""

import json
import subprocess
import sys

import tomli_w

from zoo import limits
from zoo.catalog import discovery
from zoo.catalog.model_files import names_file
from zoo.config.arguments import Arguments
from zoo.config.checking import option_fields
from zoo.config.resolving import Layers, resolve
from zoo.testing.trial import Trial
from zoo.testing.verdicts import Fault, NotApplicable
from zoo_trainer.errors import listing

# Runs in a fresh interpreter, and stops at the first import of torch to name the line that asked for it.
_PROBE = """
import json, os, pkgutil, sys, traceback
sys.path[:], references = json.loads(sys.argv[1])
def refuse_torch(event, arguments):
    if event == "import" and arguments[0].partition(".")[0] == "torch":
        package = reference.partition(":")[0].partition(".")[0]
        frames = [(f, n) for f, n in traceback.walk_stack(sys._getframe(1))
                  if f.f_globals.get("__name__", "").partition(".")[0] == package]
        places = [f"{frame.f_code.co_filename}, line {line}" for frame, line in frames]
        os.write(2, f"\\n{reference} imports torch, through {places[-1] if places else package}".encode())
        os._exit(3)
sys.addaudithook(refuse_torch)
for reference in references:
    pkgutil.resolve_name(reference)
"""


def check_record(trial: Trial) -> str:
    """Covers all of the package's records, since listings import them all."""
    if names_file(trial.model):
        _ = trial.task_class, trial.source_class
        raise NotApplicable("a file has no entry points")
    package = discovery.find_entry("zoo.models", trial.model).package
    entries = [entry for group in discovery.GROUPS for entry in discovery.entries(group)]
    entries = [entry for entry in entries if entry.package == package]
    # Another model's fault is for its own check to report.
    for entry in (entry for entry in entries if entry.group != "zoo.models"):
        if entry.error:
            raise Fault(f"The entry point {entry.name} of {entry.group} cannot be used: {entry.error}.")
        discovery.import_target(entry.record)
    _ = trial.task_class, trial.source_class
    references = [entry.value.partition("[")[0].replace(" ", "") for entry in entries if not entry.error]
    command = [sys.executable, "-c", _PROBE, json.dumps([list(map(str, sys.path)), references])]
    probe = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    last_line = probe.stderr.strip().rpartition("\n")[2]
    if probe.returncode == 3:
        raise Fault(
            f"{last_line}, so `zoo list` would take seconds. Keep records in a module that needs no torch, "
            'and name classes as text: "package.module:Class".'
        )
    if probe.returncode:
        raise Fault(f"The records do not import in a fresh Python: {last_line}")
    return f"{len(references)} records import no torch"


def check_options(trial: Trial) -> str:
    record = trial.record
    _ = trial.arguments
    for recipe in (None, *record.recipes):
        for finetune in (False, True):
            resolved = resolve(trial.name, recipe=recipe, finetune=finetune)
            stored = limits.parse_toml(tomli_w.dumps(resolved.plain_values()), "config.toml")
            restored = Layers(trial.name, Arguments()).restore(stored, "config.toml")
            if lost := [key for key, value in resolved.values.items() if restored.values.get(key) != value]:
                raise Fault(
                    f"{listing(lost)} of {f'the recipe {recipe}' if recipe else 'the defaults'} would change "
                    'in config.toml. TOML has no None: spell "off" as 0, "" or false.'
                )
    fields = option_fields(record)
    if unknown := [name for name in (*record.inherits, record.family) if name and name not in fields]:
        raise Fault(f"The record's `inherits` or `family` names {listing(unknown)}, which is no option.")
    return listing(["defaults", *record.recipes], 10)
