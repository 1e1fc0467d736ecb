name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  check:
    name: make ${{ matrix.target }}, Python ${{ matrix.python }}, torch ${{ matrix.torch || 'as pinned' }}
    runs-on: ubuntu-latest
    timeout-minutes: ${{ matrix.target == 'test-slow' && 300 || 60 }}
    strategy:
      fail-fast: false
      matrix:
        # `test` includes a smoke run of every script, and real Atari, Box2D and DeepMind Control envs.
        target: [lint, test, test-slow]
        python: ["3.11"]
        torch: [""]
        include:
          # The ends of the ranges in pyproject.toml, and the newest torch with the tuned path.
          - { target: train test, python: "3.11", torch: "2.11.0" }
          - { target: train test, python: "3.12", torch: "2.14.1" }
          - { target: train test, python: "3.13", torch: latest }
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
          cache: pip
      - name: Install the software renderer
        if: matrix.target != 'lint'
        run: sudo apt-get update && sudo apt-get install -y libegl1 libegl-mesa0 libgl1 libgl1-mesa-dri
      - run: make ${{ matrix.target }} TORCH=${{ matrix.torch }}
