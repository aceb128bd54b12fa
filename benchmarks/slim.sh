#!/usr/bin/env bash
# Fine-tunes ResNet-18 on a folder of flower photos, then prunes and quantises it with the default settings.
# Repeating the command finds both runs finished, and times them again.
# Times are CPU time in onnxruntime, in batches of 8. The recorded CPU has AVX2 and no VNNI.
# Usage: benchmarks/slim.sh FLOWERS_FOLDER [OUT]
set -euo pipefail
data=${1:?Give the folder of the flowers, which holds train and val}
out=${2:-runs/benchmark-slim}

zoo finetune --load timm/resnet18.a1_in1k --data "$data" --set image_size=160 \
  --set freeze= --set epochs=4 --set patience=1 --out "$out/original" --resume
time zoo slim "$out/original" --out "$out/slim" --resume
