"""What a model, a run or a file of weights holds."""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, cast

import msgspec
from msgspec import inspect

from zoo.catalog import discovery
from zoo.catalog.model_files import names_file
from zoo.catalog.unpackaged import is_unpackaged
from zoo.config.arguments import Arguments
from zoo.config.checking import data_records, option_fields
from zoo.config.resolving import Layers, resolve
from zoo.config.values import choices, type_name
from zoo.contract.options import Options
from zoo.contract.records import Model
from zoo.inspection.listings import list_weights
from zoo.registry import index as registry
from zoo_trainer.errors import ZooError

_RUN_FILES = ("summary.json", "config.toml")
_WEIGHT_SUFFIXES = (".safetensors", ".pth", ".pt", ".ckpt", ".bin")


def info(target: str | os.PathLike[str], *, settings: Sequence[str] = (), depth: int = 1) -> dict[str, Any]:
    """Describe a model, a run folder or a file of weights; `kind` in the result says which it was.

    `network` has its parameters, its cost, and `depth` levels of its layers. With 0 no net is built.
    """
    about = stated_info(target, settings)
    return about | {"network": network_info(about, settings, depth)}


def network_info(about: Mapping[str, Any], settings: Sequence[str], depth: int) -> dict[str, Any] | None:
    """Of what `stated_info` found. None where no one net is meant, as by a family's name."""
    is_model = about["kind"] == "model"
    if depth < 1 or (about["name"].endswith("/NAME") if is_model else not about["model"]):
        return None
    from zoo.inspection.network import describe_network

    return describe_network(about["name" if is_model else "path"], is_model, settings, depth)


def stated_info(target: str | os.PathLike[str], settings: Sequence[str]) -> dict[str, Any]:
    """What records and files say, which for a model or a run needs no torch."""
    name, path = os.fspath(target), Path(os.path.expanduser(target))
    if any(os.path.isfile(path / file) for file in _RUN_FILES):
        about = run_info(path)
        if settings and not is_unpackaged(about["model"]):
            resolve(about["model"], settings=settings)
        return about
    # A folder may have a model's name: `zoo plugin new okapi` makes one.
    is_code = names_file(name) and not os.path.exists(path)  # a plugin may pass a stored path that exists
    installed = is_code or any(entry.name == name for entry in discovery.entries("zoo.models"))
    if os.path.exists(path) and not installed:
        return file_info(path, settings)
    nested = path.parent.name and os.path.isdir(path.parent)
    if not installed and (
        nested or path.is_absolute() or name.startswith(".") or path.suffix in _WEIGHT_SUFFIXES
    ):
        raise ZooError(f"There is no run or file at {name}. Check the path.")
    if not installed and _is_published(name):
        return file_info(name, settings)
    return model_info(name, settings=settings)


def _is_published(name: str) -> bool:
    from zoo.models.hub import is_hub_name

    head = name.partition("/")[0].rpartition(":")[2]
    is_member = any(entry.name == head for entry in discovery.entries("zoo.models"))
    return not is_member and (is_hub_name(name) or registry.find_weights(name) is not None)


def model_info(name: str, *, settings: Sequence[str] = (), finetune: bool = False) -> dict[str, Any]:
    model: Any = name
    if names_file(name):
        from zoo.models.naming import as_model

        record = model = cast(Model, as_model(name, Arguments(settings)))
        package, version = "a file", ""
    else:
        entry = discovery.find_entry("zoo.models", name)
        record, package, version = entry.record, entry.package, entry.version
    # A family's own name stands for no member, so any will do to resolve the rest.
    bare = bool(record.family) and "/" not in name
    values = resolve(f"{name}/NAME" if bare else model, settings=settings, finetune=finetune).values
    own = set(record.options.__struct_fields__)
    options = [
        _option(
            field, values, "common" if key in Options.__struct_fields__ else "model" if key in own else "data"
        )
        for key, field in option_fields(record).items()
    ]
    return {
        "kind": "model",
        "name": f"{name}/NAME" if bare else name,
        "plugin": package,
        "version": version,
        "summary": record.summary,
        "data_sources": [{"name": data.name, "summary": data.summary} for data in data_records(record)],
        "recipes": {recipe: dict(changes) for recipe, changes in record.recipes.items()},
        "weights": _weights_of(record.name, name.partition("/")[2]),
        "options": options,
    }


