"""All that programs may rely on, one fact a line. Run this file to add new facts to the snapshot."""

import dataclasses
import importlib
import inspect
import re
import typing
from pathlib import Path

import click
import msgspec

import zoo
from zoo.catalog import discovery
from zoo.cli.root import root

SNAPSHOT = Path(__file__).parents[1] / "public_surface.txt"
_OURS = re.compile(
    r"zoo-core|zoo-plugin-(action|cyclegan|detection|formulanet|segmentation|speech|transformers|video-sr)"
)
_MANUAL = (SNAPSHOT.parents[1] / "docs/api.md").read_text()
# A member of a class is public if the manual names it, and stays so once it is promised.
_PROMISED = set(SNAPSHOT.read_text().splitlines())
_DOCUMENTED = set(re.findall(r"\w+", " ".join(re.findall(r"```[^`]+```|`[^`\n]+`", _MANUAL))))
# A base class promises its tables' members, beside those of `zoo.nets.NetTask`.
_OF_BASES = set(re.findall(r"^\| `(\w+)", (SNAPSHOT.parents[1] / "docs/bases.md").read_text(), re.MULTILINE))
# Users get these from functions, and never make them.
_RESULTS = {"Job", "Predictor", "Run"}


def member_names(owner):
    if inspect.ismodule(owner):
        return set(owner.__all__)
    names = {field.name for field in dataclasses.fields(owner)} if dataclasses.is_dataclass(owner) else set()
    names |= {*vars(owner), *re.findall(r"self\.(\w+)(?::[^=\n]+)? = ", inspect.getsource(owner))}
    for base in owner.__bases__:  # a private base's members are public only through this class
        if base.__module__.startswith("zoo") and base.__name__ not in zoo.__all__:
            names |= member_names(base)
    return {name for name in names if not name.startswith("_")}


def _parameters(name, function):
    parameters = [p for p in inspect.signature(function).parameters.values() if p.name not in ("self", "cls")]
    for position, parameter in enumerate(parameters):
        place = {
            parameter.KEYWORD_ONLY: "keyword",
            parameter.VAR_KEYWORD: "**",
            parameter.VAR_POSITIONAL: "*",
        }.get(parameter.kind, f"#{position + 1}")
        default = parameter.default
        plain = isinstance(default, bool | int | float | str | tuple | None)
        value = "" if default is parameter.empty else f" = {default!r}" if plain else " = ..."
        yield f"{name}({parameter.name}) {place}{value}"


def _python(name, thing, documented=_DOCUMENTED):
    yield name
    if inspect.isfunction(thing) or inspect.ismethod(thing):
        yield from _parameters(name, thing)
    elif (
        inspect.isclass(thing)
        and thing.__module__.startswith("zoo")
        and not issubclass(thing, msgspec.Struct)
    ):
        ours = [base for base in thing.__mro__ if base.__module__.startswith("zoo")]
        if (
            any({"__init__", "_fields"} & vars(base).keys() for base in ours)
            and thing.__name__ not in _RESULTS
        ):
            yield from _parameters(name, thing)
        for member in set().union(*map(member_names, ours)):
            if member not in documented and f"{name}.{member}" not in _PROMISED:
                continue
            found = getattr(thing, member, None)
            yield from _python(f"{name}.{member}", found if inspect.isroutine(found) else None)


def _subcommands(command):
    """Asked for as click asks: a group may load some only then, and may leave others out of its list."""
    if not isinstance(command, click.Group):
        return {}
    context = click.Context(command)
    words = {*command.list_commands(context), *command.commands}
    return {word: command.get_command(context, word) for word in words}


def _command(name, command):
    yield name
    arguments = [p for p in command.params if isinstance(p, click.Argument)]
    for position, argument in enumerate(arguments, 1):
        need = "required" if argument.required else "optional"
        yield f"{name} #{position} {need}{'...' * (argument.nargs < 0)}"
    for option in command.params:
        if isinstance(option, click.Option):
            takes = (
                "" if option.is_flag else " VALUE" + "..." * option.multiple + " required" * option.required
            )
            yield from (f"{name} {flag}{takes}" for flag in (*option.opts, *option.secondary_opts))
            yield from (f"{name} {option.opts[0]} {choice}" for choice in getattr(option.type, "choices", ()))
    for word, inner in _subcommands(command).items():
        yield from _command(f"{name} {word}", inner)


def _words(hint):
    if typing.get_origin(hint) is typing.Literal:
        return set(typing.get_args(hint))
    return set().union(*map(_words, typing.get_args(hint)))


def _options(owner, struct, base=None):
    """Their names and the words that they take. Defaults are part of a recipe, and may improve."""
    for field in msgspec.structs.fields(struct):
        if base is None or field.name not in base.__struct_fields__:
            yield f"{owner} --set {field.name}"
            yield from (f"{owner} --set {field.name}={word}" for word in _words(field.type))


def _entry_points():
    yield from _options("every model", zoo.Options)
    described = set()
    for group in discovery.GROUPS:
        for entry in discovery.entries(group):
            if not _OURS.fullmatch(entry.package):
                continue
            name, record = f"{group} {entry.name}", entry.record
            yield name
            yield from (f"{name} --recipe {recipe}" for recipe in getattr(record, "recipes", ()))
            if options := getattr(record, "options", None):
                # Many models share a set of options, which is spelt out once.
                yield f"{name} takes {options.__name__}"
                if (entry.package, options) not in described:
                    described.add((entry.package, options))
                    base = zoo.Options if issubclass(options, zoo.Options) else None
                    yield from _options(f"{entry.package} {options.__name__}", options, base)


def surface():
    facts = {*_command("zoo", root), *_entry_points()}
    for module in (zoo, *(getattr(zoo, name) for name in zoo.PUBLIC_MODULES)):
        for name in module.__all__:
            facts.update(_python(f"{module.__name__}.{name}", getattr(module, name)))
    for base in discovery.entries("zoo.bases"):
        for module in map(importlib.import_module, base_modules(base)):
            for name in module.__all__:
                facts.update(_python(f"{module.__name__}.{name}", getattr(module, name), _OF_BASES))
    return facts


def base_modules(entry):
    return entry.value.partition(":")[0], entry.record.target.partition(":")[0]


def lost(facts):
    """The promises that `facts` break. A model's option may move to every model."""
    return [
        line for line in promised() - facts if re.sub(r".* --set", "every model --set", line) not in facts
    ]


def promised():
    return _PROMISED


if __name__ == "__main__":
    SNAPSHOT.write_text("".join(f"{line}\n" for line in sorted(surface() | promised())))
