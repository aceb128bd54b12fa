import gzip
import io
import json
import tarfile

import openpyxl
import pytest
from labelled_images import png, read, write_files

from zoo import SampleError, ZooError
from zoo.images import read_image
from zoo_classification.data.shards import ImageShards

NAMES = ["img/001.jpg", "img/002.jpg", "img/é 3.jpg"]
EXPECTED = {"train": dict(zip(NAMES, ["cat", "big dog", "cat"], strict=True))}
ROWS = "img/001.jpg,cat\nimg/002.jpg,big dog\nimg/é 3.jpg,cat\n"
TABLE = "image,label\n" + ROWS
LIST = ROWS.replace(",", " ")


def labelled(*cells, header="image,label"):
    return header + "\n" + "".join(f"{name},{cell}\n" for name, cell in zip(NAMES, cells, strict=True))


def saved(text):
    return {
        "clean": text,
        "windows": text.replace("/", "\\").replace("\n", "\r\n").encode("utf-8-sig"),
        "utf-16": text.replace(",", "\t").encode("utf-16"),
        "cp1252": text.replace(",", ";").encode("cp1252"),
        "title and blanks": "My pets\n\n" + text.replace("\n", "\n\n"),
        "other case": text.replace("img/", "IMG/")
        .replace("jpg", "JPG")
        .replace("image,label", "File Name,CLASS"),
        "other machine": text.replace("img/", "C:\\Users\\me\\img\\"),
        "dot": text.replace("img/", "./img/"),
        "no folder": text.replace("img/", ""),
    }


@pytest.mark.parametrize("form", saved(""))
@pytest.mark.parametrize("whole_folder", [True, False])
@pytest.mark.parametrize(
    ("name", "text"), [("labels_csv", TABLE), ("labels_csv", ROWS), ("train_txt", LIST), ("train_txt", ROWS)]
)
def test_rows_as_people_save_them_read_as_the_clean_ones(tmp_path, name, text, form, whole_folder):
    write_files(tmp_path, *NAMES, **{name: saved(text)[form]})
    assert read(tmp_path if whole_folder else tmp_path / name.replace("_", ".")).labels == EXPECTED


def test_a_spreadsheets_numbers_find_their_files_and_classes(tmp_path):
    book = openpyxl.Workbook()
    for row in (["Herd"], ["Nr", "Weight", "Breed"], [1, 7.5, 10.0], [2.0, 8, 9], ["Total", 15.5]):
        book.active.append(row)
    book.save(write_files(tmp_path, *NAMES[:2]) / "herd.xlsx")
    with pytest.raises(ZooError, match=r"line 2: none of the columns Nr, Weight, Breed .*image_column"):
        read(tmp_path)
    with pytest.raises(ZooError, match="label_column=NAME"):
        read(tmp_path, image_column="nr")
    found = read(tmp_path, image_column="nr", label_column="3")
    assert (found.facts["classes"], list(found.splits["train"].labels)) == (["9", "10"], [1, 0])


def test_every_unmatched_row_and_image_is_counted(tmp_path):
    extra = "gone.jpg,cat\nother/001.jpg,dog\nimg/001.jpg,cat\nimg/4.jpg,\nimg/5.jpg,#N/A\n"
    write_files(
        tmp_path, *NAMES, "img/4.jpg", "img/5.jpg", "img/6.jpg", labels_csv=TABLE + extra, notes_md=""
    )
    found = read(tmp_path)
    assert found.labels == EXPECTED
    assert "not found, ignored: 2 (labels.csv:5 gone.jpg, labels.csv:6 other/001.jpg)" in found.notes
    for note in ("labels.csv:7", "labels.csv:8", "labels.csv:9", "img/6.jpg", "(notes.md)"):
        assert note in found.notes


@pytest.mark.parametrize(
    ("texts", "message"),
    [
        ({"a_csv": TABLE + "img/001.jpg,dog\n"}, "line 5: img/001.jpg is dog here, but cat on line 2"),
        ({"a_csv": labelled('"cat', 'dog"', "cat")}, "line 2: an open quote"),
        (
            {"a_csv": labelled("a,train", "b,trian", "a,val", header="image,label,split")},
            "line 3: the split is",
        ),
        (
            {"a_csv": labelled("1,0", "0,-1", "0,1", header="image,a,b")},
            "line 3: the class column b holds '-1'",
        ),
        ({"a_csv": TABLE.replace("jpg", "png")}, "line 3: .*image_root"),
        ({"a_csv": TABLE, "b_csv": TABLE}, "could each hold the labels"),
        (
            {"a_csv": TABLE.replace("img/", ""), "more__001_jpg": png()},
            "line 2: '001.jpg' could be img/001.jpg",
        ),
        ({"train_txt": LIST.replace("big dog", "0 1 0")}, "line 2: '0 1 0' is more than one label"),
        ({"train_txt": LIST, "val_txt": "img/001.jpg bird"}, "its train split lacks: bird"),
    ],
)
def test_faulty_rows_get_their_line_and_cause(tmp_path, texts, message):
    with pytest.raises(ZooError, match=message):
        read(write_files(tmp_path, *NAMES, **texts))


