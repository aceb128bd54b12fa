"""Tacotron against the published description."""

import json

import pytest
import torch
from host_waits import NoHostWaits

import zoo
from zoo.config.resolving import resolve
from zoo_speech import TACOTRON
from zoo_speech.audio import Clip
from zoo_speech.data.transcribed import TranscribedSpeech
from zoo_speech.features import Features
from zoo_speech.options import TacotronOptions
from zoo_speech.tacotron.attention import Attention, off_diagonal
from zoo_speech.tacotron.batches import SILENT_STEPS, Prepare, pad_texts
from zoo_speech.tacotron.network import Network
from zoo_speech.tacotron.scores import alignment
from zoo_speech.tacotron.task import Tacotron
from zoo_speech.text import ASCII
from zoo_trainer.optimizing.schedules import rate_factor
from zoo_trainer.timeline import Timeline

NARROW = TACOTRON.check | {"symbols_per_second": 15.0}


def network(**options):
    torch.manual_seed(0)
    return Network(TacotronOptions(**NARROW | options), 9).eval()


def test_the_papers_model_has_its_size_and_shapes():
    net = Network(TacotronOptions(**TACOTRON.recipes["paper"], symbols_per_second=15.0), len(ASCII)).eval()
    parts = [net.embedding], [net.prenet, net.encoder], [net.decoder], [net.postnet, net.spectrum], [net]
    counts = [sum(p.numel() for module in part for p in module.parameters()) for part in parts]
    assert counts == [16_896, 3_497_344, 1_783_568, 1_823_265, 7_121_073]
    decoded = net.decoder.teach(torch.rand(1, 15, 80), net.encode(*pad_texts([torch.arange(2, 9)])))
    assert decoded.mel.shape == (1, 15, 80)
    assert net.linear(decoded.mel, torch.tensor([15])).shape == (1, 15, 1025)
    torch.testing.assert_close(decoded.attention.sum(2), torch.ones(1, 3))


@pytest.mark.parametrize("step", [0, 2])
def test_a_target_reaches_only_later_steps(step):
    net, target = network(), torch.rand(1, 20, 20)
    changed = target.clone()
    changed[:, 5 * step : 5 * step + 5] += 1
    memory, outputs = net.encode(*pad_texts([torch.arange(2, 9)])), []
    for mel in target, changed:
        torch.manual_seed(1)
        outputs.append(net.decoder.teach(mel, memory).mel)
    same = (outputs[0] == outputs[1]).all(2)[0]
    assert same[: 5 * step + 5].all() and not same[5 * step + 5 :].any()


@pytest.mark.parametrize("cell", ["gru", "lstm"])
def test_padding_changes_nothing(cell):
    net, short, mel = network(cell=cell, decoder_dropout=0), torch.tensor([3, 4, 5, 1]), torch.rand(2, 20, 20)
    alone = net.decoder.teach(mel[:1], net.encode(*pad_texts([short])))
    beside = net.decoder.teach(mel, net.encode(*pad_texts([short, torch.arange(1, 11)])))
    torch.testing.assert_close(beside.mel[:1], alone.mel)
    assert not beside.attention[0, :, 4:].any()
    torch.testing.assert_close(
        net.linear(mel, torch.tensor([9, 20]))[0, :9], net.linear(mel[:1, :9], torch.tensor([9]))[0]
    )


@torch.no_grad()
def test_speaking_is_teaching_with_its_own_output():
    net, text = network(decoder_dropout=0), pad_texts([torch.arange(1, 11)])
    (speech,) = net.speak(*text)
    torch.testing.assert_close(
        net.decoder.teach(speech.mel[None], net.encode(*text)).mel[0].clamp(0, 1), speech.mel
    )


@torch.no_grad()
def test_a_stop_waits_for_the_text_and_a_missing_one_is_reported():
    net, text = network(), pad_texts([torch.randint(2, 11, (40,))])
    net.decoder.stop.bias.fill_(99)
    (eager,) = net.speak(*text)
    assert eager.stopped and eager.attention[-1].argmax() >= 27
    net.decoder.stop.bias.fill_(-99)
    assert not net.speak(*text)[0].stopped


