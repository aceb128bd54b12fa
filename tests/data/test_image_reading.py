import io
import multiprocessing
import os
import sys

import numpy as np
import pytest
from PIL import Image, ImageOps

from zoo import SampleError, ZooError
from zoo.files import find_files
from zoo.images import SUFFIXES, Encoded, read_image, to_image, to_tensor, upright_size


def photo(width=48, height=32, seed=0):
    coarse = np.random.default_rng(seed).integers(0, 256, (4, 6, 3), np.uint8)
    return Image.fromarray(coarse).resize((width, height), Image.Resampling.BILINEAR)


def difference(first, second):
    assert first.size == second.size
    return np.abs(np.asarray(first, float) - np.asarray(second, float)).mean()


def oriented(orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    return exif


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tif"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_orientation_is_applied_once_to_files_bytes_and_open_images(tmp_path, suffix, orientation):
    path = tmp_path / f"photo.{suffix}"
    photo().save(path, exif=oriented(orientation), **({} if suffix == "tif" else {"quality": 98}))
    stored = photo()
    stored.info["exif"] = oriented(orientation).tobytes()
    upright = ImageOps.exif_transpose(stored)
    for source in (path, str(path), path.read_bytes(), Image.open(io.BytesIO(path.read_bytes()))):
        assert upright_size(source) == upright.size
        assert difference(read_image(source), upright) < 6
    assert difference(read_image(read_image(path)), upright) < 6


def test_damaged_metadata_does_not_cost_the_picture(tmp_path):
    photo().save(tmp_path / "a.png", exif=b"Exif\0\0not a directory of tags")
    assert difference(read_image(tmp_path / "a.png"), photo()) == 0


@pytest.mark.parametrize(
    ("mode", "suffix", "colour", "expected"),
    [
        ("L", "jpg", 90, (90, 90, 90)),
        ("1", "png", 1, (255, 255, 255)),
        ("P", "gif", (200, 30, 10), (200, 30, 10)),
        ("RGBA", "png", (0, 0, 200, 51), (204, 204, 244)),
        ("RGBA", "png", (0, 0, 200, 0), (0, 0, 200)),
        ("LA", "png", (0, 128), (127, 127, 127)),
        ("CMYK", "jpg", (0, 255, 255, 0), (255, 0, 0)),
        ("I;16", "png", 257 * 100, (100, 100, 100)),
        ("I;16", "png", 200, (1, 1, 1)),
        ("I;16B", "tif", 257 * 100, (100, 100, 100)),
        ("I", "pgm", 257 * 100, (100, 100, 100)),
        ("F", "tif", 0.4, (102, 102, 102)),
        ("LAB", "tif", (255, 128, 128), (255, 255, 255)),
    ],
)
def test_every_pixel_format_gives_the_colour_that_a_viewer_shows(tmp_path, mode, suffix, colour, expected):
    Image.new(mode, (8, 8), colour).save(tmp_path / f"a.{suffix}")
    image = read_image(tmp_path / f"a.{suffix}")
    assert image.mode == "RGB"
    assert image.getpixel((4, 4)) == pytest.approx(expected, abs=1)
    assert read_image(tmp_path / f"a.{suffix}", mode="L").mode == "L"


def test_a_transparent_palette_entry_is_white_unless_alpha_is_wanted(tmp_path):
    image = Image.new("P", (2, 1))
    image.putpalette([0, 0, 0, 200, 0, 0])
    image.putpixel((1, 0), 1)
    image.save(tmp_path / "a.png", transparency=0)
    assert np.asarray(read_image(tmp_path / "a.png")).tolist() == [[[255, 255, 255], [200, 0, 0]]]
    assert read_image(tmp_path / "a.png", mode="RGBA").getpixel((0, 0))[3] == 0


def test_inks_with_a_broken_profile_are_still_read(tmp_path):
    Image.new("CMYK", (8, 8), (0, 255, 255, 0)).save(tmp_path / "a.jpg", icc_profile=b"broken")
    assert read_image(tmp_path / "a.jpg").getpixel((4, 4)) == pytest.approx((255, 0, 0), abs=1)


def test_heic_is_read_upright_whatever_its_suffix(tmp_path):
    pytest.importorskip("pillow_heif").register_heif_opener()
    photo(96, 64).save(tmp_path / "IMG.JPG", "HEIF", quality=95, exif=oriented(6).tobytes())
    assert upright_size(tmp_path / "IMG.JPG") == (64, 96)
    assert difference(read_image(tmp_path / "IMG.JPG"), photo(96, 64).rotate(-90, expand=True)) < 6


def test_heic_without_its_extra_is_no_mere_bad_sample(monkeypatch):
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    with pytest.raises(ZooError, match=r"IMG\.HEIC needs the `heic` extra") as caught:
        read_image(Encoded(b"\0\0\0\x18ftypheic\0\0\0\0mif1heic", "IMG.HEIC"))
    assert not isinstance(caught.value, SampleError)


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tif", "gif", "bmp"])
@pytest.mark.parametrize("kept", [0, 0.01, 0.6])
def test_a_file_cut_short_is_named(tmp_path, suffix, kept):
    path = tmp_path / f"Größe 猫.{suffix}"
    photo(200, 200).save(path)
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * kept)])
    with pytest.raises(SampleError, match="Größe 猫"):
        read_image(path, min_side=32, cache=True)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "No such file"),
        (b"<html>", "not an image"),
        (b"version https://git-lfs.github", "git lfs pull"),
    ],
)
def test_what_is_no_image_gets_its_cause(tmp_path, content, cause):
    if content:
        (tmp_path / "a.jpg").write_bytes(content)
    for read in (read_image, upright_size):
        with pytest.raises(SampleError, match=rf"a\.jpg.*{cause}"):
            read(tmp_path / "a.jpg")


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("limit", [100, 1500])
def test_our_pixel_limit_is_the_one_that_counts(tmp_path, monkeypatch, limit):
    photo().save(tmp_path / "a.png")
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 10)
    monkeypatch.setenv("ZOO_MAX_PIXELS", str(limit))
    with pytest.raises(SampleError, match=r"a\.png.*ZOO_MAX_PIXELS"):
        read_image(tmp_path / "a.png")
    monkeypatch.setenv("ZOO_MAX_PIXELS", "1536")
    assert read_image(tmp_path / "a.png").size == (48, 32)


