"""The index of known plugins, published weights and data archives. It never loads or installs code."""

import functools
import json
import logging
import os
from pathlib import Path
from typing import Annotated, Any

import msgspec

from zoo_trainer.errors import ZooError
from zoo_trainer.options import about

FORMAT_VERSION = 1
VARIABLE = "ZOO_REGISTRIES"
_BUILT_IN = Path(__file__).parents[1] / "registry.json"

# A registry's text is shown on terminals, so it holds no control characters.
_LINE = r"^[^\x00-\x1f\x7f-\x9f]*$"
_NAME = r"^[A-Za-z0-9][A-Za-z0-9._-]*$"

log = logging.getLogger("zoo")


class Download(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A published file."""

    name: Annotated[str, about("What users give to --load or --data.", pattern=_NAME)]
    url: Annotated[str, about("Where the file is.", pattern=r"^https?://[^\x00-\x20\x7f-\x9f]+$")]
    sha256: Annotated[str, about("The file's checksum.", pattern=r"^[0-9a-f]{64}$")]
    licence: Annotated[str, about("An SPDX name where there is one.", pattern=_LINE)]
    source: Annotated[str, about("Who published it, and where.", pattern=_LINE)]
    summary: Annotated[str, about("One line on what it is.", pattern=_LINE)] = ""


class PublishedWeights(Download, frozen=True):
    """A published file of weights."""

    model: Annotated[str, about("The model that the weights are for.", pattern=_LINE)] = ""
    hub: Annotated[str, about("The Hugging Face name that holds this file.", pattern=_LINE)] = ""


class Plugin(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A package that brings models."""

    name: Annotated[str, about("The distribution's name.", pattern=_NAME)]
    install: Annotated[str, about("The command that installs it; shown, never run.", pattern=_LINE)]
    models: Annotated[list[Annotated[str, msgspec.Meta(pattern=_NAME)]], about("Its `zoo.models` entries.")]
    summary: Annotated[str, about("One line on what it offers.", pattern=_LINE)] = ""
    path: Annotated[str, about("Its folder, if it lives in zoo's own repository.", pattern=_LINE)] = ""
    weights: list[PublishedWeights] = []


class Registry(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """Known plugins, with their published weights, and data archives."""

    format_version: Annotated[int, msgspec.Meta(ge=1, le=FORMAT_VERSION)]
    plugins: list[Plugin] = []
    datasets: list[Download] = []
    schema: str = msgspec.field(default="", name="$schema")


def plugins() -> list[Plugin]:
    """Each known plugin once. A team's registries come first, so they can name their own mirror."""
    known: dict[str, Plugin] = {}
    for registry in _registries():
        for plugin in registry.plugins:
            known.setdefault(plugin.name, plugin)
    return list(known.values())


def weights() -> list[PublishedWeights]:
    return [item for registry in _registries() for plugin in registry.plugins for item in plugin.weights]


def datasets() -> list[Download]:
    return [item for registry in _registries() for item in registry.datasets]


def find_weights(name: str) -> PublishedWeights | None:
    return next((item for item in weights() if item.name == name), None)


def find_dataset(name: str) -> Download | None:
    return next((item for item in datasets() if item.name == name), None)


def install_command(plugin: Plugin) -> str:
    """What to type to get a plugin. One of ours comes from wherever zoo-core came from."""
    from zoo.base.extras import plugin_command

    return plugin_command(plugin.name, plugin.path) if plugin.path else plugin.install


def json_schema() -> dict[str, Any]:
    """The contents of registry.schema.json."""
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **msgspec.json.schema(Registry)}


def read(location: str) -> Registry:
    """Read and check the registry at a path or URL."""
    if location.lower().startswith(("http://", "https://")):
        from zoo.registry.remote import read_url

        return read_url(location, _read_file)
    return _read_file(Path(os.path.expanduser(location)))


def _read_file(path: Path) -> Registry:
    from zoo import limits

    content = limits.read_json(path, "config")
    version = content.get("format_version") if isinstance(content, dict) else None
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise ZooError(f"{path} has format {version}, and this zoo reads {FORMAT_VERSION}. Upgrade zoo.")
    try:
        return msgspec.convert(content, Registry)
    except msgspec.ValidationError as error:
        schema = _BUILT_IN.with_name("registry.schema.json")
        raise ZooError(f"{path} is not a valid registry: {error}. Its schema is {schema}.") from error


def _registries() -> list[Registry]:
    return [*_added(os.environ.get(VARIABLE, "")), _built_in()]


@functools.cache
def _built_in() -> Registry:
    return msgspec.convert(json.loads(_BUILT_IN.read_bytes()), Registry)


@functools.lru_cache(maxsize=1)
def _added(locations: str) -> list[Registry]:
    registries = []
    for location in filter(None, map(str.strip, locations.split(","))):
        try:
            registries.append(read(location))
        except ZooError as error:
            log.warning("Skipping a registry in %s. %s", VARIABLE, error)
    return registries
