"""Outlines as labels, against pycocotools and against a mask that GDAL drew."""

import json

import numpy as np
import pytest
import rasterio
import tifffile
from PIL import Image
from pycocotools import mask as coco_masks
from rasterio.warp import transform_geom

import zoo
from zoo_segmentation.data import POLYGONS
from zoo_segmentation.data.polygons import Polygons
from zoo_segmentation.sample import IGNORED
from zoo_segmentation.transforms import whole

WIDTH, HEIGHT = 80, 60
SHAPES = {"pond": [[10, 8], [70, 12], [60, 50], [14, 44]], "boat": [[30, 20], [45, 22], [38, 35]]}
PLACE = rasterio.Affine(2, 0, 500_000, 0, -2, 4_000_000)  # in EPSG:32616


def read(path, **options):
    """The classes, the first mask, and the notes."""
    assert Polygons.recognises(path)
    source = Polygons(path, POLYGONS.options(val_fraction=0, **options))
    facts = source.facts()
    mask = whole(source.splits(facts)["train"].samples[0])[1].numpy()
    return facts["classes"], mask, "\n".join(source.notes())


def runs_of(ring):
    return coco_masks.frPyObjects([np.ravel(ring).tolist()], HEIGHT, WIDTH)[0]


EXPECTED = np.where(
    coco_masks.decode(runs_of(SHAPES["boat"])), 1, 2 * coco_masks.decode(runs_of(SHAPES["pond"]))
)


def write_coco(folder, outline=lambda ring: [np.ravel(ring).tolist()]):
    annotations = [
        {"id": at, "image_id": 1, "category_id": at, "segmentation": outline(ring), "bbox": [30, 20, 15, 15]}
        for at, ring in enumerate(SHAPES.values())
    ]
    content = {
        "images": [{"id": 1, "file_name": "lake.png", "width": WIDTH, "height": HEIGHT}],
        "categories": [{"id": at, "name": name} for at, name in enumerate(SHAPES)],
        "annotations": annotations[::-1],
    }
    (folder / "labels.json").write_text(json.dumps(content))


def write_run_lengths(folder):
    def outline(ring):
        runs = runs_of(ring)
        return [np.ravel(ring).tolist()] if len(ring) == 3 else runs | {"counts": runs["counts"].decode()}

    write_coco(folder, outline)


def write_labelme(folder, shapes=None, width=WIDTH):
    shapes = shapes or [{"label": name, "points": ring} for name, ring in SHAPES.items()]
    content = {"shapes": shapes, "imagePath": "..\\old.png", "imageWidth": width, "imageHeight": HEIGHT}
    (folder / "lake.json").write_text(json.dumps(content))


def write_yolo(folder):
    shares = (np.ravel(np.divide(ring, (WIDTH, HEIGHT))) for ring in SHAPES.values())
    (folder / "lake.txt").write_text(
        "\n".join(" ".join(map(str, [at, *own])) for at, own in enumerate(shares))
    )
    (folder / "classes.txt").write_text("\n".join(SHAPES))


def write_geojson(folder, crs="EPSG:4326", stated=None, shift=0):
    (folder / "lake.png").unlink()
    with rasterio.open(
        folder / "lake.tif", "w", "GTiff", WIDTH, HEIGHT, 1, "EPSG:32616", PLACE, "uint8"
    ) as file:
        file.write(np.full((1, HEIGHT, WIDTH), 9, np.uint8))
    features = []
    for name, ring in SHAPES.items():
        polygon = {"type": "Polygon", "coordinates": [[PLACE @ (x + shift, y) for x, y in [*ring, ring[0]]]]}
        geometry = transform_geom("EPSG:32616", crs, polygon)
        features.append({"type": "Feature", "properties": {"Class": name}, "geometry": geometry})
    content = {"type": "FeatureCollection", "features": features}
    content |= {"crs": {"type": "name", "properties": {"name": stated}}} if stated else {}
    (folder / "outlines.geojson").write_text(json.dumps(content))


@pytest.fixture
def folder(tmp_path):
    Image.new("RGB", (WIDTH, HEIGHT)).save(tmp_path / "lake.png")
    return tmp_path


@pytest.mark.parametrize(
    "write",
    [
        *(write_coco, write_run_lengths, write_labelme, write_yolo, write_geojson),
        lambda folder: write_geojson(folder, "EPSG:3857", "urn:ogc:def:crs:EPSG::3857"),
        lambda folder: write_geojson(folder, stated="urn:ogc:def:crs:OGC:1.3:CRS84"),
        lambda folder: write_geojson(folder, "EPSG:32616"),
        lambda folder: write_coco(folder, lambda ring: [np.ravel(ring).astype(str).tolist()]),
    ],
)
def test_each_format_gives_the_mask_of_pycocotools(folder, write):
    write(folder)
    classes, mask, _ = read(folder)
    assert classes == ["background", "boat", "pond"] and (mask != EXPECTED).mean() < 0.005


def test_real_footprints_give_the_published_mask(real_data):
    data = real_data / "satellite/buildings"
    source = Polygons(data / "footprints.geojson", POLYGONS.options(val_fraction=0))
    samples = source.splits(source.facts())["train"].samples
    drawn = sum(int((whole(samples[at])[1] == 1).sum()) for at in range(len(samples)))
    assert drawn == pytest.approx((tifffile.imread(data / "masks/sample.tif") > 0).sum(), rel=0.002)


def test_an_object_with_only_a_box_does_not_become_background(folder):
    write_coco(folder, lambda ring: [] if len(ring) == 3 else [[0, 0, 9, 0, 9, 9]])
    _, mask, notes = read(folder)
    assert (mask[20:35, 30:45] == IGNORED).all() and "no outline" in notes


def test_labelme_s_circles_rectangles_and_points(folder):
    kinds = {"circle": [[20, 20], [20, 30]], "rectangle": [[70, 50], [50, 40]], "point": [[5, 5]]}
    write_labelme(folder, [{"label": kind, "shape_type": kind, "points": own} for kind, own in kinds.items()])
    classes, mask, notes = read(folder)
    assert (mask == classes.index("circle")).sum() == pytest.approx(np.pi * 100, rel=0.03)
    assert (mask == classes.index("rectangle")).sum() == 200 and "points and lines" in notes


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda folder: write_geojson(folder, shift=5000), "lies on an image"),
        (lambda folder: write_geojson(folder, stated="/etc/system.prj"), "unknown CRS"),
        (lambda folder: write_labelme(folder, width=2 * WIDTH), "160 x 60"),
        (lambda folder: write_coco(folder, lambda ring: [[1, 2, 3, 4, 5, 6, 7]]), "not pairs"),
    ],
)
def test_outlines_that_cannot_be_placed_are_refused(folder, write, message):
    write(folder)
    with pytest.raises(zoo.ZooError, match=message):
        read(folder)
