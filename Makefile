PYTHON ?= python3
PEERS ?= .ci/tools/peers
VENV := .venv
BIN := $(VENV)/bin

.PHONY: demo test stress bench lint format clean

demo: $(VENV)/.runs
	@$(BIN)/toolweir demo --exit

test: $(VENV)/.develops
	$(BIN)/pytest -q -n 3

stress: $(VENV)/.develops
	$(BIN)/python -m tests.stress $(ARGS)

lint: $(VENV)/.develops
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

format: $(VENV)/.develops
	$(BIN)/ruff check --fix-only
	$(BIN)/ruff format

bench: $(VENV)/.develops $(PEERS)/.installed
	$(BIN)/python -m tests.benchmarks.overhead --peers $(PEERS) $(ARGS)

clean:
	rm -rf $(VENV) .ci/tools dist

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Toolweir needs Python 3.11 or later: try make PYTHON=python3.12")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/.runs: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check --editable .
	@touch $@

$(VENV)/.develops: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check --editable '.[dev]'
	@touch $@ $(VENV)/.runs

$(PEERS)/.installed:
	$(PYTHON) -m venv $(PEERS)/headroom
	$(PEERS)/headroom/bin/pip install --quiet --disable-pip-version-check 'headroom-ai[proxy]==0.42.*'
	$(PYTHON) -m venv $(PEERS)/litellm
	$(PEERS)/litellm/bin/pip install --quiet --disable-pip-version-check 'litellm[proxy]==1.108.*'
	@touch $@
