# Every target does its own set-up, on Debian 12, Ubuntu 24.04 or later.
#
#   make           builds build/qfuse
#   make python    builds the Python package into build/python
#   make wheel     builds its manylinux wheel into build/dist, for python3 or WHEEL_PYTHON; it holds
#                  the provider of `make ort`
#   make archive   packs the program, the libraries and their headers into build/dist
#   make ort       builds the provider for ONNX Runtime, with the headers in QFUSE_ORT_INCLUDE or from
#                  conda-forge
#   make demo      quantizes, explains and runs a small network, and prints its accuracy
#   make test      runs the tests; those that need a GPU are skipped without one
#   make gpu-test  runs only the tests of the GPU back end
#   make gpu-report  tests and times everything on this GPU, and keeps that in build/gpu-report.txt
#   make emulated-test  runs some of those, and random cases, on an emulator of a GPU
#   make arm-test  builds for 64-bit Arm into build/arm, and tests that under QEMU; needs Debian
#   make slow-test runs sanitize, the sweeps over large models, the installs and the integrations
#   make random-test  runs random LAYERS, GRAPHS, CHAINS, GATES, BLOCKS, LOOKUPS, HEADS and
#                  TOKENS, from SEED on, on DEVICE
#   make sanitize  gives each parser's seeds to a build with ASan and UBSan
#   make fuzz      fuzzes each of PARSERS in that build for FUZZ_SECONDS
#   make lint      checks formatting, clang-tidy, ruff and mypy
#   make format    formats all sources
#   make bench     times layers and networks beside cuDNN and PyTorch; ARGS go to `python -m bench`
#
# PYTHON names an interpreter that already has requirements/dev.txt, in place of build/venv.

PYTHON ?= build/venv/bin/python
WHEEL_PYTHON ?= python3
DIST ?= build/dist
JOBS ?= $(shell nproc)
PARSERS ?= calibration_cache engine npy onnx timing_cache
FUZZ_SECONDS ?= 600
LAYERS ?= 10000
GRAPHS ?= 2000
CHAINS ?= 0
GATES ?= 0
BLOCKS ?= 0
LOOKUPS ?= 1000
HEADS ?= 500
TOKENS ?= 300
SEED ?= 0
DEVICE ?= cpu
ROUNDS ?= 1
QFUSE_ORT_INCLUDE ?= build/onnxruntime/include

BUILD_PACKAGES := cmake flatbuffers-compiler g++ libcli11-dev libeigen3-dev libflatbuffers-dev \
  libfmt-dev libgmock-dev libgraphicsmagick1-dev libgtest-dev libminizip-dev libonnx-dev \
  libprotobuf-dev libxxhash-dev ninja-build nlohmann-json3-dev protobuf-compiler python3-dev \
  python3-venv zlib1g-dev
WHEEL_PACKAGES := dpkg-dev
LINT_PACKAGES := clang-format clang-tidy libomp-dev
FUZZ_PACKAGES := clang libclang-rt-dev libomp-dev
# The first has ONNX's pytorch-converted cases, which its Python package no longer holds.
TEST_PACKAGES := libonnx-testdata pkgconf
ARM_PACKAGES := g++-aarch64-linux-gnu qemu-user $(addsuffix :arm64,libfmt-dev libgmock-dev \
  libgtest-dev libminizip-dev libprotobuf-dev libstdc++6 libgomp1 zlib1g-dev)
SLOW_TEST_PACKAGES := git iproute2

SOURCE_FOLDERS := bench c cli examples include ort python src tests
CXX_SOURCES = $(shell find $(SOURCE_FOLDERS) -name '*.cpp' -o -name '*.c' -o -name '*.h' -o -name '*.cuh')
PYTHON_TOOLS := $(if $(filter build/venv/%,$(PYTHON)),build/venv/installed)
DIGITS := examples/digits
COMPILE := cmake --build build --parallel $(JOBS)
HAS_ORT_HEADERS := $(wildcard $(QFUSE_ORT_INCLUDE))$(shell command -v micromamba)
WHEEL_ORT_INCLUDE := $(if $(HAS_ORT_HEADERS),$(QFUSE_ORT_INCLUDE))
ON_ARM := qemu-aarch64 -cpu cortex-a76
FUZZ := OMP_NUM_THREADS=1 build/fuzz/fuzz_$$parser -timeout=60 -artifact_prefix=build/fuzz/$$parser-

.PHONY: program everything python ort wheel archive demo test gpu-test gpu-report emulated-test \
  arm-test slow-test random-test sanitize fuzz lint format bench clean fuzzers build-packages \
  test-packages lint-packages fuzz-packages

