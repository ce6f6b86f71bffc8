# Each target sets up what it needs. Python 3.11 or later and make are enough.
PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/pip install --quiet --disable-pip-version-check
# Three processes keep two cores busy, because tests that need a server often wait.
# tests/support/scheduling.py shares the tests out.
PYTEST := $(BIN)/pytest --numprocesses 3 --dist loadgroup --no-loadscope-reorder

.PHONY: demo test test-fast test-lowest test-firefox soak bench lint lock

demo: .venv/.local
	@$(BIN)/stilltrue demo

test: .venv/.all
	$(PYTEST)

test-fast: .venv/.all
	$(PYTEST) -m "not (kafka or redis or postgres or browser or slow)"

# The client, the commands and the worker, on the oldest libraries that pyproject.toml allows.
LOWEST := .venv/lowest
test-lowest: .venv/.local
	$(INSTALL) uv
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python $(LOWEST)
	$(BIN)/uv pip install --quiet --python $(LOWEST) --resolution lowest-direct \
		--only-binary :all: --requirements pyproject.toml --extra local --editable .
	$(BIN)/uv pip install --quiet --python $(LOWEST) --constraints requirements.txt \
		psutil pytest pytest-asyncio pytest-timeout
	$(LOWEST)/bin/pytest tests/cli tests/client tests/engine tests/rules tests/worker

# The console's tests, in the Firefox on PATH. The pinned Playwright sends a command that
# Firefox 157 and older lack, so an older one is put before it.
FOR_FIREFOX := .venv/firefox
test-firefox: .venv/.all
	$(INSTALL) --upgrade --target $(FOR_FIREFOX) playwright==1.62.0
	PYTHONPATH=$(FOR_FIREFOX) TEST_BROWSER=firefox $(BIN)/pytest tests/http/console

soak: .venv/.all
	$(BIN)/python -m tests.faults.soak

bench: .venv/.all
	$(BIN)/python -m benchmarks

lint: .venv/.all
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

# Pins what pyproject.toml asks for. Delete requirements.txt first to move to the newest versions.
lock:
	uv pip compile --quiet --universal --python-version 3.11 --no-header --no-annotate \
		--all-extras --group dev pyproject.toml --output-file requirements.txt

.venv/.local: pyproject.toml requirements.txt
	@echo "Installing stilltrue into .venv"
	@$(PYTHON) -m venv .venv
	@$(INSTALL) --constraint requirements.txt --editable ".[local]"
	@touch $@

.venv/.all: .venv/.local
	@echo "Installing what the tests need"
	@$(INSTALL) --requirement requirements.txt
	@touch $@
