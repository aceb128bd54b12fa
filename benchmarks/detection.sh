#!/usr/bin/env bash
# Trains the three detectors' `quick` recipes on BCCD and scores them on its val and test splits.
# Usage: benchmarks/detection.sh BCCD_FOLDER [OUT]
set -euo pipefail
data=${1:?Give the folder of BCCD, which holds JPEGImages, Annotations and ImageSets}
out=${2:-runs/benchmark-detection}

for model in fasterrcnn crowddet retinanet; do
  time zoo train "$model" --recipe quick --data "$data" --out "$out/$model"
  zoo eval "$out/$model" --split test
done
