import csv
import re
from pathlib import Path

import numpy as np
import pytest

from zoo.tables import read_table, write_table

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize("text", ["=1+1", "+1", "-1", "@SUM(A1)", " =1+1", "\t1", "\r=1", "\uff1d1+1"])
def test_what_a_spreadsheet_would_run_stays_text(tmp_path, text):
    with write_table(tmp_path / "t.csv", [text], [[text]]).open(encoding="utf-8-sig", newline="") as file:
        assert list(csv.reader(file)) == [[f"'{text}"]] * 2


def test_other_cells_come_back_as_they_were(tmp_path):
    names = ["<script>", 'a "b", c', "x;=1+1", "two\nlines", "猫"]
    path = write_table(
        tmp_path / "t.csv", ["name", "score", "note"], [(n, np.float32(-0.5), None) for n in names]
    )
    assert [cells for _, cells in read_table(path, expected=["name"])] == [[n, "-0.5", ""] for n in names]
    assert '"x;=1+1",-0.5' in path.read_text("utf-8")  # quoted, for spreadsheets that split at semicolons


def test_no_other_code_writes_csv():
    folders = [ROOT / "zoo", ROOT / "trainer", *ROOT.glob("plugins/*/zoo_*")]
    files = [file for folder in folders for file in folder.rglob("*.py")]
    writers = [
        f"{file.parent.name}/{file.name}"
        for file in files
        if re.search(r"csv\.(Dict)?[wW]riter|to_csv", file.read_text("utf-8"))
    ]
    assert writers == ["tables/writing.py"]
