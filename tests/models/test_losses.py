import math
import subprocess
import sys

import pytest
import torch
from torch import nn
from torch.nn import functional as F

from zoo import Loss, ZooError, losses
from zoo.contract import builtin
from zoo.losses import Verdict

RECORDS = [record for record in vars(builtin).values() if isinstance(record, Loss)]
ADVERSARIAL = [record for record in RECORDS if record.kind == "adversarial"]


def build(record):
    return getattr(losses, record.target.partition(":")[2])(**record.arguments)


def each(records):
    return pytest.mark.parametrize("record", records, ids=lambda record: record.name)


class TwoScales(nn.Module):
    """Several outputs, one with feature taps, and a condition."""

    def __init__(self):
        super().__init__()
        self.first, self.fine, self.coarse = nn.Conv2d(3, 4, 3), nn.Conv2d(4, 1, 3), nn.Linear(4, 1)

    def forward(self, images, shift=0.0):
        hidden = F.leaky_relu(self.first(images + shift), 0.2)
        return [Verdict(self.fine(hidden), [hidden]), self.coarse(hidden.mean((2, 3)))]


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


def test_records_import_no_torch():
    code = "import sys, zoo.contract.builtin; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@each(RECORDS)
def test_a_record_names_the_kind_of_its_loss(record):
    assert losses.kind_of(build(record)) == record.kind != losses.kind_of(print)


@pytest.mark.parametrize("shape", [(6, 5), (2, 5, 3, 4)])
def test_cross_entropy_is_the_same_for_indexes_and_soft_targets(shape):
    logits, indexes = torch.randn(shape), torch.randint(5, shape[:1] + shape[2:])
    dense = F.one_hot(indexes, 5).movedim(-1, 1)
    smooth = 0.9 * dense + 0.02
    for targets in indexes, indexes.int(), dense, dense.float():
        plain, binary = (
            losses.CrossEntropy(0.1)(logits, targets),
            losses.BinaryCrossEntropy(0.1)(logits, targets),
        )
        torch.testing.assert_close(plain, -(smooth * logits.log_softmax(1)).sum(1).mean())
        torch.testing.assert_close(binary, F.binary_cross_entropy(logits.sigmoid(), smooth))


def test_regression_values():
    prediction, target = torch.tensor([3.0, -1.0]), torch.tensor([0.0, -1.0])
    assert losses.L1()(prediction, target) == 1.5
    assert losses.MSE()(prediction, target) == 4.5
    assert losses.Charbonnier(eps=4)(prediction, target) == (5 + 4) / 2
    with pytest.raises(ValueError, match=r"\(2, 1\)"):
        losses.MSE()(prediction[:, None], target)


def test_feature_matching_weighs_layers_and_spares_the_real_side():
    real = [torch.zeros(2, 3, requires_grad=True), torch.zeros(4, requires_grad=True)]
    fake = [torch.full((2, 3), 2.0, requires_grad=True), torch.full((4,), 3.0)]
    assert losses.FeatureMatching()(real, real) == 0
    assert losses.FeatureMatching("mse")(fake, real) == 13
    loss = losses.FeatureMatching()(fake, real, weights=[10, 1])
    loss.backward()
    assert loss == 23
    assert real[0].grad is None


@pytest.mark.parametrize(
    ("loss", "discriminator", "generator"),
    [
        (
            losses.Gan(),
            math.log(1 + math.exp(-2)) + math.log(1 + math.exp(0.5)),
            math.log(1 + math.exp(-0.5)),
        ),
        (losses.LeastSquaresGan(), 1 + 0.25, 0.25),
        (losses.HingeGan(), 0 + 1.5, -0.5),
        (losses.RelativisticGan(), 0, 2 * 2.5),
        (losses.RelativisticGan("least-squares"), 2 * 0.5**2, 2 * 2.5**2),
        (losses.RelativisticGan("gan"), 2 * math.log(1 + math.exp(-1.5)), 2 * math.log(1 + math.exp(1.5))),
        (losses.Wgan(), -1.5, -0.5),
        (losses.WganGp(), -1.5, -0.5),  # the identity has a slope of 1
    ],
)
def test_adversarial_values(loss, discriminator, generator):
    arguments = nn.Identity(), torch.full((3, 1), 2.0), torch.full((3, 1), 0.5)
    assert loss.discriminator(*arguments).loss.item() == pytest.approx(discriminator, abs=1e-6)
    assert loss.generator(*arguments).loss.item() == pytest.approx(generator, abs=1e-6)


