# Each target does its own set-up. Choose an interpreter with: make PYTHON=/path/to/python
BIN := .venv/bin
# Not the newest Python, for which nutpie has no build yet.
VERSION := $(shell cat .python-version)
PYTHON ?= python$(VERSION)

.PHONY: demo test test-slow lowest lint docs calibration peers clean

demo: .venv/installed
	$(BIN)/python -m models.weather

test: .venv/installed-dev
	$(BIN)/python -m pytest -n auto --maxprocesses 4 --dist loadfile -m "not (collection or extras or slow)"

# The slowest tests, the optional extras, the notebooks, and the worked models from end to end.
test-slow: .venv/installed-dev
	$(BIN)/python -m pytest -n auto --maxprocesses 4 -m "collection or extras or slow"

# Each dependency at the lowest version that pyproject.toml allows.
LOWEST ?= output/lowest
lowest:
	"$(PYTHON)" -m venv "$(LOWEST)/uv"
	"$(LOWEST)/uv/bin/pip" install --quiet uv
	"$(LOWEST)/uv/bin/uv" venv --clear --python "$(PYTHON)" "$(LOWEST)/env"
	"$(LOWEST)/uv/bin/uv" pip install --python "$(LOWEST)/env" --resolution lowest-direct --editable .
	"$(LOWEST)/env/bin/python" -m tests.tour > /dev/null

calibration: .venv/installed
	$(BIN)/python -m benchmarks.calibration

# ruff, on the path, formats the signatures.
docs: .venv/installed-dev
	PATH="$(BIN):$$PATH" mkdocs build --strict

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

clean:
	rm -rf .venv output

$(BIN)/python:
	@"$(PYTHON)" --version > /dev/null || { echo "zeromass needs Python $(VERSION), which was not found." \
		"Install it, or name it: make PYTHON=/path/to/python" >&2; exit 1; }
	"$(PYTHON)" -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --no-compile --editable .
	touch $@

.venv/installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[dev]"
	touch $@ .venv/installed

# The benchmarks' peers each get an environment of their own. One that fails is reported as missing.
peers: | $(BIN)/python
	-$(BIN)/python -m venv .peers/superglm && .peers/superglm/bin/pip install --quiet superglm
	-$(BIN)/python -m venv .peers/bambi && .peers/bambi/bin/pip install --quiet bambi nutpie "numba>=0.68"
	-$(BIN)/python -m venv .peers/gpboost && .peers/gpboost/bin/pip install --quiet gpboost
	-Rscript -e 'library(glmmTMB)' 2>/dev/null || test -d .peers/r \
		|| micromamba create --yes --quiet --prefix .peers/r --channel conda-forge r-glmmtmb
	-test -d .peers/r-tweedie \
		|| micromamba create --yes --quiet --prefix .peers/r-tweedie --channel conda-forge r-tweedie r-cplm
