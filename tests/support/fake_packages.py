"""Throwaway packages that look installed: a dist-info folder beside their modules, on `sys.path`."""

import sys
import textwrap

import pytest


class Site:
    def __init__(self, folder):
        self.folder = folder
        self.modules = set()
        folder.mkdir(exist_ok=True)

    def add(self, package, entry_points, **modules):
        """`entry_points` is {group: {name: "module:attribute"}}, and each keyword a module's source."""
        for name, source in modules.items():
            (self.folder / f"{name}.py").write_text(textwrap.dedent(source))
            self.modules.add(name)
        info = self.folder / f"{package.replace('-', '_')}-1.0.dist-info"
        info.mkdir()
        (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {package}\nVersion: 1.0\n")
        groups = (
            f"[{group}]\n" + "".join(f"{name} = {value}\n" for name, value in entries.items())
            for group, entries in entry_points.items()
        )
        (info / "entry_points.txt").write_text("\n".join(groups))
        return info

    def add_model(self, package, name, *, before="", task="raise RuntimeError('imported in full')", **fields):
        """A package with one model. `before` runs ahead of its record, and `fields` are source text."""
        module = package.replace("-", "_")
        fields = {"data": "'image-folders'", "api": "1"} | fields
        arguments = ", ".join(f"{key}={value}" for key, value in fields.items())
        record = f"MODEL = zoo.Model({name!r}, 'From {package}', '{module}_task:Net', {arguments})"
        modules = {module: f"import zoo\n{textwrap.dedent(before)}\n{record}\n", f"{module}_task": task}
        return self.add(package, {"zoo.models": {name: f"{module}:MODEL"}}, **modules)


@pytest.fixture
def site(tmp_path, monkeypatch):
    """Import this fixture into a test module. Child processes see its packages too."""
    site = Site(tmp_path / "site")
    monkeypatch.syspath_prepend(site.folder)
    monkeypatch.setenv("PYTHONPATH", str(site.folder))
    yield site
    for module in site.modules:
        sys.modules.pop(module, None)
