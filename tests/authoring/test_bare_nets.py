"""FILE.py:NAME and bare modules, in every command."""

import json
import shlex
import shutil
from pathlib import Path

import pytest
import torch
import toys
from click.shell_completion import ShellComplete
from safetensors.torch import save_file
from torch import nn
from torchvision import datasets

import zoo
from zoo.catalog import discovery
from zoo.cli.root import root
from zoo_trainer.storage.files import read_tensors, save_tensors

NET = """
from pathlib import Path
from torch import nn

Path(__file__).with_name("imported").touch()
print("a script's chatter")


class Net(nn.Module):
    def __init__(self, num_classes, in_channels):
        super().__init__()
        self.body = nn.Sequential(nn.Conv2d(in_channels, 8, 3, 2), nn.BatchNorm2d(8), nn.ReLU())
        self.fc = nn.Linear(8, num_classes)

    def forward(self, x):
        return self.fc(self.body(x).mean((2, 3)))


class Map(nn.Module):
    def __init__(self, num_classes, in_channels):
        super().__init__()
        self.body = nn.Sequential(nn.Conv2d(in_channels, 8, 3, 2, 1), nn.ReLU(), nn.Conv2d(8, num_classes, 1))

    def forward(self, x):
        return {"out": self.body(x)}


class Flat(nn.Module):
    def __init__(self, num_classes):
        super().__init__()
        self.conv, self.fc = nn.Conv2d(3, 2, 8, 8), nn.LazyLinear(num_classes)

    def forward(self, x):
        return self.fc(self.conv(x).view(x.shape[0], -1))


def seven():
    return Net(7, 3)


fixed = nn.Sequential(nn.Flatten(), nn.Linear(48, 3))
"""
SMALL = ["--steps", 6, "--batch-size", 4, "--set", "image_size=32"]


def sample_of(source, folder):
    folder.mkdir(exist_ok=True)
    return discovery.import_target(discovery.find_data(source)).sample(folder)


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    return sample_of("image-folders", tmp_path_factory.mktemp("photos"))


@pytest.fixture(scope="module")
def scenes(tmp_path_factory):
    return sample_of("image-masks", tmp_path_factory.mktemp("scenes"))


@pytest.fixture(scope="module")
def boxes(tmp_path_factory):
    return sample_of("coco", tmp_path_factory.mktemp("boxes"))


@pytest.fixture(autouse=True)
def _the_file(cli):
    Path("net.py").write_text(NET)


@pytest.fixture
def run(cli, photos):
    cli("train", "net.py:Net", "--data", photos, "--out", "run", *SMALL)
    return Path("run")


def picture_in(folder):
    return next(file for file in sorted(folder.rglob("*")) if file.suffix in (".png", ".tif"))


def typed(cli, refusal):
    """Runs the command that a message ends with."""
    return cli(*shlex.split(refusal.err.splitlines()[-1])[1:])


def test_every_command_takes_a_file(cli, run, photos):
    named, picture = ["net.py:Net", "--load", run], picture_in(photos)
    assert cli("eval", *named, "--json").json["metrics"] == pytest.approx(toys.summary(run)["metrics"])
    assert cli("predict", *named, picture, "--json").lines[0]["label"]
    assert cli("features", *named, picture, "--json").json
    assert cli("data", "check", "net.py:Net", "--data", photos, "--json").json["splits"]["train"]["samples"]
    about = cli("info", "net.py:Net", "--json").json
    assert about["data_sources"][0]["name"] == "image-folders" and about["network"]["parameters"] > 8000
    assert "image_size" in cli("train", "net.py:Net", "--help").out
    assert "run of net.py:Net" in cli("info", run).out
    assert cli("report", run).code == 0
    slimmed = cli("slim", *named, "--prune", 0.5, "--steps", 2, "--out", "slim", "--json").json
    assert slimmed["after"]["parameters"] < slimmed["before"]["parameters"]


def test_the_ending_gives_commands_that_work(cli, photos):
    ending = cli("train", "net.py:Net", "--data", photos, "--out", "my run", *SMALL)
    assert "top1" in cli(*shlex.split(ending.out.splitlines()[-1])[1:]).out


