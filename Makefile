PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready
PYTEST := $(BIN)/python -m pytest --numprocesses auto --dist loadfile --no-loadscope-reorder
CUDA_SOURCES = $(shell find kernels workflow tests/support -name '*.cu' -o -name '*.cuh' -o -name '*.h' -o -name '*.cpp')

.PHONY: run setup test test-slow lint format docs

run: $(READY)
	$(BIN)/snakemake --cores 1

setup: $(READY)

test: $(READY)
	$(PYTEST) -m "not slow"

# The tutorial, stopped runs, the wheel in a new environment, other architectures, and a one-node SLURM.
test-slow: $(READY)
	$(PYTEST) -m slow

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	PYTHONPATH=typings $(BIN)/lint-imports --no-cache
	$(BIN)/snakefmt --check Snakefile workflow/rules
	@$(BIN)/clang-format --dry-run --Werror $(CUDA_SOURCES)

format: $(READY)
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .
	$(BIN)/snakefmt Snakefile workflow/rules
	@$(BIN)/clang-format -i $(CUDA_SOURCES)

# Rewrites the figures in README.md and docs/results.md from results/recorded, and the schema.
docs: $(READY)
	$(BIN)/python -m ridgepoint.report.figures

$(READY): requirements.txt pyproject.toml
	@$(PYTHON) -c 'import sys; sys.version_info < (3, 11) and sys.exit("ridgepoint needs Python 3.11 or newer. Name one: make PYTHON=python3.12")'
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --no-deps -r requirements.txt
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --no-deps --no-build-isolation -e .
	$(BIN)/python -m ridgepoint.build.pycuda_setup
	touch $@
