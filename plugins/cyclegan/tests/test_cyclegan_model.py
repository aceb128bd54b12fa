import pytest
import torch
from torch import nn

from zoo_cyclegan import CycleGanOptions
from zoo_cyclegan.nets import Discriminator, Generator
from zoo_cyclegan.pictures import A, B, View, at_full_size
from zoo_cyclegan.pool import ImagePool
from zoo_cyclegan.scores import Translation
from zoo_cyclegan.task import CycleGan


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


def count(net):
    return sum(parameter.numel() for parameter in net.parameters())


def small_task(**options):
    task = CycleGan(CycleGanOptions(width=4, blocks=1, discriminator_width=4, image_size=24, **options))
    task.criterion = dict(task.criteria())
    return task


def batch(channels_a=3):
    return torch.rand(2, channels_a, 24, 24) * 2 - 1, torch.rand(2, 3, 24, 24) * 2 - 1


def convolutions(net):
    return [name.removesuffix(".weight") for name in net.state_dict() if name.endswith(".weight")]


def test_counts_shapes_and_names_are_the_published_ones():
    with torch.device("meta"):
        task = CycleGan(CycleGanOptions())
        assert (count(task.G_A), count(task.D_A), count(task)) == (11_378_179, 2_764_737, 28_285_832)
        assert count(Generator(blocks=6)) == 7_837_699
        assert (count(Generator(1, 1)), count(Discriminator(1))) == (11_365_633, 2_762_689)
        for net, shapes in [
            (
                task.G_A,
                {1: (64, 256), 4: (128, 128), 18: (256, 64), 19: (128, 128), 22: (64, 256), 27: (3, 256)},
            ),
            (task.D_A, {0: (64, 128), 2: (128, 64), 5: (256, 32), 8: (512, 31), 11: (1, 30)}),
        ]:
            features = torch.empty(1, 3, 256, 256)
            for number, layer in enumerate(net.model):
                features = layer(features)
                assert features.shape[1:3] == shapes.get(number, features.shape[1:3])
    blocks = [f"{n}.conv_block.{m}" for n in range(10, 19) for m in (1, 5)]
    assert convolutions(task.G_A) == [f"model.{n}" for n in (1, 4, 7, *blocks, 19, 22, 26)]
    assert convolutions(task.D_A) == [f"model.{n}" for n in (0, 2, 5, 8, 11)]


@pytest.mark.parametrize("upsampling", ["transposed", "resize"])
@pytest.mark.parametrize("size", [(32, 32), (30, 17), (1, 5)])
def test_a_generator_keeps_any_size_and_stays_in_range(size, upsampling):
    output = Generator(width=4, blocks=1, upsampling=upsampling)(100 * torch.randn(2, 3, *size))
    assert output.shape == (2, 3, *size)
    assert 0 < output.abs().max() <= 1


def test_the_terms_for_identity_maps_and_an_undecided_discriminator():
    task = small_task()
    task.G_A = task.G_B = nn.Identity()
    for critic in task.D_A, task.D_B:
        nn.init.zeros_(critic.model[-1].weight)
        nn.init.constant_(critic.model[-1].bias, 0.5)
    terms = {
        name: task.weight_of(name) * term.item() for u in task.step(batch()) for name, term in u.terms.items()
    }
    expected = {"adversarial": 0.25, "cycle": 0, "identity": 0, "discriminator": 0.25}
    assert terms == {f"{name}_{side}": value for name, value in expected.items() for side in "ab"}


def test_the_weighted_losses_are_the_papers():
    t, (a, b) = small_task(), batch()
    generators, critics = (sum(t.weight_of(n) * term for n, term in u.terms.items()) for u in t.step((a, b)))
    expected_generators = expected_critics = 0
    for forward, back, critic, source, target in (t.G_A, t.G_B, t.D_A, a, b), (t.G_B, t.G_A, t.D_B, b, a):
        fake = forward(source)
        expected_generators += (critic(fake) - 1).square().mean() + 10 * (back(fake) - source).abs().mean()
        expected_generators += 5 * (forward(target) - target).abs().mean()
        expected_critics += 0.5 * ((critic(target) - 1).square().mean() + critic(fake).square().mean())
    torch.testing.assert_close((generators, critics), (expected_generators, expected_critics))


@pytest.mark.parametrize("options", [{"channels_a": 1}, {"loss_weights": {"identity_a": 0, "identity_b": 0}}])
def test_the_identity_term_is_skipped_where_it_cannot_or_should_not_apply(options):
    update = next(small_task(**options).step(batch(options.get("channels_a", 3))))
    assert set(update.terms) == {"adversarial_a", "adversarial_b", "cycle_a", "cycle_b"}


def test_the_pool_fills_then_swaps_about_half():
    pool = ImagePool(50)
    shown = torch.cat(
        [pool.exchange(images) for images in torch.arange(1050.0).view(-1, 3, 1, 1, 1)]
    ).flatten()
    assert shown[:50].tolist() == list(range(50))
    assert 0.45 < (shown[50:] != torch.arange(50, 1050)).float().mean() < 0.55
    assert len(pool.images) == 50
    assert sorted(shown[50:].tolist() + [image.item() for image in pool.images]) == list(range(1050))
    assert ImagePool(0).exchange(shown).equal(shown)


def test_output_ignores_the_mode_and_the_rest_of_the_batch():
    net, images = Generator(width=4, blocks=2), torch.randn(3, 3, 16, 16)
    torch.testing.assert_close(net.train()(images)[:1], net.eval()(images[:1]), atol=1e-5, rtol=0)


def test_an_enlarged_result_keeps_the_detail_of_its_input():
    original = torch.randint(40, 200, (3, 30, 50), dtype=torch.uint8)
    view = View(torch.zeros(3, 6, 10), A, original)
    torch.testing.assert_close(at_full_size(view.pixels + 0.2, view, True), original / 127.5 - 0.8)
    torch.testing.assert_close(at_full_size(view.pixels + 0.2, view, False), torch.full((3, 30, 50), 0.2))


def test_the_colour_gap_of_shifted_and_stretched_sets():
    signs = torch.tensor([[1.0, -1, 1, -1], [1, 1, -1, -1], [1, -1, -1, 1]]).view(3, 2, 2)
    a, b = 0.2 * signs, 0.2 * signs + 0.4
    first, second = Translation(), Translation()
    first.update([(b, a + 0.2)], [View(a, A)], ["a"])
    second.update([(3 * a, b)], [View(b, B)], ["b"])
    first.merge(second)
    gap = 0.2 * 3**0.5  # in 0..1, each channel's mean, or its deviation, is 0.2 off
    expected = {
        "cycle_error": 0.05,
        "colour_gap_a2b": 0,
        "colour_gap_b2a": gap,
        "colour_gap_untranslated": gap,
    }
    assert first.compute() == pytest.approx(expected, abs=1e-6)
