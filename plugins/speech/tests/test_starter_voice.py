"""The voice that ships with the plugin, with no training and no network."""

import re

import librosa
import pytest
import soundfile
import torch
from toys import rows, summary

import zoo
from zoo_speech.data import made_up

SENTENCES = ["The children were playing in the garden.", "We have found a better way to travel."]


@pytest.fixture
def said(cli, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("ZOO_OFFLINE", "1")
        return cli(
            "predict", "tacotron", *(f"--text={text}" for text in SENTENCES), "--out=out", "--json"
        ).lines


def test_each_sentence_stops_at_a_speaking_pace(said):
    for record, text in zip(said, SENTENCES, strict=True):
        assert record["stopped"] and 10 < len(text) / record["seconds"] < 24


@pytest.mark.hub
def test_whisper_understands_it(said):
    transformers = pytest.importorskip("transformers")
    listen = transformers.pipeline("automatic-speech-recognition", "openai/whisper-base", device="cpu")
    heard = " ".join(listen(librosa.load(record["output"], sr=16_000)[0])["text"] for record in said)
    wanted, found = (re.findall("[a-z]+", text.lower()) for text in (" ".join(SENTENCES), heard))
    assert sum(word in found for word in wanted) >= 0.75 * len(wanted), heard


def test_it_speaks_through_nsf_unless_told_otherwise(cli, said):
    def sound(vocoder):
        (record,) = zoo.predict("tacotron", text=SENTENCES[:1], out=f"by-{vocoder}", vocoder=vocoder)
        return torch.from_numpy(soundfile.read(record["output"])[0])

    default = torch.from_numpy(soundfile.read(said[0]["output"])[0])
    assert torch.equal(default, sound("nsf-starter")) and not torch.equal(default, sound(""))


def test_a_fine_tuning_keeps_its_best_weights_and_the_symbols_that_its_data_lacks(cli, tmp_path):
    (data := tmp_path / "data").mkdir()
    for name, text, sound in list(made_up.corpus())[:6]:
        soundfile.write(data / f"{name}.wav", sound.waveform, sound.rate)
        (data / f"{name}.txt").write_text(text)

    options = {"steps": 3, "lr": 0.02, "warmup": 3, "val_every": 1, "val_fraction": 0.2, "sample_every": 0}
    run = zoo.finetune("tacotron", data, out="tuned", batch_size=2, **options).folder
    assert summary(run)["best"]["step"] == min(rows(run, "val"), key=lambda row: row["loss"])["step"]
    assert summary(run)["main_metric"] == "loss"
    assert set(zoo.load("tacotron").task.facts["symbols"]) <= set(zoo.load(run).task.facts["symbols"])
