"""The layouts that users have, and what is said of the odd ones."""

import math

import numpy as np
import pytest
from PIL import Image

import zoo
from zoo_action.clips.footage import Clip, Span, open_footage
from zoo_action.data import ClipOptions, ListOptions
from zoo_action.data.folders import VideoFolders
from zoo_action.data.lists import VideoLists


def lay_out(folder, files):
    """`files` gives each name its text. Videos are not opened here, so any will do for them."""
    for name, text in (files if isinstance(files, dict) else dict.fromkeys(files)).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(name if text is None else text)
    return folder


def opened(path, **options):
    if VideoLists.recognises(path):
        return VideoLists(path, ListOptions(**options))
    assert VideoFolders.recognises(path)
    return VideoFolders(path, ClipOptions())


def read(path, **options):
    """Each sample as "split name: labels"."""
    source = opened(path, **options)
    facts = source.facts()
    names = np.array(facts["classes"])
    return [
        f"{side} {split.names[at]}: {'+'.join(np.atleast_1d(names[split.samples[at][1]]))}"
        for side, split in source.splits(facts).items()
        for at in range(len(split.samples))
    ]


def test_class_folders_hold_videos_and_frame_folders(tmp_path):
    lay_out(tmp_path, ["run/a.MP4", "run/a.jpg", "run/day/b.avi", "train/c/1.jpg", ".cache/d.mp4", "e.mp4"])
    lay_out(tmp_path, {"notes.csv": "name,seen\nrun,yes", "labels.txt": "run\ntrain", "train/f.mp4": None})
    assert read(tmp_path) == [
        "train run/a.MP4: run",
        "train run/day/b.avi: run",
        "train train/f.mp4: train",
        "train train/c: train",
    ]
    source = opened(tmp_path)
    source.facts()
    assert "clips outside the class folders, ignored: 1 (e.mp4)" in source.notes()


def test_split_folders(tmp_path):
    lay_out(tmp_path, ["Train/a/1.mp4", "Train/b/2/0.png", "valid/b/3.mp4", "test/4.mp4", "more/a/5.mp4"])
    assert read(tmp_path) == ["train Train/a/1.mp4: a", "train Train/b/2: b", "val valid/b/3.mp4: b"]


def test_splits_have_other_names_too(tmp_path):
    lay_out(tmp_path, ["train_set/a/1.mp4", "Test-Videos/a/2.mp4"])
    assert read(tmp_path) == ["test Test-Videos/a/2.mp4: a", "train train_set/a/1.mp4: a"]


def test_a_folder_too_high_is_refused(tmp_path):
    with pytest.raises(zoo.ZooError, match="only the class 'videos'"):
        zoo.train(
            "r3d-18", lay_out(tmp_path / "data", ["videos/a/1.mp4", "videos/b/2.mp4"]), out=tmp_path / "run"
        )


def test_photos_in_class_folders_are_not_taken_for_clips(tmp_path):
    assert not VideoFolders.recognises(lay_out(tmp_path / "a", ["cat/1.jpg", "dog/1.jpg"]))
    assert not VideoFolders.recognises(lay_out(tmp_path / "b", ["train/cat/1.jpg", "val/cat/1.jpg"]))


