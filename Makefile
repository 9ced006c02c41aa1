PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PIP := $(BIN)/pip install --quiet --constraint constraints.txt
KERNEL_SOURCES := $(wildcard kernels/tabs_kernels/*/csrc/* kernels/tabs_kernels/csrc/*)

.PHONY: demo test test-oldest bench gpu-check

demo: $(VENV)/.demo
	$(BIN)/tabs demo

test: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/pytest -q

# The oldest transformers that pyproject.toml allows, laid over the usual environment.
test-oldest: $(VENV)/.dev
	$(PIP) --upgrade --no-deps --target build/oldest transformers==4.57.1 tokenizers==0.22.1 huggingface_hub==0.36.0 \
		datasets==3.6.0 requests urllib3 charset_normalizer certifi
	PYTHONPATH=build/oldest PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 $(BIN)/pytest -q \
		tests/integrations/test_trainer.py tests/models/test_students.py

# CORPUS: a tagged English file, such as CoNLL-2003's test set, for the rows on real features.
bench: $(VENV)/.bench
	mkdir -p build/bench
	TABS_BENCH_CORPUS="$(CORPUS)" $(BIN)/pytest -q bench --benchmark-json=build/bench/results.json --benchmark-quiet
	$(BIN)/python -m bench.report build/bench/results.json build/bench

# Installs nothing: it runs from the source tree with the torch, triton, pytest and pytest-benchmark at hand.
gpu-check:
	PYTHONPATH=.:kernels $(PYTHON) -m bench.gpu_check $(FLAGS)

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.demo: pyproject.toml setup.py constraints.txt $(KERNEL_SOURCES) | $(BIN)/python
	$(PIP) --editable ".[demo]"
	touch $@

$(VENV)/.dev: pyproject.toml setup.py constraints.txt $(KERNEL_SOURCES) | $(BIN)/python
	$(PIP) --editable ".[demo,dev,accelerate,lightning,onnx]"
	touch $@

# Without dependencies: bayesian-torch's (torchvision, tensorboard) would replace torch.
$(VENV)/.bench: $(VENV)/.dev
	$(PIP) --no-deps bayesian-torch torch-struct
	touch $@
