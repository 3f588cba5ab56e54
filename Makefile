PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PIP := $(BIN)/python -m pip install --quiet --no-compile
MAKEFLAGS += --no-print-directory
KERNEL_SOURCES := CMakeLists.txt kernels/CMakeLists.txt $(wildcard kernels/src/*.h kernels/src/*/*)
XLA_INCLUDE = $$($(BIN)/python -c "import jaxlib; print(jaxlib.__path__[0])")/include
NVCC ?= $(shell command -v nvcc)
NVCC_WHEEL = $$($(BIN)/python -c "import nvidia.cu13; print(nvidia.cu13.__path__[0])")/bin/nvcc

.PHONY: demo test lint bench bench-fitters bench-machines study sanitize cuda-check gpu-check
.PHONY: docs pictures wheel check-aarch64 check-install

demo: $(VENV)/.installed
	$(BIN)/gesr fit examples/orbits.csv --target T --time-limit 5

test: $(VENV)/.installed $(VENV)/.extra-test build/libgesr_emulator.so
	$(BIN)/pytest -q -n auto --maxprocesses 4 --dist loadfile

lint: $(VENV)/.installed $(VENV)/.extra-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The reference is read from the source, so the site needs neither JAX nor the kernel.
docs: $(VENV)/.docs
	$(BIN)/mkdocs build

pictures: $(VENV)/.installed $(VENV)/.extra-plot
	$(BIN)/python examples/pictures.py

bench: $(VENV)/.installed $(VENV)/.extra-bench
	$(BIN)/python kernels/bench_operon.py

bench-fitters: $(VENV)/.installed
	$(BIN)/python kernels/bench_fitters.py

bench-machines: $(VENV)/.installed
	$(BIN)/python kernels/bench_machines.py

study: $(VENV)/.installed $(VENV)/.extra-study
	$(BIN)/python search/study.py

# Python itself is not built with ASan, so its runtime goes in first; C++'s must follow for throws.
sanitize: $(VENV)/.installed $(VENV)/.extra-test
	cmake -S . -B build/sanitize -DGESR_SANITIZE=ON -DPython_EXECUTABLE=$(abspath $(BIN))/python
	cmake --build build/sanitize --parallel 2
	for isa in $$($(BIN)/python -c "from gesr_jax.kernels import cpu; print(*{cpu.instruction_set(), 'baseline'})"); do \
	  GESR_CPU_ISA=$$isa GESR_CPU_LIBRARY=$(abspath build/sanitize/kernels/libgesr_cpu.so) \
	  LD_PRELOAD="$$($(CXX) -print-file-name=libasan.so) $$($(CXX) -print-file-name=libstdc++.so)" \
	  ASAN_OPTIONS=detect_leaks=0 $(BIN)/pytest -q -s -m kernel tests/kernels || exit 1; \
	done

# The CUDA kernels on the host. With -Og each `meet` keeps one address, which tells where a lane is.
build/libgesr_emulator.so: $(wildcard kernels/src/*.h kernels/src/*/*) | $(VENV)/.required
	mkdir -p build
	$(CXX) -std=c++17 -Og -Wall -Wextra -shared -fPIC -fvisibility=hidden -isystem $(XLA_INCLUDE) \
	  kernels/src/warp/emulator.cc -o $@

cuda-check: $(VENV)/.required $(if $(NVCC),,$(VENV)/.extra-nvcc)
	cmake -S . -B build/cuda -DXLA_INCLUDE_DIR=$(XLA_INCLUDE) -DGESR_CUDA=ON \
	  -DGESR_NVCC=$(or $(NVCC),$(NVCC_WHEEL))
	cmake --build build/cuda --target gesr_cuda
	$(BIN)/python -c "import ctypes; ctypes.CDLL('build/cuda/kernels/libgesr_cuda.so').gesr_fit"

# Installs nothing: PYTHON needs JAX with its CUDA plug-in, and the requirements of the tests.
gpu-check:
	$(PYTHON) kernels/gpu_check.py

# Needs a cross compiler, such as Debian's g++-aarch64-linux-gnu.
check-aarch64: $(VENV)/.installed
	cmake -S . -B build/aarch64 -DCMAKE_BUILD_TYPE=Release -DCMAKE_SYSTEM_NAME=Linux \
	  -DCMAKE_SYSTEM_PROCESSOR=aarch64 -DCMAKE_CXX_COMPILER=aarch64-linux-gnu-g++ \
	  -DXLA_INCLUDE_DIR=$(XLA_INCLUDE)
	cmake --build build/aarch64 --parallel 2

# For this machine's C library and later ones; auditwheel finds out which, and tags it so.
wheel: $(VENV)/.extra-wheel
	rm -rf build/wheel
	$(BIN)/python -m build --wheel --outdir build/wheel
	PATH="$(abspath $(BIN)):$$PATH" auditwheel repair --strip --wheel-dir dist build/wheel/*.whl

check-install:
	PYTHON=$(PYTHON) bash tests/check_install.sh

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: $(VENV)/.required $(VENV)/.built
	touch $@

# The kernel is built apart from the requirements, so that `make -j2` does both at once.
$(VENV)/.built: pyproject.toml $(KERNEL_SOURCES) | $(BIN)/python
	$(PIP) --no-deps --editable .
	touch $@

$(VENV)/.required: pyproject.toml | $(BIN)/python
	$(call install_listed,['dependencies'])

$(VENV)/.docs: pyproject.toml | $(BIN)/python
	$(call install_listed,['optional-dependencies']['docs'])

$(VENV)/.extra-%: $(VENV)/.required
	$(call install_listed,['optional-dependencies']['$*'])

define install_listed
$(BIN)/python -c "import tomllib; print(*tomllib.load(open('pyproject.toml', 'rb'))['project']$(1), sep='\n')" > $@.txt
$(PIP) --requirement $@.txt
touch $@
endef
