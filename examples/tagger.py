"""A task with no package, which has options, a metric of its own, and sequences that differ in length.

In a package, the data source would state the vocabularies as facts: {"words": [...], "tags": [...]}. Declare
every layer that one of them sizes, embeddings included:

    heads = {"embed": zoo.Head("words", reserved=2), "fc": "tags"}

This says that two rows, for padding and unknown words, come before the named ones. `zoo finetune` builds the
model from the new data's vocabularies, and so drops the other words unless the `Head` has `keeps_names=True`.
"""

from collections.abc import Sequence
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

import zoo


class Options(zoo.Options, frozen=True):
    width: int = 8


class TokenAccuracy(zoo.Metric):
    right = count = 0

    def update(self, output: list[Tensor], batch: Any, names: Sequence[str]) -> None:
        for guess, tags in zip(output, batch[1], strict=True):  # on the task's device
            self.right += int((guess == tags[: len(guess)]).sum())
            self.count += len(guess)

    def merge(self, other: Self) -> None:
        self.right += other.right
        self.count += other.count

    def compute(self) -> dict[str, float]:
        return {"accuracy": self.right / max(self.count, 1)}


class Tagger(zoo.Task):
    main_metric = "accuracy"

    def __init__(self, options: Options, facts: zoo.Facts) -> None:  # this annotation names its options
        super().__init__(options, facts)
        self.net = nn.Sequential(nn.Embedding(10, options.width), nn.Linear(options.width, 2))

    @staticmethod
    def collate(samples: list[Any]) -> tuple[Tensor, Tensor | None]:
        words, tags = map(list, zip(*samples, strict=True))
        padded = None if tags[0] is None else pad_sequence(tags, batch_first=True, padding_value=-1)
        return pad_sequence(words, batch_first=True), padded

    def loss(self, batch: Any) -> dict[str, Tensor]:
        words, tags = batch
        return {"tags": nn.functional.cross_entropy(self.net(words)[words > 0], tags[words > 0])}

    def predict(self, batch: Any) -> list[Tensor]:
        return [self.net(words[words > 0]).argmax(1) for words in batch[0]]  # one output a sample

    def metrics(self) -> list[zoo.Metric]:
        return [TokenAccuracy()]


sentences = [(torch.arange(3 + n % 7) + n) % 9 + 1 for n in range(100)]
run = zoo.train(Tagger, [(words, words % 2) for words in sentences], steps=30, lr=0.1, width=16)
print(run.metrics)
