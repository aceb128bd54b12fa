"""`zoo export` on models that the core knows nothing of."""

import copy
import json
import shutil
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from plugin_folders import install  # noqa: F401
from torch import nn
from toys import Blobs

import zoo


class Toy(zoo.Task):
    def __init__(self, options, facts):
        super().__init__(options, facts)
        self.conv = nn.Conv2d(3, 3, 1)

    def predict(self, batch):
        return self.pool(self.conv(batch[0]))

    def pool(self, maps):
        return maps.mean((2, 3))

    def loss(self, batch):
        return {"classification": nn.functional.cross_entropy(self.conv(batch[0]).mean((2, 3)), batch[1])}


class Spectral(Toy):
    def pool(self, maps):
        return torch.linalg.eigvalsh(maps.flatten(2) @ maps.flatten(2).mT)


class TwoFaced(Toy):
    def pool(self, maps):
        return maps.mean((2, 3)) * (1.01 if torch.compiler.is_exporting() else 1)


class RowByRow(Toy):
    def pool(self, maps):
        return sum(maps[:, :, row].mean(2) for row in range(maps.shape[2]))


class OneBatchSize(Toy):
    def pool(self, maps):
        return torch.stack([each.mean((1, 2)) for each in maps])


class Noisy(Toy):
    def pool(self, maps):
        return (maps + torch.randn_like(maps)).mean((2, 3))


class Unpadded(Toy):
    def pool(self, maps):
        return nn.functional.avg_pool2d(maps, 3, stride=1).mean((2, 3))


class Mirrored(Toy):
    def pool(self, maps):
        return torch.mul(*torch.cat([maps, maps.flip(1)]).chunk(2)).mean((2, 3))


class Guarded(Toy):
    """Asks for sizes as the tracer does when it chooses a layout."""

    gain = 1

    def pool(self, maps):
        if maps.shape[0] > 1 and maps.shape[2] >= 5:
            return maps.flatten(2).mean(2) * self.gain
        return maps.mean((2, 3))


class Branching(Guarded):
    gain = 2


class SmallExample(RowByRow):
    def graph(self):
        return zoo.Graph(
            lambda x: self.predict([x]), {"x": torch.rand(2, 3, 2, 2)}, ["y"], {"x": {2: zoo.Axis("h")}}
        )


class Calibrated(Toy):
    """Uses a buffer and, if asked to, a parameter outside its graph."""

    training_only = ("critic",)
    shifted = False

    def __init__(self, options=None, facts=None):
        super().__init__(options, facts)
        self.critic, self.shift = nn.Linear(3, 1), nn.Parameter(torch.zeros(()))
        self.register_buffer("temperature", torch.tensor(1.0))

    def after_update(self, optimizer):
        self.temperature += 2

    def predict(self, batch):
        return super().predict(batch) / self.temperature + (self.shift if self.shifted else 0)

    def graph(self):
        return zoo.Graph(self.conv, {"pictures": torch.rand(2, 3, 4, 4)}, ["maps"])


@pytest.fixture(scope="module")
def toy(tmp_path_factory):
    return zoo.train(Toy, Blobs(12), out=tmp_path_factory.mktemp("toy") / "run", steps=1, batch_size=4)


@pytest.fixture
def as_task(toy, tmp_path):
    """Export the toy's weights through another class, into an empty folder."""

    def export(task, name):
        from zoo_trainer.storage.files import read_tensors, save_tensors

        tensors, said = read_tensors(toy.folder / "model.safetensors")
        file = toy.folder.parent / f"{task.__name__}.safetensors"
        save_tensors(file, tensors, said | {"model": f"python:{task.__name__}"})
        return zoo.export(task, tmp_path / name, load=file)

    return export


def alone(run, *data):
    """The model file, with its run and data gone."""
    shutil.move(Path(run, "model.safetensors"), "alone.safetensors")
    shutil.rmtree(run)
    for file in data:
        Path(file).unlink()
    return "alone.safetensors"


