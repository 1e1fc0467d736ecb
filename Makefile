# Each target sets up what it needs in .venv, which must not be shared with another checkout.
PYTHON ?= python3
BIN := .venv/bin

.PHONY: train test test-slow lint bench bench-peers

train: .venv/.base
	$(BIN)/python sota-implementations/sac/sac.py preset=sac/pendulum $(ARGS)

test: .venv/.dev
	$(BIN)/pytest -n auto --maxprocesses 4 $(ARGS)

test-slow: .venv/.dev
	$(BIN)/pytest -n auto --maxprocesses 4 -m slow $(ARGS)

lint: .venv/.dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy

bench-peers: .venv/.peers
	$(BIN)/python benchmarks/peers/compare.py $(ARGS)

.venv/.base: requirements.txt pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -r requirements.txt
	touch $@

.venv/.dev .venv/.peers: .venv/.%: .venv/.base
	$(BIN)/pip install -r requirements.txt -e '.[$*]'
	touch $@
