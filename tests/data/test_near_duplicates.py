import io
from collections import Counter

import numpy as np
from PIL import Image, ImageDraw, ImageEnhance, ImageOps

from zoo.files import find_files
from zoo.images import SUFFIXES, near_duplicate_groups, read_image
from zoo_classification.data.folders import ImageFolders


def scene(seed):
    coarse = np.random.default_rng(seed).integers(30, 220, (6, 8, 3), np.uint8)
    return Image.fromarray(coarse).resize((96, 72), Image.Resampling.BICUBIC)


def versions(image):
    file = io.BytesIO()
    image.save(file, "JPEG", quality=40)
    smaller = image.resize((image.width // 2, image.height // 2))
    return [
        image,
        image.copy(),
        file.getvalue(),
        smaller,
        ImageOps.mirror(image),
        ImageEnhance.Brightness(image).enhance(1.05),
    ]


def largest(groups):
    return max(Counter(groups).values())


def test_the_versions_of_a_picture_share_a_group_and_nothing_else_does():
    groups = np.reshape(
        near_duplicate_groups([v for seed in range(150) for v in versions(scene(seed))]), (150, -1)
    )
    assert (groups == groups[:, :1]).all()
    assert len(set(groups[:, 0])) == 150


def test_versions_of_real_photos_are_found_among_the_rest(real_data):
    files = [real_data / "flowers/val" / name for name in find_files(real_data / "flowers/val", SUFFIXES)]
    copies = [copy for file in files[:30] for copy in versions(read_image(file))]
    groups = near_duplicate_groups(files + copies)
    assert len(set(groups[:250])) == 249  # one vase of tulips is there twice, retouched
    assert groups[250:] == np.repeat(groups[:30], 6).tolist()


def test_fashion_mnist_is_not_chained(tmp_path):
    folder = ImageFolders.demo(tmp_path)
    groups = near_duplicate_groups([folder / name for name in find_files(folder, SUFFIXES)])
    assert largest(groups) <= 4
    assert len(set(groups)) > 0.98 * 2500


def test_product_shots_on_white_are_not_chained():
    random, shots = np.random.default_rng(0), []
    for _ in range(1000):
        shots.append(Image.new("RGB", (96, 96), "white"))
        width, height = random.integers(12, 24, 2)
        colour = tuple(random.integers(0, 200, 3).tolist())
        ImageDraw.Draw(shots[-1]).ellipse((48 - width, 48 - height, 48 + width, 48 + height), colour)
    groups = near_duplicate_groups(shots)
    assert largest(groups) <= 6
    assert len(set(groups)) > 800


def test_a_slow_fade_does_not_join_its_ends():
    groups = near_duplicate_groups([Image.blend(scene(0), scene(1), step / 39) for step in range(40)])
    assert groups[0] != groups[-1]
    assert 2 <= largest(groups) <= 15


def test_plain_colours_differ_and_unreadable_files_are_alone(tmp_path):
    plain = [Image.new("RGB", (9, 9), colour) for colour in ("red", "green", "black", "white", "red")]
    groups = near_duplicate_groups([*plain, b"junk", b"junk", tmp_path / "missing.png"])
    assert groups[0] == groups[4]
    assert len(set(groups)) == 7


def test_tiny_sets_and_hard_links(tmp_path):
    scene(0).save(tmp_path / "a.png")
    (tmp_path / "b.png").hardlink_to(tmp_path / "a.png")
    assert near_duplicate_groups([]) == []
    assert near_duplicate_groups([tmp_path / "a.png", tmp_path / "b.png"]) == [0, 0]
    assert len(set(near_duplicate_groups([scene(0), scene(1)]))) == 2
