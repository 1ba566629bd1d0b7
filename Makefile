PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PYTEST := $(BIN)/python -m pytest -q -n 2 --dist worksteal
SOUNDNESS := tests/complexity/test_soundness.py tests/solvers/test_conic.py

.PHONY: demo test lint bench device docs

demo: $(VENV)/.has-core
	$(BIN)/jaxbounds demo

# Rounding depends on the compiler, so the soundness tests get the one that users get.
test: lint
	$(PYTEST) $(SOUNDNESS)
	XLA_FLAGS="$$($(BIN)/python tests/quick_compile.py)" $(PYTEST) $(addprefix --ignore=,$(SOUNDNESS))

lint: $(VENV)/.has-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/pyright --pythonpath $(BIN)/python

bench: $(VENV)/.has-bench
	$(BIN)/python -m benchmarks $(ARGS)

# An accelerator's JAX is installed by hand, so this uses the Python on the path.
device:
	$(PYTHON) -m pytest -q tests/complexity/test_soundness.py
	$(PYTHON) -m benchmarks device $(ARGS)

docs: $(VENV)/.has-docs
	$(BIN)/mkdocs build --strict

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.has-core: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

$(VENV)/.has-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	touch $@