def test_a_run_never_imports_the_file_that_it_names(cli, run, photos):
    Path("net.py").write_text(f"{NET}# edited, so that it would be imported anew")
    Path("imported").unlink()
    picture = picture_in(photos)
    commands = [
        ("predict", run, picture),
        ("predict", "--json", run / "model.safetensors", picture),
        ("eval", run),
        ("export", run, "--format", "safetensors"),
        ("finetune", "--load", run, "--data", photos, "--steps", 1),
        ("finetune", "--config", run / "config.toml", "--load", run),
        ("resume", run, "--steps", 7),
    ]
    refusals = [cli(*command, fails=True) for command in commands]
    assert "net.py:Net" in cli("info", run, "--json").json["network"]["error"]
    cli("info", run, "--set", "image_size=64")
    Path("net.py:Net").touch()  # as a stored `--load backbone=...` may name it
    cli("info", "net.py:Net", fails=True)
    Path("net.py:Net").unlink()
    for target in run, "net.py:Net":
        assert not ShellComplete(root, {}, "zoo", "").get_completions(
            ["eval", str(target), "--set"], "image_s"
        )
    with pytest.raises(zoo.ZooError, match="only a file that you name"):
        zoo.load(run)
    assert not Path("imported").exists()
    for refusal in refusals:
        assert str(Path("net.py:Net").absolute()) in refusal.err
        typed(cli, refusal)
    assert toys.summary(run)["step"] == 7


@pytest.mark.parametrize("name", ["other.py:Net", "./other.py:Net", "other.py"])
def test_nor_does_a_file_of_weights(cli, run, photos, name):
    shutil.move("net.py", "other.py")
    Path("imported").unlink()
    tensors, metadata = read_tensors(run / "model.safetensors")
    save_tensors(Path("shared.safetensors"), tensors, metadata | {"model": name})
    cli("predict", "shared.safetensors", picture_in(photos), "--set", "seed=1", fails=True)
    cli("train", "resnet18", "--set", "teacher=shared.safetensors", "--data", photos, *SMALL, fails=True)
    cli("info", "shared.safetensors")
    assert not Path("imported").exists()
    assert str(Path.cwd()) not in json.dumps(metadata)


@pytest.mark.parametrize("hardware", [{"workers": 2}, {"devices": 2}], ids=str)
def test_a_stopped_run_resumes_exactly(cli, photos, hardware):
    options = {"steps": 6, "batch_size": 4, "image_size": 32, **hardware}
    zoo.train("net.py:Net", photos, out="whole", **options)
    with pytest.raises(zoo.Interrupted) as stop:
        zoo.train("net.py:Net", photos, out="broken", trackers=[toys.StopAt(3)], **options)
    cli(*shlex.split(str(stop.value).partition("zoo ")[2]))
    toys.assert_same_run(Path("whole"), Path("broken"))


def test_a_files_own_classes_reach_other_processes(cli, photos):
    Path("my models").mkdir()
    Path("my models/layers.py").write_text(NET)
    Path("my models/json.py").write_text(
        "from layers import Net\n"
        "from zoo_classification import BaseOptions, base\n"
        "class Options(BaseOptions, frozen=True):\n"
        "    spare: int = 0\n"
        "class Mine(base.Classifier):\n"
        "    options: Options\n"
        "    def build(self, num_classes):\n"
        "        return Net(num_classes, 3)\n"
    )
    model = "my models/json.py:Mine"
    cli("train", model, "--data", photos, "--out", "run", "--devices", 2, "--set", "spare=3", *SMALL)
    assert zoo.load(model, load="run").task.options.spare == 3
    cli("export", model, "--load", "run")
    assert "Warning" not in cli("predict", "run/export.onnx", picture_in(photos)).err


@pytest.mark.parametrize(("name", "data"), [("Net", "photos"), ("Flat", "photos"), ("Map", "scenes")])
def test_the_export_predicts_without_the_file(cli, request, name, data):
    data, named = request.getfixturevalue(data), [f"net.py:{name}", "--load", "run"]
    cli("train", named[0], "--data", data, "--out", "run", *SMALL)
    scores = cli("eval", *named, "--json").json["metrics"]
    cli("export", *named, "--out", "net.onnx")
    Path("net.py").unlink()
    assert "error" not in cli("predict", "net.onnx", picture_in(data), "--json").lines[0]
    assert cli("eval", "net.onnx", "--data", data, "--json").json["metrics"] == pytest.approx(
        scores, abs=2e-3
    )


def test_fine_tuning_finds_the_head_and_keeps_known_rows(cli, run, photos):
    fewer = shutil.copytree(photos, Path("fewer"))
    old = zoo.load("net.py:Net", load=run).task
    for folder in fewer.rglob(old.classes[0]):
        shutil.rmtree(folder)
    cli(
        "finetune",
        "net.py:Net",
        "--load",
        run,
        "--data",
        fewer,
        "--steps",
        0,
        "--set=head_fit=false",
        "--out=b",
    )
    new = zoo.load("net.py:Net", load="b").task
    assert torch.equal(new.net.fc.weight, old.net.fc.weight[1:]) and new.options.image_size == 32


