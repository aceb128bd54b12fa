"""Write docs/options.md from the options that the code declares: python docs/make_options.py

It needs every bundled plugin installed, as `make setup` leaves them.
"""

import inspect
import json
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec

import zoo
from zoo.catalog import discovery
from zoo.config.values import choices

PAGE = Path(__file__).with_name("options.md")
INTRODUCTION = """\
<!-- Written by docs/make_options.py. -->
# Options

Give any option as `--set KEY=VALUE`, in a [config file](training.md#options), or as a keyword in Python.
Each is shown with its default, unless the models differ in it. `zoo info MODEL` prints one model's
defaults, types and recipes.

## Every model

Most models change some of these defaults, such as the length and the learning rate."""
TITLES = {
    "zoo_classification": "Classification",
    "zoo_detection": "Detection",
    "zoo_segmentation": "Segmentation",
    "zoo_transformers": "Transformers",
    "zoo_action": "Action recognition",
    "zoo_video_sr": "Video restoration",
    "zoo_speech": "Speech",
    "zoo_cyclegan": "CycleGAN",
    "zoo_formulanet": "FormulaNet",
}
# The common options are declared by subject. These begin one.
SUBJECTS = {
    "seed": "Length and batches",
    "optimizer": "Optimizer",
    "freeze": "What is trained",
    "schedule": "Schedule and average",
    "device": "Hardware",
    "log_every": "Logs and checkpoints",
    "data": "Data and weights",
}


@dataclass
class Option:
    """One meaning of a name, with all the models or data sources that have it."""

    name: str
    description: str
    users: set[str] = field(default_factory=set)
    defaults: set[str] = field(default_factory=set)
    words: list[str] = field(default_factory=list)

    def add(self, user: str, declared: msgspec.structs.FieldInfo, default: Any) -> None:
        self.users.add(user)
        self.defaults.add(spelt(default))
        self.words += [w for w in choices(msgspec.inspect.type_info(declared.type)) if w not in self.words]

    def line(self) -> str:
        default = f"={min(self.defaults)}" if len(self.defaults) == 1 else ""
        words = [word for word in self.words if word not in ("auto", "true", "false")]
        is_said = all(re.search(rf"\b{word}\b", self.description + default) for word in words)
        takes = "" if is_said else f" ({', '.join(f'`{word}`' for word in words)})"
        return f"- `{self.name}{default}`{takes}: {self.description}"


def spelt(value: Any) -> str:
    """As `--set` takes it."""
    if isinstance(value, float):
        return f"{value:.10g}"
    return value if value and isinstance(value, str) else json.dumps(value, separators=(",", ":"))


def default_of(declared: msgspec.structs.FieldInfo) -> Any:
    return declared.default_factory() if declared.default is msgspec.NODEFAULT else declared.default


def description_of(declared: msgspec.structs.FieldInfo) -> str:
    schema = getattr(msgspec.inspect.type_info(declared.type), "extra_json_schema", None) or {}
    return schema.get("description", "")


def common_lines() -> Iterator[str]:
    for declared in msgspec.structs.fields(zoo.Options):
        if declared.name in SUBJECTS:
            yield f"\n### {SUBJECTS[declared.name]}\n"
        option = Option(declared.name, description_of(declared))
        option.add("", declared, default_of(declared))
        yield option.line()


def options_of(package: str, *groups: str) -> list[Option]:
    """Those that the package's classes declare. Another plugin's models may inherit them."""
    found: dict[tuple[str, str], Option] = {}
    for record in (record for group in groups for record in discovery.records(group)):
        if str(record.target).partition(".")[0] not in TITLES:
            continue
        user = "the base class" if isinstance(record, zoo.Base) else f"`{record.name}`"
        for kind in reversed(record.options.__mro__):
            if kind.__module__.partition(".")[0] != package:
                continue
            for declared in msgspec.structs.fields(kind):
                if declared.name in inspect.get_annotations(kind) and (text := description_of(declared)):
                    default = getattr(record, "defaults", {}).get(declared.name, default_of(declared))
                    option = found.setdefault((declared.name, text), Option(declared.name, text))
                    option.add(user, declared, default)
    return list(found.values())


def named(users: frozenset[str]) -> str:
    """Depths of one net stand together, as `r3d-*`."""
    *first, last = sorted({re.sub(r"\d+`$", "*`", user) for user in users})
    return f"{', '.join(first)} and {last}" if first else last


def grouped_lines(options: list[Option], everyone: str) -> Iterator[str]:
    groups: dict[frozenset[str], list[Option]] = defaultdict(list)
    for option in options:
        groups[frozenset(option.users)].append(option)
    all_users = frozenset().union(*groups)
    for users in sorted(groups, key=lambda users: (-len(users), sorted(users))):
        yield f"\n**{everyone if users == all_users else 'For ' + named(users)}**\n"
        yield from (option.line() for option in groups[users])


def page() -> str:
    lines = [INTRODUCTION, *common_lines()]
    for package, title in TITLES.items():
        of_models = options_of(package, "zoo.models", "zoo.bases")
        # A source takes these from its model, so they stand once.
        taken = {*zoo.Options.__struct_fields__, *(option.name for option in of_models)}
        of_sources = [option for option in options_of(package, "zoo.data") if option.name not in taken]
        lines += [f"\n## {title}", *grouped_lines(of_models, "For every model")]
        lines += grouped_lines(of_sources, "For every data source")
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
