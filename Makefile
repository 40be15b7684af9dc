PYTHON ?= python3
BIN := .venv/bin
# Many tests start the command afresh, and would compile its source each time.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint benchmark

demo: .venv/installed-demo
	$(BIN)/gwas2stage scan --bfile examples/cohort --pheno examples/pheno.tsv --covar examples/covar.tsv \
		--polygenic --out demo --overwrite
	$(BIN)/gwas2stage report demo

# Four processes keep two cores busy, since many tests wait for the disk or for Slurm.
test: .venv/installed-test
	$(BIN)/python -m pytest -q -n 4 --dist worksteal

lint: .venv/installed-lint .venv/installed-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

benchmark: .venv/installed-demo
	$(BIN)/python -m benchmarks.scan

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".$(if $(filter-out demo,$*),[$*])"
	touch $@
