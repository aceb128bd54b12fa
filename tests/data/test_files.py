"""The walk through a user's folders."""

import pytest

from zoo import ZooError
from zoo.files import find_files, name_key, natural_key, walk, writing
from zoo_trainer.storage.run_folder import RunFolder


@pytest.fixture
def tree(tmp_path):
    run = RunFolder(tmp_path / "a/run")
    names = "z.wav", "a/1.WAV", "a/notes.txt", "a/b/2.wav", ".git/3.wav", "__MACOSX/4.wav", "a/run/5.wav"
    for path in *(tmp_path / name for name in names), run.lock_file, run.config:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    (tmp_path / "a/b/up").symlink_to(tmp_path)
    (tmp_path / "again").symlink_to(tmp_path / "a/b")
    (tmp_path / "itself.wav").symlink_to(tmp_path / "itself.wav")
    return tmp_path


def test_all_that_is_left_out_is_named_with_its_reason(tree):
    heard = {}
    found = find_files(tree, [".wav"], lambda reason, name: heard.setdefault(reason, []).append(name))
    assert found == ["a/1.WAV", "a/b/2.wav", "again/2.wav", "itself.wav", "z.wav"]
    assert heard == {
        "hidden files and folders, ignored": [".git", "__MACOSX"],
        "run folders, ignored": ["a/run"],
        "files of other kinds, ignored": ["a/notes.txt"],
        "links back to a folder above, ignored": ["a/b/up/", "again/up/"],
    }


def test_once_reads_no_folder_twice(tree):
    assert find_files(tree, [".wav"], once=True) == ["a/1.WAV", "a/b/2.wav", "itself.wav", "z.wav"]


def test_a_subfolder_that_is_taken_off_the_list_is_not_entered(tree):
    prefixes = []
    for prefix, folders, _ in walk(tree):
        prefixes.append(prefix)
        folders[:] = [name for name in folders if name != "b"]
    assert prefixes == ["", "a/", "again/"]


def test_a_folder_that_cannot_be_listed_is_named(tmp_path):
    with pytest.raises(ZooError, match=r"Cannot list the folder .*absent"):
        find_files(tmp_path / "absent", [".wav"])


def test_numbers_in_names_sort_by_value():
    names = ["2.png", "10.png", "f1_9.png", "f1_010.png", "f2²", "f10"]
    assert sorted(set(names), key=natural_key) == names


def test_names_match_in_any_case_and_however_accents_are_stored():
    assert name_key("CAFE\u0301.jpg") == name_key("caf\u00e9.JPG") != name_key("cafe.jpg")


def test_a_file_appears_whole_or_not_at_all(tmp_path):
    path = tmp_path / "out.png"
    with writing(path) as partial:
        partial.write_text("whole")
        assert partial.suffix == ".png" and not path.exists()
    with pytest.raises(ZooError, match=r"out\.png: No space left\. Choose another"), writing(path) as partial:
        partial.write_text("half")
        raise OSError(28, "No space left")
    assert [file.read_text() for file in tmp_path.iterdir()] == ["whole"]
