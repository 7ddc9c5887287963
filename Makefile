# The short ways to build, try and test kb. Each installs what it needs first.
# docs/building.md has the details.

BUILD ?= build
JOBS ?= $(shell nproc)
# From 0 (quick) to 9 (small).
XZ_LEVEL ?= 6
# Seconds of tuning for each case of the demo.
DEMO_BUDGET ?= 3
# Seconds for each of the fuzzers.
FUZZ_SECONDS ?= 60
FUZZERS ?= case_file trace expression notation
# Parts and flags for `make test-gpu`; see `python3 -m kb_bench.soak --help`.
SOAK ?=
# What `make format` and `make lint` look at; by default everything.
FILES ?=

# CMake passes the precompiled header's absolute path after -Xclang, which would keep
# clones from sharing objects. ccache still hashes the header's content.
export CCACHE_IGNOREOPTIONS ?= -Xclang

ENV := . .toolchain/env.sh &&
NINJA := $(ENV) ninja -C $(BUILD) -j $(JOBS)
PYTHON := $(ENV) .venv/bin/python

.PHONY: all kb kb-opt kb-lsp-server kb-run kb_runtime demo test test-gpu fuzz bundle wheel docs format lint clean configure \
        setup-toolchain setup-fuzz setup-python setup-lint setup-torch setup-browser
# Ninja does the work in parallel, and two of it must not share a build folder.
.NOTPARALLEL:
.SILENT:

all: configure
	$(NINJA) kb-opt kb-lsp-server kb-run kb_runtime

kb kb-opt kb-lsp-server kb-run kb_runtime: configure
	$(NINJA) $@

demo: all
	$(BUILD)/bin/kb-run cases/demo/* --tune --budget $(DEMO_BUDGET)

test: setup-python setup-torch setup-browser configure
	$(NINJA) kb-opt kb-lsp-server kb-run kb_runtime kb-unittests kb-fit
	$(PYTHON) scripts/run_tests.py --build $(BUILD) --jobs $(JOBS)

test-gpu: kb-run
	KB_BUILD=$(BUILD) PYTHONPATH=python python3 -m kb_bench.soak --out $(BUILD)/soak $(SOAK)

# New inputs collect in the build folder, and so does one that fails.
fuzz: setup-fuzz
	test -e $(BUILD)-fuzz/build.ninja || { $(ENV) cmake -S . -B $(BUILD)-fuzz -G Ninja -DKB_FUZZ=ON; }
	$(ENV) ninja -C $(BUILD)-fuzz -j $(JOBS) kb-fuzzers
	$(ENV) for name in $(FUZZERS); do \
	  mkdir -p $(BUILD)-fuzz/corpus/$$name && \
	  $(BUILD)-fuzz/bin/kb-fuzz-$$name -max_total_time=$(FUZZ_SECONDS) -max_len=2048 -timeout=10 \
	    -verbosity=0 -print_funcs=0 -print_final_stats=1 -artifact_prefix=$(BUILD)-fuzz/$$name- \
	    $(BUILD)-fuzz/corpus/$$name fuzz/inputs/$$name || exit; \
	done

bundle: kb-run kb_runtime
	$(ENV) scripts/bundle.sh $(BUILD) $(XZ_LEVEL)

# After `all`, ccache has every object. auditwheel finds the manylinux tag that the binaries earn.
wheel: setup-python all
	rm -rf $(BUILD)/dist $(BUILD)/untagged
	$(ENV) CMAKE_BUILD_PARALLEL_LEVEL=$(JOBS) .venv/bin/python -m pip wheel . --quiet --no-deps \
	  --no-build-isolation --config-settings=build-dir=$(BUILD)-wheel --wheel-dir $(BUILD)/untagged
	$(PYTHON) -m auditwheel repair --patcher none --wheel-dir $(BUILD)/dist $(BUILD)/untagged/*.whl
	ls $(BUILD)/dist/*.whl

# A generator that fails must not empty its page.
generate = $(ENV) $(1) > $(BUILD)/page && mv $(BUILD)/page docs/$(2)

docs: kb-run
	$(call generate,$(BUILD)/bin/kb-run --coverage,coverage.md)
	$(call generate,python3 scripts/ir_page.py,ir.md)
	$(call generate,python3 scripts/speed_plot.py,images/speed.svg)

format: setup-lint
	$(PYTHON) scripts/lint.py --format $(FILES)

lint: setup-lint configure
	$(NINJA) --quiet KBGenerated KBPrecompiled KBRevision
	$(PYTHON) scripts/lint.py --build $(BUILD) --jobs $(JOBS) $(FILES)

clean:
	rm -rf $(BUILD) $(BUILD)-fuzz $(BUILD)-wheel

configure: setup-toolchain
	test -e $(BUILD)/build.ninja || { $(ENV) cmake -S . -B $(BUILD) -G Ninja; }

setup-toolchain setup-fuzz setup-python setup-lint setup-torch setup-browser:
	scripts/setup.sh $(@:setup-%=%)
