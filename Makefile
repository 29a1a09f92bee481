# Each target sets up what it needs in .venv.
PYTHON ?= python3
BIN := .venv/bin
KERNEL_SOURCES := $(wildcard src/*.* src/*/*.*) setup.py

.PHONY: demo test lint bench microbench clean

demo: .venv/built
	$(BIN)/mcfast demo

test: .venv/built .venv/tools
	$(BIN)/pytest -q -n auto --dist loadfile

lint: .venv/built .venv/tools
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/cython-lint $$(find src bench -name '*.pyx' -o -name '*.pxd')
	$(BIN)/lint-imports --no-cache

bench: .venv/built .venv/tools
	$(BIN)/python -m bench $(JOBS)

microbench: .venv/built .venv/tools
	$(BIN)/python -m bench kernels

clean:
	rm -rf .venv build *.egg-info
	find mcfast -name '*.so' -delete

$(BIN)/python:
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q --upgrade pip

.venv/installed: pyproject.toml | $(BIN)/python
	$(BIN)/pip install -q -e '.[demo]' 'Cython>=3.1' 'setuptools>=77'
	touch $@ .venv/built

.venv/built: $(KERNEL_SOURCES) | .venv/installed
	test $@ -nt setup.py -a -z "$$(find src -newer $@)" || $(BIN)/python setup.py -q build_ext --inplace
	touch $@

.venv/tools: pyproject.toml | .venv/installed
	$(BIN)/pip install -q --group dev
	touch $@