@pytest.mark.parametrize("mode", ["RGB", "L", "RGBA"])
def test_tensors_agree_with_torchvision_and_turn_back(mode):
    from torchvision.transforms.functional import to_tensor as reference

    image = photo().convert(mode)
    assert to_tensor(image).equal(reference(image))
    assert to_image(to_tensor(image)).tobytes() == image.tobytes()


def test_finding_skips_and_reports_what_is_hidden_or_no_image(tmp_path):
    wanted = ["a/B.JPG", "a/deep/c.Png", "ä ö/猫.jpeg"]
    unwanted = [".ipynb_checkpoints/x.jpg", "__MACOSX/a/B.JPG", "a/._B.JPG", "a/Thumbs.db"]
    for name in wanted + unwanted:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "a/loop").symlink_to(tmp_path)
    (tmp_path / "b").symlink_to(tmp_path / "a/deep")
    heard = []
    assert find_files(tmp_path, SUFFIXES, lambda _, name: heard.append(name)) == sorted([*wanted, "b/c.Png"])
    assert sorted(heard) == [".ipynb_checkpoints", "__MACOSX", "a/._B.JPG", "a/Thumbs.db", "a/loop/"]


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("ZOO_CACHE", str(tmp_path / "cache"))
    return lambda: [path for path in (tmp_path / "cache").rglob("*") if path.is_file()]


@pytest.fixture
def large(tmp_path):
    photo(1283, 851).save(tmp_path / "large.jpg", exif=oriented(6))
    return tmp_path / "large.jpg"


def cached(path, min_side=40):
    return read_image(path, min_side=min_side, cache=True).tobytes()


@pytest.mark.parametrize("min_side", [30, 107, 224, 426, 2000])
def test_a_reduced_image_is_the_same_picture_and_keeps_the_side_asked_for(large, min_side):
    image = read_image(large, min_side=min_side)
    assert min(min_side, 851) <= image.width <= 2 * min_side
    assert difference(image, read_image(large).resize(image.size)) < 5


@pytest.mark.parametrize("mode", ["RGB", "L"])
def test_the_cache_gives_the_same_pixels_without_decoding(large, cache, monkeypatch, mode):
    fresh = read_image(large, mode=mode, min_side=40)
    assert not cache()
    read_image(large, min_side=80, cache=True)
    first = read_image(large, mode=mode, min_side=40, cache=True)
    monkeypatch.setattr("PIL.ImageFile.ImageFile.load", None)
    second = read_image(large, mode=mode, min_side=40, cache=True)
    assert {(image.mode, image.size, image.tobytes()) for image in (fresh, first, second)} == {
        (mode, fresh.size, fresh.tobytes())
    }


def test_the_cache_notices_a_file_replaced_under_its_old_date_and_size(large, cache):
    large.write_bytes(large.read_bytes().ljust(200_000, b"\0"))
    before, status = cached(large), large.stat()
    photo(1283, 851, seed=1).save(large)
    large.write_bytes(large.read_bytes().ljust(200_000, b"\0"))
    os.utime(large, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert before != cached(large) == read_image(large, min_side=40).tobytes()


@pytest.mark.parametrize(
    "damage", [lambda data: b"", lambda data: data[:99], lambda data: data[:-9] + bytes(9)]
)
def test_a_damaged_entry_is_written_again(large, cache, damage):
    pixels = cached(large)
    [entry] = cache()
    whole = entry.read_bytes()
    entry.write_bytes(damage(whole))
    assert cached(large) == pixels
    assert entry.read_bytes() == whole


@pytest.mark.parametrize("blocked", ["cache", "cache/images/{:02}"])
def test_a_cache_that_cannot_be_written_costs_only_time(tmp_path, large, cache, blocked):
    for shelf in range(64):
        (tmp_path / blocked.format(shelf)).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / blocked.format(shelf)).touch()
    assert cached(large) == read_image(large, min_side=40).tobytes()


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_several_processes_keep_the_cache_right_and_within_its_limit(tmp_path, large, cache, monkeypatch):
    pixels = read_image(large, min_side=40).tobytes()
    limit = 64 * (len(pixels) + 100)
    monkeypatch.setenv("ZOO_IMAGE_CACHE_BYTES", str(limit))
    paths = [tmp_path / f"{number}.jpg" for number in range(100)]
    for path in paths:
        path.symlink_to(large)
    with multiprocessing.get_context("fork").Pool(3) as pool:
        assert set(pool.map(cached, [path for path in paths for _ in range(2)], 1)) == {pixels}
    assert limit / 4 < sum(entry.stat().st_size for entry in cache()) <= limit


def test_a_full_cache_makes_room_from_earlier_runs(tmp_path, large, cache, monkeypatch):
    monkeypatch.setenv("ZOO_IMAGE_CACHE_BYTES", str(64 * 20_000))
    cached(large)
    [entry] = cache()
    entry.unlink()
    entry.with_name("old").write_bytes(bytes(19_000))
    os.utime(entry.with_name("old"), (0, 0))
    cached(large)
    assert cache() == [entry]
