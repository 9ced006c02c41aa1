PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PIP := $(BIN)/pip install --quiet --constraint constraints.txt
EXTRAS := demo,dev,triton,accelerate,lightning,onnx,lora,tensorboard
PYTEST = OMP_NUM_THREADS=1 $(BIN)/pytest -q -p no:benchmark --numprocesses 2 --dist loadfile --no-loadscope-reorder
KERNEL_SOURCES := $(wildcard kernels/tabs_kernels/*/csrc/* kernels/tabs_kernels/csrc/*)

# pip would compile every module of every package. Python does so only for those in use, if it may keep the result.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint pytest test-quick test-compile test-oldest test-newest test-installs test-sanitizers bench publish-bench record-compiled gpu-check

demo: $(VENV)/.demo
	$(BIN)/tabs demo

test: $(VENV)/.dev
	$(MAKE) --no-print-directory --jobs 2 lint pytest

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

pytest: $(VENV)/.dev
	$(PYTEST)

test-quick: $(VENV)/.dev
	$(PYTEST) -m "not slow"

test-compile: $(VENV)/.dev
	$(BIN)/pip install --quiet --no-deps --upgrade --target build/oldest-triton "$$($(PYTHON) -m tests.installs.lower_bounds | grep ^triton)"
	TABS_COMPILE_ALL=1 $(BIN)/pytest -q tests/kernels/test_ahead_of_time.py
	TABS_COMPILE_ALL=1 PYTHONPATH=$(CURDIR)/build/oldest-triton $(BIN)/pytest -q tests/kernels/test_ahead_of_time.py

record-compiled: $(VENV)/.dev
	$(BIN)/python -m tests.kernels.ahead_of_time --record sm_75 sm_80 sm_90

# Every lower bound in pyproject.toml at once.
test-oldest: BIN = build/oldest/bin
test-oldest:
	$(PYTHON) -m venv build/oldest
	$(PYTHON) -m tests.installs.lower_bounds > build/oldest/constraints.txt
	build/oldest/bin/pip install --quiet --constraint build/oldest/constraints.txt --editable ".[$(EXTRAS),spacy]"
	$(PYTEST)

test-newest: BIN = build/newest/bin
test-newest:
	$(PYTHON) -m venv build/newest
	$(BIN)/pip install --quiet --upgrade --upgrade-strategy eager --editable ".[$(EXTRAS),spacy]"
	$(PYTEST)

test-installs:
	$(PYTHON) -m tests.installs.check

# The C kernels under AddressSanitizer and UBSan. Needs gcc on Linux.
test-sanitizers: $(VENV)/.dev
	rm -rf build/sanitized
	CFLAGS="-g -fno-wrapv -fsanitize=address,undefined -fno-sanitize-recover=all" LDFLAGS="-fsanitize=address,undefined" \
		$(BIN)/python setup.py --quiet build --build-base build/sanitized --build-lib build/sanitized/lib
	test -e build/sanitized/lib/tabs_kernels/_native*.so
	LD_PRELOAD="$$(gcc -print-file-name=libasan.so) $$(gcc -print-file-name=libstdc++.so)" ASAN_OPTIONS=detect_leaks=0 \
		$(BIN)/pytest -q --capture=sys -o pythonpath="build/sanitized/lib ." -k "not triton and not emulated and not bf16_screen and not compile" \
		tests/kernels/test_vote.py tests/kernels/test_vote_properties.py tests/kernels/test_vote_cpu.py tests/kernels/test_vote_rounding.py tests/models/test_heads.py tests/kernels/test_crf.py tests/kernels/test_encoder.py

# CORPUS: a tagged English file, such as CoNLL-2003's test set, for the rows on real features.
bench: $(VENV)/.bench
	mkdir -p build
	$(BIN)/pytest bench -q --corpus="$(CORPUS)" --benchmark-max-time=0.3 --benchmark-json=build/benchmark.json

# Makes the results of `make bench` the published ones.
publish-bench:
	cp build/benchmark.json bench/results/timings.json
	$(BIN)/python -m bench.figures

# Installs nothing: it runs from the source tree with the torch, triton, transformers and pytest at hand.
gpu-check:
	PYTHONPATH=.:kernels $(PYTHON) -m bench.gpu_check $(FLAGS)

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.demo: pyproject.toml setup.py constraints.txt $(KERNEL_SOURCES) | $(BIN)/python
	$(PIP) --editable ".[demo]"
	touch $@

$(VENV)/.dev: pyproject.toml setup.py constraints.txt $(KERNEL_SOURCES) | $(BIN)/python
	$(PIP) --no-compile --editable ".[$(EXTRAS)]"
	touch $@

# Without dependencies: bayesian-torch's (torchvision, tensorboard) would replace torch.
$(VENV)/.bench: $(VENV)/.dev
	$(PIP) --no-deps bayesian-torch torch-struct
	touch $@
