PYTHON ?= python3
BIN := .venv/bin
BENCH := .venv-bench/bin

.PHONY: lab test lint bench

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable '.[test]'
	touch $@

.venv-bench/installed: pyproject.toml
	$(PYTHON) -m venv .venv-bench
	$(BENCH)/pip install --quiet --editable '.[bench]'
	touch $@

lab: .venv/installed
	$(BIN)/jupyter lab notebooks/01-quickstart.ipynb

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

test: lint
	$(BIN)/pytest -n 2 --dist loadfile

bench: .venv-bench/installed
	$(BENCH)/python -m benchmarks
