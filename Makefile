# Each target first creates the environment that it needs, in .venv.

PYTHON ?= python3
PYTHON310 ?= python3.10
VENV ?= .venv
BIN := $(VENV)/bin

# Pairs that are known to work together. The package itself states ranges.
ifeq ($(shell uname -m),x86_64)
TORCH := torch==2.14.1 torchvision==0.29.1
else
TORCH := torch==2.9.1 torchvision==0.24.1
endif

IN_PARALLEL := --numprocesses auto --maxprocesses 4 --dist loadfile

GPU_PYTHON ?= 3.12
GPU_PLATFORM ?= manylinux2014_x86_64
DOWNLOAD := $(PYTHON) -m pip download --dest .wheels --only-binary :all: --python-version $(GPU_PYTHON) --platform $(GPU_PLATFORM)

.PHONY: demo gpu-check gpu-wheels test test-jetpack6 lint

demo: $(VENV)/installed-demo
	$(BIN)/python examples/demo_fusion.py
	$(BIN)/python examples/demo.py

test: $(VENV)/installed-dev
	$(BIN)/python -m pytest $(IN_PARALLEL)

# The runtime's tests on Python 3.10 with NumPy 1.26 and CUDA 12's bindings, and without torch.
test-jetpack6: $(VENV)-jetpack6/installed
	$(VENV)-jetpack6/bin/python -m pytest $(IN_PARALLEL) -k "not vnni" tests/runtime tests/bundle/test_archive.py \
		tests/data/test_datasets.py tests/data/test_video.py \
		tests/cli/test_build.py tests/cli/test_doctor.py tests/cli/test_run.py tests/cli/test_fuse.py \
		tests/streaming --ignore tests/streaming/test_preview.py

lint: $(VENV)/installed-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

# See docs/cuda.md. It installs nothing, so that it also runs on a machine without a network.
gpu-check:
	$(or $(wildcard $(BIN)/python),$(PYTHON)) -m benchmarks.gpu_check $(if $(OUT),--out "$(OUT)")

gpu-wheels:
	$(RM) -r .wheels
	$(DOWNLOAD) platformdirs pydantic pyelftools
	$(DOWNLOAD) --no-deps "onnx-ir>=1.1"

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

# The stem names an extra of pyproject.toml.
$(VENV)/installed-%: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install $(TORCH) --editable ".[$*]"
	touch $@

$(VENV)-jetpack6/installed: pyproject.toml
	$(PYTHON310) -m venv $(@D)
	$(@D)/bin/pip install --editable ".[camera,jetpack6,test]"
	touch $@
