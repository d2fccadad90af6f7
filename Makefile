PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-install test-oldest lint benchmark

demo: .venv/core.stamp
	$(BIN)/gainsmith design --example cartpole

test: .venv/test.stamp
	$(BIN)/pytest

test-install: .venv/test.stamp
	$(BIN)/pytest -m install tests/test_install.py

test-oldest:
	$(PYTHON) -m venv .venv/oldest
	.venv/oldest/bin/pip install --quiet --constraint .ci/oldest.txt --editable '.[test]'
	.venv/oldest/bin/pytest

lint: .venv/test.stamp
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmark: .venv/benchmark.stamp
	$(BIN)/python benchmarks/everything.py
	$(BIN)/python benchmarks/full_state.py
	$(BIN)/python benchmarks/structured.py
	$(BIN)/python benchmarks/learning.py
	$(BIN)/python benchmarks/safe_steps.py
	$(BIN)/python benchmarks/margins.py
	$(BIN)/python benchmarks/stacks.py

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/core.stamp: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/%.stamp: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable '.[$*]'
	touch $@
