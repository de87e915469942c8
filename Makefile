# Each target installs what it needs, at pinned versions. Only make and any python3 are assumed:
# that installs uv, and uv finds or downloads the interpreter that .python-version names.
PYTHON ?= python3
UV_VERSION := 0.14.1
UV ?= .uv/$(UV_VERSION)/bin/uv
BIN := .venv/bin
CREATE_VENV = $(UV) venv --quiet --clear --seed --no-project --python $(shell cat .python-version)
COMPILE_PINS = $(UV) pip compile pyproject.toml --python $(BIN)/python --universal --upgrade \
	--no-header --no-annotate --quiet

.PHONY: demo test test-all lint bench pins

demo: .venv/installed
	$(BIN)/headstart demo

test: .venv/installed
	$(BIN)/pytest -n 2 --dist loadfile --no-loadscope-reorder -m "not extended"

test-all: .venv/installed
	$(BIN)/pytest -n 2 --dist loadfile --no-loadscope-reorder

lint: .venv/installed
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: benchmarks/.venv/installed benchmarks/.peers/installed benchmarks/.sheeprl/installed
	benchmarks/.venv/bin/python benchmarks/run.py $(ONLY)

pins: .venv/pyvenv.cfg | $(UV)
	$(COMPILE_PINS) --extra dev --output-file constraints.txt
	$(COMPILE_PINS) --extra dev --extra bench --output-file benchmarks/constraints.txt

# Run from /, because inside the checkout pyenv's shims fail if pyenv lacks the version in .python-version.
.uv/%/bin/uv:
	cd / && $(PYTHON) -m venv "$(CURDIR)/.uv/$*"
	.uv/$*/bin/python -m pip install --quiet --disable-pip-version-check uv==$*

.venv/pyvenv.cfg: .python-version | $(UV)
	$(CREATE_VENV) .venv

.venv/installed: .venv/pyvenv.cfg pyproject.toml constraints.txt | $(UV)
	$(UV) pip install --quiet --python $(BIN)/python --compile-bytecode \
		--constraint constraints.txt --editable ".[dev]"
	touch $@

# Gymnasium-Robotics needs an older MuJoCo, so the benchmarks have their own environment and pins.
benchmarks/.venv/installed: .python-version pyproject.toml benchmarks/constraints.txt | $(UV)
	$(CREATE_VENV) $(@D)
	$(UV) pip install --quiet --python $(@D)/bin/python --compile-bytecode \
		--constraint benchmarks/constraints.txt --editable ".[dev,bench]"
	touch $@

# d3rlpy pins an older Gymnasium, so the peers are installed separately from headstart and from SheepRL.
benchmarks/.%/installed: benchmarks/%.txt .python-version | $(UV)
	$(CREATE_VENV) $(@D)
	$(UV) pip install --quiet --python $(@D)/bin/python --compile-bytecode --requirement $<
	touch $@
