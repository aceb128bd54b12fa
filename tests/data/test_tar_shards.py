import gzip
import io
import lzma
import multiprocessing
import os
import tarfile

import pytest

from zoo import SampleError, ZooError
from zoo.shards import Shards


def write_shard(path, members, form=tarfile.PAX_FORMAT):
    with tarfile.open(path, "w", format=form) as archive:
        for name, data in members:
            member = tarfile.TarInfo(name)
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return path


def numbered(path, numbers):
    members = [
        (f"{n}.{suffix}", b"%d" % n * size) for n in numbers for suffix, size in (("jpg", 700), ("cls", 1))
    ]
    return write_shard(path, members)


@pytest.mark.parametrize("form", [tarfile.PAX_FORMAT, tarfile.GNU_FORMAT])
def test_members_that_share_a_name_are_one_sample(tmp_path, form):
    long = "v1.2/" + "ü" * 120
    members = [("./a.JPG", b"A" * 99), (f"{long}.seg.png", b"\xff"), ("._a.JPG", b"junk"), ("a.cls", b"")]
    shards = Shards([write_shard(tmp_path / "s.tar", members, form)])
    assert list(shards.keys) == ["a", long]
    assert [shards[0], shards[1]] == [{"jpg": b"A" * 99, "cls": b""}, {"seg.png": b"\xff"}]
    with pytest.raises(SampleError, match=r"no a\.seg\.png in .*s\.tar"):
        shards.read(0, "seg.png")


def test_a_hard_link_reads_as_its_file(tmp_path):
    (tmp_path / "a.jpg").write_bytes(b"A" * 99)
    (tmp_path / "b.jpg").hardlink_to(tmp_path / "a.jpg")
    with tarfile.open(tmp_path / "s.tar", "w") as archive:
        for name in ("a.jpg", "b.jpg"):
            archive.add(tmp_path / name, name)
    assert Shards([tmp_path / "s.tar"])[1] == {"jpg": b"A" * 99}


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_processes_read_any_sample_of_any_shard(tmp_path):
    parts = [range(20), [], range(20, 50)]
    shards = Shards([numbered(tmp_path / f"{at}.tar", part) for at, part in enumerate(parts)])
    order = [number * 7 % 50 for number in range(50)]
    assert shards[-1]["cls"] == b"49"
    with multiprocessing.get_context("fork").Pool(2) as pool:
        assert pool.map(shards.__getitem__, order) == [
            {"jpg": b"%d" % n * 700, "cls": b"%d" % n} for n in order
        ]


def test_a_shard_is_indexed_once_and_again_when_it_or_its_index_changes(tmp_path, monkeypatch):
    monkeypatch.setenv("ZOO_CACHE", str(tmp_path / "cache"))
    path = numbered(tmp_path / "s.tar", range(3))
    first = Shards([path])
    with monkeypatch.context() as patch:
        patch.setattr(tarfile, "open", None)
        assert Shards([path])[2] == first[2]
    [index] = (tmp_path / "cache/shards").iterdir()
    index.write_bytes(index.read_bytes()[:-3])
    assert len(Shards([path])) == 3
    numbered(path, range(30))
    assert len(Shards([path])) == 30
    with pytest.raises(ZooError, match="changed while it was in use"):
        first[0]


def test_shards_work_without_a_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("ZOO_CACHE", str(numbered(tmp_path / "s.tar", range(3))))
    assert len(Shards([tmp_path / "s.tar"])) == 3


@pytest.mark.parametrize("length", [0, 100, 700, 1536, 2560, 2600])
def test_a_shard_cut_anywhere_is_refused(tmp_path, length):
    path = numbered(tmp_path / "s.tar", range(3))
    path.write_bytes(path.read_bytes()[:length])
    with pytest.raises(ZooError, match=r"Cannot read the shard .*s\.tar"):
        Shards([path])


def test_a_name_used_twice_is_refused(tmp_path):
    with pytest.raises(ZooError, match=r"1\.jpg twice"):
        Shards([numbered(tmp_path / "s.tar", [1, 1])])


@pytest.mark.parametrize(("compress", "program"), [(gzip.compress, "gzip"), (lzma.compress, "xz")])
def test_a_compressed_shard_is_refused_with_the_reason(tmp_path, compress, program):
    path = numbered(tmp_path / "s.tar", range(3))
    path.write_bytes(compress(path.read_bytes()))
    with pytest.raises(ZooError, match=f"compressed.*read by offset.*{program} -d"):
        Shards([path])


def test_streams_are_refused_with_the_reason(tmp_path):
    os.mkfifo(tmp_path / "fifo.tar")
    for stream in ("-", "pipe:cat s.tar", tmp_path / "fifo.tar"):
        with pytest.raises(ZooError, match=r"is a stream.*read by offset"):
            Shards([stream])
