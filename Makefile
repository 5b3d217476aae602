PYTHON ?= python3
BIN := .venv/bin
PYTEST := $(BIN)/pytest -q --dist loadgroup --no-loadscope-reorder
PYTEST_ARGS ?=

# Without cached bytecode, every process would compile Airflow again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo ui test test-long quick lint bench

# Sail runs the PySpark jobs with no Java.
demo ui: export PILAKE_SPARK_MASTER ?= sail

demo: .venv/.base
	@echo "dags/pipelines/grocer.yml is a DAG with these tasks:"
	@echo "  bronze.grocer          one Airbyte sync, with a table for each stream"
	@echo "  silver.sold_items      the PySpark job spark_jobs/sold_items.py"
	@echo "  gold.product_revenue   the PySpark job spark_jobs/product_revenue.py"
	@echo
	$(BIN)/pilake run grocer --airflow
	@echo
	$(BIN)/pilake sql "SELECT * FROM gold.product_revenue ORDER BY revenue DESC"
	@echo
	@echo "To see this run in Airflow's web UI: make ui"

ui: .venv/.base
	$(BIN)/pilake ui

# Tests fetch the servers that they need. tests/conftest.py shares them out among the processes.
test: .venv/.dev
	$(PYTEST) -n 3 --durations=10 -m "not long" $(PYTEST_ARGS)

test-long: .venv/.dev
	$(PYTEST) -n 3 --durations=10 -m long $(PYTEST_ARGS)

quick: .venv/.dev
	$(PYTEST) -n logical --maxprocesses 8 -m "not (server or spark or docker or slow or long)" $(PYTEST_ARGS)

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/.dev
	$(BIN)/python -m benchmarks.bronze

$(BIN)/uv:
	$(PYTHON) -c "import sys; (3, 11) <= sys.version_info < (3, 15) or sys.exit('Pilake needs Python 3.11 to 3.14: make PYTHON=python3.11')"
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet -c constraints.txt uv

.venv/.base: pyproject.toml constraints.txt | $(BIN)/uv
	$(BIN)/uv pip install --quiet --system-certs --python $(BIN)/python -c constraints.txt -e ".[sail]"
	touch $@

.venv/.dev: pyproject.toml constraints.txt | $(BIN)/uv
	$(BIN)/uv pip install --quiet --system-certs --python $(BIN)/python -c constraints.txt -e ".[dev]" \
		--config-settings-package pyspark:--build-option=--compression=stored
	touch .venv/.base $@
