# Each target first installs what it lacks (tools/setup.sh), so a fresh Debian or Ubuntu will do.

BUILD ?= build
VENV := .venv
NEWEST := $(BUILD)/newest
JOBS := $(shell nproc)
# Models that `make bench` compiles at once. Each takes up to 17 GB of the GPU.
COMPILE_JOBS ?= 1

.PHONY: all package demo bench soak fuzz test lint test-c test-sanitized test-threads test-python \
	test-newest clean

all:
	@tools/setup.sh build
	@cmake -S . -B $(BUILD) -G Ninja --log-level=WARNING
	@cmake --build $(BUILD) --target wick wick_shared wick_targets wick_remote_targets wick_example

demo: all
	$(BUILD)/wick bench samples/llama.log
	@echo
	$(BUILD)/wick-targets adamw gpt2

bench: all package
	@tools/setup.sh bench
	$(VENV)/bin/python bench/peers.py --build $(BUILD)
	$(VENV)/bin/python bench/package.py --build $(BUILD) --compile
	$(VENV)/bin/python bench/models.py --jobs $(COMPILE_JOBS) $$(nvidia-smi >/dev/null 2>&1 || echo --small)
	$(VENV)/bin/python bench/fatbin.py --build $(BUILD)
	$(BUILD)/wick-remote-targets
	$(VENV)/bin/python bench/guests.py --build $(BUILD)
	$(VENV)/bin/python bench/scaling.py --build $(BUILD)

soak: all package
	$(VENV)/bin/python bench/soak.py --build $(BUILD)

# SECONDS=600 for longer.
fuzz: $(VENV)/ready
	@tools/setup.sh fuzz
	PATH=$(CURDIR)/$(VENV)/bin:$$(echo $(CURDIR)/$(VENV)/lib/*/site-packages/nvidia/cu13/bin):$$PATH \
		tools/fuzz.sh $(BUILD)/fuzz $(or $(SECONDS),60)

test: lint test-c test-sanitized test-threads test-python test-newest

$(VENV)/ready: requirements-dev.txt
	@tools/setup.sh build python test
	python3 -m venv $(VENV)
	$(VENV)/bin/pip install --quiet -r requirements-dev.txt
	@touch $@

$(BUILD)/checked/build.ninja: $(VENV)/ready
	VIRTUAL_ENV=$(CURDIR)/$(VENV) cmake -S . -B $(@D) -G Ninja -DWICK_TESTS=ON -DWICK_WERROR=ON -DWICK_PYTHON=ON

$(BUILD)/sanitized/build.ninja: $(VENV)/ready
	VIRTUAL_ENV=$(CURDIR)/$(VENV) cmake -S . -B $(@D) -G Ninja -DWICK_TESTS=ON -DWICK_SANITIZE=address,undefined

$(BUILD)/threads/build.ninja: $(VENV)/ready
	cmake -S . -B $(@D) -G Ninja -DWICK_TESTS=ON -DWICK_SANITIZE=thread

lint: $(BUILD)/checked/build.ninja
	PATH=$(CURDIR)/$(VENV)/bin:$$PATH tools/lint.sh $(BUILD)/checked

# NVRTC comes with PyTorch's wheel, and wick finds it through VIRTUAL_ENV.
test-c: $(BUILD)/checked/build.ninja
test-sanitized: $(BUILD)/sanitized/build.ninja
test-c test-sanitized:
	cmake --build $(<D)
	VIRTUAL_ENV=$(CURDIR)/$(VENV) ctest --test-dir $(<D) --parallel $(JOBS) --output-on-failure

# ThreadSanitizer cannot start where addresses are very random, as they are on Ubuntu 24.04.
THREADED := api_threads api_tiers base_pool base_status nvidia_binding worker_connections \
	worker_requests worker_stripes
test-threads: $(BUILD)/threads/build.ninja
	cmake --build $(<D) --target $(THREADED)
	$$(setarch -R true 2>/dev/null && echo setarch -R) \
		ctest --test-dir $(<D) --output-on-failure -R "^($$(echo $(THREADED) | tr ' ' '|'))"

package: $(VENV)/ready
	$(VENV)/bin/pip install --quiet --no-build-isolation --config-settings=build-dir=$(BUILD)/package .

PYTEST = WICK_BINARY=$(<D)/wick WICK_LIBRARY=$(<D)/libwick.so WICK_CACHE_DIR=$(CURDIR)/$(<D)/kernel-cache \
	$(1)/bin/pytest --numprocesses $(JOBS) --maxprocesses 8

test-python: $(BUILD)/checked/build.ninja package
	cmake --build $(<D) --target wick wick_shared exec_rogue
	$(call PYTEST,$(VENV))

# A short suite on the newest PyTorch. The wheel is made in the other environment, whose build it
# reuses, and it serves any Python.
NEWEST_TESTS := tests/tools/cli/test_bench.py::test_pytorchs_runners \
	$(patsubst %,tests/forward/test_exec_%.py,pytorch table) \
	$(patsubst %,tests/python/test_%.py,compile compile_backward fallback foreach fuse modes sharing \
		optimizers optimizer_checkpoints optimizer_ecosystem optimizer_namesakes)
NEWEST_LEFT_OUT := pytorchs_samples or random_programs or a_step_waits or wrong_row or rogue
test-newest: $(BUILD)/checked/build.ninja
	cmake --build $(<D) --target wick wick_shared
	python3 -m venv $(NEWEST)
	$(NEWEST)/bin/pip install --quiet --no-compile --upgrade -r requirements-newest.txt
	$(VENV)/bin/pip wheel --quiet --no-build-isolation --no-deps --wheel-dir $(NEWEST)/wheel \
		--config-settings=build-dir=$(BUILD)/package .
	$(NEWEST)/bin/pip install --quiet --force-reinstall --no-deps $(NEWEST)/wheel/*.whl
	$(call PYTEST,$(NEWEST)) --dist loadfile -p no:logging $(NEWEST_TESTS) \
		-m "not wide" -k "not ($(NEWEST_LEFT_OUT))"

clean:
	rm -rf $(BUILD)
