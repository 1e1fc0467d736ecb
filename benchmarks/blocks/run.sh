#!/bin/sh
# Runs the suite and prints its table. Usage: run.sh PYTHON [PYTHON_WITH_TORCH_2_14]
set -eu
suite=$(dirname "$0")
results=$(mktemp -d)
trap 'rm -rf "$results"' EXIT
export OMP_NUM_THREADS=1

"$1" -m pytest "$suite" --benchmark-quiet --benchmark-json="$results/1.json" >&2
if [ $# -gt 1 ]; then
    "$2" -m pytest "$suite/bench_prioritised.py" --benchmark-quiet --benchmark-json="$results/2.json" >&2
fi
"$1" "$suite/table.py" "$results"/*.json
