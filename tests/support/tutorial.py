"""Follows docs/tutorial.md as a reader would, with the `zoo` command of any environment.

    python tests/support/tutorial.py VENV/bin/zoo [--photos CLASS_FOLDERS] [--offline] [--work DIR]

The commands are the page's own, but for `pip`, which the caller has run, and the server's port, which is a
free one. They run outside the checkout and without PYTHONPATH. This file needs only Python and curl.
"""

import argparse
import json
import os
import random
import re
import shlex
import shutil
import signal
import subprocess
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

PAGE = Path(__file__).parents[2] / "docs/tutorial.md"
ADDRESS = "http://127.0.0.1:8000"
PHOTOS_A_CLASS = 10


def commands(offline):
    """The lines of the `sh` blocks. The block marked `# offline` stands in for the one before it."""
    blocks = []
    for block in re.findall(r"```sh\n(.*?)```", PAGE.read_text("utf-8"), re.DOTALL):
        if not block.startswith("# offline\n"):
            blocks.append(block)
        elif offline:
            blocks[-1] = block
    return [line for line in "".join(blocks).splitlines() if not line.startswith(("#", "pip "))]


def lay_out(work, photos=None):
    """Fill `photos` and `new` from two class folders, or with made-up pictures. Returns photo.jpg's class."""
    (work / "new").mkdir(parents=True)
    names = (
        sorted(each.name for each in photos.iterdir() if each.is_dir())[-2:] if photos else ["green", "red"]
    )
    for name, new in zip(names, ["other.jpg", "photo.jpg"], strict=True):
        (work / "photos" / name).mkdir(parents=True)
        targets = [work / "new" / new, *(work / f"photos/{name}/{n:03}.jpg" for n in range(PHOTOS_A_CLASS))]
        for target, file in zip(targets, _pictures(photos, name), strict=False):
            target.write_bytes(file)
    return names[-1]


def _pictures(photos, name):
    if photos:
        yield from (file.read_bytes() for file in sorted((photos / name).glob("*.jpg")))
        return
    noise, lift = random.Random(name), {"red": (128, 0, 0), "green": (0, 128, 0)}[name]
    while True:  # PPM needs no library to write, and zoo reads a picture by its content
        yield b"P6 32 32 255\n" + bytes(noise.randrange(128) + lift[n % 3] for n in range(32 * 32 * 3))


def follow(zoo, work, offline=False, environment=None):
    """Run each command in `work`, where `zoo` is the words that start zoo. Returns their outputs by line."""
    variables = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    variables |= {"no_proxy": "127.0.0.1", "NO_PROXY": "127.0.0.1", **(environment or {})}
    if offline:
        variables |= {"ZOO_OFFLINE": "1", "HF_HUB_OFFLINE": "1", "HF_HOME": str(work / "empty")}
    outputs, address = {}, "http://127.0.0.1:0"  # no port until a server has started
    with ExitStack() as servers:
        for line in commands(offline):
            program, *words = shlex.split(line.replace(ADDRESS, address))
            command = [*zoo, *words] if program == "zoo" else [program, *words]
            if words[0] == "serve":
                address = servers.enter_context(_serving(command, work, variables))
                continue
            done = subprocess.run(command, cwd=work, env=variables, capture_output=True, text=True)
            assert done.returncode == 0, f"{line}\n{done.stdout}{done.stderr}"
            outputs[line] = done.stdout
    return outputs


@contextmanager
def _serving(command, work, variables):
    log = work / "serve.log"
    with log.open("w") as file:
        server = subprocess.Popen([*command, "--port", "0"], cwd=work, env=variables, stderr=file)
    try:
        end = time.monotonic() + 300
        while not (port := re.search(r":(\d+)/predict", log.read_text())):
            assert server.poll() is None and time.monotonic() < end, log.read_text()
            time.sleep(0.1)
        yield f"http://127.0.0.1:{port[1]}"
    finally:
        server.send_signal(signal.SIGTERM)
        server.wait(120)


def check(work, outputs):
    """Hold the outputs to what the page says of them. Returns the class that photo.jpg is given."""

    def output_of(start):
        return next(text for line, text in outputs.items() if line.startswith(start))

    (served,) = json.loads(output_of("curl"))
    assert 0 < served["score"] <= 1
    assert "top1" in output_of("zoo eval")
    for command in "zoo predict runs/photos", "zoo predict photos.onnx":
        label = re.search(r"photo\.jpg\s+(\S+)", output_of(command))[1]
        assert label == served["label"] or served["score"] < 0.51  # rounding may decide a near tie
    assert "photo.jpg" in (work / "labelled/labels.csv").read_text()
    assert (work / "runs/photos/report.html").is_file()
    return served["label"]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("zoo", help="the zoo command to use")
    parser.add_argument("--photos", type=Path, help="class folders of JPEGs; by default made-up pictures")
    parser.add_argument("--offline", action="store_true", help="take the route that downloads nothing")
    parser.add_argument("--work", type=Path, help="a new folder to work in; by default a temporary one")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = (given.work or Path(scratch)).absolute()
        truth = lay_out(folder, given.photos)
        said = follow([os.path.abspath(shutil.which(given.zoo) or given.zoo)], folder, given.offline)
        print(*(f"$ {line}\n{text}" for line, text in said.items()), sep="\n")
        print(f"The tutorial works. photo.jpg is {truth}, and the model says {check(folder, said)}.")