def test_the_modules_own_weights_load_and_are_exported(cli, run, photos):
    cli("export", "net.py:Net", "--load", run, "--out", "own.safetensors")
    net = zoo.load("net.py:Net", load=run).task.net
    net.load_state_dict(read_tensors(Path("own.safetensors"))[0])
    save_file(net.state_dict(), "plain.safetensors")
    flags = ["--load", "plain.safetensors", "--data", photos, "--set", "image_size=32"]
    cli("train", "net.py:Net", *flags, "--steps", 0, "--out", "again")
    again = zoo.load("net.py:Net", load="again").task.net
    torch.testing.assert_close(dict(again.named_parameters()), dict(net.named_parameters()))


def test_python_takes_a_module_and_a_torch_data_set(photos, caplog):
    dataset = datasets.ImageFolder(photos / "train")
    for data in photos, dataset:
        net = nn.Sequential(nn.Conv2d(3, len(dataset.classes), 8), nn.AdaptiveAvgPool2d(1), nn.Flatten())
        before = net[0].weight.clone()
        trained = zoo.train(net, data, steps=4, batch_size=4, image_size=32)
        assert "top1" in trained.metrics and not torch.equal(net[0].weight, before)
        assert zoo.predict(net, picture_in(photos), load=trained.folder)[0]["label"] in dataset.classes
    assert "ignored" not in caplog.text


class Plain(zoo.Task):
    def __init__(self):
        super().__init__()
        self.net = nn.Linear(1, 1)

    def transform(self, training):
        return lambda sample: torch.tensor([float(sample[1])])

    def loss(self, batch):
        return {"size": self.net(batch).square().mean()}


@pytest.mark.parametrize("options", [{}, {"data_source": "image-folders"}])
def test_a_task_opens_its_run_without_a_warning(photos, caplog, options):
    trained = zoo.train(Plain, photos, steps=1, out="run", **options)
    zoo.load(Plain, load=trained.folder)
    zoo.resume("run", model=Plain, steps=2)
    assert [record.message for record in caplog.records if record.levelname == "WARNING"] == []


def test_a_torchvision_detector_needs_no_zoo_code(cli, boxes):
    Path("boxes.py").write_text(
        "from torch import nn\n"
        "from torchvision.models.detection import FasterRCNN\n"
        "from torchvision.models.detection.rpn import AnchorGenerator\n"
        "def net(num_classes):\n"
        "    body = nn.Sequential(nn.Conv2d(3, 4, 8, 8), nn.ReLU())\n"
        "    body.out_channels = 4\n"
        "    anchors = AnchorGenerator(((16,),), ((1,),))\n"
        "    return FasterRCNN(body, num_classes, 64, 96, rpn_anchor_generator=anchors,\n"
        "                      rpn_post_nms_top_n_test=64, box_batch_size_per_image=8, box_score_thresh=0)\n"
    )
    cli("train", "boxes.py:net", "--data", boxes, "--out", "run", "--steps", 2, "--set", "image_size=64")
    assert {"loss_classifier", "loss_objectness"} <= toys.rows(Path("run"), "train")[0].keys()
    task = zoo.load("boxes.py:net", load="run").task
    assert set(task.heads.values()) == {zoo.Head("classes", reserved=1), zoo.Head("classes", 4, 1)}
    assert zoo.load(task.net, load="run").task.heads == task.heads  # as a ready module
    asked = [picture_in(boxes), "--set", "min_score=0", "--json"]
    (found,) = cli("predict", "boxes.py:net", "--load", "run", *asked).lines
    assert found["labels"] and set(found["labels"]) <= set(task.classes)
    cli("export", "boxes.py:net", "--load", "run")
    Path("boxes.py").unlink()
    (again,) = cli("predict", "run/export.onnx", *asked).lines
    assert again["scores"][:5] == pytest.approx(found["scores"][:5], abs=1e-4)


