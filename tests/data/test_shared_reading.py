"""What data sources share: split words, listed files, first bytes, table columns, the cache and frames."""

import numpy as np
import pytest
from filelock import FileLock, Timeout
from PIL import Image

from zoo import SampleError, ZooError
from zoo.files import Locator, cache_entry, cached, peek, split_of
from zoo.tables import parse_flag, read_table
from zoo.video import ImageSequence, is_video_name


def test_a_rarer_word_is_a_split_only_where_it_is_asked_for():
    assert split_of("cats", "Valid", "train") == "val"
    assert split_of("dev", "eval", "holdout", "test_tubes") == split_of() == ""
    assert [split_of(word, also=("dev",)) for word in ("DEV", "holdout")] == ["val", ""]
    assert [split_of("eval", eval_as=split) for split in ("val", "test")] == ["val", "test"]


def test_a_listed_name_matches_where_one_path_ends_the_other():
    names = ["007.jpg", "a/cat/1.jpg", "b/cat/1.png", "b/dog/1.jpg"]
    matches = Locator(names, (".jpg", ".png")).matches
    assert matches("1") == names[1:]
    assert matches("./Cat/1.JPG") == names[1:3]
    assert matches(r"C:\data\b\cat\1") == ["b/cat/1.png"]
    assert matches("elsewhere/007") == ["007.jpg"]
    assert matches("cow/1.jpg") == matches("7") == []
    assert Locator(names, (".jpg",), any_zeros=True).matches("7") == ["007.jpg"]


def test_a_tie_among_namesakes_is_an_error():
    assert Locator.choose([], len, "'1'", "") is None
    assert Locator.choose(["a/1", "bb/1"], len, "'1'", "") == "bb/1"
    with pytest.raises(ZooError, match=r"'1' could be a/1, b/1\. Say more"):
        Locator.choose(["b/1", "a/1", "1"], len, "'1'", "Say more.")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32", "cp1252"])
def test_ascii_markers_show_in_any_encoding(tmp_path, encoding):
    (tmp_path / "a").write_text('{"café": "images", "' + " " * 200 + "late", encoding)
    start = peek(tmp_path / "a", 200)
    assert start.startswith('{"caf') and '"images"' in start and "late" not in start
    with pytest.raises(ZooError, match="Cannot read"):
        peek(tmp_path / "missing")


def test_a_column_is_the_named_one_or_a_usual_one(tmp_path):
    (tmp_path / "t.csv").write_text("file,Class,kind\na.jpg,cat,pet\n")
    table = read_table(tmp_path / "t.csv")
    assert [table.choose(option, "label", "class") for option in ("", "kind", "none")] == [1, 2, None]
    with pytest.raises(ZooError, match="no column 'sort'"):
        table.choose("sort", "class")
    assert [parse_flag(cell) for cell in ("X", "True", "", "no", "2")] == [True, True, False, False, None]


def test_bytes_are_computed_again_only_for_another_key_or_after_damage(tmp_path, monkeypatch):
    monkeypatch.setenv("ZOO_CACHE", str(tmp_path))
    assert cached("things", (1, "a"), lambda: b"first") == cached("things", (1, "a"), bytes) == b"first"
    [file] = (tmp_path / "things").iterdir()
    assert cached("things", (2, "a"), lambda: b"other") == b"other"
    file.write_bytes(file.read_bytes()[:-1])
    assert cached("things", (1, "a"), lambda: b"again") == b"again"
    monkeypatch.setenv("ZOO_CACHE", str(file))
    assert cached("things", (1, "a"), lambda: b"not kept") == b"not kept"


def test_a_cache_entry_is_held_by_one_at_a_time(tmp_path, monkeypatch):
    monkeypatch.setenv("ZOO_CACHE", str(tmp_path))
    with cache_entry("things", "key") as path:
        path.write_text("filled")
        with pytest.raises(Timeout):
            FileLock(path.with_suffix(".lock")).acquire(timeout=0)
    with (
        pytest.raises(ZooError, match=r"File exists\. Free it"),
        cache_entry("things", "key", "Free it") as path,
    ):
        path.mkdir()


def test_images_are_read_as_frames(tmp_path):
    files = [tmp_path / f"{number}.png" for number in range(3)]
    for number, file in enumerate(files):
        Image.fromarray(np.full((4, 8 if number == 2 else 6, 3), number, np.uint8)).save(file)
    frames = ImageSequence(files)
    assert frames.display_size == (6, 4) and frames.read([1, 0])[:, 0, 0, 0].tolist() == [1, 0]
    assert frames.read([0, 2], size=(3, 2)).shape == (2, 2, 3, 3)
    with pytest.raises(SampleError, match="is 8x4, but the first frame of its clip is 6x4"):
        frames.read([2])
    assert is_video_name("a.MP4") and not is_video_name(files[0])