@pytest.mark.parametrize(
    "texts",
    [
        {"labels_csv": labelled("a,Training", "b,train", "b,VALID", header="path,label,set")},
        {"labels_csv": labelled("a,False", "b,False", "b,True", header="fname,label,is_valid")},
        {
            "train_csv": f"id,kind\n{NAMES[0]},a\n{NAMES[1]},b",
            "val_csv": f"id,kind\n{NAMES[2]},b",
            "test_csv": "id\n9",
        },
        {
            "meta__train_txt": f"{NAMES[0]} 1\n{NAMES[1]} 2",
            "meta__val_txt": f"{NAMES[2]} 2",
            "classes_txt": "a\nb",
        },
        {"train_txt": f"{NAMES[0]} 7\n{NAMES[1]} 3", "dev_lst": f"{NAMES[2]} 3.0", "classes_txt": "3 b\n7 a"},
    ],
)
def test_splits_come_from_a_column_or_from_the_files_names(tmp_path, texts):
    found = read(write_files(tmp_path, *NAMES, **texts))
    assert found.labels == {"train": {NAMES[0]: "a", NAMES[1]: "b"}, "val": {NAMES[2]: "b"}}


@pytest.mark.parametrize("form", ["{}_csv", "{}__metadata_csv"])
def test_a_bare_name_stays_in_its_splits_folder(tmp_path, form):
    texts = {form.format(split): "image,label\n1.png,a\n2.png,b" for split in ("train", "val")}
    found = read(write_files(tmp_path, "train/1.png", "train/2.png", "val/1.png", **texts))
    assert found.labels == {"train": {"train/1.png": "a", "train/2.png": "b"}, "val": {"val/1.png": "a"}}


def test_a_list_of_bare_paths_takes_labels_from_the_folders(tmp_path):
    write_files(tmp_path, "images/pie/1.jpg", "images/soup/2.jpg", meta__train_txt="pie/1\nsoup/2\n")
    assert read(tmp_path).labels == {"train": {"images/pie/1.jpg": "pie", "images/soup/2.jpg": "soup"}}


def test_the_name_of_the_datas_own_folder_is_no_split(tmp_path):
    assert read(write_files(tmp_path / "dev", *NAMES, labels_csv=TABLE)).labels == EXPECTED


def test_an_unrelated_table_does_not_hide_the_lists(tmp_path):
    found = read(write_files(tmp_path, *NAMES, train_txt=LIST, results_csv="epoch,loss\n1,0.5"))
    assert found.labels == EXPECTED and "results.csv" in found.notes


def test_images_may_lie_elsewhere(tmp_path):
    write_files(tmp_path / "photos", *NAMES)
    write_files(tmp_path / "sheets", a_csv=TABLE, b_csv=TABLE.replace("img/", f"{tmp_path}/photos/img/"))
    assert read(tmp_path / "sheets/a.csv", image_root="../photos").labels == EXPECTED
    assert list(read(tmp_path / "sheets/b.csv").splits["train"].files) == [
        f"{tmp_path}/photos/{n}" for n in NAMES
    ]


def test_a_group_column_and_copies_both_tie_samples_together(tmp_path):
    table = (
        labelled("a,p1", "b,p1", "a,", header="image,label,Patient ID") + "x.jpg,a,\ny.jpg,a,p2\nz.jpg,a,p2\n"
    )
    write_files(tmp_path, *NAMES, "x.jpg", "y.jpg", labels_csv=table, z_jpg=png(0))
    groups = read(tmp_path).splits["train"].groups()
    assert [groups.index(group) for group in groups] == [0, 0, 2, 3, 0, 0]


