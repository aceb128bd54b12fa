"""What the core makes of a stranger's data source that says as little as it may."""

import shutil

import pytest
import torch
from fake_packages import site  # noqa: F401

import zoo

PLUGIN = """
import torch
import zoo

class Reading(zoo.DataOptions, frozen=True):
    fold: bool = False

class Words(zoo.DataSource):
    recognises = classmethod(lambda cls, path: True)

    def words(self):
        return (self.path.read_text().lower() if self.options.fold else self.path.read_text()).split()

    def facts(self):
        return {"tags": sorted(set(self.words()))}

    def splits(self, facts):
        numbers = [facts["tags"].index(word) for word in self.words()]
        return {"train": zoo.Split(numbers[2:]), "dev": zoo.Split(numbers[:2])}

class Echo(zoo.Task):
    main_metric = "same"

    def __init__(self, options, facts):
        super().__init__(options, facts)
        self.table = torch.nn.Embedding(9, 1)

    def loss(self, batch):
        return {"size": self.table(batch).square().mean()}

    def predict(self, batch):
        return batch

    def metrics(self):
        return [zoo.metrics.Means(lambda output, batch: {"same": (output == batch).float()})]

MODEL = zoo.Model("echo", "", Echo, api=1, data="words", defaults={"steps": 4, "val_every": 2})
DATA = zoo.Data("words", "", Words, api=1, kind="words", options=Reading)
"""


@pytest.fixture
def trained(site, cli, tmp_path):  # noqa: F811
    points = {"zoo.models": {"echo": "echoes:MODEL"}, "zoo.data": {"words": "echoes:DATA"}}
    site.add("zoo-plugin-echo", points, echoes=PLUGIN)
    (tmp_path / "words.txt").write_text("a B a b b a")
    return cli("train", "echo", "--data", "words.txt", "--set", "fold=true", "--out", "run")


def test_a_dev_split_validates_and_a_tie_keeps_the_later_weights(trained):
    assert "4 train, 2 val" in trained.err
    assert zoo.info("run")["best"]["step"] == 4


def test_a_resume_sees_that_the_one_file_has_changed(trained, cli, tmp_path):
    (tmp_path / "words.txt").write_text("a B a b a b")
    assert "words.txt has other contents" in cli("resume", "run", "--steps", 6, fails=True).err


def test_eval_names_what_the_model_does_not_know(trained, cli, tmp_path):
    (tmp_path / "new.txt").write_text("a b c a")
    assert (
        "has tags (c) that the model does not know" in cli("eval", "run", "--data", "new.txt", fails=True).err
    )


def test_finetuning_warns_of_what_it_does_not_apply(trained, cli):
    messages = cli("finetune", "--load", "run", "--data", "words.txt", "--set", "balance=1").err
    assert "read its data with fold=True, and this run uses False" in messages
    assert "`balance` has no effect" in messages


def test_weights_name_the_package_that_they_need(trained, cli, site):  # noqa: F811
    shutil.rmtree(*site.folder.glob("*.dist-info"))
    assert "run needs zoo-plugin-echo" in cli("predict", "run", "--text", "a", fails=True).err


class Plain(zoo.Task):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(1, 1)


class Halfway(zoo.Task):
    def __init__(self, options):
        super().__init__(options)


@pytest.mark.parametrize(
    ("task", "options", "message"),
    [
        (Plain, {}, "give the task a `collate` that pads"),
        (Plain, {"width": 3}, "annotate `options`"),
        (Halfway, {}, r"must take \(options, facts\), or nothing"),
    ],
)
def test_an_authors_first_mistakes_say_what_to_change(tmp_path, task, options, message):
    with pytest.raises(zoo.ZooError, match=message):
        zoo.train(task, [torch.ones(1), torch.ones(2)], out=tmp_path, **options)
