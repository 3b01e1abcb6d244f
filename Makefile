# Each target builds its own virtual environment under .venvs/, from the extra of the same name.
#   make test PYTHON=python3.13 PYTEST_ARGS="-k store"
PYTHON ?= python3
PYTEST_ARGS ?= -n 2

VENVS := .venvs/$(shell "$(PYTHON)" -c "import sys; print(sys.implementation.cache_tag)")
TOOLS := .venvs/tools
CONDA := .venvs/conda-forge

# Runs a command in the environment that is the target's first prerequisite.
IN_VENV = . $(<D)/bin/activate &&

# uv installs no bytecode, so without a cache every process would compile its imports again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: test test-oldest test-conda test-packaging test-deploy test-cdo test-xeofs lint lint-workflow docs demo bench bench-quick clean

test: $(VENVS)/test/installed
	$(IN_VENV) pytest tests $(PYTEST_ARGS)

test-oldest: $(VENVS)/oldest/installed
	$(IN_VENV) pytest tests $(PYTEST_ARGS)

# There h5py and netCDF4 share one HDF5 library. Each wheel brings its own, which hides clashes.
CONDA_TESTS = tests/engine/sources tests/inputs/storage tests/inputs/test_cells.py \
	tests/cli/test_cli.py tests/cli/test_cli_sources.py tests/store/test_formats.py
test-conda: $(CONDA)/installed
	micromamba run --prefix "$$PWD/$(CONDA)" pytest $(CONDA_TESTS) $(PYTEST_ARGS)

test-packaging: $(VENVS)/test/installed
	$(IN_VENV) pytest .ci/test_packaging.py

test-deploy: $(VENVS)/test-deploy/installed $(TOOLS)/installed
	$(IN_VENV) PATH="$$PWD/$(TOOLS)/bin:$$PATH" pytest deploy/test_recipes.py

test-cdo: $(VENVS)/test/installed $(TOOLS)/installed
	$(IN_VENV) PATH="$$PATH:$$PWD/$(TOOLS)/bin" pytest .ci/test_cdo.py $(PYTEST_ARGS)

test-xeofs: $(VENVS)/test-xeofs/installed
	$(IN_VENV) pytest .ci/test_xeofs.py

lint: $(VENVS)/lint/installed
	$(IN_VENV) ruff check .
	$(IN_VENV) ruff format --check .
	$(IN_VENV) mypy daskpca
	$(IN_VENV) lint-imports

lint-workflow: $(TOOLS)/installed
	$(TOOLS)/bin/actionlint .github/workflows/*.yml

# Every page is read anew, because Sphinx does not repeat the warnings of an earlier build.
docs: $(VENVS)/docs/installed
	$(IN_VENV) sphinx-build --fail-on-warning --fresh-env --quiet docs build/docs
	@echo "The manual starts at build/docs/index.html"

demo: $(VENVS)/demo/installed
	$(IN_VENV) python examples/el_nino.py demo-output

# These two variables can hold OpenBLAS to kernels slower than the processor allows.
bench-quick: BENCH_ARGS = --quick
bench bench-quick: $(VENVS)/bench/installed
	$(IN_VENV) env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE python -m benchmarks $(BENCH_ARGS)

clean:
	rm -rf .venvs

$(VENVS)/%/installed: INSTALL = -e ".[$*]"
$(VENVS)/oldest/installed: INSTALL = --resolution lowest-direct -r pyproject.toml --extra test -e .
$(VENVS)/%/installed: pyproject.toml
	"$(PYTHON)" -m venv --clear $(@D)
	$(@D)/bin/python -m pip install --quiet --disable-pip-version-check uv
	$(@D)/bin/python -m uv pip install --python $(@D) $(INSTALL)
	touch $@

# Programs that pip cannot install. The targets that use them need micromamba.
$(TOOLS)/installed:
	micromamba create --yes --prefix "$$PWD/$(@D)" --channel conda-forge actionlint cdo docker-compose
	touch $@

$(CONDA)/installed: .ci/conda-forge.yml pyproject.toml
	rm -rf $(@D)
	micromamba create --yes --quiet --prefix "$$PWD/$(@D)" --file $<
	$(@D)/bin/python -m pip install --quiet --no-deps --no-build-isolation --editable .
	touch $@
