#!/usr/bin/env bash
# The `quick` run of docs/results.md.
# Usage: benchmarks/cyclegan.sh DATA OUT, where DATA has trainA, trainB, testA and testB.
set -euo pipefail
data=$1 out=$2

time zoo train cyclegan --recipe quick --data "$data" --out "$out" --resume
zoo eval "$out"
zoo predict "$out" "$data/testA" --out "$out/translated"
zoo predict "$out" "$data/testB" --out "$out/translated" --set direction=b2a