@pytest.mark.parametrize(
    ("model", "data", "message"),
    [
        (
            "net.py:seven",
            "photos",
            r"returns the shape (2, 7) for inputs of the shape (2, 3, 32, 32). It must",
        ),
        ("net.py:Map", "photos", "a logit for each of the"),
        ("net.py:Net", "scenes", "height, width): a logit for each"),
        ("net.py:Net", "boxes", "`boxes` (K, 4)"),
        ("net.py:fixed", "photos", "They have the shape (2, 3, 32, 32). RuntimeError: mat1"),
        ("net.py:Nets", "photos", "defines no 'Nets'. Choose from Flat, Map, Net"),
        ("net.py", "photos", "as net.py:"),
        ("nett.py:Net", "photos", "There is no file nett.py. Did you mean net.py?"),
        ("net.py:Path", "photos", "none of them"),
        ("net.py:nn.Linear", "photos", "missing a required argument: 'in_features'"),
        ("broken.py:Net", "photos", "broken.py, line 2, raised NameError"),
    ],
)
def test_a_mistake_gets_one_message_and_leaves_nothing(cli, request, model, data, message):
    Path("broken.py").write_text("import torch\nnn.Linear")
    refusal = cli("train", model, "--data", request.getfixturevalue(data), *SMALL, fails=True)
    assert message in refusal.err and refusal.err.count("Error: ") - refusal.err.count("eError: ") == 1
    assert not refusal.out and not Path("runs").exists()


def test_data_that_fits_two_tasks_is_settled_by_the_net_or_the_user(cli):
    table = sample_of("image-tables", Path("table").absolute())
    cli("train", "net.py:Net", "--data", table / "labels.csv", *SMALL)
    Path("any.py").write_text(
        "from torch import nn\n"
        "def net(num_classes): return nn.Sequential(nn.Flatten(), nn.LazyLinear(num_classes))\n"
    )
    refusal = cli(
        "data", "check", "any.py:net", "--data", table / "labels.csv", "--set=image_size=16", fails=True
    )
    assert "data_source=video-lists" in refusal.err and "data_source=image-tables" in refusal.err
    cli("train", "any.py:net", "--data", table / "labels.csv", "--set", "data_source=image-tables", *SMALL)


@pytest.mark.parametrize("module", ["project_nets.blocks", ".blocks"])
def test_a_file_imports_from_its_project(cli, photos, module):
    Path("project_nets").mkdir()
    Path("project_nets/blocks.py").write_text(NET)
    Path("project_nets/main.py").write_text(f"from {module} import Net")
    assert "Finished main.py:Net" in cli("train", "project_nets/main.py:Net", "--data", photos, *SMALL).out


def small_net(classes):
    return nn.Sequential(nn.Conv2d(3, 4, 8), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(4, classes))


def test_loading_and_lora_leave_a_ready_module_alone(photos):
    net, picture = small_net(len(list(photos.glob("train/*/")))), picture_in(photos)
    options = {"steps": 3, "batch_size": 4, "image_size": 32}
    zoo.train(net, photos, out="first", **options)
    first = zoo.load(net, load="first")
    before, names = first.predict(picture), list(net.state_dict())
    zoo.finetune(net, photos, out="second", load="first", lora_rank=2, **options)
    assert list(net.state_dict()) == names
    assert zoo.load(net, load="second").predict(picture) != before == first.predict(picture)


class Cosine(nn.Module):
    def __init__(self, num_classes):
        super().__init__()
        self.body, self.fc = small_net(6), nn.Linear(6, num_classes, bias=False)

    def forward(self, x):
        return nn.functional.linear(self.body(x), nn.functional.normalize(self.fc.weight))


class Scaled(Cosine):
    def forward(self, x):
        return 10 * self.fc(self.body(x))


class Logged(Cosine):
    def forward(self, x):
        return self.fc(self.body(x)).log_softmax(1)


@pytest.mark.parametrize(("net", "fits"), [(Cosine, False), (Scaled, False), (Logged, True)])
def test_only_a_head_that_gives_the_logits_is_fitted_alone(photos, caplog, net, fits):
    caplog.set_level("INFO", "zoo")
    zoo.train(net, photos, out="first", steps=0, image_size=32)
    zoo.finetune(net, photos, load="first", steps=1)
    assert ("Fitting the head" in caplog.text) == fits


def test_a_net_without_a_head_is_named_when_it_is_fine_tuned(scenes, caplog):
    def net(num_classes, in_channels):
        return nn.Sequential(nn.Conv2d(in_channels, 4, 2, 2), nn.ConvTranspose2d(4, num_classes, 2, 2))

    zoo.train(net, scenes, out="first", steps=0)
    assert "No head" not in caplog.text
    zoo.finetune(net, scenes, load="first", steps=0)
    assert "No head was found" in caplog.text
