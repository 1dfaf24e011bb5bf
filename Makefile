PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: quickstart test lint

quickstart: $(VENV)/.installed
	$(BIN)/finegrain run quickstart --out out/quickstart

test: $(VENV)/.installed-all
	$(BIN)/pytest -q -n auto --maxprocesses 4 --dist loadgroup

lint: $(VENV)/.installed-all
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -e .
	touch $@

$(VENV)/.installed-all: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -e '.[all]'
	touch $@ $(VENV)/.installed
