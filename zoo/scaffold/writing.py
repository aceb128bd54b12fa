"""A new plugin's files, from a template."""

import importlib.util
import keyword
import re
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path
from string import Template

from zoo.catalog import discovery
from zoo.registry import index as registry
from zoo_trainer.errors import ZooError, suggest

# The templates that bring only a net, each with the package and the module of its base class.
NETS = {
    "classifier": ("zoo-core", "zoo_classification"),
    "detector": ("zoo-plugin-detection", "zoo_detection"),
    "segmenter": ("zoo-plugin-segmentation", "zoo_segmentation"),
}
TEMPLATES = ("supervised", "gan", *NETS)
_OWN_DATA_AND_LOSS = """
[project.entry-points."zoo.data"]
"$name-data" = "$module:DATA"

[project.entry-points."zoo.losses"]
"$name-loss" = "$module:LOSS"
"""
_FOLDER = Path(__file__).with_name("templates")
_LONGEST_NAME = 64


@dataclass(frozen=True)
class NewPlugin:
    name: str  # of its model
    folder: Path

    @property
    def words(self) -> list[str]:
        return re.split(r"[-_.]", self.name)

    @property
    def package(self) -> str:
        return "-".join(["zoo-plugin", *self.words]).lower()

    @property
    def module(self) -> str:
        return "_".join(["zoo", *self.words]).lower()

    @property
    def class_prefix(self) -> str:
        joined = "".join(word[0].upper() + word[1:] for word in self.words)
        return (
            joined
            if joined[0].isalpha() and not keyword.iskeyword(joined) and joined != "Tensor"
            else f"Net{joined}"
        )


def new_plugin(name: str, *, out: str | Path | None = None, template: str = "supervised") -> Path:
    """Write a package with a model called `name` into `out`, by default ./NAME. Nothing is overwritten."""
    if template not in TEMPLATES:
        raise ZooError(f"There is no template named '{template}'.{suggest(template, TEMPLATES)}")
    plugin = NewPlugin(name, Path(name if out is None else out).expanduser())
    _check_spelling(name)
    files = _render(plugin, template)
    _check_folder(plugin.folder, files)
    _check_unused(plugin)
    existed = plugin.folder.exists()
    try:
        for path, text in files.items():
            (plugin.folder / path).parent.mkdir(parents=True, exist_ok=True)
            (plugin.folder / path).write_text(text, "utf-8")
    except OSError as error:
        if not existed:
            shutil.rmtree(plugin.folder, ignore_errors=True)
        raise ZooError(f"Cannot write to {plugin.folder}: {error.strerror}. Choose another --out.") from error
    return plugin.folder


def missing_base(template: str) -> list[str]:
    """The command that installs the template's base class, if it is absent. By name, pip would ask PyPI."""
    package, module = NETS.get(template, ("", "zoo"))
    absent = (known for known in registry.plugins() if known.name == package)
    return [] if importlib.util.find_spec(module) else [registry.install_command(known) for known in absent]


def _check_spelling(name: str) -> None:
    if len(name) > _LONGEST_NAME or not re.fullmatch(r"[A-Za-z0-9]+([-_.][A-Za-z0-9]+)*", name):
        example = "-".join(re.findall(r"[A-Za-z0-9]+", name)[-3:])[:_LONGEST_NAME].strip("-") or "okapi"
        raise ZooError(
            f"'{name}' cannot name a model. Use up to {_LONGEST_NAME} ASCII letters and digits, with single "
            f"hyphens between words, such as {example}. Give a folder with --out."
        )


def _check_folder(folder: Path, files: dict[Path, str]) -> None:
    """A fresh clone may hold .git and other hidden entries."""
    ours = {path.parts[0] for path in files}
    if folder.exists() and (
        not folder.is_dir() or any(p.name in ours or not p.name.startswith(".") for p in folder.iterdir())
    ):
        raise ZooError(f"{folder} already exists and is not an empty folder. Choose another name or --out.")


def _check_unused(plugin: NewPlugin) -> None:
    installed = [entry for group in discovery.GROUPS for entry in discovery.entries(group)]
    models = {model: known.name for known in registry.plugins() for model in known.models}
    models |= {entry.name: entry.package for entry in discovery.entries("zoo.models")}
    packages = [entry.package for entry in installed] + [known.name for known in registry.plugins()]
    if owner := next((owner for model, owner in models.items() if model.lower() == plugin.name.lower()), ""):
        cause = f"The package {owner} already has a model named {plugin.name}"
    elif plugin.package in map(discovery.canonical, packages):
        cause = f"There is already a package named {plugin.package}"
    elif plugin.module in sys.modules or importlib.util.find_spec(plugin.module):
        cause = f"There is already a module named {plugin.module}"
    else:
        return
    raise ZooError(f"{cause}. Choose another name, such as my-{plugin.name}.")


def _render(plugin: NewPlugin, template: str) -> dict[Path, str]:
    values = {
        "name": plugin.name,
        "package": plugin.package,
        "module": plugin.module,
        "Prefix": plugin.class_prefix,
    }
    base_package, base_module = NETS.get(template, ("zoo-core", ""))
    values |= {
        "template": template,
        "base_package": base_package,
        "base_module": base_module,
        "packages": ", ".join(f'"{name}>=0.1"' for name in dict.fromkeys(["zoo-core", base_package])),
        "more_entry_points": "" if template in NETS else Template(_OWN_DATA_AND_LOSS).substitute(values),
    }
    renamed = {"package": plugin.module, "gitignore": ".gitignore", "test.py": f"test_{plugin.module}.py"}
    files = {}
    for root in (_FOLDER / part for part in ("common", *["net"] * (template in NETS), template)):
        for source in sorted(root.rglob("*.in")):
            parts = source.relative_to(root).with_suffix("").parts
            text = Template(source.read_text("utf-8")).substitute(values)
            files[Path(*(renamed.get(part, part) for part in parts))] = text
    return files
