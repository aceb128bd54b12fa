"""`zoo finetune --data D`: the task follows from the labels, and the start from the plugins' offers."""

import json
import logging
import shlex
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from zoo.catalog import discovery
from zoo.config.arguments import Arguments
from zoo.config.checking import data_records
from zoo.config.resolving import loading_options, resolve
from zoo.contract.records import Base, Offer, Situation
from zoo.datasets.opening import absolute_place
from zoo.models.naming import bases_for, undecided
from zoo_trainer.errors import ZooError

if TYPE_CHECKING:
    from zoo.datasets.read_ahead import ReadAhead

log = logging.getLogger("zoo")

_FLAGS = ("data", "load", "time_limit", "epochs", "steps", "seed", "device", "devices")


def choose_start(arguments: Arguments, out: Any) -> tuple[str, Arguments, "ReadAhead"]:
    """The model, the arguments with the offer's under the user's own, and the data that decided."""
    base, situation, data = _situation(arguments)
    sources = {record.name for record in data_records(base)}
    makers = dict.fromkeys(r.offer for r in discovery.records("zoo.models") if r.offer and r.data in sources)
    if not (offers := [made for maker in makers if (made := discovery.import_target(maker)(situation))]):
        raise ZooError(f"This is data for {base.name}, but no plugin offers a start for it. Name a model.")
    offer: Offer = max(offers, key=lambda each: each.merit)
    said = _said(arguments)
    settings = [f"{key}={_text(value)}" for key, value in offer.options.items() if key not in said]
    recipe, options = (
        arguments.recipe or offer.recipe or None,
        {**arguments.options, "load": list(offer.load)},
    )
    chosen = replace(arguments, settings=[*settings, *arguments.settings], options=options, recipe=recipe)
    command = ["zoo", "finetune", offer.model, *_words(chosen), *(["--out", str(out)] if out else [])]
    log.info(f"This is data for {base.name}, and {offer.reason}:\n  {shlex.join(command)}")
    return offer.model, chosen, data


def _said(arguments: Arguments) -> dict[str, Any]:
    """The user's options: typed, or as text."""
    settings = (text.partition("=") for text in arguments.settings)
    typed = {key: value for key, value in arguments.options.items() if value is not None}
    return arguments.written[1] | {key.strip().replace("-", "_"): text for key, _, text in settings} | typed


def _situation(arguments: Arguments) -> tuple[Base, Situation, "ReadAhead"]:
    """Of the tasks that recognise the data, the one that can read it."""
    readable, faults = [], []
    for base in bases_for(arguments, ""):
        try:
            readable.append((base, *_read(base, arguments)))
        except ZooError as error:
            faults.append(error)
    if not readable:
        raise faults[-1]
    if len(readable) > 1:
        raise undecided([base for base, *_ in readable], ["finetune"], arguments)
    return readable[0]


def _read(base: Base, arguments: Arguments) -> tuple[Situation, "ReadAhead"]:
    from zoo.datasets.read_ahead import read_ahead
    from zoo_trainer.hardware.devices import choose_device

    said, loading = _said(arguments), loading_options(arguments)
    theirs = {key for record in data_records(base) for key in record.options.__struct_fields__} | {"device"}
    settings = [f"{key}={_text(value)}" for key, value in said.items() if key in theirs]
    places = list(map(absolute_place, loading.data))  # as the run will have them
    resolved = resolve(base, settings=settings, options={"data": places, "data_source": loading.data_source})
    data = read_ahead(resolved)
    samples = sum(len(each["train"].samples) for each in data.index.splits if "train" in each)
    return Situation(dict(data.index.facts), samples, choose_device(resolved.options.device).type), data


def _words(arguments: Arguments) -> Iterator[str]:
    given = {key: value for key, value in arguments.options.items() if value is not None}
    for key in sorted(given, key=lambda key: key != "load"):
        if key in _FLAGS:
            for each in given[key] if isinstance(given[key], list | tuple) else [given[key]]:
                yield from (f"--{key.replace('_', '-')}", str(each))
        else:
            yield from ("--set", f"{key}={_text(given[key])}")
    for flag, value in (("--recipe", arguments.recipe), ("--config", arguments.config_file)):
        yield from (flag, str(value)) if value else ()
    for setting in arguments.settings:
        yield from ("--set", setting)


def _text(value: Any) -> str:
    """As `--set` takes it."""
    if isinstance(value, Mapping):
        return "{" + ",".join(f"{json.dumps(key)}={json.dumps(each)}" for key, each in value.items()) + "}"
    return value if isinstance(value, str) else json.dumps(value, separators=(",", ":"), default=str)
