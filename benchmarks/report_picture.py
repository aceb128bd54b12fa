"""Remake docs/report.png from the built-in sample, and print the run's results. It needs Chromium.

Usage: python benchmarks/report_picture.py WORK [FLAG...]
The run goes to WORK/runs/demo, and the flags go to `zoo train`.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from PIL import Image

ROOT = Path(__file__).resolve().parents[1]
CACHE = "runs/demo-cache"
PAGE_WIDTH, COLUMN_HEIGHT, PICTURE_WIDTH = 1280, 840, 1800


def shown(work: Path, *arguments: str) -> str:
    """The command and its results, without its progress."""
    environment = os.environ | {"HF_HUB_OFFLINE": "1", "ZOO_CACHE": CACHE}
    command = [sys.executable, "-m", "zoo", *arguments]
    done = subprocess.run(command, cwd=work, env=environment, stdout=subprocess.PIPE, text=True, check=True)
    return f"$ zoo {' '.join(arguments)}\n{done.stdout.strip()}\n"


def screenshot(page: Path, hidden: str) -> Image.Image:
    """The top of the page, without the parts that the CSS selector `hidden` names."""
    browser = shutil.which("chromium") or shutil.which("chromium-browser") or sys.exit("Install Chromium.")
    flags = ["--headless", "--disable-gpu", "--no-first-run", "--disable-sync", "--hide-scrollbars"]
    flags += ["--disable-quic", "--disable-background-networking", "--disable-component-update"]
    flags += ["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
    with tempfile.TemporaryDirectory() as scratch:
        part, picture = Path(scratch, "part.html"), Path(scratch, "part.png")
        html = page.read_text("utf-8").replace("</style>", f"{hidden} {{ display: none }}</style>")
        part.write_text(html, "utf-8")
        flags += [f"--user-data-dir={scratch}/profile", f"--window-size={PAGE_WIDTH},{2 * COLUMN_HEIGHT}"]
        subprocess.run(
            [browser, *flags, f"--screenshot={picture}", part.as_uri()], capture_output=True, check=True
        )
        return Image.open(picture).convert("RGB").crop((0, 0, PAGE_WIDTH, COLUMN_HEIGHT))


def main(work: Path, flags: list[str]) -> None:
    work.mkdir(parents=True, exist_ok=True)
    output = shown(work, "train", "resnet50", "--out", "runs/demo", *flags)
    for name in "bag", "sneaker":
        shutil.copy(next(work.glob(f"{CACHE}/demo/*/val/{name}/000.png")), work / f"{name}.png")
    output += "\n" + shown(work, "predict", "runs/demo", "bag.png", "sneaker.png")
    print(output)

    sheet = Image.new("RGB", (2 * PAGE_WIDTH, COLUMN_HEIGHT))
    for column, hidden in enumerate(["#details", "header, #result, #validation, #training"]):
        sheet.paste(screenshot(work / "runs/demo/report.html", hidden), (column * PAGE_WIDTH, 0))
    sheet.thumbnail((PICTURE_WIDTH, PICTURE_WIDTH), Image.Resampling.LANCZOS)
    sheet.quantize(256, Image.Quantize.MAXCOVERAGE, kmeans=1).save(ROOT / "docs/report.png", optimize=True)


if __name__ == "__main__":
    if len(sys.argv) < 2 or sys.argv[1].startswith("-"):
        sys.exit(__doc__)
    main(Path(sys.argv[1]).resolve(), sys.argv[2:])
