"""The records of the data sources, and their options.

Their kind is `masked-rasters`. Its facts are `classes`, `bands` and `dates`, and a raw sample follows the
protocol `Area` in `zoo_segmentation.sample`.
"""

from typing import Annotated, Literal

import msgspec

from zoo import Data, DataOptions, about


class ImageMaskOptions(DataOptions, frozen=True):
    dates: Annotated[int, about("Dates that are stacked in one file, a date's bands together.", ge=1)] = 1
    bands: Annotated[
        list[Annotated[int, msgspec.Meta(ge=1)]], about("The bands to use, counted from 1; empty is all.")
    ] = []
    nodata: Annotated[
        float | Literal["auto", "none"], about("The value of empty pixels. auto is what each file states.")
    ] = "auto"
    ignore: Annotated[
        list[int | str] | Literal["auto"],
        about("Mask values, colours or class names that do not count. auto is 255 and a mask's no-data."),
    ] = "auto"
    val_fraction: float = 0.2  # the model's; with 0, no scene is cut up to hold a part out
    resize: bool | Literal["auto"] = False  # the model's; an image that it takes whole is never cut up


class PolygonOptions(ImageMaskOptions, frozen=True):
    class_property: Annotated[
        str, about("The property of a GeoJSON feature that names its class; none makes one class a file.")
    ] = ""


IMAGE_MASKS = Data(
    "image-masks",
    "Folders images/ and masks/ with files of the same names: GeoTIFF, PNG or JPEG, of any size.",
    "zoo_segmentation.data.source:ImageMasks",
    api=1,
    kind="masked-rasters",
    options=ImageMaskOptions,
    priority=1,
)
POLYGONS = Data(
    "polygons",
    "Images with outlines: COCO JSON, LabelMe JSON, YOLO text files, or GeoJSON in any CRS.",
    "zoo_segmentation.data.polygons:Polygons",
    api=1,
    kind="masked-rasters",
    options=PolygonOptions,
)
