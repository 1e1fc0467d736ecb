name: Benchmarks

on:
  pull_request:
    paths:
      - common/replay/**
      - common/gae.py
      - common/scan.py
      - benchmarks/blocks/**
      - requirements.txt
      - .github/workflows/benchmarks.yml

permissions:
  contents: read

concurrency:
  group: benchmarks-${{ github.ref }}
  cancel-in-progress: true

jobs:
  compare:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    env:
      OMP_NUM_THREADS: "1"
    steps:
      - uses: actions/checkout@v4
        with:
          path: head
      - uses: actions/checkout@v4
        with:
          ref: ${{ github.event.pull_request.base.sha }}
          path: base
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - name: Install
        working-directory: head
        run: pip install -r requirements.txt pytest-benchmark
      - name: Time the base and the pull request in turn, on one runner
        run: |
          for round in 1 2; do
            for side in base head; do
              pip install --quiet --no-deps --editable "./$side"
              pytest "$side/benchmarks/blocks" -k "not TorchRL" --benchmark-quiet --benchmark-json="$side-$round.json"
            done
          done
      - name: Report changes of over 5%
        shell: bash
        run: python head/benchmarks/blocks/compare.py --base base-*.json --head head-*.json | tee -a "$GITHUB_STEP_SUMMARY"
