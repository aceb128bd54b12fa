"""A model of a kind that the core knows nothing of, written against the documented API alone."""

from pathlib import Path

import pytest
from plugin_folders import install  # noqa: F401

import zoo


@pytest.fixture(autouse=True)
def _installed(install):  # noqa: F811
    install(Path(__file__).parents[2] / "examples/text-classifier")


def test_it_conforms():
    assert [finding for finding in zoo.testing.check("wordbag") if finding.status != "passed"] == []


def test_fine_tuning_on_other_words_and_labels_keeps_what_it_knew(cli):
    def label_of(run, text):
        return cli("predict", run, "--text", text, "--json").lines[0]["label"]

    cli("train", "wordbag", "--out", "topics", "--recipe", "quick")
    assert label_of("topics", "Rain and hail again!") == "weather"
    lines = [
        f"[{label}] {text} {n}" for n in range(20) for label, text in [("weather", "hail"), ("art", "oboe")]
    ]
    Path("mine.tagged").write_text("\n".join([*lines, "[food] soup"]))
    cli("finetune", "--load", "topics", "--data", "mine.tagged", "--out", "untouched", "--steps", 0)
    assert label_of("untouched", "soup") == "food"
    cli("finetune", "--load", "topics", "--data", "mine.tagged", "--out", "mine", "--epochs", 10)
    assert label_of("mine", "oboe") == "art"
    Path("new.tagged").write_text("[sport] a late goal\n[food] plum jam")
    assert cli("eval", "topics", "--data", "new.tagged", "--json").json["metrics"]["top1"] == 1
