PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/pip install --quiet --disable-pip-version-check --constraint constraints.txt

.PHONY: run test lint bench pins

run: $(VENV)/.service  ## serve; options go in ARGS="--port 9000"
	$(BIN)/tensorside serve $(ARGS)

test: $(VENV)/.development
	$(BIN)/pytest -n 2 $(ARGS)

lint: $(VENV)/.development
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: $(VENV)/.benchmarks
	$(BIN)/python -m benchmarks $(ARGS)

pins:  ## pin the newest releases of what the service needs; takes uv
	uv pip compile --quiet --upgrade --extra s3 --python-version 3.11 --no-header --no-annotate \
		pyproject.toml --output-file constraints.txt

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.service: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) --editable .
	touch $@

$(VENV)/.development: pyproject.toml client/pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) --editable '.[dev]' --editable './client[cli]'
	touch $@

$(VENV)/.benchmarks: benchmarks/requirements.txt $(VENV)/.development
	$(INSTALL) --requirement benchmarks/requirements.txt
	touch $@
