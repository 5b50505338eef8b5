PYTHON ?= python3
BIN := .venv/bin
PIP_INSTALL := -m pip install --quiet --only-binary :all:
INSTALL := $(BIN)/python $(PIP_INSTALL) --constraint constraints.txt --editable
# The interpreter is part of the stamp's name, so an environment made by another one is replaced.
INTERPRETER := $(shell $(PYTHON) -c "import sys, zlib; print(zlib.crc32(repr((sys.version, sys.base_prefix)).encode()))")
ENVIRONMENT := .venv/interpreter-$(INTERPRETER)

# Benchmark peers that have no wheel for heldout's Python run in an environment of their own.
PEER_PYTHON ?= python3.14

.PHONY: demo docs test simulate parity benchmark

demo: .venv/installed
	$(BIN)/heldout demo

docs: .venv/installed-dev
	$(BIN)/zensical build --clean

test: .venv/installed-dev docs
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/pytest --numprocesses 2 --dist worksteal

simulate: .venv/installed-dev
	$(BIN)/python -m tests.simulations

parity: .venv/installed-dev
	$(BIN)/python -m tests.parity

benchmark: .venv/installed-dev .venv-peers/installed
	$(BIN)/python -m tests.benchmarks

$(ENVIRONMENT):
	@$(PYTHON) -c "import sys; sys.exit(sys.version_info < (3, 15) and 'heldout needs Python 3.15 or later: run make PYTHON=python3.15')"
	$(PYTHON) -m venv --clear .venv
	touch $@

.venv/installed: $(ENVIRONMENT) pyproject.toml constraints.txt
	$(INSTALL) .
	touch $@

.venv/installed-dev: .venv/installed
	$(INSTALL) ".[dev]"
	touch $@

.venv-peers/installed: tests/benchmarks/peers/requirements.txt
	$(PEER_PYTHON) -m venv --clear .venv-peers
	.venv-peers/bin/python $(PIP_INSTALL) --no-deps --requirement $<
	touch $@
