# Each target first installs what it lacks (tools/setup.sh), so a fresh Debian or Ubuntu will do.

BUILD ?= build
VENV := .venv
CHECKED := $(BUILD)/checked
NEWEST := $(BUILD)/newest
JOBS := $(shell nproc)
# Models that `make bench` compiles at once. Each takes up to 17 GB of the GPU.
COMPILE_JOBS ?= 1
# How long `make fuzz` runs each fuzzer.
SECONDS ?= 60

QUIETLY := tools/quietly.sh
# NVRTC comes with PyTorch's wheel, and wick finds it through VIRTUAL_ENV.
IN_VENV := VIRTUAL_ENV=$(abspath $(VENV)) PATH="$(abspath $(VENV))/bin:$$PATH"

.PHONY: all demo package bench soak fuzz clean checked lint tidy test test-c test-python test-all \
	test-slow test-emulated test-sanitized test-threads test-newest
# Each step already uses every core, and several share a build folder.
.NOTPARALLEL:

all:
	@tools/setup.sh build
	@$(QUIETLY) cmake -S . -B $(BUILD) -G Ninja
	@$(QUIETLY) cmake --build $(BUILD) --target wick wick_shared wick_targets wick_remote_targets wick_example

demo: all
	$(BUILD)/wick bench samples/llama.log
	@echo
	$(BUILD)/wick-targets adamw gpt2

$(VENV)/ready: requirements-dev.txt
	@tools/setup.sh build python test
	python3 -m venv $(VENV)
	$(QUIETLY) $(VENV)/bin/pip install -r requirements-dev.txt
	@touch $@

package: $(VENV)/ready
	$(QUIETLY) $(VENV)/bin/pip install --no-build-isolation --config-settings=build-dir=$(BUILD)/package .

SMALL_ON_A_CPU := $$(nvidia-smi >/dev/null 2>&1 || echo --small)
bench: all package
	@tools/setup.sh bench
	$(VENV)/bin/python bench/peers.py --build $(BUILD)
	$(VENV)/bin/python bench/package.py --build $(BUILD) --compile
	$(VENV)/bin/python bench/floors.py --build $(BUILD) --compile
	$(VENV)/bin/python bench/layers.py --build $(BUILD) --compile --jobs $(COMPILE_JOBS)
	$(VENV)/bin/python bench/float8_and_loss.py --build $(BUILD) --compile
	$(QUIETLY) $(VENV)/bin/pip install --no-deps --upgrade --target $(BUILD)/peers -r requirements-bench.txt
	PYTHONPATH=$(BUILD)/peers $(VENV)/bin/python bench/optimizers.py --build $(BUILD)
	$(VENV)/bin/python bench/quality.py
	$(VENV)/bin/python bench/models.py core varied stock --jobs $(COMPILE_JOBS) $(SMALL_ON_A_CPU)
	$(VENV)/bin/python bench/serving.py --jobs $(COMPILE_JOBS) $(SMALL_ON_A_CPU)
	$(VENV)/bin/python bench/replays.py $(SMALL_ON_A_CPU)
	$(VENV)/bin/python bench/fatbin.py --build $(BUILD)
	$(BUILD)/wick-remote-targets
	$(VENV)/bin/python bench/guests.py --build $(BUILD)
	$(VENV)/bin/python bench/cuts.py --build $(BUILD)
	$(VENV)/bin/python bench/turns.py --build $(BUILD)
	$(VENV)/bin/python bench/scaling.py --build $(BUILD)

soak: all package
	$(VENV)/bin/python bench/soak.py --build $(BUILD)

clean:
	rm -rf $(BUILD)

# The everyday suite.

test: lint test-c test-python

lint: $(VENV)/ready
	$(IN_VENV) tools/lint.sh

$(CHECKED)/build.ninja: $(VENV)/ready
	$(IN_VENV) $(QUIETLY) cmake -S . -B $(@D) -G Ninja -DWICK_TESTS=ON -DWICK_WERROR=ON -DWICK_PYTHON=ON

checked: $(CHECKED)/build.ninja
	$(QUIETLY) cmake --build $(CHECKED)

CTEST := VIRTUAL_ENV=$(abspath $(VENV)) ctest --parallel $(JOBS) --progress --output-on-failure
test-c: checked
	$(CTEST) --test-dir $(CHECKED) --label-exclude "slow|emulated"

