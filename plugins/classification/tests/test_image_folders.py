import gc
import pickle
import subprocess
import sys
import unicodedata
from collections import Counter

import numpy as np
import pytest
from labelled_images import RECORDS, png, read, source_class, write_files

from zoo import ZooError
from zoo.images import read_image
from zoo_classification.data.folders import ImageFolders

IDS = ["n01440764", "n01443537", "n02119789"]
FLAT = [f"val/ILSVRC2012_val_{number:08}.JPEG" for number in (1, 2, 3)]
FLAT_LABELS = dict(zip(FLAT, (IDS[2], IDS[0], IDS[1]), strict=True))
DEVKIT_ORDER = [IDS[1], IDS[2], IDS[0]]


@pytest.mark.parametrize(
    "names",
    [("train", "val", "test"), ("Training", "Validation", "Testing"), ("seg_train", "valid", "test set")],
)
def test_splits_are_found_under_their_usual_names_inside_a_wrapper(tmp_path, names):
    write_files(tmp_path / "pets", *(f"{split}/{label}/1.JPG" for split in names for label in ("cat", "dog")))
    assert read(tmp_path).labels == {
        split: {f"{name}/cat/1.JPG": "cat", f"{name}/dog/1.JPG": "dog"}
        for split, name in zip(("train", "val", "test"), names, strict=True)
    }


def test_class_folders_alone_are_one_split_as_torchvision_reads_it(tmp_path):
    from torchvision.datasets import ImageFolder

    write_files(tmp_path, "bus/1.png", "Car/2.png", "Car/old/3.png", "train/4.png", "船/5.png")
    found, reference = read(tmp_path), ImageFolder(tmp_path)
    assert found.facts == {"classes": reference.classes, "multi_label": False, "image_side": 8}
    [train] = found.splits.values()
    assert list(train.samples) == list(zip(train.files, train.labels, strict=True)) == reference.samples


def test_class_folders_may_lie_in_the_one_folder_that_has_images(tmp_path):
    found = read(write_files(tmp_path, "images/a/1.png", "images/b/1.png", about_json="{}"))
    assert found.labels == {"train": {"a/1.png": "a", "b/1.png": "b"}}
    assert "about.json" in found.notes


def test_a_class_absent_from_val_shifts_no_label(tmp_path):
    write_files(tmp_path, "train/a/1.png", "train/b/1.png", "train/c/1.png", "val/c/1.png")
    assert list(read(tmp_path).splits["val"].labels) == [2]


def test_a_class_that_train_lacks_is_an_error(tmp_path):
    write_files(tmp_path, "train/cat/1.png", "train/dog/1.png", "val/Dog/1.png")
    with pytest.raises(ZooError, match=r"val split .* its train split lacks: Dog\. Did you mean dog"):
        read(tmp_path)


def test_accents_match_however_they_are_stored(tmp_path):
    write_files(tmp_path, "train/é/1.png", "train/a/1.png", unicodedata.normalize("NFD", "val/é/1.png"))
    assert list(read(tmp_path).labels["val"].values()) == ["é"]


def test_labels_follow_the_models_names_or_ids(tmp_path):
    write_files(tmp_path, f"{IDS[0]}/1.png", "fox/1.png")
    facts = {"classes": ["fox", "crane", "crane"], "class_ids": IDS[::-1]}
    assert list(read(tmp_path, facts).splits["train"].labels) == [0, 2]
    write_files(tmp_path, "crane/1.png")
    with pytest.raises(ZooError, match="the model lacks: crane"):
        read(tmp_path, facts)


def test_what_is_hidden_is_no_class_and_everything_left_out_is_counted(tmp_path):
    kept = ["train/a/1.png", "train/b/1.png"]
    left = ["train/.ipynb_checkpoints/1.png", "train/a/._1.png", "train/2.png", "x.png", "more/1.png"]
    write_files(tmp_path, *kept, *left, "test/unknown/1.png", train__c__notes_txt="", credits_csv="who,what")
    found = read(tmp_path)
    assert found.labels == {"train": dict(zip(kept, "ab", strict=True))}
    for name in (
        "train/.ipynb_checkpoints",
        *left[1:],
        "test/unknown/1.png",
        "(train/c)",
        "notes.txt",
        "credits.csv",
    ):
        assert name in found.notes


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["1.png", "2.png"], "no class folders"),
        (["train/1.png", "test/2.png"], "train has no class folders"),
        (["train/a/1.png", "train/b/1.png", "val/1.png"], "val_labels=FILE"),
        (["cat/1.png"], "only the class cat"),
        (["train/a/1.png", "bus/b/1.png", "car/c/1.png"], "is a split or a class"),
    ],
)
def test_a_layout_that_cannot_train_says_why(tmp_path, names, message):
    with pytest.raises(ZooError, match=message):
        read(write_files(tmp_path, *names))


def test_heic_without_its_extra_stops_before_training(tmp_path, monkeypatch):
    write_files(tmp_path, *(f"{label}/{number}.png" for label in "ab" for number in range(60)))
    (tmp_path / "a/0z.HEIC").write_bytes(b"\0\0\0\x18ftypheic\0\0\0\0mif1heic")
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    with pytest.raises(ZooError, match="`heic` extra"):
        read(tmp_path)


