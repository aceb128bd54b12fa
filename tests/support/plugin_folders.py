"""A plugin's folder as if it were installed, without the seconds that pip takes."""

import sys
import tomllib

import pytest
from fake_packages import Site


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Import this fixture into a test module, and call it with a folder that has a pyproject.toml."""
    modules = set()

    def add(folder):
        project = tomllib.loads((folder / "pyproject.toml").read_text())["project"]
        site = Site(tmp_path / f"site-{project['name']}")
        site.add(project["name"], project["entry-points"])
        monkeypatch.syspath_prepend(site.folder)
        monkeypatch.syspath_prepend(folder)
        modules.update(file.parent.name for file in folder.glob("*/__init__.py"))

    yield add
    for name in [name for name in sys.modules if name.partition(".")[0] in modules]:
        del sys.modules[name]
