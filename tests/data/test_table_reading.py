import csv
import io

import openpyxl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from zoo import ZooError
from zoo.tables import read_lines, read_table

CLEAN = "image,label\na.jpg,crème\nb.jpg,3\nc.jpg,dog\n"
ROWS = [["a.jpg", "crème"], ["b.jpg", "3"], ["c.jpg", "dog"]]
SAVED = {
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "cp1252": CLEAN.encode("cp1252"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "semicolons": CLEAN.replace(",", ";"),
    "bars": CLEAN.replace(",", " | "),
    "sep line": "sep=;\n" + CLEAN.replace(",", ";"),
    "padded sep line": '"sep=;";\n' + CLEAN.replace(",", ";"),
    "header case": CLEAN.replace("image,label", " IMAGE ,Label"),
    "blank rows": "\n" + CLEAN.replace("\n", "\n\n,\n  \n"),
    "title": "Labels\n\n" + CLEAN,
    "title with commas": "Pets, 2024, final\nBy:,me\n" + CLEAN,
    "padded title": "Pets;;\n" + CLEAN.replace(",", ";").replace("\n", ";\n"),
    "floats": CLEAN.replace("3", "3.0"),
    "decimal commas": CLEAN.replace(",", ";").replace("3", "3,0"),
    "quotes": '"image", "label"\n"a.jpg", "crème" \n"b.jpg","3"\n"c.jpg","dog"',
    "joined files": CLEAN.replace("c.jpg", "\ufeffimage,label\nc.jpg"),
}


def table_of(folder, content, **options):
    (folder / "t.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_table(folder / "t.csv", **{"expected": ["image", "label"], **options})


def workbook(path, **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return book


@pytest.mark.parametrize("form", SAVED)
def test_a_table_as_people_save_it_reads_as_the_clean_one(tmp_path, form):
    table = table_of(tmp_path, SAVED[form])
    assert (table.find("image"), table.find("label")) == (0, 1)
    assert [cells for _, cells in table] == ROWS


def test_lines_are_numbered_as_an_editor_shows_them(tmp_path):
    table = table_of(tmp_path, 'sep=,\nTitle\n\nimage,label\na,"two\nlines"\n\nb,c\n')
    assert (table.titles, table.header_line) == ([(2, ["Title"])], 4)
    assert list(table) == [(5, ["a", "two\nlines"]), (8, ["b", "c"])]


def test_an_unknown_header_is_found_below_a_title_and_a_missing_one_costs_no_row(tmp_path):
    assert table_of(tmp_path, "Title\n,Datei,Art\n0,a,x\n1,b,y\n").columns == ["", "Datei", "Art"]
    table = table_of(tmp_path, "Title\na.jpg,x;y\nb.jpg,y;z\n", is_data=lambda cells: ".jpg" in cells[0])
    assert (table.columns, table.require("2")) == (["1", "2"], 1)
    assert [cells for _, cells in table] == [["a.jpg", "x;y"], ["b.jpg", "y;z"]]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.replace("3", '"3'), "line 3: a cell opens with"),
        (CLEAN.replace("dog", '"dog'), "line 4: a cell opens with"),
        (CLEAN.replace("3", '"3').replace("dog", '"dog"'), "line 3: a cell opens with"),
        (CLEAN.replace("dog", "dog,big"), "line 4: this row has 3 cells"),
        (CLEAN.encode() + b"d.jpg,\xe9\n", "line 5: this is not utf-8"),
        ("image,Label,LABEL\na,b,c\n", "line 1: two columns are 'label'"),
        ("image,kind\na,b\n", "no column 'label'. Its columns are image, kind"),
        (" \n,,\n", "is empty"),
        (b"PK\x03\x04 cut short", "Cannot read the spreadsheet"),
    ],
)
def test_a_faulty_table_gets_its_line_and_cause(tmp_path, content, message):
    with pytest.raises(ZooError, match=rf"(?=.*t\.csv).*{message}"):
        table = table_of(tmp_path, content)
        table.require("label")
        list(table)


@settings(derandomize=True, max_examples=60, deadline=None)
@given(
    rows=st.lists(
        st.lists(st.text('aé ,;|\t"\n', max_size=5).map("x{}x".format), min_size=2, max_size=2), max_size=5
    ),
    delimiter=st.sampled_from(",;\t|"),
)
def test_what_the_csv_module_writes_is_read_back(tmp_path_factory, rows, delimiter):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter).writerows([["image", "label"], *rows])
    assert [cells for _, cells in table_of(tmp_path_factory.getbasetemp(), text.getvalue())] == rows


def test_a_spreadsheet_gives_its_table_sheet_as_text(tmp_path):
    rows = [["Pets"], [], ["Image", "Label"], [1001, 3.0], [2.5, None], ["c.jpg", True]]
    book = workbook(tmp_path / "t.xlsx", Notes=[["Read", "me"]], Data=[[None, *row] for row in rows])
    book["Data"].merge_cells("C4:C5")
    book.save(tmp_path / "t.xlsx")
    table = read_table(tmp_path / "t.xlsx", expected=["image", "label"])
    assert list(table) == [(4, ["1001", "3"]), (5, ["2.5", "3"]), (6, ["c.jpg", "True"])]
    assert table.other_sheets == ["Notes"]
    assert read_table(tmp_path / "t.xlsx", sheet="notes").columns == ["Read", "me"]
    with pytest.raises(ZooError, match="no sheet 'Date'"):
        read_table(tmp_path / "t.xlsx", sheet="Date")


def test_a_spreadsheet_that_unpacks_past_the_limit_is_refused(tmp_path, monkeypatch):
    workbook(tmp_path / "t.xlsx", Data=[["x" * 30_000]])
    monkeypatch.setenv("ZOO_MAX_ANNOTATION_BYTES", "20k")
    with pytest.raises(ZooError, match=r"unpacks to .*ZOO_MAX_ANNOTATION_BYTES"):
        read_table(tmp_path / "t.xlsx")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_line_files_keep_their_numbers(tmp_path, encoding, end):
    (tmp_path / "a.txt").write_bytes(end.join(["é 1 ", "", '  "b\f2']).encode(encoding))
    assert read_lines(tmp_path / "a.txt") == [(1, "é 1"), (3, '"b\f2')]