@pytest.mark.parametrize(
    ("table", "options"),
    [
        (labelled("a;b", "b", ""), {}),
        (labelled('"b, a"', "b", ""), {"label_separator": ","}),
        (labelled("a b", "b", "", header="image,tags"), {"label_separator": "space"}),
        (labelled("\"['a', 'b']\"", "['b']", "[]"), {}),
        (labelled("1,1", "0,1.0", "0,0", header="image,a,b"), {}),
        (labelled("x,yes,1", ",TRUE,0", ",no,1", header="image,a,b,blurred"), {"label_columns": ["a", "b"]}),
        (labelled("a", "b", "") + f"{NAMES[0]},b\n", {"merge_rows": True}),
    ],
)
def test_several_labels_an_image(tmp_path, table, options):
    found = read(write_files(tmp_path, *NAMES, labels_csv=table), **options)
    assert found.facts["multi_label"]
    assert list(found.labels["train"].values()) == [["a", "b"], ["b"], []]
    assert len(set(found.splits["train"].stamps)) == 3
    with pytest.raises(ZooError, match="the model predicts one"):
        read(tmp_path, {"classes": ["a", "b"]}, **options)


@pytest.mark.parametrize(
    ("table", "classes", "multi_label"),
    [
        (labelled("1,0", "0,1", "0,1", header="image,a,b"), ["a", "b"], False),
        (labelled('"tench, Tinca"', '"shark, white"', "ray"), ["ray", "shark, white", "tench, Tinca"], False),
        (labelled("red fox", "red", "fox"), ["fox", "red", "red fox"], False),
        (labelled("haze road", "road", "haze", header="image,tags"), ["haze", "road"], True),
        (labelled('"a,b"', "b", '"a,b"') + "img/4.jpg,a\n", ["a", "b"], True),
    ],
)
def test_a_separator_is_assumed_only_where_its_pieces_are_labels(tmp_path, table, classes, multi_label):
    facts = read(write_files(tmp_path, *NAMES, "img/4.jpg", labels_csv=table)).facts
    assert (facts["classes"], facts["multi_label"]) == (classes, multi_label)


def shard(path, members):
    with tarfile.open(path, "w") as archive:
        for name, data in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return path


def test_shards_give_labelled_images_and_name_a_damaged_one(tmp_path):
    members = {
        "1.png": png(9),
        "1.cls": b"1\n",
        "2.jpg": b"junk",
        "2.cls": b"0",
        "3.png": png(),
        "4.cls": b"0",
    }
    shard(tmp_path / "pets-train-00.tar", members)
    shard(tmp_path / "pets-validation-00.tar", {"1.png": png(), "1.cls": b"0"})
    found = read(write_files(tmp_path, classes_txt="cat\ndog\n"))
    assert [list(labels.values()) for labels in found.labels.values()] == [["dog", "cat"], ["cat"]]
    assert "label, ignored: 1 (pets-train-00.tar/3)" in found.notes and "00.tar/4" in found.notes
    assert read_image(found.splits["train"].samples[0][0]).getpixel((0, 0)) == (9, 9, 9)
    with pytest.raises(SampleError, match=r"2\.jpg in .*pets-train-00\.tar"):
        read_image(found.splits["train"].samples[1][0])


def test_pictures_of_one_size_in_a_shard_are_told_apart(tmp_path):
    members = {"a.png": png(), "a.cls": b"0", "b.png": png(), "b.cls": b"1"}
    assert len(set(read(shard(tmp_path / "s.tar", members)).splits["train"].stamps)) == 2


def test_a_shards_label_may_be_a_json_field(tmp_path):
    fields = [{"label": "a", "seen": ["x", "y"]}, {"label": "b", "seen": []}]
    members = {f"{at}.json": json.dumps(value).encode() for at, value in enumerate(fields)}
    path = shard(tmp_path / "s.tar", {"0.png": png(), "1.png": png(), **members})
    assert list(read(path).labels["train"].values()) == ["a", "b"]
    assert list(read(path, label_key="seen").labels["train"].values()) == [["x", "y"], []]


def test_a_compressed_shard_is_refused_but_an_archive_of_folders_is_no_shard(tmp_path):
    assert not ImageShards.recognises(shard(tmp_path / "folders.tar", {"a/1.png": png(), "b/1.png": png()}))
    plain = shard(tmp_path / "s.tar", {"1.png": png(), "1.cls": b"0"})
    (tmp_path / "s.tar.gz").write_bytes(gzip.compress(plain.read_bytes()))
    with pytest.raises(ZooError, match=r"compressed.*read by offset"):
        read(tmp_path / "s.tar.gz")
