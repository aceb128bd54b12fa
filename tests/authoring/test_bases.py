"""A net alone, on a task's base class, gets the rest of that task."""

from pathlib import Path

import pytest
import torch
from plugin_folders import install  # noqa: F401

import zoo
from zoo.catalog import discovery
from zoo.config.checking import data_records

ROOT = Path(__file__).parents[2]
NETS = ROOT / "tests/support/outside_nets.py"


def failures(model):
    return [finding for finding in zoo.testing.check(model) if not finding.ok]


def assert_export_scores_alike(cli, *target):
    scores = cli("eval", *target, "--json").json["metrics"]
    cli("export", *target)
    assert cli("eval", "run/export.onnx", "--json").json["metrics"] == pytest.approx(
        scores, rel=0.01, abs=0.01
    )


def test_each_bundled_model_of_a_task_derives_from_its_base():
    bases = {data_records(base)[0].kind: base for base in discovery.records("zoo.bases")}
    assert len(bases) == 6
    for model in discovery.records("zoo.models"):
        if base := bases.get(data_records(model)[0].kind):
            assert issubclass(discovery.import_task(model), discovery.import_task(base)), model.name


@pytest.mark.parametrize("name", ["Clips", "Frames", "Sounds"])
def test_a_subclass_conforms_and_exports(cli, name):
    model = f"{NETS}:{name}"
    assert failures(model) == []
    cli("train", model, "--steps", 1, "--out", "run", *["--set=image_size=32"] * (name == "Clips"))
    assert_export_scores_alike(cli, model, "--load", "run")


@pytest.mark.parametrize(
    ("template", "options", "score", "least"),
    [
        ("classifier", {"steps": 60, "batch_size": 8}, "top1", 0.7),
        ("segmenter", {"steps": 80, "lr": 5e-3, "image_size": 32}, "miou", 0.6),
        ("detector", {"steps": 200, "image_size": 64, "lr": 3e-3}, "ap50", 0.5),
    ],
)
def test_a_template_is_short_conforms_learns_and_exports(cli, install, template, options, score, least):  # noqa: F811
    cli("plugin", "new", "okapi", "--template", template)
    assert sum(len(file.read_text().splitlines()) for file in Path("okapi/zoo_okapi").glob("*.py")) <= 30
    install(Path("okapi").absolute())
    assert {finding.status for finding in zoo.testing.check("okapi")} == {"passed"}
    source = discovery.import_target(data_records(discovery.find_model("okapi"))[0])
    Path("data").mkdir()
    run = zoo.train("okapi", source.sample(Path("data").absolute()), out="run", val_every=0, **options)
    assert run.metrics[score] > least
    assert_export_scores_alike(cli, "run")


def test_the_example_detector_conforms_and_decodes_what_it_is_taught(cli, install):  # noqa: F811
    install(ROOT / "examples/centre-detector")
    assert failures("centrenet") == []
    task = zoo.load(zoo.train("centrenet", steps=0, pretrained=False, image_size=64, width=8).folder).task
    target = {"boxes": torch.tensor([[5.0, 9, 30, 41], [36, 20, 60, 35]]), "labels": torch.tensor([1, 0])}
    maps = [torch.zeros(1, rows, 8, 8, requires_grad=True) for rows in (len(task.classes), 4)]
    optimizer = torch.optim.Adam(maps, 0.1)
    for step in range(300):
        optimizer.param_groups[0]["lr"] = 0.1 * (1 - step / 300)
        optimizer.zero_grad()
        sum(task.losses(maps, [target]).values()).backward()
        optimizer.step()
    (boxes,), (scores,) = task.decode(maps)
    cells, labels = (scores > 0.5).nonzero().T
    torch.testing.assert_close(
        boxes[cells][labels.argsort(descending=True)], target["boxes"], atol=0.1, rtol=0
    )
