"""One option's value: checking it, reading it from KEY=VALUE text, and its type in words."""

import os
import tomllib
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

import msgspec
from msgspec import inspect
from msgspec.structs import FieldInfo

from zoo_trainer.errors import ZooError, suggest


def type_name(kind: inspect.Type) -> str:
    match kind:
        case inspect.Metadata():
            return type_name(kind.type)
        case inspect.UnionType():
            return " | ".join(map(type_name, kind.types))
        case inspect.LiteralType():
            return " | ".join(map(str, kind.values))
        case inspect.CollectionType():
            return f"list of {type_name(kind.item_type)}"
        case inspect.TupleType():
            return f"[{', '.join(map(type_name, kind.item_types))}]"
        case inspect.DictType():
            return f"table of {type_name(kind.value_type)}"
    return type(kind).__name__.removesuffix("Type").lower()


def choices(kind: inspect.Type) -> list[str]:
    match kind:
        case inspect.Metadata():
            return choices(kind.type)
        case inspect.UnionType():
            return [choice for member in kind.types for choice in choices(member)]
        case inspect.LiteralType():
            return [str(value) for value in kind.values]
    return ["true", "false"] if isinstance(kind, inspect.BoolType) else []


_TRUTH = {
    "true": True,
    "yes": True,
    "on": True,
    "1": True,
    "false": False,
    "no": False,
    "off": False,
    "0": False,
}


def checked(field: FieldInfo, value: Any, origin: str = "") -> Any:
    """`value` in the option's type. One value serves for a list of one."""
    plain = _plain(value)
    return _first_that_fits(field, [plain, [plain]], value, origin)


def split_setting(setting: str) -> tuple[str, str, str]:
    """("loss_weights", "pixel", "2") for "loss_weights.pixel=2"."""
    key, equals, text = setting.partition("=")
    if not equals or not key.strip():
        raise ZooError(f"--set takes KEY=VALUE, such as image_size=160, and '{setting}' is not that.")
    name, _, entry = key.strip().partition(".")
    return name.replace("-", "_"), entry.strip("\"'"), text.strip()


def parsed(field: FieldInfo, entry: str, text: str) -> Any:
    """The reading of `text` that fits the option's type, so that users need not know TOML's quoting."""
    readings = list(_readings(text))
    if entry:
        return _first_that_fits(field, [{entry: reading} for reading in readings], f"{entry}={text}")
    bare = text[1:-1] if text[:1] + text[-1:] in ("[]", "()") else text
    items = [item.strip() for item in bare.split(",") if item.strip()]
    whole = [[text]] if "=" in bare or os.path.exists(text) else []  # a rule, URL or path may hold a comma
    lists = [*whole, [next(_readings(item)) for item in items], items]
    return _first_that_fits(field, [*readings, *lists], text)


def _readings(text: str) -> Iterator[Any]:
    with suppress(tomllib.TOMLDecodeError, RecursionError):
        yield tomllib.loads(f"value = {text}")["value"]
    with suppress(ValueError):
        number = float(text)
        yield int(number) if number.is_integer() else number
    yield text
    if text.lower() in _TRUTH:
        yield _TRUTH[text.lower()]


def _plain(value: Any) -> Any:
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return value.tolist() if hasattr(value, "tolist") else value  # numpy's numbers


def _first_that_fits(field: FieldInfo, readings: list[Any], shown: Any, origin: str = "") -> Any:
    causes = []
    for reading in readings:
        try:
            return msgspec.convert(reading, field.type, str_keys=True)
        except msgspec.ValidationError as error:
            causes.append(str(error))
    kind = inspect.type_info(field.type)
    near = suggest(shown, choices(kind)) if isinstance(shown, str) and choices(kind) else ""
    limit = next((cause for cause in causes if " >" in cause or " <" in cause), "")
    if limit:
        cause = f"{limit.replace('`', '')}."
    elif any("matching regex" in cause and "ep|%" in cause for cause in causes):
        cause = "It takes steps (800), epochs (5ep) or a share of the run (10%)."
    else:
        cause = f"It takes {type_name(kind)}.{near if 'Did you' in near else ''}"
    raise ZooError(f"{origin}{shown!r} is not a valid value of the option {field.name}. {cause}")
