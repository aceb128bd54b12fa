import json
import math
import os
import threading

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from zoo import SampleError, ZooError, limits

READERS = {
    "json": (limits.read_json, '{"name": "café"}'),
    "toml": (limits.read_toml, 'other = 1\r\nname = "café"\r\n'),
    "xml": (lambda path: limits.read_xml(path).attrib, '\n<?xml version="1.0"?><a name="café"/>'),
}


@pytest.fixture
def file(tmp_path):
    def write(content):
        (tmp_path / "input").write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / "input"

    return write


def test_a_200_megapixel_photo_passes_and_a_larger_limit_can_be_set(monkeypatch):
    limits.check_pixels(16_320, 12_240, "photo.jpg")
    with pytest.raises(SampleError, match=r"map.png has 50,000 x 50,000 pixels.*ZOO_MAX_PIXELS"):
        limits.check_pixels(50_000, 50_000, "map.png")
    monkeypatch.setenv("ZOO_MAX_PIXELS", "2.5G")
    limits.check_pixels(50_000, 50_000, "map.png")


@pytest.mark.parametrize("text", ["8000000", "8_000_000", "8e6", "8M", "8 MB", "0.008g"])
def test_spellings_of_a_limit(monkeypatch, text):
    monkeypatch.setenv("ZOO_MAX_PIXELS", text)
    assert limits.PIXELS.value == 8_000_000


@pytest.mark.parametrize("text", ["many", "0", "-1", "nan", "1,5"])
def test_a_limit_that_is_no_number_is_refused(monkeypatch, text):
    monkeypatch.setenv("ZOO_MAX_PIXELS", text)
    with pytest.raises(ZooError, match="ZOO_MAX_PIXELS is"):
        limits.check_pixels(1, 1, "dot.png")


@pytest.mark.parametrize(("kind", "size"), [("config", 17 * 10**6), ("annotation", 5 * 10**9)])
def test_a_file_past_the_limit_is_refused_unread(file, kind, size):
    path = file("")
    os.truncate(path, size)
    with pytest.raises(ZooError, match=f"{size:,} bytes.*ZOO_MAX_{kind.upper()}_BYTES"):
        limits.read_text(path, kind)


def test_a_pipe_is_read_up_to_the_limit(tmp_path, monkeypatch):
    def read_pipe():
        threading.Thread(target=(tmp_path / "pipe").write_text, args=("epochs = 3",)).start()
        return limits.read_toml(tmp_path / "pipe")

    os.mkfifo(tmp_path / "pipe")
    assert read_pipe() == {"epochs": 3}
    monkeypatch.setenv("ZOO_MAX_CONFIG_BYTES", "5")
    with pytest.raises(ZooError, match="ZOO_MAX_CONFIG_BYTES"):
        read_pipe()


@pytest.mark.parametrize("form", READERS)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32", "cp1252"])
def test_usual_encodings(file, caplog, form, encoding):
    read, text = READERS[form]
    assert read(file(text.encode(encoding)))["name"] == "café"
    assert ("Windows-1252" in caplog.text) == (encoding == "cp1252")


def test_xml_follows_its_declared_encoding(file):
    assert limits.read_xml(file('<?xml version="1.0" encoding="GBK"?><a>猫</a>'.encode("gbk"))).text == "猫"


@pytest.mark.parametrize(
    ("form", "content", "message"),
    [
        ("json", '{\n"a": 1,\n}', "line 3"),
        ("json", "", "empty"),
        ("json", "1" * 10_000, "cannot be read as JSON"),
        ("json", '"é\n'.encode() + b'\xe9"', "line 2"),
        ("toml", "a = 1\nb = oops", "line 2"),
        ("toml", b"PK\x03\x04\x00\x00", "not a text file"),
        ("xml", '\n<?xml version="1.0"?>\n<a></b>', "line 3"),
        ("xml", "", "not valid XML"),
        ("xml", '<?xml version="1.0" encoding="runes"?><a/>', "runes"),
        ("xml", '<!DOCTYPE a [<!ENTITY b "ha"><!ENTITY c "&b;&b;">]><a>&c;</a>', "entities"),
        ("xml", '<!DOCTYPE a [<!ENTITY b "ha">]><a>&b;</a>'.encode("utf-16"), "entities"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_mistakes_name_the_file_and_the_place(file, form, content, message):
    with pytest.raises(ZooError, match=f"input.*{message}"):
        READERS[form][0](file(content))


DEEP = {
    "json arrays": lambda n: "[" * n + "]" * n,
    "json objects": lambda n: '{"a":' * n + "1" + "}" * n,
    "toml arrays": lambda n: "a = " + "[" * (n - 1) + "]" * (n - 1),
    "toml keys": lambda n: ".".join("a" * n) + " = 1",
    "toml tables": lambda n: "[" + ".".join(['"a"'] * (n - 1)) + "]",
    "xml elements": lambda n: "<a>" * n + "</a>" * n,
}


@pytest.mark.parametrize("shape", DEEP)
def test_nesting_is_limited_alike_in_every_format(file, monkeypatch, shape):
    read = READERS[shape.split()[0]][0]
    assert read(file(DEEP[shape](64))) is not None
    for depth in (200_000, 65):
        with pytest.raises(ZooError, match="ZOO_MAX_NESTING"):
            read(file(DEEP[shape](depth)))
    monkeypatch.setenv("ZOO_MAX_NESTING", "65")
    assert read(file(DEEP[shape](65))) is not None


def depth_of(value):
    if not isinstance(value, list | dict):
        return 0
    return 1 + max(map(depth_of, value.values() if isinstance(value, dict) else value), default=0)


TRICKY = st.text('[]{}"\\é', max_size=6)


@settings(derandomize=True, max_examples=100, deadline=None, database=None)
@given(st.recursive(TRICKY, lambda x: st.lists(x) | st.dictionaries(TRICKY, x), max_leaves=6))
def test_brackets_inside_json_strings_do_not_count(value):
    for _ in range(64 - depth_of(value)):
        value = [value]
    assert limits.parse_json(json.dumps(value), "text") == value
    with pytest.raises(ZooError, match="nested too deeply"):
        limits.parse_json(json.dumps([value]), "text")


def test_json_as_python_writes_it_may_hold_nan():
    assert math.isnan(limits.parse_json("[NaN]", "text")[0])


def test_a_value_that_contains_itself_is_refused():
    loop = []
    loop += [loop, loop]
    with pytest.raises(ZooError, match="options is nested too deeply"):
        limits.check_nesting(loop, "options")
