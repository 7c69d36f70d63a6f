PYTHON ?= python3
BIN := .venv/bin
# Some tests start many interpreters, and without bytecode each would compile every import again.
PYTEST := PYTHONDONTWRITEBYTECODE= $(BIN)/pytest -q -n 2 --dist worksteal

.PHONY: demo test test-all lint setup

demo: setup
	$(BIN)/hrl-jax demo

test: setup
	$(PYTEST) -m "not slow"

test-all: setup
	$(PYTEST)

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

setup: .venv/installed

# uv installs several times faster than pip, which the first `make demo` would mostly wait for.
.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python --editable ".[dev]"
	touch $@
