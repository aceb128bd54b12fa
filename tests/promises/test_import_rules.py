"""The import contracts cover every plugin and every public module, and plugins leave the loop alone."""

import configparser
import re
from pathlib import Path

import zoo

ROOT = Path(__file__).parents[2]
PLUGINS = {file.parent.name: file.parent for file in ROOT.glob("plugins/*/zoo_*/__init__.py")}


def test_the_contracts_name_every_plugin_and_public_module():
    rules = configparser.ConfigParser()
    rules.read(ROOT / ".importlinter")
    layers, public = rules["importlinter:contract:layers"], rules["importlinter:contract:public"]
    assert set(rules["importlinter"]["root_packages"].split()) == {"zoo", "zoo_trainer", *PLUGINS}
    assert (
        set(re.findall(r"zoo_\w+", layers["layers"])) - {"zoo_trainer"}
        == set(public["source_modules"].split())
        == set(PLUGINS)
    )
    assert set(re.findall(r"-> zoo\.(\w+)", public["ignored_imports"])) == set(zoo.PUBLIC_MODULES)


def test_no_plugin_runs_backward_or_talks_to_ranks():
    trespass = re.compile(r"\.backward\(|torch\.distributed|from torch import .*\bdistributed\b")
    files = [file for folder in PLUGINS.values() for file in folder.rglob("*.py")]
    assert files and not [file for file in files if trespass.search(file.read_text())]
