# The short ways to build, try and test kb. Each installs what it needs first.
# docs/building.md has the details.

BUILD ?= build
JOBS ?= $(shell nproc)
# From 0 (quick) to 9 (small).
XZ_LEVEL ?= 6
# Seconds of tuning for each case of the demo.
DEMO_BUDGET ?= 3
# What `make format` and `make lint` look at; by default everything.
FILES ?=

# CMake passes the precompiled header's absolute path after -Xclang, which would keep
# clones from sharing objects. ccache still hashes the header's content.
export CCACHE_IGNOREOPTIONS ?= -Xclang

ENV := . .toolchain/env.sh &&
NINJA := $(ENV) ninja -C $(BUILD) -j $(JOBS)
PYTHON := $(ENV) .venv/bin/python

.PHONY: all kb-opt kb-run kb_runtime demo test bundle format lint clean configure \
        setup-toolchain setup-python setup-lint setup-torch
# Ninja does the work in parallel, and two of it must not share a build folder.
.NOTPARALLEL:
.SILENT:

all: configure
	$(NINJA) kb-opt kb-run kb_runtime

kb-opt kb-run kb_runtime: configure
	$(NINJA) $@

demo: all
	$(BUILD)/bin/kb-run cases/demo/* --tune --budget $(DEMO_BUDGET)

test: setup-python setup-torch configure
	$(NINJA) kb-opt kb-run kb_runtime kb-unittests
	$(PYTHON) scripts/run_tests.py --build $(BUILD) --jobs $(JOBS)

bundle: kb-run kb_runtime
	$(ENV) scripts/bundle.sh $(BUILD) $(XZ_LEVEL)

format: setup-lint
	$(PYTHON) scripts/lint.py --format $(FILES)

lint: setup-lint configure
	$(NINJA) --quiet KBGenerated KBPrecompiled KBRevision
	$(PYTHON) scripts/lint.py --build $(BUILD) --jobs $(JOBS) $(FILES)

clean:
	rm -rf $(BUILD)

configure: setup-toolchain
	test -e $(BUILD)/build.ninja || { $(ENV) cmake -S . -B $(BUILD) -G Ninja; }

setup-toolchain setup-python setup-lint setup-torch:
	scripts/setup.sh $(@:setup-%=%)
