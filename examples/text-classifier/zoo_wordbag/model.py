from functools import partial

import torch
from torch import nn

import zoo

PADDING = 0


def encode(sample, numbers):
    words, label = sample
    return torch.tensor([numbers[word] for word in words if word in numbers] or [PADDING]), label


class WordBag(zoo.Task):
    heads = {"embedding": zoo.Head("words", reserved=1), "fc": "classes"}
    main_metric = "top1"

    def __init__(self, options, facts):
        super().__init__(options, facts)
        self.embedding = nn.EmbeddingBag(1 + len(facts["words"]), options.width, padding_idx=PADDING)
        nn.init.normal_(self.embedding.weight, std=0.1)  # so that rare words say little
        self.fc = nn.Linear(options.width, len(facts["classes"]))

    def transform(self, training):
        return partial(encode, numbers={word: number for number, word in enumerate(self.facts["words"], 1)})

    @staticmethod
    def collate(samples):
        texts, labels = zip(*samples, strict=True)
        return nn.utils.rnn.pad_sequence(texts, batch_first=True), torch.tensor(labels)

    def criteria(self):
        return {"classification": zoo.losses.CrossEntropy()}

    def loss(self, batch):
        return {"classification": self.criterion["classification"](self.predict(batch), batch[1])}

    def predict(self, batch):
        return self.fc(self.embedding(batch[0]))

    def metrics(self):
        return [zoo.metrics.Classification(self.facts["classes"])]