def _weights_of(model: str, member: str) -> list[dict[str, Any]]:
    """A family has those of all its members."""
    names = ((entry, *entry["model"].partition("/")[::2]) for entry in list_weights())
    return [entry for entry, family, own in names if family == model and member in ("", own)]


def takes_files(model: str) -> bool:
    """Whether the model's own data source predicts on files, and not on text alone. This imports it."""
    if names_file(model):
        return True
    record = discovery.find_model(model)
    return not record.data or bool(
        discovery.import_target(discovery.find_data(record.data, beside=record)).suffixes
    )


def common_options() -> list[dict[str, Any]]:
    """The options that every model has."""
    defaults = msgspec.to_builtins(Options())
    return [_option(field, defaults, "common") for field in msgspec.structs.fields(Options)]


def run_info(folder: Path) -> dict[str, Any]:
    from zoo import limits
    from zoo_trainer.storage.files import FORMAT_VERSION, check_version

    summary_file, config_file = (folder / name for name in _RUN_FILES)
    summary = limits.read_json(summary_file) if summary_file.exists() else {}
    options = limits.read_toml(config_file) if config_file.exists() else {}
    model = (summary.get("model") or options.get("model")) if isinstance(summary, dict) else None
    if not isinstance(model, str):
        raise ZooError(f"{folder} is not a run folder: neither {' nor '.join(_RUN_FILES)} names a model.")
    check_version(summary.get("format_version", FORMAT_VERSION), summary_file)
    options = {name: value for name, value in options.items() if name not in ("model", "format_version")}
    return {
        "status": "not started",
        "step": 0,
        **summary,
        "kind": "run",
        "path": str(folder),
        "model": model,
        "options": options,
        "changed": _changed(model, options),
    }


def file_info(source: Path | str, settings: Sequence[str] = ()) -> dict[str, Any]:
    """Of any source of weights. Another tool's have the options and facts that zoo would give them."""
    from zoo.models import published, recognition, weight_sources

    if Path(source).suffix.lower() in (".onnx", ".pt2"):
        raise ZooError(f"{source} is an exported graph. Give the run or the model file that it came from.")
    given = dict(setting.partition("=")[::2] for setting in settings)
    if unknown := sorted(given.keys() - {"load_key", "trust_pickle"}):
        raise ZooError(f"Only load_key and trust_pickle can be set for a file, not {unknown[0]}.")
    trusted = given.get("trust_pickle", "").lower() == "true"
    weights = weight_sources.fetch_weights(source, given.get("load_key", ""), trusted)
    stored: dict[str, Any] = {
        key: weights.config[key] for key in ("step", "weights") if weights.model and key in weights.config
    }
    model, tensors, options = recognition.identify(weights), weights.tensors, weights.options
    listed = weights.entry.name if isinstance(weights, published.Listed) else ""
    if model and not weights.model:
        with suppress(ZooError):  # its plugin is missing, or `network` will say what is wrong
            layers = Layers(model, Arguments())
            ((_, weights),) = weight_sources.interpreted(layers.record, [("", weights)])
            options = layers.resolve([weights]).plain_values()
    return {
        "kind": "file",
        "path": str(source),
        "model": model,
        "tensors": len(tensors),
        "values": sum(tensor.numel() for tensor in tensors.values()),
        **stored,
        "published": next((entry for entry in list_weights() if entry["name"] == listed), None),
        "facts": weights.facts,
        "options": options,
        "changed": _changed(model, options) if model else [],
    }


def _changed(model: str, options: Mapping[str, Any]) -> list[str]:
    """The options that differ from the model's defaults; all of them where its plugin is missing."""
    try:
        defaults = resolve(model).plain_values()
    except ZooError:
        defaults = {}
    return [name for name, value in options.items() if value != defaults.get(name)]


def _option(field: msgspec.structs.FieldInfo, values: Mapping[str, Any], section: str) -> dict[str, Any]:
    kind = inspect.type_info(field.type)
    schema = (kind.extra_json_schema or {}) if isinstance(kind, inspect.Metadata) else {}
    default = field.default_factory() if callable(field.default_factory) else field.default
    return {
        "name": field.name,
        "section": section,
        "type": type_name(kind),
        "choices": choices(kind),
        "default": msgspec.to_builtins(values.get(field.name, None if field.required else default)),
        "description": schema.get("description", ""),
    }
