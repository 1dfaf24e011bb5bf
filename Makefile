PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
QUICK_TESTS := counting discriminants files label_tables loader metrics reader

.PHONY: quickstart test test-quick test-lowest test-slurm test-label-studio lint manual

quickstart: $(VENV)/.installed
	$(BIN)/finegrain run quickstart --out out/quickstart
	$(BIN)/finegrain fit silhouettes --effort quick --set model.image_size=112 --out out/quickstart/detector

test: $(VENV)/.installed-all
	OMP_NUM_THREADS=1 $(BIN)/pytest -q -n auto --maxprocesses 4 --dist loadgroup

# The detector's maths and the reader, in about a minute.
test-quick: $(VENV)/.installed-all
	OMP_NUM_THREADS=1 $(BIN)/pytest -q $(QUICK_TESTS:%=tests/test_%.py)

# Label Studio gets an environment of its own, as its pins clash with ours.
test-label-studio: $(VENV)/.installed-all
	$(PYTHON) -m venv $(VENV)-label-studio
	$(VENV)-label-studio/bin/pip install --quiet label-studio==1.23.2
	LABEL_STUDIO_PROGRAM=$(VENV)-label-studio/bin/label-studio $(BIN)/pytest -q tests/test_real_label_studio.py

# As root, with Debian's slurmctld, slurmd, slurm-client and munge.
test-slurm: $(VENV)/.installed-all
	OMP_NUM_THREADS=1 .ci/slurm $(BIN)/pytest -q tests/test_real_slurm.py

# The site goes to out/manual. A broken link fails the build.
manual: $(VENV)/.installed-all
	$(BIN)/mkdocs build --strict

# The tests on the oldest version of every dependency that pyproject.toml admits.
test-lowest:
	$(PYTHON) -m venv --clear $(VENV)-lowest
	$(PYTHON) .ci/lowest.py > $(VENV)-lowest/pins.txt
	$(VENV)-lowest/bin/pip install --no-compile -c $(VENV)-lowest/pins.txt -e '.[all]'
	OMP_NUM_THREADS=1 $(VENV)-lowest/bin/pytest -q -n auto --maxprocesses 4 --dist loadgroup

lint: $(VENV)/.installed-all
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -e '.[transformers]'
	touch $@

$(VENV)/.installed-all: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -e '.[all]'
	touch $@ $(VENV)/.installed
