# `make fuzz` and `make test` set up their own environment in $(VENV). Pass flags as in: make fuzz ARGS="--time 10s"
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: fuzz test nightly lint bench

fuzz: $(VENV)/.ready
	$(BIN)/fuzzgrad run $(ARGS)

# What needs no framework. `.ci/run` installs every framework and runs the rest.
test: $(VENV)/.ready
	$(BIN)/pytest -n auto -m "not framework" $(ARGS)

# Every back end that is installed in $(VENV), in every mode and dtype.
nightly: $(VENV)/.ready
	$(BIN)/fuzzgrad run --profile nightly --json reports/summary.json --junit reports/junit.xml \
		--markdown reports/summary.md --html reports/report.html $(ARGS)

lint: $(VENV)/.ready
	$(BIN)/pip install --quiet -e ".[dev]"
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/.ready
	$(BIN)/pip install --quiet torch==2.13.0
	$(BIN)/pip install --quiet -e ".[bench]"
	$(BIN)/python benchmarks $(ARGS)

$(VENV)/.ready: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet -e ".[test]"
	touch $@
