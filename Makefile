# Each target does its own set-up. docs/development.md describes them.

PYTHON ?= python3
VENV ?= .venv
PORT ?= 9092
BIN := $(VENV)/bin
INSTALLED := $(VENV)/.installed

.PHONY: setup demo test lint format docs schemas lock kafka broker

setup: $(INSTALLED)

demo: $(INSTALLED)
	@$(BIN)/launchtree demo $(ARGS)

test: $(INSTALLED) $(and $(shell command -v mvn),$(shell command -v java),kafka)
	$(BIN)/python -m pytest $(ARGS)

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict
	$(BIN)/lint-imports

format: $(INSTALLED)
	$(BIN)/ruff check --select I --fix .
	$(BIN)/ruff format .

docs: $(INSTALLED)
	$(BIN)/python -m tests.docs.generated

schemas: $(INSTALLED)
	$(BIN)/python -m tests.wire.contract

lock: | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check uv
	$(BIN)/uv pip compile --quiet --universal --python-version 3.11 --extra dev --no-header --no-annotate \
		pyproject.toml -o requirements.lock $(ARGS)

kafka: $(INSTALLED)
	$(BIN)/python -m tests.components.kafka fetch

broker: kafka
	@$(BIN)/python -m tests.components.kafka run $(PORT)

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(0 if sys.version_info >= (3, 11) else \
		"Python 3.11 or later is needed. Name one with: make PYTHON=python3.11 ...")'
	$(PYTHON) -m venv $(VENV)

$(INSTALLED): requirements.lock pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check --no-compile --requirement requirements.lock
	$(BIN)/pip install --quiet --disable-pip-version-check --no-deps --no-build-isolation --editable .
	@touch $@