def test_a_supervised_template_exports_from_its_model_file_alone(cli, install):  # noqa: F811
    cli("plugin", "new", "okapi")
    install(Path("okapi").absolute())
    rows = np.random.default_rng(0).normal(size=(40, 3)).round(3)
    lines = [f"{a},{b},{c},{'yes' if a > 0 else 'no'}" for a, b, c in rows]
    Path("rows.csv").write_text("\n".join(["a,b,c,label", *lines]))
    cli("train", "okapi", "--data", "rows.csv", "--out", "run", "--steps", 3)
    file = alone("run", "rows.csv")

    done = cli("export", file, "--out", "okapi.onnx", "--json").json
    assert done["inputs"] == {"input": {"dtype": "float32", "shape": ["batch", 3]}}
    session, features = (
        onnxruntime.InferenceSession("okapi.onnx"),
        torch.tensor(rows[:5], dtype=torch.float32),
    )
    expected = zoo.load(file).task.predict((features, None)).detach()
    np.testing.assert_allclose(session.run(None, {"input": features.numpy()})[0], expected, atol=1e-5)
    assert json.loads(session.get_modelmeta().custom_metadata_map["labels"]) == ["no", "yes"]

    Path("new.csv").write_text("a,b,c\n1,2,3\n-1,0,0")
    ours, exported = (cli("predict", each, "new.csv", "--json").lines for each in (file, "okapi.onnx"))
    assert exported == [pytest.approx(record, abs=1e-5) for record in ours]


def test_a_gan_template_exports_its_generator_alone(cli, install):  # noqa: F811
    cli("plugin", "new", "quoll", "--template", "gan")
    install(Path("quoll").absolute())
    cli("train", "quoll", "--out", "run", "--steps", 1, "--batch-size", 4)
    cli("export", file := alone("run"), "--out", "quoll.pt2")

    program, task = torch.export.load("quoll.pt2"), zoo.load(file).task
    noise = torch.randn(5, task.options.latent)
    torch.testing.assert_close(program.module()(noise), task.generator(noise))
    assert sum(map(torch.numel, program.parameters())) == sum(map(torch.numel, task.generator.parameters()))


def test_a_text_model_exports_for_any_length(cli, install):  # noqa: F811
    install(Path(__file__).parents[2] / "examples/text-classifier")
    cli("train", "wordbag", "--out", "run", "--steps", 3)
    done = cli("export", file := alone("run"), "--out", "bag.onnx", "--json").json
    assert done["inputs"] == {"input": {"dtype": "int64", "shape": ["batch", "length"]}}

    texts = ["--text", "rain", "--text", "more soup and salt " * 9]
    ours, exported = (cli("predict", each, *texts, "--json").lines for each in (file, "bag.onnx"))
    assert exported == [pytest.approx(record, abs=1e-5) for record in ours]


def test_a_missing_operator_is_named_with_a_format_that_has_it(as_task, tmp_path, capfd):
    with pytest.raises(zoo.ZooError, match=r"operator aten\.\w*linalg_eig.*onnx cannot hold.*--format pt2"):
        as_task(Spectral, "new/folder/toy.onnx")
    assert not list(tmp_path.iterdir())
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("task", "message"),
    [
        (TwoFaced, "does not agree.*`output` differs by 0.01"),
        (OneBatchSize, "cannot be exported"),
        (Noisy, "random"),
        (SmallExample, "cannot be exported"),
    ],
)
def test_a_failed_export_leaves_the_earlier_file(as_task, tmp_path, task, message):
    (tmp_path / "toy.pt2").write_text("earlier")
    with pytest.raises(zoo.ZooError, match=message):
        as_task(task, "toy.pt2")
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("toy.pt2", "earlier")]


def test_weights_export_even_where_no_graph_does(as_task):
    assert as_task(Noisy, "toy.safetensors")["checked"] == []


def test_a_size_that_cannot_be_free_is_fixed_and_said_to_be(as_task, caplog):
    assert as_task(RowByRow, "toy.pt2")["inputs"]["input"]["shape"] == ["batch", 3, 4, 4]
    assert "Only the batch size is free" in caplog.text


