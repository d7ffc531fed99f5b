# Each target first installs what it lacks (tools/setup.sh), so a fresh Debian or Ubuntu will do.

BUILD ?= build
VENV := .venv
JOBS := $(shell nproc)
# Models that `make bench` compiles at once. Each takes up to 17 GB of the GPU.
COMPILE_JOBS ?= 1

.PHONY: all package demo bench soak fuzz test lint test-c test-sanitized test-threads test-python clean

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

test: lint test-c test-sanitized test-threads test-python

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

test-python: $(BUILD)/checked/build.ninja package
	cmake --build $(<D) --target wick wick_shared exec_rogue
	WICK_BINARY=$(<D)/wick WICK_LIBRARY=$(<D)/libwick.so WICK_CACHE_DIR=$(CURDIR)/$(<D)/kernel-cache \
		$(VENV)/bin/pytest --numprocesses $(JOBS) --maxprocesses 8

clean:
	rm -rf $(BUILD)
