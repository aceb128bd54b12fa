"""`Task.measure`: facts that held-out samples must not touch."""

import json

import pytest
import torch
from toys import StopAt

import zoo


class Centred(zoo.Task):
    main_metric = "error"
    higher_is_better = False
    measured = []

    def __init__(self, options, facts):
        super().__init__(options, facts)
        self.offset = torch.nn.Parameter(torch.zeros(()))

    @classmethod
    def measure(cls, options, facts, train):
        cls.measured.append([train.name_of(index) for index in range(len(train.samples))])
        return {"most": max(train.samples[index] for index in range(len(train.samples)))}

    def loss(self, batch):
        return {"error": self.predict(batch).mean()}

    def predict(self, batch):
        return (batch / self.facts["most"] - self.offset).abs()

    def metrics(self):
        return [zoo.metrics.Means(lambda output, batch: {"error": output})]


def test_a_run_measures_its_training_samples_once(tmp_path):
    data, options = [float(number) for number in range(1, 21)], {"steps": 4, "batch_size": 4}
    out = tmp_path / "run"
    with pytest.raises(zoo.Interrupted):
        zoo.train(Centred, data, out=out, trackers=[StopAt(2)], **options)
    assert zoo.train(Centred, data, out=out, resume=True, **options).step == 4
    zoo.evaluate(Centred, {"val": [100.0]}, load=out)
    (sides,) = json.loads((out / "split.json").read_text())["sources"]
    assert Centred.measured == [sides["train"]["names"]] and len(sides["val"]["names"]) == 3

    zoo.finetune(Centred, {"train": [1.0, 50.0], "val": [99.0]}, load=out, out=tmp_path / "tuned", **options)
    assert zoo.load(Centred, load=tmp_path / "tuned").task.facts["most"] == 50
