PYTHON ?= python3
BIN := .venv/bin
# Some tests start many interpreters, and without bytecode each would compile every import again.
PYTEST := PYTHONDONTWRITEBYTECODE= $(BIN)/pytest -q -n 2 --dist worksteal
# It compiles a third sooner, which is most of the tests' time. From 0.11 on, XLA has no such flag and aborts at it.
OLDER_CODEGEN = $(shell $(BIN)/python -c 'import jax; jax.__version_info__ < (0, 11) and print("XLA_FLAGS=--xla_cpu_use_fusion_emitters=false")')

.PHONY: demo test test-deep test-all lint benchmark setup

demo: setup
	$(BIN)/hrl-jax demo

test: setup
	$(OLDER_CODEGEN) $(PYTEST) -m "not medium and not slow"

# What `test` leaves out for its time: the docs' examples, some learning, and the known faults of every deep learner but PPO.
test-deep: setup
	$(OLDER_CODEGEN) $(PYTEST) -m "medium and not slow"
	$(OLDER_CODEGEN) $(PYTEST) -m slow tests/learners/test_every_learner.py

test-all: setup
	$(PYTEST)

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

benchmark: setup
	$(BIN)/hrl-jax benchmark

setup: .venv/installed

# uv installs several times faster than pip, which the first `make demo` would mostly wait for.
.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python --editable ".[dev]"
	touch $@
