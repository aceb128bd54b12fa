"""The NSF generator, its loss and its discriminators against the published description."""

import math

import numpy as np
import pytest
import torch
from torch.nn import functional as F

from zoo_speech import NSF
from zoo_speech.nsf.discriminators import Discriminators
from zoo_speech.nsf.excitation import Excitation
from zoo_speech.nsf.filters import FilterBlock, mix
from zoo_speech.nsf.generator import Generator
from zoo_speech.nsf.smoothing import upsample
from zoo_speech.nsf.spectral_loss import SpectralLoss
from zoo_speech.options import NsfGanOptions, NsfOptions


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def size(net):
    return sum(parameter.numel() for parameter in net.parameters())


def test_the_published_sizes():
    generator = Generator(NsfOptions(**NSF.recipes["paper"]), {})
    assert size(generator) == 724_265
    assert size(Generator(NsfOptions(condition="conv"), {})) == 722_793
    assert generator(torch.randn(1, 50, 80), torch.full((1, 50), 200.0)).shape == (1, 4000)
    with torch.device("meta"):
        assert size(Discriminators(NsfGanOptions())) == 70_724_591


def test_eight_discriminators_show_every_layer():
    verdicts = Discriminators(NsfGanOptions(discriminator_width=32))(torch.randn(2, 2560))
    assert [len(verdict.features) for verdict in verdicts] == [6] * 5 + [8] * 3
    assert [verdict.scores.shape[-1] for verdict in verdicts] == [2, 3, 5, 7, 11, 40, 21, 11]


def sines(pitch):
    excitation = Excitation(16_000, 80)
    return excitation.sines(pitch, excitation.phases(pitch))[0]


def test_the_source_is_eight_unbroken_sines_or_noise():
    assert torch.fft.rfft(sines(torch.full((1, 200), 200.0)), dim=0).abs().argmax(0).tolist() == list(
        range(200, 1601, 200)
    )
    glide = sines(torch.linspace(133, 171, 200)[None])[:, 0]
    assert glide.diff().abs().max() < 0.1 * 2 * math.pi * 171 / 16_000 + 0.02
    assert sines(torch.zeros(1, 200)).std() == pytest.approx(0.033, abs=0.001)


def test_the_phase_holds_for_an_hour():
    phases = Excitation(16_000, 80).phases(torch.full((1, 720_001), 203.125))
    assert min(phases[0, -1, 0], 1 - phases[0, -1, 0]) < 1e-4


@pytest.mark.parametrize("cutoff", [0.1, 0.37, 0.9])
def test_the_mixing_filters_are_windowed_sincs_of_unit_gain(cutoff):
    ones, signs, at = (
        torch.ones(1, 80, 1),
        (-1.0) ** torch.arange(80)[None, :, None],
        torch.full((1, 80, 1), cutoff),
    )
    torch.testing.assert_close(mix(ones, 0 * ones, at)[0, 30:], torch.ones(50))
    torch.testing.assert_close(mix(0 * ones, signs, at)[0, 30:].abs(), torch.ones(50))
    n, harmonic, noise = np.arange(-15, 16), torch.randn(80), torch.randn(80)
    window = 0.54 + 0.46 * np.cos(2 * np.pi * n / 31)
    low, high = cutoff * np.sinc(cutoff * n) * window, (np.sinc(n) - cutoff * np.sinc(cutoff * n)) * window
    wanted = np.convolve(harmonic, low / low.sum()) + np.convolve(noise, high / (high * (-1.0) ** n).sum())
    np.testing.assert_allclose(
        mix(harmonic[None, :, None], noise[None, :, None], at)[0], wanted[:80], atol=1e-5
    )


def test_the_cutoff_keeps_to_its_range():
    condition, pitch = Generator(NsfOptions(**NSF.check), {}).condition, 200.0 * (torch.rand(4, 50) > 0.5)
    condition.convs[0].weight.data *= 100
    cutoff = condition(100 * torch.randn(4, 50, 20), pitch)[1][..., 0]
    for values, (low, high) in (cutoff[pitch > 0], (0.5, 0.9)), (cutoff[pitch == 0], (0.1, 0.5)):
        assert (values.min().item(), values.max().item()) == pytest.approx((low, high), abs=1e-3)


def test_a_block_is_causal_and_reaches_back_2046_samples():
    block, signal = FilterBlock(8, 10, 0.1).double(), torch.randn(1, 2400, 1).double().requires_grad_()
    context = torch.zeros(1, 2400, 8).double()
    block(signal, context)[0, 2200, 0].backward()
    assert signal.grad.nonzero()[[0, -1], 1].tolist() == [2200 - 2046, 2200]
    torch.nn.init.zeros_(block.output.weight)
    assert torch.equal(block(signal, context), signal)


def test_a_block_follows_its_formula():
    block, signal, context = FilterBlock(8, 3, 0.1), torch.randn(2, 50, 1), torch.randn(2, 50, 8)
    hidden = block.expand(signal).tanh()
    for conv in block.convs:
        hidden = hidden + conv(F.pad(hidden.mT, (2 * conv.dilation[0], 0))).mT.tanh() + context
    torch.testing.assert_close(
        block(signal, context), signal + block.output(block.narrow(0.1 * hidden).tanh()).tanh()
    )


@pytest.mark.parametrize("averages", [(80, 80), (320,)])
def test_upsampling_repeats_and_averages(averages):
    frames = torch.randn(2, 9, 3)
    wanted = frames.repeat_interleave(80, 1).mT
    for width in averages:
        wanted = F.avg_pool1d(F.pad(wanted, (width // 2, width // 2 - 1), mode="replicate"), width, 1)
    torch.testing.assert_close(upsample(frames, 80, averages), wanted.mT)


def test_a_long_clip_made_in_pieces_is_the_same():
    generator, outputs = Generator(NsfOptions(**NSF.check | {"layers": 8, "blocks": 2}), {}), []
    mel, pitch = torch.rand(1, 61, 20), torch.rand(1, 61).round()
    for samples_at_once in 1000, 10**6:
        torch.manual_seed(0)
        outputs.append(generator(mel, pitch, samples_at_once))
    torch.testing.assert_close(*outputs)


def test_the_spectral_loss():
    noise = torch.randn(2, 16_000)
    assert SpectralLoss()(noise, noise) == SpectralLoss()(noise, -noise) == 0
    assert SpectralLoss()(noise, 2 * noise) == pytest.approx(3 * math.log(4) ** 2, rel=0.01)
    assert SpectralLoss(absolute=True)(noise, 2 * noise) == pytest.approx(3 * math.log(4), rel=0.01)
