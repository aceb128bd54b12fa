"""The bundled models' exports, against what their tasks predict. A benchmark exports the others."""

from pathlib import Path
from unittest import mock

import onnxruntime
import pytest
import safetensors.torch
import timm
import torch

import zoo
from zoo.catalog import discovery
from zoo.testing.trial import Trial

TABLE = Path(__file__).parents[2] / "benchmarks/export_table.tsv"


def train(model, folder, **options):
    trial = Trial(model, folder)
    run = zoo.train(model, trial.sample, out=folder / "run", **trial.arguments | {"steps": 2} | options)
    return run, trial.source_class.sample_inputs(trial.sample)


def run_onnx(path, **inputs):
    outputs = onnxruntime.InferenceSession(path).run(None, {k: v.numpy() for k, v in inputs.items()})
    return [torch.from_numpy(output) for output in outputs]


def assert_close(found, expected):
    torch.testing.assert_close(found, expected.detach(), atol=1e-4, rtol=1e-3)


@pytest.fixture(scope="module")
def classifier(tmp_path_factory):
    run, _ = train("resnet18", tmp_path_factory.mktemp("classifier"), crop_fraction=0.8)
    zoo.export(run)
    return run.folder


def test_the_table_has_every_model_in_every_format():
    _, *rows = (line.split("\t") for line in TABLE.read_text("utf-8").splitlines())
    assert sorted(name for row in rows for name in row[0].split(", ")) == sorted(zoo.testing.models_of())
    assert all(len(row) == 6 and "no" not in row for row in rows)


def test_a_classifier_is_timms_net_in_every_format(classifier, cli):
    assert "batch, 3, height, width" in cli("export", classifier, "--out", "net.pt2").out
    cli("export", "resnet18", "--load", classifier, "--out", "net.safetensors")
    task = zoo.load(classifier).task
    net = timm.create_model(
        task.options.architecture, num_classes=len(task.classes), **task.options.timm_args
    )
    net.load_state_dict(safetensors.torch.load_file("net.safetensors"), strict=True)

    images = torch.randn(5, 3, 97, 224)
    expected = net.eval()(images)
    assert_close(task(images), expected)
    assert_close(zoo.load("net.safetensors").task(images), expected)
    assert_close(torch.export.load("net.pt2").module()(images), expected)
    assert_close(run_onnx(classifier / "export.onnx", images=images)[0], expected)
    assert b"site-packages" not in (classifier / "export.onnx").read_bytes()


def test_a_classifiers_onnx_file_scores_as_its_run_does(classifier, cli):
    ours, exported = (cli("eval", each, "--json").json for each in (classifier, classifier / "export.onnx"))
    assert (exported["samples"], exported["split"]) == (ours["samples"], ours["split"])
    assert exported["metrics"] == pytest.approx(ours["metrics"], abs=1e-4)
    assert "is an export itself" in cli("export", classifier / "export.onnx", fails=True).err


def test_a_detectors_onnx_file_finds_the_same_boxes(tmp_path):
    run, photos = train("fasterrcnn", tmp_path, first_level=3, score_floor=0.01, min_score=0.01)
    file = zoo.export(run)["output"]
    ours, exported = (zoo.predict(each, photos * 2) for each in (run, file))
    for own, other in zip(ours, exported, strict=True):
        assert len(own["boxes"]) > 3
        assert other["scores"] == pytest.approx(own["scores"], abs=1e-4)
        distances = torch.cdist(torch.tensor(own["boxes"]), torch.tensor(other["boxes"]), p=torch.inf)
        assert distances.amin(1).max() < 0.05
        assert sorted(other["labels"]) == sorted(own["labels"])
    assert zoo.evaluate(file)["metrics"] == pytest.approx(zoo.evaluate(run)["metrics"], abs=1e-3)
    assert zoo.predict(file, photos[0], score_floor=1, min_score=1)[0]["boxes"] == []


@pytest.mark.parametrize("model", ["fasterrcnn", "retinanet", "crowddet"])
def test_a_detectors_batched_steps_equal_its_loop_over_images(model):
    from tiny_detectors import build

    task = build(discovery.find_model(model)).eval()
    inputs = task.graph().inputs.values()
    with torch.no_grad():
        expected = task.find(*inputs)
        with mock.patch("torch.compiler.is_exporting", lambda: True):
            found = task.find(*inputs)
    ours, batched = (
        torch.cat([column.reshape(len(column), -1) for column in rows], 1) for rows in (expected, found)
    )
    assert len(ours) == len(batched) > 10
    assert (torch.cdist(ours, batched, p=torch.inf).amin(1) < 1e-3).float().mean() > 0.95