def test_a_split_of_the_batch_exports(as_task):
    assert as_task(Mirrored, "toy.onnx")["inputs"]["input"]["shape"] == ["batch", 3, "height", "width"]


@pytest.mark.parametrize(("task", "height"), [(Guarded, "height"), (Branching, 4)])
def test_a_bound_on_a_size_is_lifted_only_if_it_changes_nothing(as_task, task, height):
    assert as_task(task, "toy.pt2")["inputs"]["input"]["shape"][2] == height


def test_the_smallest_size_is_one_that_works(as_task):
    assert as_task(Unpadded, "toy.safetensors")["axes"]["height"] == {"min": 3, "multiple": 1}


def test_state_outside_the_graph_is_carried_or_refused_and_a_users_object_is_untouched(tmp_path, monkeypatch):
    run = zoo.train(Calibrated, Blobs(12), out=tmp_path / "run", steps=1, batch_size=4, ema=False)
    mine, sample = Calibrated(), [(torch.rand(3, 4, 4), None)]
    before = copy.deepcopy(mine.state_dict())
    zoo.export(mine, format="safetensors", load=run)
    file = zoo.export(mine, load=run)["output"]
    (ours,), (exported,) = zoo.predict(Calibrated, sample, load=run), zoo.predict(mine, sample, load=file)
    assert exported["prediction"] == pytest.approx(ours["prediction"], abs=1e-6)
    torch.testing.assert_close(mine.state_dict(), before)

    monkeypatch.setattr(Calibrated, "shifted", True)
    with pytest.raises(zoo.ZooError, match="needs more for this than the graph"):
        zoo.predict(Calibrated, sample, load=file)


def test_a_program_says_what_it_is_and_names_no_path(as_task, tmp_path):
    assert as_task(Toy, "toy.pt2")["inputs"]["input"]["shape"] == ["batch", 3, "height", "width"]
    files = {"zoo.json": ""}
    torch.export.load(tmp_path / "toy.pt2", extra_files=files)
    said = json.loads(files["zoo.json"])
    assert (said["format_version"], said["labels"]) == (1, ["red", "green", "blue"])
    assert said["step"] == 1
    for path in (tmp_path.parent, Path(__file__).parent):
        assert bytes(path) not in (tmp_path / "toy.pt2").read_bytes()


@pytest.mark.parametrize("name", ["model.safetensors", "last.safetensors", "config.toml"])
def test_a_runs_own_files_are_never_overwritten(toy, name):
    with pytest.raises(zoo.ZooError, match="would be overwritten"):
        zoo.export(Toy, toy.folder / name, format="safetensors", load=toy.folder)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--out", "model.bin"], "does not show its format"),
        (["--out", "model.onnx", "--format", "pt2"], "Make them agree"),
        (["--out", "models", "--format", "onnx"], "does not show its format"),
        (["--out", "."], "is a folder"),
    ],
)
def test_a_doubtful_file_name_is_refused(cli, arguments, message):
    assert message in cli("export", "run", *arguments, fails=True).err


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        ({}, "does not say which model"),
        ({"producer": "zoo", "format_version": "2"}, "newer zoo-core"),
        ({"producer": "zoo", "format_version": "1", "model": "resnet18"}, "lost a part"),
        ({"producer": "zoo", "format_version": "1", "options": "{"}, "entry 'options'"),
    ],
)
def test_an_onnx_file_that_zoo_cannot_run_is_refused(cli, entries, message):
    model = onnx.helper.make_model(onnx.helper.make_graph([], "empty", [], []))
    onnx.helper.set_model_props(model, entries)
    onnx.save(model, "other.onnx")
    assert message in cli("predict", "other.onnx", "other.onnx", fails=True).err


@pytest.mark.parametrize(("name", "message"), [("cut.onnx", "damaged"), ("any.pt2", "can run any code")])
def test_other_files_are_refused(cli, name, message):
    Path(name).write_bytes(b"\x08\x0a\x12\xff\xff")
    assert message in cli("eval", name, fails=True).err
