# Two environments: .venv runs the source as it is, and .venv-compiled has the mypyc build.
# `make test BUILD=compiled` tests the second, and `make bench BUILD=interpreted` times the first.
PYTHON ?= python3
BENCH_BUILD := $(or $(BUILD),compiled)
BUILD ?= interpreted
VENV_interpreted := .venv
VENV_compiled := .venv-compiled
VENV := $(VENV_$(BUILD))
# Many tests wait for a lease or a process, so there are more workers than cores.
PYTEST := $(VENV)/bin/pytest -n 4 --dist loadgroup
SOURCES := $(shell find api cli negotiation stacks swiftlets -type f -not -path '*/__pycache__/*')
PYTHONS ?= python3.11 python3.12 python3.13 python3.14

# Tests start hundreds of processes, and each would otherwise compile every module it imports.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: run test test-long check bench fuzz replay dist interpreted compiled clean

run: compiled
	.venv-compiled/bin/parleymq serve $(ARGS)

test: $(BUILD) $(VENV)/.tested
	$(PYTEST) -m "not long" $(ARGS)

test-long: $(BUILD) $(VENV)/.tested
	$(PYTEST) -m long $(ARGS)

# The first step lays out build/tree, and has mypyc translate what it compiles.
check: interpreted
	.venv/bin/python setup.py --quiet --name
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	PYTHONPATH=build/tree .venv/bin/lint-imports

bench: $(BENCH_BUILD) $(VENV_$(BENCH_BUILD))/.tested
	$(VENV_$(BENCH_BUILD))/bin/python -m benchmarks $(ARGS)

fuzz: interpreted
	.venv/bin/pip install --quiet atheris
	.venv/bin/python -m tests.fuzz $(ARGS)

replay: compiled .venv-compiled/.tested
	.venv-compiled/bin/python -m tests.fuzz --replay $(ARGS)

# Each wheel is built from the sdist. auditwheel gives it the manylinux tag that an index asks for.
# Some Pythons' own link command would leave their folder in the wheel as a search path.
dist: .venv-dist/.installed
	@for python in $(PYTHONS); do $$python -V || { echo "Install $$python, or set PYTHONS."; exit 1; }; done
	rm -rf dist build/wheels
	PARLEYMQ_COMPILE=0 .venv-dist/bin/python -m build --quiet --sdist
	for python in $(PYTHONS); do \
		PARLEYMQ_COMPILE=1 LDSHARED="$(CC) -shared -s" .venv-dist/bin/pip --python $$(command -v $$python) \
			wheel --quiet --no-deps --no-cache-dir --wheel-dir build/wheels dist/*.tar.gz || exit; \
	done
	PATH="$(CURDIR)/.venv-dist/bin:$$PATH" auditwheel repair --wheel-dir dist build/wheels/*.whl
	.venv-dist/bin/twine check --strict dist/*

interpreted: .venv/.installed
compiled: .venv-compiled/.installed

%/bin/python:
	$(PYTHON) -m venv $*

.venv/.installed: setup.cfg | .venv/bin/python
	PARLEYMQ_COMPILE=0 .venv/bin/pip install --quiet --editable '.[test,check]'
	touch $@ .venv/.tested

.venv/.tested: .venv/.installed

.venv-compiled/.installed: setup.cfg setup.py $(SOURCES) | .venv-compiled/bin/python
	@echo "Compiling with mypyc. This takes a few minutes."
	rm -rf build/lib*
	.venv-compiled/bin/pip install --quiet .
	touch $@

.venv-compiled/.tested: setup.cfg | .venv-compiled/.installed
	$(PYTHON) -c "import configparser as c; s = c.ConfigParser(); s.read('setup.cfg'); \
		print(s['options.extras_require']['test'])" > .venv-compiled/test-requirements.txt
	.venv-compiled/bin/pip install --quiet -r .venv-compiled/test-requirements.txt
	touch $@

.venv-dist/.installed: | .venv-dist/bin/python
	.venv-dist/bin/pip install --quiet auditwheel build patchelf twine
	touch $@

.PRECIOUS: %/bin/python

clean:
	rm -rf .venv .venv-compiled .venv-dist build dist *.egg-info