@pytest.mark.parametrize("design", ["published", "compact"])
def test_frvsr_steps_through_a_clip_as_the_model_does(tmp_path, design):
    # The default grid takes three times the operators, and so the time. The table's script exports that.
    options = {"start": "random", "conventions": "tecogan-pytorch", "degradation": "bicubic"}
    run, _ = train("frvsr", tmp_path, design=design, **options)
    file, task = zoo.export(run)["output"], zoo.load(run).task
    frames = torch.nn.functional.interpolate(torch.rand(3, 12, 4, 4), (21, 30), mode="bilinear")
    frames = frames.reshape(3, 4, 3, 21, 30).unbind()
    previous, output = frames[0], torch.zeros(4, 3, 21 * task.scale, 30 * task.scale)
    for frame, expected in zip(frames, task.generator.stream(frames), strict=True):
        (output,) = run_onnx(file, frame=frame, previous_frame=previous, previous_output=output)
        assert_close(output, expected)
        previous = frame


def test_cyclegan_exports_the_chosen_direction(tmp_path):
    run, photos = train("cyclegan", tmp_path)
    file, images = zoo.export(run, direction="b2a")["output"], torch.rand(5, 3, 28, 20) * 2 - 1
    assert_close(run_onnx(file, images=images)[0], zoo.load(run).task.G_B(images))
    assert zoo.predict(file, photos[0], out=tmp_path / "out")[0]["direction"] == "b2a"
    with pytest.raises(zoo.ZooError, match="needs more for this than the graph"):
        zoo.predict(file, photos[0], out=tmp_path / "out", direction="a2b")


def test_nsf_sounds_as_the_model_does_with_the_same_noise(tmp_path):
    run, _ = train("nsf", tmp_path, design="published")
    file, task = zoo.export(run)["output"], zoo.load(run).task
    mel, pitch = torch.rand(4, 11, task.options.mels), torch.rand(4, 11).round() * 180
    phases, noise = torch.rand(4, 8), torch.randn(4, 11, task.options.hop, 9)
    draws = [noise[..., :8], noise[..., 8]]
    with (
        mock.patch("torch.rand", lambda *_, **__: phases[:, None]),
        mock.patch("torch.randn_like", lambda like: draws.pop(0).reshape(like.shape)),
    ):
        expected = task.generator(mel, pitch)
    assert_close(run_onnx(file, mel=mel, pitch=pitch, phases=phases, noise=noise)[0], expected)


def test_the_compact_nsf_exports_its_spectrum(tmp_path):
    run, _ = train("nsf", tmp_path)
    file, task = zoo.export(run)["output"], zoo.load(run).task
    mel, pitch = torch.rand(4, 11, task.options.mels), torch.rand(4, 11).round() * 180
    assert_close(run_onnx(file, mel=mel, pitch=pitch)[0], task.generator.magnitudes(mel, pitch))


@pytest.mark.parametrize("options", [{}, {"cell": "lstm", "stop_token": False, "monotonic": False}])
def test_tacotrons_graph_speaks_as_the_model_does(tmp_path, options):
    run, _ = train("tacotron", tmp_path, steps=0, decoder_dropout=0, **options)
    task = zoo.load(run).task
    symbols, lengths, noise = task.graph().inputs.values()
    with torch.no_grad():
        speeches = task.net.speak(symbols, lengths)
        steps = max(len(speech.attention) for speech in speeches) + 3
        mel, _, frames, *_ = task.graph().module(symbols, lengths, torch.rand(2, steps, noise.shape[2]))
    for row, speech in enumerate(speeches):
        assert_close(mel[row, : frames[row]], speech.mel)


@pytest.mark.parametrize("model", ["unet", "tsm-resnet18"])
def test_other_plugins_nets_agree_at_another_batch_size(tmp_path, model):
    run, _ = train(model, tmp_path)
    file, graph = zoo.export(run)["output"], zoo.load(run).task.graph()
    inputs = {
        name: torch.cat([each, each.flip(-1), each.flip(-2)] * 2)[:5] for name, each in graph.inputs.items()
    }
    assert_close(run_onnx(file, **inputs)[0], graph.module(*inputs.values()))
