"""Heads with a last row of their own, and heads that are repeated or tied."""

import pytest
import torch
from torch import nn

import zoo
from zoo_trainer.weights.matching import load_weights


class Decoder(zoo.Task):
    """As DETR's: a head after each layer, whose last row means "no object"."""

    heads = {"scores.*": zoo.Head("classes", trailing=1)}

    def __init__(self, classes, shared=False):
        super().__init__(None, {"classes": list(classes)})
        self.body = nn.Linear(40, 40)
        heads = [nn.Linear(4, len(classes) + 1) for _ in range(2)]
        self.scores = nn.ModuleList(heads[:1] * 2 if shared else heads)
        self.embed = nn.Embedding(len(classes) + 1, 4)
        self.embed.weight = self.scores[0].weight


@pytest.mark.parametrize("shared", [False, True])
@pytest.mark.parametrize("dropped", ["nothing", "embed"])
def test_known_rows_and_the_last_are_kept_in_every_copy(shared, dropped):
    old, new = Decoder("abc", shared), Decoder("cxay", shared)
    tensors = {name: tensor for name, tensor in old.state_dict().items() if not name.startswith(dropped)}
    fresh = {name: tensor.clone() for name, tensor in new.state_dict().items()}
    report = load_weights(new, zoo.Weights("old", tensors, facts=old.facts))
    assert report.fits and "no such layer" not in report.table()
    for name, tensor in new.state_dict().items():
        if not name.startswith("body"):
            assert torch.equal(tensor[[0, 2, 4]], old.state_dict()[name][[2, 0, 3]])
            assert torch.equal(tensor[[1, 3]], fresh[name][[1, 3]])
