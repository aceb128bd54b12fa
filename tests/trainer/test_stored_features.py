"""Features of a frozen net are computed once, across runs, and never change a result."""

import logging
import shutil

import pytest
import torch
from torch import nn
from toys import Blobs, assert_same_run, summary, toy, weights

import zoo
from zoo.backbones import FeatureCache
from zoo_trainer.speed import int8

on_x86 = pytest.mark.skipif(
    not torch.backends.cpu.get_cpu_capability().startswith("AVX"), reason="int8 needs AVX"
)
SEEN = []


class Wide(zoo.Task):
    heads = {"fc": "classes"}
    main_metric = "top1"
    outlier, gain = 0.0, 1.0

    def __init__(self, options, facts):
        super().__init__(options, facts)
        self.first, self.second, self.fc = nn.Linear(48, 1024), nn.Linear(1024, 1024), nn.Linear(1024, 3)
        with torch.no_grad():
            self.first.bias[0] = self.outlier
            self.second.weight[:, 0] = 0

    def head_inputs(self, batch):
        SEEN.append(len(batch[0]))
        return self.second(self.first(self.gain * batch[0].flatten(1)).relu()), batch[1]

    def head_outputs(self, logits):
        return logits

    def predict(self, batch):
        return self.fc(self.head_inputs(batch)[0])

    def loss(self, batch):
        return {"classification": nn.functional.cross_entropy(self.predict(batch), batch[1])}

    def metrics(self):
        return [zoo.metrics.Classification(self.facts["classes"])]


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("ZOO_CACHE", str(tmp_path / "cache"))
    return lambda: list(tmp_path.glob("cache/features/*/*"))


def fit(folder, train, **options):
    """The count of samples that went through the net."""
    SEEN.clear()
    data = {"train": train, "val": Blobs(90, seed=1)}
    zoo.train(toy(Wide, head_fit=True, epochs=0, batch_size=32), data, out=folder, **options)
    return sum(SEEN)


def test_a_later_run_computes_only_what_has_changed_and_gets_the_same(tmp_path, monkeypatch):
    photos = Blobs(200)
    first = fit(tmp_path / "first", photos)
    checks = fit(tmp_path / "again", photos)
    assert checks < 15 and 290 <= first - checks <= 290 + 16  # validation samples too are read once
    assert_same_run(tmp_path / "first", tmp_path / "again")

    photos.pictures[::20] += 1
    photos.targets[1] = 0
    assert fit(tmp_path / "mended", photos) - checks == 16
    monkeypatch.setenv("ZOO_FEATURE_CACHE_BYTES", "0")
    assert fit(tmp_path / "uncached", photos) > first
    assert_same_run(tmp_path / "mended", tmp_path / "uncached")


def test_other_weights_or_code_find_nothing_and_a_damaged_entry_is_made_again(tmp_path, monkeypatch, cache):
    first = fit(tmp_path / "first", Blobs(200))
    for entry in cache():
        entry.write_bytes(entry.read_bytes()[:-4] + bytes(4))
    assert fit(tmp_path / "damaged", Blobs(200)) == first
    assert_same_run(tmp_path / "first", tmp_path / "damaged")
    assert fit(tmp_path / "weights", Blobs(200), seed=1) == first
    monkeypatch.setattr(Wide, "gain", 2.0)
    assert fit(tmp_path / "code", Blobs(200)) == first


def test_the_cache_keeps_to_its_limit(tmp_path, monkeypatch, cache):
    monkeypatch.setenv("ZOO_FEATURE_CACHE_BYTES", str(limit := 64 * 10_000))
    fit(tmp_path / "run", Blobs(200))
    assert limit / 2 < sum(entry.stat().st_size for entry in cache()) <= limit


def test_a_task_that_does_more_after_its_head_is_scored_by_that(tmp_path, monkeypatch):
    fit(tmp_path / "plain", Blobs(200))
    monkeypatch.setattr(Wide, "evaluate", lambda self, batch: -self.predict(batch))
    fit(tmp_path / "turned", Blobs(200))
    assert (
        summary(tmp_path / "turned")["metrics"]["top1"]
        < 0.2
        < 0.7
        < summary(tmp_path / "plain")["metrics"]["top1"]
    )


@on_x86
@pytest.mark.parametrize("outlier", [0.0, 1000.0])
def test_int8_is_used_only_where_it_holds_and_the_saved_model_is_scored(
    tmp_path, monkeypatch, caplog, outlier
):
    monkeypatch.setattr(Wide, "outlier", outlier)
    with caplog.at_level(logging.INFO, "zoo"):
        fit(tmp_path / "auto", Blobs(300))
    fit(tmp_path / "exact", Blobs(300), head_fit_int8=False)
    auto, exact = (weights(tmp_path / name, "model") for name in ("auto", "exact"))
    assert (
        ("in int8" in caplog.text)
        == (not outlier)
        == (not torch.equal(auto["fc.weight"], exact["fc.weight"]))
    )
    assert torch.cosine_similarity(auto["fc.weight"].flatten(), exact["fc.weight"].flatten(), 0) > 0.98

    val = Blobs(90, seed=1)
    values = val.pictures.flatten(1)
    for layer in ("first", "second", "fc"):
        values = nn.functional.linear(
            values.relu() if layer == "second" else values, auto[f"{layer}.weight"], auto[f"{layer}.bias"]
        )
    loss = nn.functional.cross_entropy(values, torch.tensor(val.targets))
    assert summary(tmp_path / "auto")["metrics"]["loss"] == pytest.approx(float(loss), abs=2e-5)


def test_a_plugins_cache_outlives_its_run_with_the_layout_and_is_never_rounded():
    net, seen = nn.Linear(1024, 1024).requires_grad_(False), []

    def compute(inputs):
        seen.append(len(inputs))
        return net(inputs).permute(0, 3, 1, 2)

    inputs = torch.randn(6, 2, 3, 1024)
    with int8.where_it_holds(net, lambda: net(inputs).flatten(1)):
        first = FeatureCache(10)(compute, net, inputs)
    torch.testing.assert_close(first, net(inputs).permute(0, 3, 1, 2))
    seen.clear()
    later = FeatureCache(10)(compute, net, inputs)
    assert seen == [1] and torch.equal(later, first) and later.stride() == first.stride()
    net.bias += 1
    torch.testing.assert_close(FeatureCache(10)(compute, net, inputs), first + 1)


def test_a_long_head_fit_leaves_a_draft_to_try_and_is_not_changed_by_it(tmp_path, monkeypatch):
    fit(tmp_path / "plain", Blobs(200))
    monkeypatch.setattr("zoo_trainer.scoring.head_fit._DRAFT_SECONDS", 0)

    class Keeper(zoo.Tracker):
        def on_metrics(self, row):
            shutil.copy(tmp_path / "drafted/draft.safetensors", tmp_path)

    fit(tmp_path / "drafted", Blobs(200), trackers=[Keeper()])
    assert_same_run(tmp_path / "plain", tmp_path / "drafted")
    assert not (tmp_path / "drafted/draft.safetensors").exists()
    scored = zoo.evaluate(toy(Wide), {"val": Blobs(90, seed=1)}, load=[str(tmp_path / "draft.safetensors")])
    assert scored["metrics"]["top1"] > 0.7
