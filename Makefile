PYTHON ?= python3
NEWEST_PYTHON ?= python3.12
VENV ?= .venv
BIN := $(VENV)/bin
PYTEST := $(BIN)/python -m pytest -q -n 2 --dist worksteal
QUICK_COMPILE := XLA_FLAGS="$$($(BIN)/python tests/quick_compile.py)"
# Python byte-compiles the modules that are used. Doing all would be most of the install's time.
INSTALL := -m pip install --quiet --no-compile
unexport PYTHONDONTWRITEBYTECODE
PROVED := tests/complexity/test_proved.py tests/solvers/test_verified.py

.PHONY: demo test test-all test-lowest test-newest lint bench device docs

demo: $(VENV)/.has-core
	$(BIN)/jaxbounds demo

# Rounding depends on the compiler, so the proofs and the general solver also meet the full one.
test: lint
	$(PYTEST) --full-compiler $(PROVED)
	$(QUICK_COMPILE) $(PYTEST) -m "not slow"

test-all: test
	$(PYTEST) --full-compiler tests/complexity/test_soundness.py tests/solvers/test_conic.py
	$(QUICK_COMPILE) $(PYTEST) -m slow

# Every lower bound in pyproject.toml becomes a pin. Types are checked on the usual versions only.
test-lowest:
	$(PYTHON) -m venv --clear .venv-lowest
	sed -nE 's/.*"([a-z-]+)>=([0-9.]+)".*/\1==\2/p' pyproject.toml > .venv-lowest/pins.txt
	.venv-lowest/bin/python $(INSTALL) -c .venv-lowest/pins.txt --editable ".[test]"
	$(MAKE) test-all VENV=.venv-lowest --assume-old=lint

# The newest JAX needs a newer Python than the package does. Flax NNX may not import under it.
test-newest: export PYTEST_ADDOPTS = --ignore=docs/reference/networks.md
test-newest:
	$(NEWEST_PYTHON) -m venv --clear .venv-newest
	.venv-newest/bin/python $(INSTALL) --editable ".[test]"
	$(MAKE) test-all VENV=.venv-newest --assume-old=lint

lint: $(VENV)/.has-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/pyright --pythonpath $(BIN)/python

bench: $(VENV)/.has-bench
	$(BIN)/python -m benchmarks $(ARGS)

# An accelerator's JAX is installed by hand, so this uses the Python on the path.
device:
	$(PYTHON) -m pytest -q tests/complexity/test_soundness.py tests/device/test_host.py
	$(PYTHON) -m benchmarks device embeddings $(ARGS)

docs: $(VENV)/.has-docs
	$(BIN)/mkdocs build --strict

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.has-core: pyproject.toml | $(BIN)/python
	$(BIN)/python $(INSTALL) --editable .
	touch $@

$(VENV)/.has-%: pyproject.toml | $(BIN)/python
	$(BIN)/python $(INSTALL) --editable ".[$*]"
	touch $@