VIDEOS = ["run/a.mp4", "sit/b c.mp4"]
BOTH = ["train run/a.mp4: run", "train sit/b c.mp4: sit"]


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"x.csv": "org_video,label\nrun/a.mp4,run\nsit\\b c.mp4,sit"}, BOTH),
        ({"x.csv": "My videos\n\nClass;File Name\nrun;A\nsit;b c.MP4"}, BOTH),
        ({"train.csv": "run/a.mp4,0\nsit/b c.mp4,1"}, BOTH),
        ({"train.csv": "/old/disk/run/a.mp4 0\n/old/disk/sit/b c.mp4 1"}, BOTH),
        ({"train.txt": "run/a.mp4\nsit/b c.mp4\n"}, BOTH),
        (
            {"trainlist01.txt": "run/a.mp4 1", "testlist01.txt": "run/a.mp4", "classInd.txt": "1 run\n2 sit"},
            ["test run/a.mp4: run", "train run/a.mp4: run"],
        ),
        (
            {"list.txt": "run/a.mp4 1\nsit/b c.mp4 0", "classes.txt": "x\ny"},
            ["train run/a.mp4: y", "train sit/b c.mp4: x"],
        ),
        ({"list.txt": "run/a.mp4 2 10\nsit/b c.mp4 2"}, ["train run/a.mp4: 10+2", "train sit/b c.mp4: 2"]),
        ({"x.csv": "video,tags\na,fast; far\nb c,"}, ["train run/a.mp4: far+fast", "train sit/b c.mp4: "]),
        ({"x.csv": 'video,label\na,"go, then stop"\nb c,sit'}, ["train run/a.mp4: go, then stop", BOTH[1]]),
        ({"x.csv": "video,label,split\na,run,Valid\nb c,sit,train"}, ["val run/a.mp4: run", BOTH[1]]),
        (
            {"x.csv": "video,label,start,end\na,up,0:01.5,1:00\na,down,60,"},
            ["train run/a.mp4 [1.500 to 60.000 s]: up", "train run/a.mp4 [60.000 s on]: down"],
        ),
        ({"x.csv": "org_video,label,start_frm\na,run,30"}, ["train run/a.mp4 [frames 30 on]: run"]),
        (
            {
                "train.csv": "label,youtube_id,time_start,time_end\nski,-Ab,7,17",
                "-Ab_000007_000017.mp4": None,
            },
            ["train -Ab_000007_000017.mp4 [7.000 to 17.000 s]: ski"],
        ),
        (
            {"train.txt": "f/1 30 0\nf/2 9 1", "f/1/1.jpg": None, "f/2/1.jpg": None},
            ["train f/1: 0", "train f/2: 1"],
        ),
        ({"train_log.txt": "started 12\nloss 0.53", "test_results.csv": "video,label\na,sit"}, BOTH),
        ({"train.txt": "run/a.mp4 0\nsit/b c.mp4 1", "test.txt": "run/a.mp4 -1"}, BOTH),
        ({"train.csv": "video,label\na,up", "test.csv": "video,size\nb c,7"}, ["train run/a.mp4: up"]),
        ({"annotations.txt": "f/1 3 9 4", "f/1/1.jpg": None}, ["train f/1 [frames 3 to 9]: 4"]),
    ],
)
def test_lists(tmp_path, files, expected):
    assert read(lay_out(lay_out(tmp_path, VIDEOS), files)) == expected


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"x.csv": "video,label\nz.mp4,run"}, "such as 'z.mp4'.*video_root"),
        ({"x.csv": "video,label\na,run\na,sit"}, "as run and as sit.*merge_rows"),
        ({"x.csv": "video,kind\na,run"}, "holds the labels.*label_column"),
        ({"x.csv": "video,label\na,up", "sit/a.mp4": None}, "line 2: 'a' could be run/a.mp4, sit/a.mp4"),
        ({"x.csv": "video,label,start,end\na,up,5,2"}, "line 2: the clip ends before"),
        ({"x.csv": "video,label,start\na,up,soon"}, "line 2: 'soon' is no time"),
        ({"x.csv": "video,label,split\na,up,holdout"}, "line 2: the split 'holdout'"),
        ({"train.txt": "run/a.mp4 300 1\nsit/b c.mp4 250 0"}, "list_format"),
        ({"train.txt": "run/a.mp4 5", "classes.txt": "run\nsit"}, "none for the label 5"),
        ({"train1.txt": "run/a.mp4 0", "train2.txt": "run/a.mp4 0"}, "several lists"),
    ],
)
def test_lists_that_cannot_be_read_say_why(tmp_path, files, message):
    with pytest.raises(zoo.ZooError, match=message):
        read(lay_out(lay_out(tmp_path, VIDEOS), files))