program: build/build.ninja
	$(COMPILE) --target qfuse_cli qfuse_c

everything: build/build.ninja
	$(COMPILE)

# The extension is configured last, so that the rest compiles while the Python packages arrive.
python: everything $(PYTHON_TOOLS)
	cmake -B build -DQFUSE_BUILD_PYTHON=ON --log-level=WARNING \
	  -DPython_EXECUTABLE="$$($(PYTHON) -c 'import sys; print(sys.executable)')"
	$(COMPILE)

ort: python | $(QFUSE_ORT_INCLUDE)
	cmake -B build -DQFUSE_ORT_INCLUDE=$(abspath $(QFUSE_ORT_INCLUDE)) --log-level=WARNING
	$(COMPILE)

wheel: build/image-library/built | build-packages $(WHEEL_ORT_INCLUDE)
	$(WHEEL_PYTHON) -m venv --clear build/wheel/venv
	build/wheel/venv/bin/pip install --quiet auditwheel patchelf
	build/wheel/venv/bin/pip wheel --no-deps --wheel-dir build/wheel/venv/plain . \
	  --config-settings=cmake.define.QFUSE_IMAGE_LIBRARY=$(CURDIR)/build/image-library \
	  --config-settings=cmake.define.QFUSE_ORT_INCLUDE=$(abspath $(WHEEL_ORT_INCLUDE))
	PATH="$(CURDIR)/build/wheel/venv/bin:$$PATH" auditwheel repair --wheel-dir $(DIST) \
	  build/wheel/venv/plain/*.whl
	$(if $(WHEEL_ORT_INCLUDE),,@echo "warning: the wheel has no provider for ONNX Runtime;" \
	  "install micromamba, or set QFUSE_ORT_INCLUDE" >&2)

archive: program
	rm -rf build/archive
	cmake --install build --strip --prefix build/archive/qfuse
	cmake --install build --component archive --prefix build/archive/qfuse
	mkdir -p $(DIST)
	tar --create --gzip --directory build/archive --file $(DIST)/qfuse-$$(uname -m).tar.gz qfuse

demo: build/build.ninja
	$(COMPILE) --target qfuse_cli accuracy
	build/qfuse quantize $(DIGITS)/digits.onnx --data $(DIGITS)/calibration.npy -o build/digits_int8.onnx
	build/qfuse explain build/digits_int8.onnx
	build/qfuse run build/digits_int8.onnx --input $(DIGITS)/images.npy --output build/scores.npy
	build/qfuse bench build/digits_int8.onnx
	build/accuracy $(DIGITS)/images.npy $(DIGITS)/labels.npy $(DIGITS)/digits.onnx build/digits_int8.onnx

test: python test-packages
	QFUSE_STRICT=1 ctest --test-dir build --parallel $(JOBS) --output-on-failure --no-tests=error
	$(PYTHON) -m pytest

gpu-test: python
	build/cuda_tests
	QFUSE_STRICT=1 build/api_tests --gtest_filter='*/cuda'
	$(PYTHON) -m pytest -m 'gpu and not slow'

gpu-report: python
	bash -o pipefail -c '{ build/qfuse bench examples/tiny_resnet.onnx --device cuda && \
	  $(MAKE) --keep-going gpu-test random-test bench DEVICE=cuda LAYERS=500 GRAPHS=100 CHAINS=50 \
	  GATES=50 BLOCKS=50 LOOKUPS=100 HEADS=100 TOKENS=100 ARGS=--no-peers; } 2>&1 | tee build/gpu-report.txt'

emulated-test: export LD_LIBRARY_PATH = $(CURDIR)/build/emulator
emulated-test: python
	$(COMPILE) --target qfuse_emulator
	$(PYTHON) -m pytest -m 'gpu and not slow' tests/graphs -k 'not engines_stream'
	$(PYTHON) -m tests.differential --device cuda --seed $(SEED) --jobs $(JOBS) \
	  --layers 100 --graphs 30 --chains 10 --gates 10 --blocks 20 --lookups 60 --heads 100 --tokens 60

arm-test: | build-packages
	@tools/install-packages $(ARM_PACKAGES)
	cmake -B build/arm -G Ninja --toolchain cmake/aarch64.cmake --log-level=WARNING
	cmake --build build/arm --parallel $(JOBS) --target qfuse_cli qfuse_c cpu_tests api_tests
	$(ON_ARM) build/arm/cpu_tests --gtest_brief=1
	$(ON_ARM) build/arm/api_tests --gtest_brief=1 --gtest_filter='-*/cuda:*AnotherDevice*' # these need NVRTC
	$(ON_ARM) build/arm/qfuse check examples/tiny_resnet.onnx --device cpu

