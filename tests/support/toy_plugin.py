"""A plugin small enough to run every command in a fraction of a second. It reads `NUMBER LABEL` lines."""

RECORDS = """
from typing import Annotated, Literal

import zoo

class ToyOptions(zoo.Options, frozen=True):
    width: Annotated[int, zoo.about("Hidden units of the [toy] net.", ge=1)] = 4
    mood: Annotated[Literal["calm", "wild"], zoo.about("Changes nothing.")] = "calm"

MODEL = zoo.Model(
    "toy", "Tells signs", "toy_parts:Toy", api=1, data="toy-lines", options=ToyOptions,
    defaults={"batch_size": 8, "epochs": 4, "lr": 0.2},
    recipes={"quick": {"width": 2}, "paper": {"width": 9}},
)
DATA = zoo.Data("toy-lines", "SPLIT.txt files of `NUMBER LABEL` lines", "toy_parts:Lines", api=1, kind="toy")
"""

PARTS = """
import torch
import zoo
from zoo.metrics import Classification

class Toy(zoo.Task):
    heads = {"head": "classes"}
    main_metric = "top1"

    def __init__(self, options, facts):
        super().__init__(options, facts)
        self.body = torch.nn.Linear(1, options.width)
        self.head = torch.nn.Linear(options.width, len(facts["classes"]))

    def transform(self, training):
        return prepare

    def predict(self, batch):
        return self.head(self.body(batch[0]))

    def loss(self, batch):
        return {"sign": torch.nn.functional.cross_entropy(self.predict(batch), batch[1])}

    def metrics(self):
        return [Classification(self.facts["classes"])]

def prepare(sample):
    try:
        return torch.tensor([float(sample["text"])]), sample["labels"][0]
    except ValueError:
        raise zoo.SampleError(f"{sample['text']} is not a number") from None

class Lines(zoo.DataSource):
    @classmethod
    def recognises(cls, path):
        return (path / "train.txt").is_file()

    @classmethod
    def sample(cls, folder):
        for split, numbers in {"train": range(1, 17), "val": range(17, 21)}.items():
            lines = (f"{n / 8} plus\\n{-n / 8} minus\\n" for n in numbers)
            (folder / f"{split}.txt").write_text("".join(lines))
        return folder

    def rows(self, split):
        return [line.split(" ", 1) for line in (self.path / f"{split}.txt").read_text().splitlines()]

    def facts(self):
        return {"classes": sorted({label for _, label in self.rows("train")})}

    def splits(self, facts):
        return {
            split: zoo.Split(
                [{"text": text, "labels": [facts["classes"].index(name)]} for text, name in self.rows(split)],
                names=[f"{split}.txt:{line}" for line in range(1, len(self.rows(split)) + 1)],
            )
            for split in ("train", "val")
        }

    @classmethod
    def read_input(cls, item, job):
        return {"text": str(item), "labels": [0]}

    @classmethod
    def write_output(cls, output, item, job):
        score, index = output.softmax(0).max(0)
        return {"label": job.facts["classes"][index], "score": score.item()}
"""


def add_toy(site):
    entry_points = {"zoo.models": {"toy": "toy_records:MODEL"}, "zoo.data": {"toy-lines": "toy_records:DATA"}}
    site.add("toy-package", entry_points, toy_records=RECORDS, toy_parts=PARTS)
