# Each target sets up what it needs in .venv.
PYTHON ?= python3
BIN := .venv/bin
KERNEL_SOURCES := $(wildcard src/*.* src/*/*.*) setup.py
# Each core has a test process, so only the tests that ask for threads get them.
PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest -q -n auto --dist loadfile
# Packages are installed without bytecode. Where an image forbids caching it, every process would compile them again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-slow test-bounds test-sanitizers lint docs docs-outputs bench microbench clean

demo: .venv/built
	$(BIN)/mcfast demo

test: .venv/built .venv/tools
	$(PYTEST) -m "not slow" $(TESTS)

test-slow: .venv/built .venv/tools
	$(PYTEST) -m slow $(TESTS)

# These two build a copy of the package in build/<target>, which shadows the one in place for the length of the run.
BUILD_APART = $(BIN)/python setup.py -q build --build-base build/$@ --build-lib build/$@/lib
USE_APART = PYTHONSAFEPATH=1 PYTHONPATH=$(CURDIR)/build/$@/lib

# A function that cannot raise reports its IndexError as unraisable.
test-bounds: .venv/tools
	MCFAST_BUILD_CHECKED=1 $(BUILD_APART)
	$(USE_APART) $(PYTEST) -W error::pytest.PytestUnraisableExceptionWarning $(TESTS)

# For GCC on Linux. The sanitizer must load before Python, and find the C++ runtime that SciPy and Arrow throw with.
test-sanitizers: .venv/tools
	MCFAST_BUILD_SANITIZED=1 $(BUILD_APART)
	$(USE_APART) LD_PRELOAD="$$($(CC) -print-file-name=libasan.so) $$($(CC) -print-file-name=libstdc++.so.6)" \
	ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1:abort_on_error=1 \
	UBSAN_OPTIONS=print_stacktrace=1:abort_on_error=1 $(PYTEST) --capture=sys $(TESTS)

lint: .venv/built .venv/tools
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	PATH="$(CURDIR)/$(BIN):$$PATH" cython-lint $$(find src bench -name '*.pyx' -o -name '*.pxd')
	$(BIN)/lint-imports --no-cache

# From nothing each time, since Sphinx warns only about the pages that it reads again.
docs: .venv/built .venv/tools
	rm -rf build/docs docs/reference
	$(BIN)/sphinx-build -q --fail-on-warning docs build/docs
	@echo "The site is in build/docs/index.html"

docs-outputs: .venv/built .venv/tools
	PATH="$(CURDIR)/$(BIN):$$PATH" python docs/outputs.py $(PAGES)

bench: .venv/built .venv/tools
	$(BIN)/python -m bench $(JOBS)

microbench: .venv/built .venv/tools
	$(BIN)/python -m bench kernels

clean:
	rm -rf .venv build docs/reference *.egg-info
	find mcfast -name '*.so' -delete

$(BIN)/python:
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q --upgrade pip setuptools Cython

.venv/installed: pyproject.toml | $(BIN)/python
	$(BIN)/pip install -q --no-compile -e '.[demo]'
	touch $@ .venv/built

.venv/built: $(KERNEL_SOURCES) | .venv/installed
	test $@ -nt setup.py -a -z "$$(find src -newer $@)" || $(BIN)/python setup.py -q build_ext --inplace
	touch $@

.venv/tools: pyproject.toml | .venv/installed
	$(BIN)/pip install -q --no-compile --group dev
	touch $@