slow-test: ort sanitize test-packages build/nvrtc12 build/triton
	@tools/install-packages $(SLOW_TEST_PACKAGES)
	LD_LIBRARY_PATH=$(CURDIR)/build/nvrtc12/nvidia/cuda_nvrtc/lib$${LD_LIBRARY_PATH:+:$$LD_LIBRARY_PATH} \
	  $(PYTHON) -m pytest -m slow

random-test: build/build.ninja $(PYTHON_TOOLS)
	$(COMPILE) --target qfuse_trial
	$(PYTHON) -m tests.differential --layers $(LAYERS) --graphs $(GRAPHS) --chains $(CHAINS) \
	  --gates $(GATES) --blocks $(BLOCKS) --lookups $(LOOKUPS) --heads $(HEADS) --tokens $(TOKENS) \
	  --seed $(SEED) --device $(DEVICE) --rounds $(ROUNDS) --jobs $(JOBS)

fuzzers: python fuzz-packages
	cmake -B build/fuzz -G Ninja -DQFUSE_FUZZ=ON -DCMAKE_CXX_COMPILER=clang++ --log-level=WARNING
	cmake --build build/fuzz --parallel $(JOBS)
	$(PYTHON) -m tests.fuzz.seeds build/fuzz/seeds

sanitize: fuzzers
	set -e; for parser in $(PARSERS); do $(FUZZ) build/fuzz/seeds/$$parser/* 2>build/fuzz/log \
	  || { tail -n 100 build/fuzz/log; exit 1; }; done

# The entropic schedule would spend nine tenths of the time on its own statistics.
fuzz: fuzzers
	set -e; for parser in $(PARSERS); do mkdir -p build/fuzz/corpus/$$parser; \
	  $(FUZZ) -entropic=0 -max_total_time=$(FUZZ_SECONDS) build/fuzz/corpus/$$parser \
	    build/fuzz/seeds/$$parser; done

# clang-tidy reads generated headers, so the build comes first.
lint: python lint-packages
	@clang-format --dry-run --Werror $(CXX_SOURCES)
	$(PYTHON) -m ruff format --check
	$(PYTHON) -m ruff check
	$(PYTHON) -m mypy
	run-clang-tidy -p build -quiet -j $(JOBS) $(SOURCE_FOLDERS:%='^$(CURDIR)/%/') '/Unity/'

format: lint-packages $(PYTHON_TOOLS)
	@clang-format -i $(CXX_SOURCES)
	$(PYTHON) -m ruff format

bench: python
	$(PYTHON) -m bench $(ARGS)

clean:
	rm -rf build

build-packages:
	@tools/install-packages $(BUILD_PACKAGES)

test-packages: build-packages
	@tools/install-packages $(TEST_PACKAGES)

lint-packages: build-packages
	@tools/install-packages $(LINT_PACKAGES)

fuzz-packages: build-packages
	@tools/install-packages $(FUZZ_PACKAGES)

build/build.ninja: | build-packages
	cmake -B build -G Ninja

# Only NVRTC 12 compiles for Pascal. It stays apart from PyTorch, which brings NVRTC 13.
build/nvrtc12: | $(PYTHON_TOOLS)
	$(PYTHON) -m pip install --quiet --target $@ nvidia-cuda-nvrtc-cu12==12.9.86

# NVIDIA's package holds the server. It stays apart, as it pins other versions of NumPy and protobuf.
build/triton: | $(PYTHON_TOOLS)
	$(PYTHON) -m pip install --quiet --target $@ 'tritonclient[http]'
	$(PYTHON) -m pip install --quiet --target $@ --upgrade --no-deps nvidia-pytriton==0.7.0

build/image-library/built: tools/build-image-library | build-packages
	@tools/install-packages $(WHEEL_PACKAGES)
	tools/build-image-library $(@D) $(JOBS)
	touch $@

build/onnxruntime/include:
	micromamba create --quiet --yes --prefix $(CURDIR)/build/onnxruntime --channel conda-forge \
	  --no-deps 'onnxruntime-cpp=1.24.2=*cpu'

build/venv/installed: requirements/dev.txt | build-packages
	python3 -m venv build/venv
	build/venv/bin/pip install --quiet --no-compile --requirement $<
	touch $@
