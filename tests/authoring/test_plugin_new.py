import json
import os
import tomllib
from pathlib import Path

import pytest
from light_venv import LightVenv, copy_project
from plugin_folders import install  # noqa: F401

import zoo


@pytest.fixture(scope="module")
def venv(tmp_path_factory):
    folder = tmp_path_factory.mktemp("author")
    environment = LightVenv(folder / "venv")
    environment.install(copy_project(folder / "project"))
    return environment


@pytest.mark.parametrize("template", ["supervised", "gan"])
def test_from_nothing_to_a_checked_model_and_back(venv, tmp_path, template):
    def installed():
        return {
            model["name"] for model in json.loads(venv.zoo("list", "--json").stdout) if model["installed"]
        }

    assert (
        "pip install -e ./okapi"
        in venv.zoo("plugin", "new", "okapi", "--template", template, cwd=tmp_path).stdout
    )
    # With dependencies and without an index: pip must be content with the zoo-core that is there.
    venv.run("python", "-m", "pip", "install", "--no-index", "--no-build-isolation", "./okapi", cwd=tmp_path)
    assert "okapi" in installed()
    venv.zoo("train", "okapi", "--recipe", "quick", cwd=tmp_path)
    (summary,) = (json.loads(file.read_text()) for file in tmp_path.glob("runs/okapi-*/summary.json"))
    assert summary["status"] == "finished"
    if template == "supervised":
        assert summary["metrics"]["top1"] > 0.9
        assert venv.zoo("plugin", "check", "okapi", cwd=tmp_path).stdout.count("passed") == len(
            zoo.testing.CHECKS
        )
    else:  # the same kit, through the package's own test
        outcome = venv.run("python", "-m", "pytest", "-q", cwd=tmp_path / "okapi")
        assert f"{len(zoo.testing.CHECKS)} passed" in outcome.stdout
    venv.uninstall("zoo-plugin-okapi")
    assert "okapi" not in installed()


@pytest.mark.parametrize("name", ["red-panda", "RedPanda", "class", "3d_net", "yolo2.5", "task", "torch"])
def test_odd_names_give_a_model_of_that_name(cli, install, name):  # noqa: F811
    cli("plugin", "new", name)
    install(Path(name).absolute())
    assert zoo.train(name, steps=2, losses={"classification": f"{name}-loss"}).summary["model"] == name


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("red panda", "such as red-panda"),
        ("../okapi", "such as okapi. Give a folder with --out"),
        ("okapi\n", "cannot name a model"),
        ("ökapi", "ASCII"),
        ("a:b", "cannot name a model"),
        ("", "cannot name a model"),
        ("x" * 300, "up to 64"),
        ("ResNet18", "zoo-core already has a model"),
        ("tecogan", "zoo-plugin-video-sr already has a model"),
        ("video_sr", "already a package named zoo-plugin-video-sr"),
        ("trainer", "already a module named zoo_trainer"),
    ],
    ids=lambda text: text[:20],
)
def test_unusable_names_are_refused_before_anything_is_written(cli, name, message):
    assert message in cli("plugin", "new", name, fails=True).err
    assert not os.listdir()


def test_out_is_the_package_and_nothing_is_overwritten(cli):
    Path("my work/.git").mkdir(parents=True)
    assert "pip install -e './my work'" in cli("plugin", "new", "okapi", "--out", "my work").out
    project = Path("my work/pyproject.toml")
    assert "already exists" in cli("plugin", "new", "tapir", "--out", "my work", fails=True).err
    assert "already exists" in cli("plugin", "new", "tapir", "--out", project, fails=True).err
    assert "Cannot write" in cli("plugin", "new", "tapir", "--out", project / "below", fails=True).err
    assert tomllib.loads(project.read_text())["project"]["name"] == "zoo-plugin-okapi"


def test_the_supervised_template_learns_a_users_table(cli, install):  # noqa: F811
    cli("plugin", "new", "okapi")
    install(Path("okapi").absolute())
    rows = (f"{'heavy' if grams > 5000 else 'light'};{grams};{grams % 7}" for grams in range(0, 10_000, 50))
    Path("train.csv").write_text("\n".join(["Label;grams;noise", *rows]))
    Path("new.csv").write_text("noise,grams\n3,500\n3,9000\n")
    cli("train", "okapi", "--data", "train.csv", "--out", "run", "--recipe", "quick")
    assert [row["label"] for row in cli("predict", "run", "new.csv", "--json").lines] == ["light", "heavy"]
    Path("new.csv").write_text("noise,grams\n3,500\n3,lots\n")
    assert "new.csv, line 3" in cli("predict", "run", "new.csv", fails=True).err


def test_the_gan_template_conforms_and_draws_by_seed(cli, install):  # noqa: F811
    cli("plugin", "new", "gnu", "--template", "gan")
    install(Path("gnu").absolute())
    assert "1 model passed" in cli("plugin", "check", "gnu").err
    cli("train", "gnu", "--steps", 2, "--out", "run")
    records = cli("predict", "run", "--text", "a", "--text", "b", "--text", "a", "--json").lines
    first, other, again = (Path(record["output"]).read_bytes() for record in records)
    assert first == again != other
