PYTHON ?= python3
BIN := .venv/bin

.PHONY: quickstart test lint

quickstart: .venv/.installed
	$(BIN)/finegrain run quickstart --out out/quickstart

test: .venv/.installed-all
	$(BIN)/pytest -q -n auto --maxprocesses 4 --dist loadgroup

lint: .venv/.installed-all
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -e .
	touch $@

.venv/.installed-all: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -e '.[all]'
	touch $@ .venv/.installed
