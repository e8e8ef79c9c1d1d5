PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready
PYTEST := $(BIN)/python -m pytest --numprocesses auto --dist loadfile --no-loadscope-reorder
CUDA_SOURCES = $(shell find examples kernels workflow tests/support -name '*.cu' -o -name '*.cuh' -o -name '*.h' -o -name '*.cpp')

.PHONY: run setup test test-slow test-system lint format docs printed

run: $(READY)
	$(BIN)/snakemake --cores 1

setup: $(READY)

test: $(READY)
	$(PYTEST) -m "not slow and not system"

# What would take `make test` past ten minutes on two cores. CONTRIBUTING.md lists it.
test-slow: $(READY)
	$(PYTEST) -m slow

# Whole installations and runs, and the rarer options of the kernels.
test-system: $(READY)
	$(PYTEST) -m system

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
	$(BIN)/python -m tools.figures

# Records what the pipeline does not time. It needs a Hopper card to itself, and PyTorch.
PRINTED := results/recorded/printed
printed: $(READY)
	mkdir -p $(PRINTED)
	$(BIN)/python examples/turnaround/measure.py > $(PRINTED)/turnaround.md
	for name in checkpoints decoder_speed generate host_time loss_memory; do \
		$(BIN)/python examples/$$name.py > $(PRINTED)/$$name.md || exit; done
	$(BIN)/python examples/search/replay.py > $(PRINTED)/search.md

$(READY): requirements.txt pyproject.toml
	@$(PYTHON) -c 'import sys; sys.version_info < (3, 11) and sys.exit("ridgepoint needs Python 3.11 or newer. Name one: make PYTHON=python3.12")'
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --no-deps -r requirements.txt
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --no-deps --no-build-isolation -e .
	$(BIN)/python -m ridgepoint.build.pycuda_setup
	touch $@