@torch.no_grad()
def test_without_a_stop_token_silence_stops():
    net = network(stop_token=False, standardise=False)
    net.decoder.frames.weight.zero_(), net.decoder.frames.bias.fill_(0.19)
    (speech,) = net.speak(*pad_texts([torch.arange(1, 11)]))
    assert speech.stopped and len(speech.attention) == 2


def test_attention_is_additive():
    attention, state, values = Attention(4, 6, 5, None), torch.randn(2, 4), torch.randn(2, 7, 6)
    scores = attention.score(torch.tanh(attention.query(state)[:, None] + attention.key(values)))
    weights = attention(state, None, attention.remember(values, torch.tensor([7, 7])))
    torch.testing.assert_close(weights, scores[..., 0].softmax(1))


def test_only_a_diagonal_scores_well():
    diagonal, size = torch.eye(30), torch.tensor([30])
    assert alignment(diagonal) == 1 and off_diagonal(diagonal[None], size, size) == 0
    for bad in torch.full((30, 30), 1 / 30), diagonal[[0] * 30], diagonal[torch.arange(30) * 13 % 30]:
        assert alignment(bad) < 0.2 and off_diagonal(bad[None], size, size) > 0.4


def test_the_postnets_window_is_cut_from_the_whole_spectrogram(tmp_path):
    clip = Clip(str(TranscribedSpeech.sample(tmp_path) / "wavs/clip02.wav"), "a")
    options = TacotronOptions(postnet_frames=6, predict_pitch=False)
    whole, features = Prepare(options, {"symbols": ["a"]}, False)(clip), Features.of(options)
    torch.testing.assert_close(
        features.level(features.magnitude(whole.linear) @ features.filters().T)[:45],
        whole.mel[:45],
        atol=0.05,
        rtol=0,
    )
    torch.manual_seed(0)
    for _ in range(40):
        part = Prepare(options, {"symbols": ["a"]}, True)(clip)
        torch.testing.assert_close(part.linear, whole.linear[part.linear_start :][:6], atol=1e-4, rtol=0)


def test_the_paper_recipe_trains_on_its_loss_and_schedule(tmp_path):
    run = zoo.train("tacotron", recipe="paper", out=tmp_path, steps=1, batch_size=2, **TACOTRON.check)
    row = json.loads((run.folder / "metrics.jsonl").read_text().splitlines()[0])
    assert row["lr"] == pytest.approx(2.5e-7)
    assert row["loss"] == pytest.approx(row["mel"] + (row["linear"] + row["linear_low"]) / 2)
    options = resolve("tacotron", recipe="paper").options
    timeline = Timeline(options, {0: 368})
    rates = [options.lr * rate_factor(options, timeline, step - 1, 368_000, 0) for step in (4000, 16_000)]
    assert rates == pytest.approx([1e-3, 5e-4])


def test_the_loss_leaves_padding_out_without_making_the_host_wait(tmp_path):
    task = Tacotron(TacotronOptions(**NARROW, decoder_dropout=0), {"symbols": ["a"]}).eval()
    task.criterion, path = task.criteria(), str(TranscribedSpeech.sample(tmp_path) / "wavs/clip02.wav")
    batch = task.collate([task.transform(False)(Clip(path, "a", stop=stop)) for stop in (3000, None)])
    with NoHostWaits():
        terms = task.loss(batch)
        sum(terms.values()).backward()
    made = task.net.decoder.teach(batch.mel, task.net.encode(batch.symbols, batch.symbol_counts)).mel
    frames = (batch.steps + SILENT_STEPS) * task.options.reduction
    assert frames[0] < frames[1]
    errors = [row[:count] for row, count in zip((made - batch.mel).abs(), frames, strict=True)]
    torch.testing.assert_close(terms["mel"], torch.cat(errors).mean())