# The argument is the environment to run in.
PYTEST = WICK_BINARY=$(CHECKED)/wick WICK_LIBRARY=$(CHECKED)/libwick.so \
	WICK_CACHE_DIR=$(abspath $(CHECKED))/kernel-cache $(1)/bin/pytest --numprocesses $(JOBS) --maxprocesses 8

# tests/slow.txt says which tests are slow.
test-python: checked package
	$(call PYTEST,$(VENV)) --dist worksteal -m "not slow"

# All the rest. `make --assume-old=test test-all` leaves out the everyday suite.

test-all: SECONDS = 15
test-all: test test-slow test-emulated tidy test-sanitized test-threads test-newest fuzz

test-slow: checked package
	$(CTEST) --test-dir $(CHECKED) --label-regex slow
	$(call PYTEST,$(VENV)) --dist worksteal -m slow

test-emulated: checked
	$(CTEST) --test-dir $(CHECKED) --label-regex emulated

# FILES="src/net bench/main.c" checks only those.
tidy: checked
	$(IN_VENV) tools/tidy.sh $(CHECKED) $(FILES)

$(BUILD)/sanitized/build.ninja: $(VENV)/ready
	$(IN_VENV) $(QUIETLY) cmake -S . -B $(@D) -G Ninja -DWICK_TESTS=ON -DWICK_SANITIZE=address,undefined

test-sanitized: $(BUILD)/sanitized/build.ninja
	$(QUIETLY) cmake --build $(<D)
	$(CTEST) --test-dir $(<D)

$(BUILD)/threads/build.ninja: $(VENV)/ready
	$(QUIETLY) cmake -S . -B $(@D) -G Ninja -DWICK_TESTS=ON -DWICK_SANITIZE=thread

# ThreadSanitizer cannot start where addresses are very random, as they are on Ubuntu 24.04.
THREADED := api_threads api_tiers base_pool base_status nvidia_binding service_requests \
	session_services worker_connections worker_resume worker_stripes
test-threads: $(BUILD)/threads/build.ninja
	$(QUIETLY) cmake --build $(<D) --target $(THREADED)
	$$(setarch -R true 2>/dev/null && echo setarch -R) \
		ctest --test-dir $(<D) --output-on-failure -R "^($$(echo $(THREADED) | tr ' ' '|'))"

# A short suite on the newest PyTorch. The wheel is made in the other environment, whose build it
# reuses, and it serves any Python.
NEWEST_TESTS := tests/tools/cli/test_bench.py::test_pytorchs_runners \
	$(patsubst %,tests/forward/test_exec_%.py,jax pytorch replay table) \
	tests/forward/test_exec_nccl.py::test_torchrun_reaches_both_workers \
	tests/forward/test_exec_ipc.py::test_pytorchs_tensors_and_events \
	tests/python/test_gradient_samples.py::test_ties_and_kinks_of_elements \
	$(patsubst %,tests/python/test_%.py,compile compile_backward compile_cache compile_pieces \
		compile_subgraphs explain fallback float8 foreach fuse fuse_dropout gradients \
		in_graph linear_cross_entropy modes muon sharing step_checks vocabulary \
		optimizers optimizer_checkpoints optimizer_ecosystem optimizer_namesakes)
NEWEST_LEFT_OUT := pytorchs_samples or random_programs or a_step_waits or wrong_row or rogue
test-newest: checked
	python3 -m venv $(NEWEST)
	$(QUIETLY) $(NEWEST)/bin/pip install --no-compile --upgrade -r requirements-newest.txt
	$(QUIETLY) $(VENV)/bin/pip wheel --no-build-isolation --no-deps --wheel-dir $(NEWEST)/wheel \
		--config-settings=build-dir=$(BUILD)/package .
	$(QUIETLY) $(NEWEST)/bin/pip install --force-reinstall --no-deps $(NEWEST)/wheel/*.whl
	$(call PYTEST,$(NEWEST)) --dist loadfile -p no:logging $(NEWEST_TESTS) \
		-m "not wide" -k "not ($(NEWEST_LEFT_OUT))"

# The fuzzers' first inputs are made with nvcc, which lies among PyTorch's wheels.
fuzz: $(VENV)/ready
	@tools/setup.sh fuzz
	PATH="$(abspath $(VENV))/bin:$$(echo $(abspath $(VENV))/lib/*/site-packages/nvidia/cu13/bin):$$PATH" \
		tools/fuzz.sh $(BUILD)/fuzz $(SECONDS)
