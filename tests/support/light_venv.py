"""A fresh environment outside the checkout that borrows torch and the rest from the running interpreter.

from light_venv import LightVenv, copy_project

venv = LightVenv(tmp_path / "venv")
venv.install(copy_project(tmp_path / "project"))
venv.zoo("list", cwd=tmp_path).stdout
"""

import os
import shutil
import site
import subprocess
import sysconfig
import venv
from pathlib import Path

ROOT = Path(__file__).parents[2]
_SOURCES = (
    ".gitignore",
    "pyproject.toml",
    "README.md",
    "LICENSE",
    "registry.json",
    "Makefile",
    "zoo",
    "trainer",
    "plugins",
)
_LEFT_OVERS = shutil.ignore_patterns("__pycache__", "*.egg-info", "build", ".*_cache")


def copy_project(folder):
    """The sources alone. Builds write beside their sources, so tests never build in the checkout."""
    folder.mkdir()
    for name in _SOURCES:
        if (ROOT / name).is_dir():
            shutil.copytree(ROOT / name, folder / name, symlinks=True, ignore=_LEFT_OVERS)
        else:
            shutil.copy(ROOT / name, folder / name)
    return folder


class LightVenv:
    """It starts with no part of zoo: neither the modules nor their entry points. It needs no network."""

    def __init__(self, folder):
        self.folder = Path(folder)
        venv.create(folder, symlinks=True)
        self.bin = self.folder / "bin"
        borrowed = self.folder / "borrowed"
        borrowed.mkdir()
        for packages in filter(os.path.isdir, site.getsitepackages()):
            for item in Path(packages).iterdir():
                if not _is_ours(item) and not (borrowed / item.name).exists():
                    (borrowed / item.name).symlink_to(item)
        self.site_packages = Path(sysconfig.get_path("purelib", "venv", {"base": str(folder)}))
        (self.site_packages / "borrowed.pth").write_text(f"{borrowed}\n")

    def run(self, program, *arguments, cwd=None, env=None, fails=False):
        """Run one of the environment's programs. It must succeed, unless `fails`."""
        variables = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"} | (env or {})
        variables["PATH"] = f"{self.bin}{os.pathsep}{variables['PATH']}"
        done = subprocess.run(
            [self.bin / program, *map(str, arguments)],
            cwd=cwd or self.folder,
            env=variables,
            capture_output=True,
            text=True,
        )
        assert bool(done.returncode) == fails, done.stdout + done.stderr
        return done

    def zoo(self, *arguments, **settings):
        return self.run("zoo", *arguments, **settings)

    def install(self, *requirements):
        flags = ("--no-deps", "--no-build-isolation", "--no-index", "--no-compile", "--no-cache-dir")
        return self._pip("install", *flags, *requirements)

    def uninstall(self, *packages):
        return self._pip("uninstall", "--yes", *packages)

    def _pip(self, *arguments):
        return self.run("python", "-m", "pip", "--disable-pip-version-check", *arguments)


def _is_ours(item):
    entry_points = item / "entry_points.txt"
    is_plugin = entry_points.is_file() and "[zoo." in entry_points.read_text()
    return is_plugin or item.name == "zoo" or item.name.startswith(("zoo_", "__editable__"))
