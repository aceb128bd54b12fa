import io
import random
import shutil
import stat
import tarfile
import zipfile
from concurrent.futures import ThreadPoolExecutor

import pytest
from striped_images import write_classes

from zoo import ZooError
from zoo.downloads import archives, is_archive, locate, unpack

NOISE = random.Random(0).randbytes(5000)


@pytest.fixture(autouse=True)
def _in_own_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("ZOO_CACHE", str(tmp_path / "cache"))


def write_tar(path, entries):
    """Entries are (name, bytes) for a file, and (name, type, target) for anything else."""
    with tarfile.open(path, "w:gz" if path.suffix == ".tgz" else "w") as tar:
        for name, *rest in entries:
            entry = tarfile.TarInfo(name)
            if len(rest) == 2:
                entry.type, entry.linkname = rest
                tar.addfile(entry)
            else:
                entry.size = len(rest[0])
                tar.addfile(entry, io.BytesIO(rest[0]))
    return path


def write_zip(path, entries):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as zipped:
        for name, *rest in entries:
            entry = zipfile.ZipInfo(name)
            entry.external_attr = stat.S_IFLNK << 16 if len(rest) == 2 else 0
            zipped.writestr(entry, rest[-1], zipfile.ZIP_DEFLATED)
    return path


def files_in(folder):
    return {str(p.relative_to(folder)): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


@pytest.mark.parametrize("form", ["zip", "tar", "gztar", "bztar", "xztar"])
def test_every_format_gives_the_files_back(tmp_path, form):
    source = tmp_path / "source"
    for name in ("blüten/rose.jpg", "empty", "a/b/c/" + "long" * 40):
        (source / name).parent.mkdir(parents=True, exist_ok=True)
        (source / name).write_bytes(NOISE * (name != "empty"))
    archive = shutil.make_archive(tmp_path / "data", form, source)
    assert is_archive(archive)
    assert files_in(unpack(archive)) == files_in(source)


@pytest.mark.parametrize(
    ("names", "found"),
    [
        (["pets/cat/1", "pets/dog/1", "__MACOSX/pets/._cat", ".DS_Store"], {"cat/1", "dog/1"}),
        (["data/pets/train/cat/1"], {"train/cat/1"}),
        (["cat/1", "dog/1"], {"cat/1", "dog/1"}),
        (["images/1", "labels.csv"], {"images/1", "labels.csv"}),
        (["pets\\cat\\1", "pets\\dog\\1"], {"cat/1", "dog/1"}),
    ],
)
def test_locate_steps_into_wrappers(tmp_path, names, found):
    assert set(files_in(locate(write_zip(tmp_path / "a.zip", [(name, b"x") for name in names])))) == found


def test_shards_checkpoints_and_folders_can_stay_as_they_are(tmp_path):
    shard = write_tar(tmp_path / "shard.tar", [("1.jpg", b"x")])
    checkpoint = write_zip(tmp_path / "net.pt", [("data.pkl", b"x")])
    (tmp_path / "folder.zip").mkdir()
    assert locate(shard, unpack_archives=False) == shard != locate(shard)
    assert locate(checkpoint) == checkpoint
    assert locate(tmp_path / "folder.zip") == tmp_path / "folder.zip"


def test_an_archive_is_unpacked_once_and_again_when_it_changes(tmp_path, monkeypatch):
    runs, run = [], archives._Extraction.run
    monkeypatch.setattr(archives._Extraction, "run", lambda self: runs.append(run(self)))
    archive = write_zip(tmp_path / "a.zip", [("a", b"old")])
    with ThreadPoolExecutor(4) as pool:
        assert len(set(pool.map(unpack, [archive] * 4))) == len(runs) == 1
    assert files_in(unpack(write_zip(archive, [("a", b"newer")]))) == {"a": b"newer"}


def test_links_inside_work_and_the_rest_is_reported(tmp_path, caplog):
    entries = [
        ("a/soft", tarfile.SYMTYPE, "../b/file"),
        ("b/file", b"old"),
        ("b/file", b"x"),
        ("hard", tarfile.LNKTYPE, "b/file"),
        ("pipe", tarfile.FIFOTYPE, ""),
    ]
    folder = unpack(write_tar(tmp_path / "a.tar", entries))
    assert files_in(folder) == dict.fromkeys(["a/soft", "b/file", "hard"], b"x")
    assert "left out: 1 (pipe)" in caplog.text
    assert "same name: 1 (b/file)" in caplog.text


ESCAPES = {
    "dots": [("a/../../../../../outside", b"x")],
    "absolute": [("{}/outside", b"x")],
    "windows": [("..\\outside", b"x")],
    "absolute link": [("link", tarfile.SYMTYPE, "{}"), ("link/outside", b"x")],
    "relative link": [("link", tarfile.SYMTYPE, "../../../.."), ("link/outside", b"x")],
    "chain": [("b", tarfile.SYMTYPE, "a/.."), ("a", tarfile.SYMTYPE, ".")],
    "link in a link": [("a", tarfile.SYMTYPE, "."), ("a/b", tarfile.SYMTYPE, "..")],
    "hard link": [("link", tarfile.LNKTYPE, "{}/outside")],
}


@pytest.mark.parametrize("name", ["a.tar", "a.zip"])
@pytest.mark.parametrize("escape", ESCAPES)
def test_nothing_leaves_the_folder(tmp_path, name, escape):
    (tmp_path / "outside").write_bytes(b"mine")
    entries = [[f.format(tmp_path) if isinstance(f, str) else f for f in entry] for entry in ESCAPES[escape]]
    archive = (write_zip if name == "a.zip" else write_tar)(tmp_path / name, entries)
    with pytest.raises(ZooError, match="leads outside"):
        unpack(archive)
    assert (tmp_path / "outside").read_bytes() == b"mine"
    assert not any(files_in(tmp_path / "cache").values())


@pytest.mark.parametrize("name", ["a.tar", "a.tgz", "a.zip"])
@pytest.mark.parametrize("kept", [0, 100, 5632, 5700, 8000])  # 5632 is exactly the tar's first member
def test_a_cut_archive_is_refused(tmp_path, name, kept):
    archive = (write_zip if name == "a.zip" else write_tar)(
        tmp_path / name, [("a", NOISE), ("b", NOISE[::-1])]
    )
    archive.write_bytes(archive.read_bytes()[:kept])
    with pytest.raises(ZooError, match=f"Cannot unpack .*{name}"):
        unpack(archive)


@pytest.mark.parametrize(("name", "at"), [("a.tar", 5640), ("a.tgz", 3000), ("a.zip", 3000)])
def test_a_flipped_bit_is_noticed(tmp_path, name, at):
    archive = (write_zip if name == "a.zip" else write_tar)(
        tmp_path / name, [("a", NOISE), ("b", NOISE[::-1])]
    )
    content = bytearray(archive.read_bytes())
    content[at] ^= 1
    archive.write_bytes(content)
    with pytest.raises(ZooError, match="damaged"):
        unpack(archive)


@pytest.mark.parametrize("name", ["a.tgz", "a.zip"])
@pytest.mark.parametrize("variable", ["ZOO_MAX_UNPACKED_BYTES", "ZOO_MAX_UNPACKED_RATIO"])
def test_size_limits_name_their_variable(tmp_path, monkeypatch, name, variable):
    monkeypatch.setattr(archives, "_ANY_RATIO_BYTES", 0)
    monkeypatch.setenv("ZOO_MAX_UNPACKED_RATIO", "1M")
    monkeypatch.setenv(variable, "100")
    archive = (write_zip if name == "a.zip" else write_tar)(tmp_path / name, [("zeros", bytes(10**6))])
    with pytest.raises(ZooError, match=variable):
        unpack(archive)
    monkeypatch.setenv(variable, "2M")
    assert (unpack(archive) / "zeros").stat().st_size == 10**6


def test_files_that_an_unpacked_folder_lost_come_back(tmp_path):
    write_tar(tmp_path / "data.tar", [("a/1.txt", b"one"), ("b/2.txt", b"two")])
    folder = unpack(tmp_path / "data.tar")
    shutil.rmtree(folder / "b")
    (folder / "notes.txt").write_text("mine")
    assert unpack(tmp_path / "data.tar") == folder
    assert (folder / "b/2.txt").read_bytes() == b"two" and (folder / "notes.txt").exists()


@pytest.mark.parametrize(
    ("member", "unpacked"), [("a.txt", True), ("net/data.pkl", False), ("[Content_Types].xml", False)]
)
def test_an_archive_is_known_by_its_content(tmp_path, member, unpacked):
    with zipfile.ZipFile(tmp_path / "download.php", "w") as zipped:
        zipped.writestr(member, "content")
    assert locate(tmp_path / "download.php").is_dir() == unpacked


def test_a_damaged_archive_of_the_user_s_stays(tmp_path):
    (tmp_path / "data.zip").write_bytes(NOISE)
    with pytest.raises(ZooError, match="Cannot unpack"):
        locate(tmp_path / "data.zip")
    assert (tmp_path / "data.zip").exists()


def test_data_in_an_archive_with_no_suffix_is_read(cli, tmp_path):
    data = write_classes(tmp_path / "data", ["red", "blue"], train=3, val=1)
    shutil.move(shutil.make_archive(tmp_path / "packed", "zip", data), "download")
    assert (
        cli("data", "check", "resnet18", "--data", "download", "--json").json["splits"]["val"]["samples"] == 2
    )
