# Each target sets up what it needs, in .venv.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
READY := $(VENV)/.ready

.PHONY: run test test-slow lint bench

run: $(READY)  ## Train a cluster scheduler and compare it with five heuristics
	$(BIN)/python experiments/grpo_cluster.py

test: $(READY)
	$(BIN)/pytest -n 2 -q

test-slow: $(READY)  ## Long learning checks, every env, and killing runs at random
	$(BIN)/pytest -n 2 -q -m slow

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(READY)  ## Speed beside Rejax, which gets a virtual environment of its own
	$(BIN)/python bench/compare_rejax.py

$(READY): pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@
