"""Options from recipes, config files and flags."""

import tomllib

import pytest

from zoo import ZooError
from zoo.config.resolving import resolve
from zoo.config.scopes import SCOPES
from zoo.contract.options import Options


@pytest.mark.parametrize(
    ("setting", "value"),
    [
        ("lr=1e-2", 0.01),
        ("lr=.5", 0.5),
        ("steps=1e3", 1000),
        ("ema=False", False),
        ("ema=off", False),
        ("frozen-bn=1", True),
        ("warmup=800", 800),
        ("warmup=5ep", "5ep"),
        ("milestones=30ep,900", ["30ep", 900]),
        ("milestones=[1, 2]", [1, 2]),
        ("betas=(0.5,0.9)", (0.5, 0.9)),
        ("freeze=layer1.*", ["layer1.*"]),
        ("freeze=[conv1,bn1]", ["conv1", "bn1"]),
        ("freeze=0", ["0"]),
        ("freeze=", []),
        ("load_key=123", "123"),
        ("load_rename=^a[.]=b.", ["^a[.]=b."]),
        ("load_rename=^(a){1,2}=b", ["^(a){1,2}=b"]),
        ("lr_multipliers.layer1.*=0.1", {"layer1.*": 0.1}),
        ("batch_schedule.3=64", {3: 64}),
        ("batch_schedule={3=64}", {3: 64}),
        ("workers=auto", "auto"),
    ],
)
def test_a_setting_is_read_by_its_options_type(setting, value):
    name = setting.partition("=")[0].partition(".")[0].replace("-", "_")
    assert resolve("resnet18", settings=[setting]).values[name] == value


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("imagesize=3", "no option 'imagesize'. Did you mean image_size"),
        ("optimizer=adamm", "Did you mean adam"),
        ("batch_size=0", "batch_size. Expected int >= 1"),
        ("batch_size=1.5", "It takes int"),
        ("lr=nan", "option lr"),
        ("warmup=5 epochs", r"epochs \(5ep\)"),
        ("lr", "--set takes KEY=VALUE"),
        ("lr.x=1", "option lr"),
        ("losses.classification=focall", "no loss named 'focall'"),
        ("data_source=image-folder", "Did you mean image-folders"),
    ],
)
def test_a_bad_setting_is_explained(setting, message):
    with pytest.raises(ZooError, match=message):
        resolve("resnet18", settings=[setting])


def test_flags_beat_the_config_which_beats_the_recipe(tmp_path):
    config = tmp_path / "config.toml"
    config.write_text("momentum = 0.5\nseed = 1\nsteps = 70\n[loss_weights]\na = 2\nb = 3\n")
    values = resolve(
        "resnet50",
        recipe="paper",
        config=config,
        settings=["loss_weights.b=4"],
        options={"seed": 2, "epochs": 3},
    ).values
    expected = {
        "optimizer": "sgd",
        "momentum": 0.5,
        "seed": 2,
        "epochs": 3,
        "steps": 0,
        "loss_weights": {"a": 2, "b": 4},
    }
    assert {key: values[key] for key in expected} == expected


def test_a_given_batch_size_replaces_an_earlier_budget(tmp_path):
    assert resolve("resnet18", settings=["batch_budget=900", "batch_size=4"]).values["batch_budget"] == 900
    (config := tmp_path / "config.toml").write_text("batch_budget = 900")
    assert resolve("resnet18", config=config, options={"batch_size": 4}).values["batch_budget"] == 0
    assert resolve("formulanet", options={"batch_size": 4}).values["batch_budget"] == 0


def test_a_given_rate_is_not_scaled_unless_asked():
    assert resolve("resnet50", recipe="paper").options.lr_batch == 256
    assert resolve("resnet50", recipe="paper", options={"lr": 0.3}).options.lr_batch == 0
    assert resolve("resnet50", recipe="paper", options={"lr": 0.3, "lr_batch": 64}).options.lr_batch == 64


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("epoch = 3", r"config\.toml: resnet18 has no option 'epoch'. Did you mean epochs"),
        ('epochs = "three"', r"config\.toml: 'three' is not a valid value of the option epochs"),
        ("epochs = \n", "line 1"),
        ('model = "resnet50"', "is for the model resnet50, not resnet18"),
        ("format_version = 9", "format version 9"),
    ],
)
def test_a_bad_config_file_is_explained(tmp_path, text, message):
    (tmp_path / "config.toml").write_text(text)
    with pytest.raises(ZooError, match=message):
        resolve("resnet18", config=tmp_path / "config.toml")


def test_paths_in_a_config_file_may_be_relative_to_it(cli, tmp_path):
    from striped_images import write_classes

    write_classes(tmp_path / "project/photos", ["red", "blue"], train=4, val=2)
    (tmp_path / "project/config.toml").write_text('data = "photos"\nsteps = 1\nbatch_size = 4\n')
    cli("train", "timm/test_resnet", "--config", "project/config.toml", "--out", "run")
    assert tomllib.loads((tmp_path / "run/config.toml").read_text())["data"] == [
        str(tmp_path / "project/photos")
    ]


def test_an_option_cannot_contradict_the_name_of_a_familys_member():
    with pytest.raises(ZooError, match="Name the model timm/resnet34 instead"):
        resolve("timm/resnet18", settings=["architecture=resnet34"])


def test_every_scope_belongs_to_an_option():
    assert SCOPES.keys() <= set(Options.__struct_fields__)
