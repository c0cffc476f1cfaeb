# Each target first creates the environment that it needs, in .venv.

PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

# Pairs that are known to work together. The package itself states ranges.
ifeq ($(shell uname -m),x86_64)
TORCH := torch==2.14.1 torchvision==0.29.1
else
TORCH := torch==2.9.1 torchvision==0.24.1
endif

.PHONY: demo test lint

demo: $(VENV)/installed-demo
	$(BIN)/python examples/demo.py

test: $(VENV)/installed-dev
	$(BIN)/python -m pytest

lint: $(VENV)/installed-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

# The stem names an extra of pyproject.toml.
$(VENV)/installed-%: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install $(TORCH) --editable ".[$*]"
	touch $@
