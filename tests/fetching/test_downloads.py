import base64
import json
import random
import re
import subprocess
import sys
import time
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from flaky_server import FlakyServer

from zoo import ZooError
from zoo.downloads import fetch, is_url, locate, transfer

CONTENT = random.Random(0).randbytes(100_000)
FETCH = """
import logging, sys, zoo.downloads
logging.basicConfig(level="INFO", format="%(message)s")
print(zoo.downloads.fetch(sys.argv[1]))
"""


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.setenv("ZOO_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.delenv("ZOO_OFFLINE", raising=False)
    monkeypatch.setattr(transfer, "RETRY_SECONDS", (0, 0, 0))
    with FlakyServer(CONTENT) as running:
        yield running


def start_fetching(url):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen([sys.executable, "-c", FETCH, url], **pipes)


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_eight_processes_fetch_a_file_once(server):
    server.faults = ["stall"]
    processes = [start_fetching(f"{server.url()}#sha256={server.sha256}") for _ in range(8)]
    first_words = sorted(process.stderr.readline().split()[0] for process in processes)
    server.released.set()
    (path,) = {process.communicate()[0].strip() for process in processes}
    assert first_words == ["Downloading"] + ["Waiting"] * 7
    assert Path(path).read_bytes() == CONTENT
    assert len(server.requests) == 1


def test_a_waiter_continues_the_file_of_a_killed_downloader(server, tmp_path):
    server.faults = ["stall"]
    downloader = start_fetching(server.url())
    wait_until(lambda: any(part.stat().st_size == 10_000 for part in tmp_path.rglob(".partial")))
    with ThreadPoolExecutor() as pool:
        waiter = pool.submit(fetch, server.url())
        downloader.kill()
        downloader.communicate()
        assert waiter.result().read_bytes() == CONTENT
    assert server.ranges == [None, "bytes=10000-"]


def test_a_waiter_gives_up_on_a_stuck_downloader_but_not_on_a_slow_one(server, monkeypatch):
    monkeypatch.setenv("ZOO_DOWNLOAD_WAIT", "1")
    server.faults = ["trickle", "stall"]
    with ThreadPoolExecutor() as pool:
        pool.submit(fetch, server.url("slow"))
        server.stalled.wait(60)
        assert fetch(server.url("slow")).read_bytes() == CONTENT
        server.stalled.clear()
        pool.submit(fetch, server.url("stuck"))
        server.stalled.wait(60)
        with pytest.raises(ZooError, match=r"no progress for 1 s.*ZOO_DOWNLOAD_WAIT"):
            fetch(server.url("stuck"))
        server.released.set()
    assert len(server.requests) == 2


@pytest.mark.parametrize("header", ["ETag", "Last-Modified"])
def test_cut_connections_continue_for_as_long_as_they_gain(server, header):
    server.version_header, server.faults = header, ["cut"] * 6
    assert fetch(server.url()).read_bytes() == CONTENT
    assert server.ranges == [None, *(f"bytes={n}0000-" for n in range(1, 7))]


@pytest.mark.parametrize(
    ("header", "honours"),
    [("ETag", {"Range", "If-Range"}), ("ETag", {"Range"}), ("ETag", set()), ("", {"Range"})],
)
def test_two_versions_of_a_file_are_never_spliced(server, header, honours):
    server.version_header, server.honours, server.faults = header, honours, ["change"]
    assert fetch(server.url()).read_bytes() == CONTENT[::-1]


def test_a_damaged_older_part_is_fetched_again(server):
    server.faults = ["garble"]
    assert fetch(server.url(), sha256=server.sha256).read_bytes() == CONTENT
    assert server.ranges == [None, "bytes=10000-", None]


def test_a_server_that_always_cuts_ends_in_an_error(server):
    server.honours, server.faults = set(), ["cut"] * 50
    with pytest.raises(ZooError, match="ended after 10,000 of 100,000 bytes"):
        fetch(server.url())
    assert len(server.requests) == 4


def test_a_silent_connection_is_given_up_and_continued(server, monkeypatch):
    monkeypatch.setattr(transfer, "SILENCE_SECONDS", 0.5)
    server.faults = ["stall"]
    assert fetch(server.url()).read_bytes() == CONTENT


def test_passing_errors_are_retried_and_others_are_not(server):
    server.faults = [503, 429, 302, None, 404]
    assert fetch(server.url()).read_bytes() == CONTENT
    with pytest.raises(ZooError, match="404 Not Found"):
        fetch(server.url("absent.bin"))
    assert len(server.requests) == 5


def test_a_wrong_checksum_names_both_and_keeps_nothing(server, tmp_path):
    with pytest.raises(ZooError, match=f"{server.sha256}, not {'0' * 64}"):
        fetch(server.url(), sha256="0" * 64)
    assert not any(file.stat().st_size for file in tmp_path.rglob("*") if file.is_file())


def test_a_cached_file_needs_no_server_until_it_is_damaged(server):
    path = fetch(server.url(), sha256=server.sha256.upper())
    assert fetch(f"{server.url()}#sha256={server.sha256}") == path
    assert len(server.requests) == 1
    path.write_bytes(b"damaged")
    assert fetch(server.url(), sha256=server.sha256).read_bytes() == CONTENT


@pytest.mark.parametrize("how", ["variable", "no server"])
@pytest.mark.parametrize("checked", [True, False])
def test_offline_says_where_to_put_the_file_and_that_works(server, monkeypatch, how, checked):
    if how == "variable":
        monkeypatch.setenv("ZOO_OFFLINE", "1")
    else:
        server.shutdown()
        server.server_close()
    sha256 = server.sha256 if checked else ""
    with pytest.raises(ZooError, match=re.escape(server.url())) as refusal:
        fetch(server.url(), sha256=sha256)
    place = Path(str(refusal.value).rpartition("put it at ")[2])
    place.write_bytes(CONTENT)
    assert fetch(server.url(), sha256=sha256) == place
    assert not server.requests


@pytest.mark.parametrize(
    ("content", "message"), [(b"\n<!DOCTYPE html><p>Sign in", "web page"), (b"", "empty")]
)
def test_what_is_not_the_file_is_not_cached(server, content, message):
    server.content = content
    with pytest.raises(ZooError, match=message):
        fetch(server.url())
    server.content = CONTENT
    assert fetch(server.url()).read_bytes() == CONTENT


def test_secrets_reach_the_server_but_not_messages_or_redirects(server):
    server.faults = [302, 403]
    with pytest.raises(ZooError) as refusal:
        fetch(server.url("net.bin?token=hush").replace("//", "//ada:hush@"))
    assert "hush" not in str(refusal.value)
    sent = [headers["Authorization"] for headers in server.requests]
    assert sent == [f"Basic {base64.b64encode(b'ada:hush').decode()}", None]


@pytest.mark.parametrize("name", ["", "my blüten.pt", "..%2F..%2Fup", ".lock", "%2e%2e", "x" * 300 + ".pt"])
def test_odd_names_stay_in_the_cache(server, tmp_path, name):
    path = fetch(server.url(name))
    assert path.resolve().parents[2] == tmp_path / "cache"
    assert path.read_bytes() == CONTENT


@pytest.mark.parametrize(
    ("url", "message"),
    [("s3://bucket/net.pt", "http or https"), ("{}#sha256=abc", "64 hexadecimal"), ("{}#md5=abc", "sha256=")],
)
def test_what_cannot_be_fetched_or_checked_is_refused(server, url, message):
    assert is_url(url.format(server.url()))
    with pytest.raises(ZooError, match=message):
        fetch(url.format(server.url()))
    assert not server.requests


def test_a_full_disk_is_named_and_not_retried(server, monkeypatch):
    def full(*_, **__):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(Path, "write_text", full)
    with pytest.raises(ZooError, match=r"No space left.*ZOO_CACHE"):
        fetch(server.url())
    assert len(server.requests) == 1


def test_data_comes_by_url_and_by_registry_name(server, tmp_path, monkeypatch):
    with zipfile.ZipFile(tmp_path / "pets.zip", "w") as zipped:
        zipped.writestr("pets/labels.csv", "cat")
    server.content = (tmp_path / "pets.zip").read_bytes()
    entry = {"name": "pets", "url": server.url("p.zip"), "sha256": server.sha256, "licence": "", "source": ""}
    (tmp_path / "team.json").write_text(json.dumps({"format_version": 1, "datasets": [entry]}))
    monkeypatch.setenv("ZOO_REGISTRIES", str(tmp_path / "team.json"))
    monkeypatch.chdir(tmp_path)
    for place in ("pets", server.url("download?id=7"), (tmp_path / "pets.zip").as_uri()):
        assert (locate(place) / "labels.csv").read_text() == "cat"
    with pytest.raises(ZooError, match=r"no file or folder 'pats.zip'.*Did you mean pets.zip"):
        locate("pats.zip")
    Path("pets").mkdir()
    assert locate("pets") == Path("pets")


@pytest.mark.parametrize(
    "bad", [b'{"error": "quota"}', b"<?xml version='1.0'?><Error/>", b"PK\x03\x04 cut short"]
)
def test_a_download_that_proves_bad_is_fetched_again(server, tmp_path, bad):
    server.content = bad
    with pytest.raises(ZooError, match=r"gave a message|not kept"):
        locate(server.url("data.zip"))
    with zipfile.ZipFile(tmp_path / "good.zip", "w") as zipped:
        zipped.writestr("a.txt", "right")
    server.content = (tmp_path / "good.zip").read_bytes()
    assert (locate(server.url("data.zip")) / "a.txt").read_text() == "right"
