# Each target sets up what it needs, in .venv.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt --editable

.PHONY: run test test-all lint docs api bench bundle

run: $(VENV)/.base  ## Train a cluster scheduler and compare it with seven tuned heuristics
	$(BIN)/python experiments/learned_priority.py

# Compiling is most of these tests' time, so they skip XLA's optimiser. test-all does not.
test: $(VENV)/.dev
	JAX_DISABLE_MOST_OPTIMIZATIONS=1 $(BIN)/pytest -n 2 --dist loadfile -q

test-all: $(VENV)/.dev  ## Adds long learning checks, every env, and killing runs at random
	$(BIN)/pytest -n 2 -q -m ''

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/python -m tools.docstrings

docs: $(VENV)/.dev  ## Build the manual into site/. A broken link is an error
	$(BIN)/python -m zensical build --clean --strict

api: $(VENV)/.dev  ## Pin new public names
	$(BIN)/python -m tools.api

bench: $(VENV)/.dev  ## Speed; each peer gets a virtual environment of its own
	$(BIN)/python bench/compare_rejax.py --record --release
	$(BIN)/python bench/returns.py
	$(BIN)/python bench/first_result.py
	$(BIN)/python bench/time_to_solve.py
	$(BIN)/python bench/growth.py
	$(BIN)/python bench/peak_memory.py
	$(BIN)/python bench/compare_trl.py
	$(BIN)/python bench/compare_trl.py --tokens 256 --remat True
	$(BIN)/python bench/serving.py
	$(BIN)/python bench/compare_sb3.py
	$(BIN)/python bench/remote.py
	$(BIN)/python bench/compare_server_simulator.py
	$(BIN)/python bench/trace_scaling.py
	$(BIN)/python bench/trace_scaling.py --nodes 1000 --sizes 10000 100000

# What an x86-64 GPU image with Python 3.12, JAX, Flax, Optax, Orbax and pytest still lacks.
OFFLINE := brax farama-notifications glfw gymnasium gymnax jaxopt lazy-loader mujoco mujoco-mjx \
	omegaconf platformdirs tensorboardX tokenizers trimesh \
	math-verify latex2sympy2-extended antlr4-python3-runtime sympy mpmath
OFFLINE_REJAX := rejax==0.1.3 gymnax==0.0.9 distrax==0.1.9 tfp-nightly decorator dm-tree gast
DOWNLOAD := $(PYTHON) -m pip download --quiet --no-deps --only-binary=:all: --python-version 3.12 \
	$(foreach tag,manylinux2014 manylinux_2_17 manylinux_2_27 manylinux_2_28,--platform $(tag)_x86_64)

bundle:  ## Wheels for a GPU machine with no network, where tools/offline.sh installs them
	rm -rf .bundle
	$(DOWNLOAD) --dest .bundle/jaxrl --constraint constraints.txt $(OFFLINE)
	$(DOWNLOAD) --dest .bundle/rejax $(OFFLINE_REJAX)
	du -sh .bundle

$(VENV)/.base: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(INSTALL) .
	touch $@

$(VENV)/.dev: $(VENV)/.base
	$(INSTALL) '.[dev]'
	touch $@