@each(ADVERSARIAL)
@pytest.mark.parametrize("autocast", [False, True])
def test_every_objective_takes_several_outputs_features_and_conditions(record, autocast):
    loss, net = build(record), TwoScales()
    real, fake = torch.randn(2, 3, 8, 8), torch.randn(2, 3, 8, 8, requires_grad=True)
    with torch.autocast("cpu", torch.bfloat16, enabled=autocast):
        fooling = loss.generator(net, real, fake, torch.ones(1), features=True)
        judging = loss.discriminator(net, real, fake, torch.ones(1))
        matching = losses.FeatureMatching()(fooling.fake_features, fooling.real_features)
    assert {fooling.loss.dtype, judging.loss.dtype, matching.dtype} == {torch.float32}
    assert [tuple(scores.shape) for scores in judging.real_scores] == [(2, 1, 4, 4), (2, 1)]
    assert torch.autograd.grad(fooling.loss, fake, retain_graph=True)[0].any()
    judging.loss.backward()
    assert fake.grad is None
    assert all(layer.weight.grad.any() for layer in net.children())


def test_the_generator_side_skips_real_inputs_that_nothing_needs():
    judged = losses.Gan().generator(TwoScales(), None, torch.randn(2, 3, 8, 8))
    with pytest.raises(ValueError, match="features=True"):
        losses.FeatureMatching()(judged.fake_features, judged.real_features)


def test_the_penalty_is_that_of_the_known_slope_and_trains_the_critic():
    critic = nn.Linear(2, 1)
    critic.weight.data = torch.tensor([[3.0, 4.0]])
    inputs = torch.randn(7, 2)
    loss = losses.WganGp(penalty=2).discriminator(critic, inputs, inputs).loss
    loss.backward()
    assert loss.item() == pytest.approx(2 * (5 - 1) ** 2)
    torch.testing.assert_close(critic.weight.grad, 2 * 2 * 4 * torch.tensor([[0.6, 0.8]]))
    with torch.no_grad():
        assert losses.WganGp(penalty=2).discriminator(critic, inputs, inputs).loss.item() == pytest.approx(32)


def test_clipping_holds_from_the_first_use_and_after_each_step():
    loss, critic = losses.Wgan(clip=0.05), TwoScales()
    optimizer = torch.optim.Adam(critic.parameters(), lr=1)
    judged = loss.discriminator(critic, torch.randn(2, 3, 8, 8), torch.randn(2, 3, 8, 8))
    assert critic.first.weight.abs().max().item() == pytest.approx(0.05)
    judged.loss.backward()
    optimizer.step()
    loss.after_update()
    assert max(p.abs().max().item() for p in critic.parameters()) == pytest.approx(0.05)


@pytest.mark.parametrize(
    ("loss", "argument", "value"),
    [
        (losses.CrossEntropy, "label_smoothing", 1.5),
        (losses.Charbonnier, "eps", 0),
        (losses.Wgan, "clip", "small"),
        (losses.WganGp, "penalty", math.nan),
        (losses.RelativisticGan, "base", "hinj"),
        (losses.FeatureMatching, "distance", ["l1"]),
    ],
)
def test_a_bad_argument_is_named(loss, argument, value):
    with pytest.raises(ZooError, match=argument):
        loss(**{argument: value})