def test_what_a_list_leaves_out_is_counted(tmp_path):
    lay_out(lay_out(tmp_path, VIDEOS), {"x.csv": "video,label\na,run\na,run\nb c,\ngone,sit", "d.mp4": None})
    source = opened(tmp_path)
    assert source.facts()["classes"] == ["run"]
    assert [note.rpartition(": ")[2] for note in source.notes()] == [
        "1 (gone)",
        "1 (d.mp4)",
        "1 (sit/b c.mp4)",
        "1 (run/a.mp4)",
    ]


def test_labels_from_several_rows_or_columns(tmp_path):
    lay_out(lay_out(tmp_path, VIDEOS), {"rows.csv": "video,label\na,x\na,y", "flags.csv": "video,x,y\na,1,1"})
    assert read(tmp_path / "rows.csv", merge_rows=True) == ["train run/a.mp4: x+y"]
    assert read(tmp_path / "flags.csv", label_columns=["x", "y"]) == ["train run/a.mp4: x+y"]


def test_a_training_list_brings_its_own_validation_list(tmp_path):
    lists = {"train1.txt": "run/a.mp4 run", "val1.txt": "sit/b c.mp4 sit", "val2.txt": "run/a.mp4 run"}
    assert read(lay_out(lay_out(tmp_path, VIDEOS), lists) / "train1.txt") == [BOTH[0], "val sit/b c.mp4: sit"]


def test_namesakes_stay_in_their_split(tmp_path):
    lists = {"train.txt": "1.mp4 a\n2.mp4 b", "val.txt": "1.mp4 b"}
    lay_out(lay_out(tmp_path, ["train/1.mp4", "val/1.mp4", "val/2.mp4"]), lists)
    assert read(tmp_path) == ["train train/1.mp4: a", "val val/1.mp4: b"]


def test_copies_and_clips_of_one_scene_form_groups(tmp_path):
    files = {"a/1.mp4": "same", "a/2.mp4": "same", "a/3.mp4": None}
    source = opened(
        lay_out(tmp_path, files | {f"a/v_A_g0{g}_c0{c}.avi": None for g, c in ("11", "12", "21")})
    )
    groups = source.splits(source.facts())["train"].groups()
    assert [groups.index(group) for group in groups] == [0, 0, 2, 3, 3, 5]


def test_a_group_column_adds_to_the_other_groups(tmp_path):
    rows = "video,label,start,subject\na,x,0,ann\na,y,5,bo\nb c,x,0,bo\nd,y,0,cy"
    source = opened(lay_out(lay_out(tmp_path, [*VIDEOS, "d.mp4"]), {"x.csv": rows}))
    groups = source.splits(source.facts())["train"].groups()
    assert [groups.index(group) for group in groups] == [0, 0, 0, 3]


def test_frame_folders_of_one_name_differ_in_their_stamps(tmp_path):
    sets = [lay_out(tmp_path / name, {"a/1/0.jpg": name, "a/2/0.jpg": name}) for name in ("old", "newer")]
    stamps = [stamp for path in sets for stamp in opened(path).splits({"classes": ["a"]})["train"].stamps]
    assert len(set(stamps)) == 4


@pytest.mark.parametrize(
    ("span", "greys"), [(Span(), [1, 2, 10, 11]), (Span(2, 10), [2, 10]), (Span(10, math.inf), [10, 11])]
)
def test_frames_are_taken_by_the_numbers_in_their_names(tmp_path, span, greys):
    for number in 1, 2, 10, 11:
        Image.new("L", (8 + number, 8), number).save(tmp_path / f"cam3_{number}.png")
    Image.new("L", (8, 8)).save(tmp_path / "flow_x_2.png")
    footage = open_footage(Clip(str(tmp_path), span))
    assert footage.read(list(range(footage.length)), (4, 4))[:, 0, 0, 0].tolist() == greys


def test_real_frame_folders(real_data):
    assert read(real_data / "action_frames")[1:3] == [
        "train jumping/0002 [frames 1 to 18]: jumping",
        "train running/0001 [frames 1 to 15]: running",
    ]
