"""Measures calibration, `unfamiliar`, the search for wrong labels, and tiles, each with the default start.

Usage: python -m benchmarks.trust SAMPLES [flowers] [ten] [planted] [mosaic] [--out DIR]

SAMPLES holds flowers, coco_tiny and bccd, as docs/results.md names them. Runs in DIR are used again.

The recorded mosaic, of 5,120 x 4,320 pixels, was scored with the default start's weights of step 225.
"""

import argparse
import json
import random
import shutil
import tempfile
import time
from pathlib import Path
from xml.etree import ElementTree

from PIL import Image

import zoo

PLANTED, FIRST = 20, 30
COLUMNS, WIDTH, HEIGHT = 8, 640, 480


def trained(run: Path, data: Path, **options: object) -> Path:
    if not (run / "model.safetensors").exists():
        zoo.finetune(data=data, out=run, **options)
    return run


def judged(run: Path, samples: Path) -> str:
    scores, predictor = zoo.evaluate(run, data=samples / "flowers", split="val")["metrics"], zoo.load(run)

    def share(folder: Path) -> float:
        records = predictor.predict(sorted(folder.rglob("*.jpg")))
        return sum(record["unfamiliar"] for record in records) / len(records)

    return (
        f"top1 {scores['top1']:.3f}, calibration error {scores['calibration_error']:.3f}, unfamiliar: "
        f"{share(samples / 'coco_tiny'):.1%} of coco_tiny and {share(samples / 'flowers/val'):.1%} of val"
    )


def flowers(samples: Path, out: Path) -> str:
    return judged(trained(out / "flowers", samples / "flowers"), samples)


def ten(samples: Path, out: Path) -> str:
    """The validation photos play no part in the run."""
    for folder in sorted((samples / "flowers/train").iterdir()):
        (own := out / "ten-data" / folder.name).mkdir(parents=True, exist_ok=True)
        for photo in random.Random(0).sample(sorted(folder.iterdir()), 10):
            shutil.copy(photo, own)
    return judged(trained(out / "ten", out / "ten-data"), samples)


def planted(samples: Path, out: Path) -> str:
    shutil.rmtree(data := out / "planted-data", ignore_errors=True)
    shutil.copytree(samples / "flowers", data, copy_function=shutil.copyfile)
    chance, folders, moved = random.Random(0), sorted((data / "train").iterdir()), set()
    for photo in chance.sample(sorted((data / "train").rglob("*.jpg")), PLANTED):
        photo.rename(chance.choice([each for each in folders if each != photo.parent]) / photo.name)
        moved.add(photo.name)
    run, started = trained(out / "planted", data), time.perf_counter()
    first = zoo.check_data(run, data)["suspects"][:FIRST]
    found = sum(Path(suspect["input"]).name in moved for suspect in first)
    return f"{found} of {PLANTED} among the first {FIRST}, in {time.perf_counter() - started:.0f} s"


def write_boxes(folder: Path, pictures: list[tuple[Image.Image, list]]) -> Path:
    folder.mkdir(exist_ok=True)
    classes, objects = sorted({name for _, boxes in pictures for name, _ in boxes}), []
    for number, (picture, boxes) in enumerate(pictures):
        picture.save(folder / f"{number}.png", compress_level=1)
        objects += [{"image_id": number, "category_id": classes.index(n), "bbox": box} for n, box in boxes]
    content = {
        "images": [{"id": number, "file_name": f"{number}.png"} for number in range(len(pictures))],
        "annotations": objects,
        "categories": [{"id": number, "name": name} for number, name in enumerate(classes)],
    }
    (folder / "annotations.json").write_text(json.dumps(content))
    return folder


def mosaic(samples: Path, out: Path) -> str:
    """Also the first test images at six times their size, where tiles are not called for."""
    bccd, run = samples / "bccd", trained(out / "bccd", samples / "bccd")
    names = (bccd / "ImageSets/Main/test.txt").read_text().split()
    sheet, boxes, enlarged = Image.new("RGB", (COLUMNS * WIDTH, -(-len(names) // COLUMNS) * HEIGHT)), [], []
    for at, name in enumerate(names):
        picture, own = Image.open(bccd / f"JPEGImages/{name}.jpg"), []
        sheet.paste(picture, (left := at % COLUMNS * WIDTH, top := at // COLUMNS * HEIGHT))
        for each in ElementTree.parse(bccd / f"Annotations/{name}.xml").iter("object"):
            x1, y1, x2, y2 = (int(each.findtext(f"bndbox/{key}")) for key in ("xmin", "ymin", "xmax", "ymax"))
            boxes.append((each.findtext("name"), [x1 + left, y1 + top, x2 - x1, y2 - y1]))
            own.append((each.findtext("name"), [6 * value for value in (x1, y1, x2 - x1, y2 - y1)]))
        enlarged += [(picture.resize((6 * WIDTH, 6 * HEIGHT)), own)] * (at < 4)
    whole, close = write_boxes(out / "mosaic", [(sheet, boxes)]), write_boxes(out / "enlarged", enlarged)

    def ap50(data: Path, **options: object) -> str:
        started = time.perf_counter()
        score = zoo.evaluate(run, data=data, **options)["metrics"]["ap50"]
        return f"{score:.3f} in {time.perf_counter() - started:.0f} s"

    return (
        f"AP50 singly {ap50(bccd, split='test')}; mosaic {ap50(whole)}, "
        f"with tile=0 {ap50(whole, tile=0)}; "
        f"enlarged {ap50(close)}, with tile=0 {ap50(close, tile=0)}"
    )


def main() -> None:
    cases = {case.__name__: case for case in (flowers, ten, planted, mosaic)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("samples", type=Path)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(cases))
    parser.add_argument("--out", type=Path, help="keeps the runs here")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        for name in arguments.cases or cases:
            print(f"{name}: {cases[name](arguments.samples, Path(arguments.out or scratch))}", flush=True)


if __name__ == "__main__":
    main()
