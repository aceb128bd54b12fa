"""Trains the segmenters' `quick` recipes on folders of images and masks, and prints a table of scores.

Usage: python benchmarks/segmentation.py FOLDER... [--models unet msfcn-3d] [--set KEY=VALUE]

Scores are on held-out regions that share no pixel with training, and which also pick the best of five
validations. The recorded scenes are these:

- Buildings: 900 x 900 pixels of one 16-bit band, with 43 houses: `sample_geotiff.tif` of CosmiQ Works'
  solaris 0.4.0, and that package's `geotiff_labels.geojson` rasterised on its grid. Its `sample_fp_mask.tif`
  has the same size, but shows another place.
- Clouds: 384 x 384 pixels of four 8-bit bands: a Landsat 8 patch of 38-Cloud, labelled by Sorour Mohajerani
  et al., stacked from its JPEG previews.
"""

import argparse
import tempfile
import time
from pathlib import Path

import zoo
from zoo.base.allocator import keep_freed_memory

MODELS = {"unet": {}, "msfcn": {}, "msfcn-3d": {"variant": "3d"}, "macunet": {}}
SCORES = ("miou", "miou_majority", "accuracy", "kappa")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--set", action="append", default=[], dest="settings")
    parser.add_argument("--out", type=Path, help="keeps the runs here")
    arguments = parser.parse_args()
    keep_freed_memory()  # as the zoo command does
    print("| Data | Model |", " | ".join(SCORES), "| CPU seconds |")
    with tempfile.TemporaryDirectory() as scratch:
        for folder in arguments.folders:
            for name in arguments.models:
                start, out = time.process_time(), Path(arguments.out or scratch, f"{folder.name}-{name}")
                model, options = name.partition("-")[0], MODELS[name]
                run = zoo.train(
                    model, folder, recipe="quick", out=out, settings=arguments.settings, **options
                )
                scores = " | ".join(f"{run.metrics[score]:.3f}" for score in SCORES)
                print(
                    f"| {folder.name} | {name} | {scores} | {time.process_time() - start:.0f} |", flush=True
                )


if __name__ == "__main__":
    main()