def test_copies_and_the_frames_of_a_clip_are_grouped(tmp_path):
    frames = [f"run/clip{clip}/img_{frame}.png" for clip in range(5) for frame in range(3)]
    write_files(tmp_path, *frames, "sit/a1.png", "sit/a2.png")
    (tmp_path / "sit/copy.png").write_bytes((tmp_path / "sit/a1.png").read_bytes())
    groups = read(tmp_path).splits["train"].groups()
    assert [groups.index(group) for group in groups] == [*np.repeat([0, 3, 6, 9, 12], 3), 15, 16, 15]


def test_a_class_that_is_all_one_picture_can_still_be_split_between_its_copies(tmp_path):
    write_files(tmp_path, "other/1.png")
    (tmp_path / "same").mkdir()
    for number, width in enumerate([10, 10, 11, 12, 13, 14]):
        (tmp_path / f"same/{number}.png").write_bytes(png(99, (width, 8)))
    groups = read(tmp_path).splits["train"].groups()
    assert [groups.index(group) for group in groups] == [0, 1, 1, 3, 4, 5, 6]


def imagenet(folder, **texts):
    return write_files(folder, *(f"train/{name}/1.JPEG" for name in IDS), *FLAT, **texts)


@pytest.mark.parametrize(
    "texts",
    [
        {"val_txt": "".join(f"{name[4:]} {IDS.index(label)}\r\n" for name, label in FLAT_LABELS.items())},
        {"val_csv": "Label;File\n" + "".join(f"{label};{name}\n" for name, label in FLAT_LABELS.items())},
        {
            "val__val_annotations_txt": "".join(
                f"{n[4:]}\t{label}\t0\t1\t2\t3\n" for n, label in FLAT_LABELS.items()
            )
        },
        {"imagenet_2012_validation_synset_labels_txt": "\n".join([*FLAT_LABELS.values(), IDS[0]])},
        {
            "LOC_val_solution_csv": "ImageId,PredictionString,Remarks\n"
            + "".join(
                f"{name[4:-5]},{label} 1 2 3 4 {label} 5 6 7 8\n" for name, label in FLAT_LABELS.items()
            )
        },
    ],
)
def test_the_flat_validation_folder_is_labelled_by_its_usual_files(tmp_path, texts):
    found = read(imagenet(tmp_path, **texts))
    assert (found.source, found.labels["val"], found.notes) == ("image-folders", FLAT_LABELS, "")


@pytest.mark.parametrize("order_file", ["map_clsloc.txt", "meta.mat", "compressed meta.mat", None])
def test_the_development_kits_numbers_are_never_taken_for_sorted_order(tmp_path, order_file):
    imagenet(tmp_path, ILSVRC2012_devkit_t12__data__ILSVRC2012_validation_ground_truth_txt="2\n3\n1\n")
    kit = tmp_path / "ILSVRC2012_devkit_t12/data"
    if order_file is None:
        with pytest.raises(ZooError, match=r"own order.*meta\.mat"):
            read(tmp_path)
        return
    if order_file.endswith(".mat"):
        rows = [(number, name, "words") for number, name in enumerate(DEVKIT_ORDER, 1)]
        synsets = np.array(rows, [("ILSVRC2012_ID", "O"), ("WNID", "O"), ("words", "O")])
        save = pytest.importorskip("scipy.io").savemat
        save(kit / "meta.mat", {"synsets": synsets}, do_compression="compressed" in order_file)
    else:
        (kit / order_file).write_text("".join(f"{name} {at} x\n" for at, name in enumerate(DEVKIT_ORDER, 1)))
    assert read(tmp_path).labels["val"] == FLAT_LABELS


def test_the_flat_folder_alone_is_scored_against_the_models_classes(tmp_path):
    write_files(tmp_path, *FLAT, val_txt=f"{FLAT[0]} 2\n{FLAT[2]} 0\ngone.JPEG 1\n")
    found = read(tmp_path / "val", {"classes": ["tench", "goldfish", "fox"]})
    assert found.labels == {"val": {FLAT[0][4:]: "fox", FLAT[2][4:]: "tench"}}
    assert FLAT[1][4:] in found.notes and "val.txt:3" in found.notes


@pytest.mark.parametrize("record", RECORDS, ids=lambda record: record.name)
def test_each_source_reads_its_own_sample_into_buffers_that_workers_share(tmp_path, record):
    found = read(source_class(record).sample(tmp_path))
    assert (found.source, found.notes) == (record.name, "")
    assert Counter(found.labels["train"].values()) == {"checks": 16, "rings": 16, "stripes": 16}
    samples = pickle.loads(pickle.dumps(found.splits["train"].samples))
    brightest = [np.asarray(read_image(image)).mean(axis=(0, 1)).argmax() for image, _ in samples]
    assert brightest == [label for _, label in samples]
    held = [samples]
    for item in held:
        held += [inner for inner in gc.get_referents(item) if not isinstance(inner, type)]
    assert max(len(item) for item in held if isinstance(item, list | dict | tuple | set)) < 16


def test_the_demo_is_a_balanced_sample_of_distinct_images(tmp_path):
    found = read(ImageFolders.demo(tmp_path))
    assert found.facts["image_side"] == 28
    assert [set(Counter(labels.values()).values()) for labels in found.labels.values()] == [{200}, {50}]
    assert len({path.read_bytes() for path in tmp_path.rglob("*.png")}) == 2500


def test_the_records_import_nothing_heavy():
    code = "import sys, zoo_classification.data; print({'torch', 'numpy', 'PIL'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_classes_may_all_hold_the_word_of_one_split(tmp_path):
    write_files(tmp_path, "negative_test/1.png", "positive_test/2.png")
    assert read(tmp_path).facts["classes"] == ["negative_test", "positive_test"]
