"""The project works away from its checkout: from built wheels, and from a git URL."""

import ast
import json
import shlex
import shutil
import subprocess
import sys
import zipfile
from email import message_from_bytes
from importlib import metadata

import pytest
from light_venv import ROOT, LightVenv, copy_project
from packaging.requirements import Requirement
from PIL import Image

from zoo.catalog.discovery import canonical
from zoo.registry import index as registry

PLUGINS = [plugin for plugin in registry._built_in().plugins if plugin.path != "."]
OFFLINE = {"HF_HUB_OFFLINE": "1", "ZOO_OFFLINE": "1"}


@pytest.fixture(scope="module")
def dist(tmp_path_factory):
    """What `make dist` builds. Each wheel is built from its sdist, so those are tried too."""
    if not shutil.which("make"):
        pytest.skip("needs make")
    folder = tmp_path_factory.mktemp("packaging")
    project, tools = copy_project(folder / "project"), LightVenv(folder / "tools")
    shutil.copytree(project, folder / "sources", symlinks=True)
    command = ["make", "dist", f"VENV={tools.folder}", "BUILD_FLAGS=--no-isolation"]
    done = subprocess.run(command, cwd=project, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    (project / "dist").rename(folder / "dist")
    shutil.rmtree(project)
    return folder / "dist"


def wheel_of(dist, package):
    (wheel,) = dist.glob(f"{package.replace('-', '_')}-*.whl")
    return wheel


def requirements_of(wheel):
    with zipfile.ZipFile(wheel) as archive:
        (name,) = (name for name in archive.namelist() if name.endswith(".dist-info/METADATA"))
        return [Requirement(line) for line in message_from_bytes(archive.read(name)).get_all("Requires-Dist")]


def add_plugin_as_hinted(venv, plugin, folder):
    hint = venv.zoo("train", plugin.models[0], cwd=folder, fails=True).stderr.splitlines()[-1]
    words = shlex.split(hint)
    venv.install(*words[words.index("install") + 1 :])
    models = json.loads(venv.zoo("list", "--json", cwd=folder).stdout)
    assert {model["plugin"] for model in models if model["installed"]} == {"zoo-core", plugin.name}
    assert not [model for model in models if model["error"]]


def test_dist_holds_a_wheel_and_an_sdist_of_each_package_and_nothing_of_another(dist):
    modules = {"zoo-core": {"zoo", "zoo_trainer", "zoo_classification"}}
    modules |= {plugin.name: {plugin.name.replace("-plugin", "").replace("-", "_")} for plugin in PLUGINS}
    assert len(list(dist.glob("*.whl"))) == len(list(dist.glob("*.tar.gz"))) == len(modules)
    for package, expected in modules.items():
        with zipfile.ZipFile(wheel_of(dist, package)) as archive:
            names = [name for name in archive.namelist() if ".dist-info/" not in name]
        assert {name.split("/")[0] for name in names} == expected
        assert {f"{module}/py.typed" for module in expected} <= set(names)
    with zipfile.ZipFile(wheel_of(dist, "zoo-core")) as archive:
        for name in ("zoo/registry.json", "zoo/registry.schema.json"):
            assert archive.read(name) == (ROOT / name).read_bytes()


@pytest.mark.parametrize("plugin", PLUGINS, ids=lambda plugin: plugin.name)
def test_a_plugin_declares_what_it_imports_and_nothing_else(dist, plugin):
    core = {canonical(need.name) for need in requirements_of(wheel_of(dist, "zoo-core")) if not need.marker}
    declared = {canonical(need.name) for need in requirements_of(wheel_of(dist, plugin.name))}  # extras too
    imported = set()
    for file in (ROOT / plugin.path).glob("zoo_*/**/*.py"):
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.Import):
                imported |= {alias.name.split(".")[0] for alias in node.names}
            elif isinstance(node, ast.ImportFrom) and not node.level:
                imported.add(node.module.split(".")[0])
    owners = metadata.packages_distributions()
    outside = {name for name in imported - sys.stdlib_module_names if not name.startswith("zoo")}
    needed = {canonical(owners[name][0]) for name in outside}
    ours = {other.name for other in PLUGINS if other.name.replace("-plugin-", "_") in imported} - {
        plugin.name
    }
    assert declared - core == (needed - core) | ours | {"zoo-core"}


def test_from_wheels(dist, tmp_path):
    venv = LightVenv(tmp_path / "venv")
    venv.install(wheel_of(dist, "zoo-core"))
    small = ("--steps", 1, "--batch-size", 4, "--set", "image_size=16", "--set", "ema=false")
    trained = venv.zoo("train", "resnet18", *small, "--out", "run", cwd=tmp_path, env=OFFLINE)
    assert "top1" in trained.stdout and "Fashion-MNIST" in trained.stderr
    assert "zoo predict run INPUT..." in trained.stdout
    assert "Warning" not in trained.stderr and (tmp_path / "run/report.html").is_file()
    Image.new("RGB", (40, 30)).save(tmp_path / "photo.jpg")
    predicted = venv.zoo("predict", "run/model.safetensors", "photo.jpg", "--json", cwd=tmp_path, env=OFFLINE)
    assert 0 < json.loads(predicted.stdout)["score"] <= 1
    add_plugin_as_hinted(venv, PLUGINS[0], tmp_path)


@pytest.mark.skipif(not shutil.which("git"), reason="needs git")
def test_from_a_git_url(dist, tmp_path):
    project = shutil.copytree(dist.with_name("sources"), tmp_path / "project", symlinks=True)
    identity = ("-c", "user.name=test", "-c", "user.email=test@example.org", "-c", "commit.gpgsign=false")
    for command in (["init"], ["add", "."], ["commit", "-m", "All"]):
        subprocess.run(["git", *identity, *command], cwd=project, check=True, capture_output=True)
    venv = LightVenv(tmp_path / "venv")
    venv.install(f"git+{project.as_uri()}")
    with zipfile.ZipFile(wheel_of(dist, "zoo-core")) as archive:  # the same files, so they train alike
        for name in (name for name in archive.namelist() if ".dist-info/" not in name):
            assert (venv.site_packages / name).read_bytes() == archive.read(name), name
    add_plugin_as_hinted(venv, PLUGINS[-1], tmp_path)
