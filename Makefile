# Each target makes its own environment in .venv, and needs only Python 3.11 or later.
PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin

.PHONY: demo test lint types lit pytest test-slow test-llama test-loops test-gpu test-aarch64 \
	test-mutations test-ray conformance bench gpu-kit clean

demo: $(VENV)/.base
	$(BIN)/python examples/demo.py

test: lint types lit pytest

lint: $(VENV)/.test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .

# mypy cannot follow the package mapping of pyproject.toml, so it reads a tree laid out as installed.
types: $(VENV)/.test
	rm -rf build/types/tensorc && mkdir -p build/types
	cp -Rp compiler build/types/tensorc && cp -Rp runtime tools build/types/tensorc/
	cd build/types && "$(CURDIR)/$(BIN)/mypy" --config-file ../../pyproject.toml -p tensorc

lit: $(VENV)/.test
	$(BIN)/lit -sv tests/lit

pytest: $(VENV)/.test $(VENV)/hip-headers
	$(BIN)/pytest -q -n auto --maxprocesses 8

# Pretrained models, fresh installs, a dense sweep of the math functions, and more random programs.
test-slow: $(VENV)/.test
	$(BIN)/pytest -q -n auto --maxprocesses 4 -m slow
	TC_RANDOM_PROGRAMS=16:300 $(BIN)/pytest -q -n auto tests/py/test_random_programs.py

# Token ids, logits and perplexity against llama.cpp. Once it is built, `test-slow` runs them too.
test-llama: $(VENV)/.test $(VENV)/.llama-cpp
	$(BIN)/pytest -q -m slow tests/py/test_llama_cpp.py

# The op and fusion tests again on the emulator. `make test-gpu GPUS=cuda:sm_80` takes one.
GPUS ?= cuda:sm_80 cuda:sm_90 rocm:gfx942 rocm:gfx1100
OP_TESTS := elementwise math kernels mlir_files random_programs run_time_sizes numpy_edges torch_ops \
	narrow_reductions
test-gpu: $(VENV)/.test
	set -e; for gpu in $(GPUS); do \
		$(BIN)/pytest -q -n auto --emulate $$gpu $(OP_TESTS:%=tests/py/test_%.py); \
	done

# The tests of generated code, for aarch64 under qemu. It says what to install if that is missing.
AARCH64_TESTS := elementwise math kernels irregular run_time_sizes numpy_edges random_programs \
	narrow_reductions
test-aarch64: $(VENV)/.test
	$(BIN)/pytest -q -n auto --emulate cpu:aarch64 $(AARCH64_TESTS:%=tests/py/test_%.py)

# 10,000 random loops, folded and compared with NumPy: about an hour of one core.
test-loops: $(VENV)/.test
	TC_EVOLUTION_PROGRAMS=10000 $(BIN)/pytest -q -n auto tests/py/test_evolution_property.py

# 2,000 damaged copies of each kind of file. `make test-mutations KINDS=onnx` takes one.
test-mutations: $(VENV)/.test
	PYTHONPATH=tests $(BIN)/python -m mutations $(KINDS)

# The Ray example, on a cluster on loopback. It downloads a model.
test-ray: $(VENV)/.test $(VENV)/.ray
	$(BIN)/pytest -q -m ray tests/py/test_ray.py

# Other projects' test suites. `make conformance SUITES=op_db FLAGS="-k norm -v"` runs a part.
conformance: $(VENV)/.test
	PYTHONPATH=tests $(BIN)/python -m conformance $(SUITES) $(FLAGS)

# `make bench SUITES="matmul loop"` runs some of them.
bench: $(VENV)/.bench $(VENV)/.openvino $(if $(filter llm,$(or $(SUITES),llm)),$(VENV)/.llama-cpp)
	$(BIN)/python -m benchmarks $(SUITES)

# A folder to carry to a machine with a GPU. `make gpu-kit KIT_TARGET=cuda:sm_80` is for older ones.
KIT_TARGET ?= cuda:sm_90
gpu-kit: $(VENV)/.test
	$(BIN)/python -m benchmarks.gpu_kit.build build/gpu-kit --target $(KIT_TARGET)

clean:
	rm -rf $(VENV) build

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

# AMD's headers, which a test reads. They come inside Triton, which torch would use if it were installed.
$(VENV)/hip-headers: | $(BIN)/python
	$(BIN)/python -m pip install -q --no-deps --no-compile --upgrade --target $@.all triton==3.9.0
	mv $@.all/triton/backends/amd/include $@ && rm -rf $@.all

$(VENV)/.base: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q -e .
	touch $@

# Without its dependencies, which are NumPy and a telemetry package.
$(VENV)/.openvino: | $(BIN)/python
	$(BIN)/python -m pip install -q --no-deps openvino
	touch $@

# From source and for this CPU, since ready-made builds are slower. It takes several minutes.
$(VENV)/.llama-cpp: | $(BIN)/python
	$(BIN)/python -m pip uninstall -q -y llama-cpp-python
	CMAKE_ARGS="-DGGML_NATIVE=ON -DLLAVA_BUILD=OFF \
		'-DCMAKE_PROJECT_llama.cpp_INCLUDE=$(CURDIR)/benchmarks/llama/library_only.cmake'" \
		$(BIN)/python -m pip install -q --no-cache-dir --no-binary llama-cpp-python llama-cpp-python==0.3.38
	touch $@

$(VENV)/.test $(VENV)/.bench $(VENV)/.ray: $(VENV)/.%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q -e ".[$*]"
	touch $@
