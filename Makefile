# Each target does its own set-up. docs/development.md describes them.

PYTHON ?= python3
VENV ?= .venv
PORT ?= 9092
WORKERS ?= 2
BIN := $(VENV)/bin
INSTALLED := $(VENV)/.installed
NATIVE := $(VENV)/.native
CRATE := --manifest-path service/native/Cargo.toml

# Rust is optional. HAS_RUST is empty without a linker, or without a cargo as new as the crate asks for.
RUST_VERSION := $(shell sed -n 's/^rust-version = "\(.*\)"/\1/p' service/native/Cargo.toml)
HAS_RUST := $(shell command -v cc >/dev/null && cargo --version 2>/dev/null \
	| awk -F '[ .]' '$$2 * 1000 + $$3 >= $(subst ., * 1000 + ,$(RUST_VERSION))')
HAS_RUST_LINTS := $(and $(HAS_RUST),$(shell { cargo fmt --version && cargo clippy --version; } >/dev/null 2>&1 && echo yes))
ENGINE := $(INSTALLED) $(if $(HAS_RUST),$(NATIVE))

# The tests start hundreds of Pythons, which would each compile all that they import.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: setup demo test lint format docs evaluate schemas lock kafka broker torch

setup: $(INSTALLED)

demo: $(INSTALLED)
	@$(BIN)/launchtree demo $(ARGS)

test: $(ENGINE) $(and $(shell command -v mvn),$(shell command -v java),kafka)
	$(BIN)/python -m pytest --numprocesses $(WORKERS) --dist loadfile $(ARGS)

.PHONY: native lint-native rust
native: rust $(NATIVE)

rust:
	$(if $(HAS_RUST),,$(error Rust $(RUST_VERSION) or later and cc are needed: install rustup and gcc, then run `rustup default stable`))

$(NATIVE): $(INSTALLED) $(shell find service/native -name target -prune -o -type f ! -name Cargo.lock -print)
	PATH="$(abspath $(BIN)):$$PATH" $(BIN)/pip install --quiet --disable-pip-version-check --no-deps \
		--no-build-isolation --force-reinstall ./service/native
	@touch $@

lint-native: rust $(INSTALLED)
	cargo fmt $(CRATE) --check
	PYO3_PYTHON="$(abspath $(BIN))/python" cargo clippy $(CRATE) --quiet -- -D warnings

.PHONY: long
long: $(ENGINE) kafka torch
	$(BIN)/python -m pytest -m long $(ARGS)

lint: $(INSTALLED) $(if $(HAS_RUST_LINTS),lint-native)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict
	$(BIN)/lint-imports

format: $(INSTALLED)
	$(BIN)/ruff check --select I --fix .
	$(BIN)/ruff format .
	$(if $(HAS_RUST_LINTS),cargo fmt $(CRATE))

evaluate: $(ENGINE)
	$(BIN)/python -m tests.evaluation $(ARGS)

.PHONY: chaos backlog
backlog: $(ENGINE) kafka
	$(BIN)/python -m tests.soak.backlog $(ARGS)

chaos: $(ENGINE) kafka
	$(BIN)/python -m tests.chaos $(ARGS)

.PHONY: incidents frameworks
incidents: $(ENGINE) frameworks
	$(BIN)/python -m tests.incidents $(ARGS)

frameworks: torch
	$(BIN)/pip install --quiet --disable-pip-version-check --constraint requirements.lock \
		--requirement tests/incidents/frameworks.txt

.PHONY: fuzz soak
fuzz: $(ENGINE)
	$(BIN)/python -m tests.fuzz $(ARGS)

soak: $(ENGINE)
	$(BIN)/python -m tests.soak $(ARGS)

.PHONY: benchmark
benchmark: $(ENGINE) kafka
	@$(BIN)/python -m tests.benchmarks $(ARGS)

docs: $(INSTALLED)
	$(BIN)/python -m tests.docs.generated

schemas: $(INSTALLED)
	$(BIN)/python -m tests.wire.contract

lock: | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check uv
	$(BIN)/uv pip compile --quiet --universal --python-version 3.11 --extra dev --no-header --no-annotate \
		pyproject.toml -o requirements.lock $(ARGS)
	$(BIN)/uv pip compile --quiet --universal --python-version 3.11 --no-header --no-annotate \
		--constraint requirements.lock pyproject.toml -o deploy/requirements.lock

kafka: $(INSTALLED)
	$(BIN)/python -m tests.components.kafka fetch

broker: kafka
	@$(BIN)/python -m tests.components.kafka run $(PORT)

# PyTorch's plain wheel brings gigabytes of CUDA, so only a CPU build will do.
torch: $(INSTALLED)
	@$(BIN)/python -c 'import torch' 2>/dev/null \
		|| $(BIN)/pip install --quiet --disable-pip-version-check --constraint requirements.lock \
			'torch==2.13.0+cpu' numpy 2>/dev/null \
		|| $(MAKE) --no-print-directory torch-from-conda

# The .pth file puts conda's packages after the environment's own, so that they replace none. It also loads
# conda's C++ library, since PyTorch cannot be imported once another extension has loaded the system's older one.
.PHONY: torch-from-conda
torch-from-conda:
	@command -v micromamba >/dev/null || { \
		echo "pip finds no torch==2.13.0+cpu. Point it at PyTorch's CPU wheels, or install micromamba." >&2; exit 1; }
	version=$$($(BIN)/python -c 'import sys; print("%d.%d" % sys.version_info[:2])') \
		&& micromamba create --quiet --yes --prefix $(abspath $(VENV))/torch --override-channels --channel conda-forge \
			python=$$version 'pytorch=2.10.0=cpu_generic*' numpy \
		&& printf '%s\n' ../../../torch/lib/python$$version/site-packages \
			'import ctypes, sys; sys.platform == "linux" and ctypes.CDLL("$(abspath $(VENV))/torch/lib/libstdc++.so.6")' \
			>$(VENV)/lib/python$$version/site-packages/torch.pth
	$(BIN)/python -c 'import aiohttp, torch'

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(0 if sys.version_info >= (3, 11) else \
		"Python 3.11 or later is needed. Name one with: make PYTHON=python3.11 ...")'
	$(PYTHON) -m venv $(VENV)

$(INSTALLED): requirements.lock pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check --no-compile --requirement requirements.lock
	$(BIN)/pip install --quiet --disable-pip-version-check --no-deps --no-build-isolation --editable .
	@touch $@
