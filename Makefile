PYTHON_VERSION := $(shell cat .python-version)
PYTHON ?= $(shell command -v python$(PYTHON_VERSION) || uv python find $(PYTHON_VERSION) 2>/dev/null)
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/pip install --quiet --disable-pip-version-check --only-binary :all: \
	--constraint constraints.txt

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
	uv pip compile --quiet --upgrade --extra s3 --python-version $(PYTHON_VERSION) --no-header \
		--no-annotate pyproject.toml --output-file constraints.txt

# The version is in the stamp's name, so that an environment of another Python is made anew.
ENVIRONMENT := $(VENV)/.python-$(PYTHON_VERSION)

$(ENVIRONMENT):
	@"$(PYTHON)" -c '' 2>/dev/null || { \
		echo "Python $(PYTHON_VERSION) is missing: get it with 'uv python install $(PYTHON_VERSION)', or give PYTHON=/path/to/it" >&2; \
		exit 1; }
	"$(PYTHON)" -m venv --clear $(VENV)
	touch $@

$(VENV)/.service: pyproject.toml constraints.txt $(ENVIRONMENT)
	$(INSTALL) --editable .
	touch $@

$(VENV)/.development: pyproject.toml client/pyproject.toml constraints.txt $(ENVIRONMENT)
	$(INSTALL) --editable '.[dev]' --editable './client[cli]'
	touch $@

$(VENV)/.benchmarks: benchmarks/requirements.txt $(VENV)/.development
	$(INSTALL) --requirement benchmarks/requirements.txt
	touch $@
