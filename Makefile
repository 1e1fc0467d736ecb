# Each target sets up what it needs in .venv, which must not be shared with another checkout.
PYTHON ?= python3
# Another version of torch than that in requirements.txt: make test TORCH=2.11.0, or TORCH=latest.
TORCH ?=
BIN := .venv/bin

.PHONY: train quadruped test test-slow lint bench bench-updates bench-collection bench-batched bench-peers bench-paths bench-costs bench-tensor bench-start bench-long bench-offline bench-release bench-ranks bench-sweeps gpu-check bench-report results always

train: .venv/.base
	$(BIN)/python sota-implementations/sac/sac.py preset=sac/pendulum $(ARGS)

quadruped: .venv/.base
	$(BIN)/sotarl train ppo preset=ppo/quadruped $(ARGS)

test: .venv/.dev
	$(BIN)/pytest -n auto --maxprocesses 4 $(ARGS)

test-slow: .venv/.dev
	$(BIN)/pip show -q triton || $(BIN)/pip install -r .venv/requirements.txt -e '.[triton]'
	$(BIN)/pytest -n auto --maxprocesses 4 -m slow $(ARGS)

lint: .venv/.dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/lint-imports --no-cache
	$(BIN)/mypy

bench: .venv/.dev .venv-torch214/.ready
	benchmarks/blocks/run.sh $(BIN)/python .venv-torch214/bin/python

bench-updates: .venv/.base
	$(BIN)/python -m benchmarks.updates.compare $(ARGS)

bench-collection: .venv/.base
	$(BIN)/python -m benchmarks.collection.compare $(ARGS)

bench-batched: .venv/.base
	$(BIN)/python -m benchmarks.collection.batched $(ARGS)

bench-peers: .venv/.peers .venv-rltools/.ready .venv-rejax/.ready
	$(BIN)/python -m benchmarks.peers.compare $(ARGS)

bench-paths: .venv/.peers
	$(BIN)/python -m benchmarks.peers.paths $(ARGS)

bench-costs: .venv/.peers .venv-rltools/.ready
	$(BIN)/python -m benchmarks.peers.costs $(ARGS)

bench-tensor: .venv/.base
	$(BIN)/python -m benchmarks.peers.tensor_envs $(ARGS)

bench-start: .venv/.peers
	$(BIN)/python -m benchmarks.peers.start $(ARGS)

bench-long: .venv/.base
	$(BIN)/python -m benchmarks.peers.long_run $(ARGS)

bench-offline: .venv/.base .venv-d3rlpy/.ready
	$(BIN)/python -m benchmarks.peers.offline $(ARGS)

bench-release: .venv/.base
	$(BIN)/python -m benchmarks.peers.release $(ARGS)

bench-ranks: .venv/.base
	$(BIN)/python -m benchmarks.ranks $(ARGS)

bench-report: .venv/.base
	$(BIN)/python -m benchmarks.report $(ARGS)

bench-sweeps: .venv/.base
	$(BIN)/python -m benchmarks.sweeps $(ARGS)

# It builds .venv only if this Python lacks a dependency, as a machine with a GPU may have no network.
DEVICE ?= cuda
WITH_SOURCE = PYTHONPATH="$(CURDIR)/src$${PYTHONPATH:+:$$PYTHONPATH}"
CAN_RUN = import benchmarks.loops, torch; assert torch.__version__ >= "2.11", "torch is too old"
gpu-check:
	@python=$(PYTHON); \
	$(WITH_SOURCE) $$python -c '$(CAN_RUN)' || { echo "$$python cannot run it, so .venv will."; \
		python=$(BIN)/python; $(MAKE) .venv/.base; } && \
	$(WITH_SOURCE) $$python -m benchmarks.gpu_check --device $(DEVICE) $(ARGS)

results: .venv/.dev
	$(BIN)/python benchmarks/results/regenerate.py $(ARGS)

# requirements.txt with TORCH applied. It is replaced only if it differs, as that starts an install.
.venv/requirements.txt: always
	@mkdir -p .venv
	@sed '$(if $(TORCH),s/^torch==.*/torch==$(TORCH)/; s/^torch==latest/torch/)' requirements.txt > $@.new
	@if cmp -s $@.new $@; then rm $@.new; else mv $@.new $@; fi

.venv/.base: .venv/requirements.txt pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(not (3, 11) <= sys.version_info < (3, 14))' || \
		{ echo "sotarl needs Python 3.11, 3.12 or 3.13. Name one, as in: make train PYTHON=python3.13"; exit 1; }
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -r .venv/requirements.txt
	touch $@

.venv/.dev .venv/.peers: .venv/.%: .venv/.base
	$(BIN)/pip install -r .venv/requirements.txt -e '.[$*]'
	touch $@

# TorchRL's prioritised buffer loads only with this torch.
.venv-torch214/.ready: pyproject.toml
	$(PYTHON) -m venv .venv-torch214
	.venv-torch214/bin/pip install torch==2.14.1 torchrl==0.15.0 tensordict==0.15.7 pytest-benchmark -e .
	touch $@

# RLtools' MKL cannot be loaded beside torch.
.venv-rltools/.ready:
	$(PYTHON) -m venv .venv-rltools
	.venv-rltools/bin/pip install rltools==2.2.1 mkl mkl-include gymnasium==1.4.0
	touch $@

.venv-rejax/.ready:
	$(PYTHON) -m venv .venv-rejax
	.venv-rejax/bin/pip install rejax==0.1.3 gymnax==0.0.9 jax==0.10.2 flax==0.12.8
	touch $@

# d3rlpy needs an older gymnasium.
.venv-d3rlpy/.ready:
	$(PYTHON) -m venv .venv-d3rlpy
	.venv-d3rlpy/bin/pip install torch==2.13.0 d3rlpy==2.8.1
	touch $@
