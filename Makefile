PYTHON ?= python3
BIN := .venv/bin
# pip would compile on one core. Some packages hold files for other versions of Python.
INSTALL := $(BIN)/pip install -q --no-compile -e
COMPILE := $(BIN)/python -m compileall -qq -j0 .venv/lib src || true
PYTEST := $(BIN)/python -m pytest -n 2 --dist worksteal

.PHONY: demo test test-all lint floors

demo: .venv/installed
	@$(BIN)/kettle run rmsnorm_residual_gate --model replay/demo --out runs

test: .venv/installed-dev
	$(PYTEST) -m "not slow"

test-all: .venv/installed-dev
	$(PYTEST)

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# A quick part of the tests, with the oldest release of each dependency and of PyTorch.
FLOORS := .venv-floors
FLOOR_TESTS := tests/record tests/agent/test_providers.py tests/agent/test_streams.py \
	tests/cli/test_commands.py tests/judge/test_judge.py tests/build/test_files.py
floors:
	$(PYTHON) -m venv --clear $(FLOORS)
	$(FLOORS)/bin/pip install -q uv
	$(FLOORS)/bin/uv pip install -q -p $(FLOORS)/bin/python --resolution lowest-direct -e '.[serve]'
	$(FLOORS)/bin/uv pip install -q -p $(FLOORS)/bin/python torch==2.7.0 hypothesis pytest
	$(FLOORS)/bin/python -m pytest -q $(FLOOR_TESTS)

# A PyTorch that this Python already has is used as it is: it is the one that suits the GPU.
.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	@$(BIN)/python -c 'import torch' 2>/dev/null || $(PYTHON) -c \
		'import importlib.util as u; t = u.find_spec("torch"); t and print(t.origin.rsplit("/", 2)[0])' \
		> "$$($(BIN)/python -c 'import site; print(site.getsitepackages()[0])')/outer-torch.pth"
	$(BIN)/python -c 'import torch' 2>/dev/null || $(INSTALL) '.[torch]'
	$(INSTALL) .
	@$(COMPILE)
	@touch $@

.venv/installed-dev: .venv/installed
	$(INSTALL) '.[dev]'
	@$(COMPILE)
	@touch $@
