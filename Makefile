PYTHON ?= python3
VENV ?= .venv
CONSTRAINTS ?= constraints.txt
OLDEST_PYTHON ?= python3.10
TESTS ?= $(addprefix tests/,kernels optimization engine dataset models serving ingest evaluation api server storage/test_format.py cli/test_commands.py)
IN_PARALLEL := --numprocesses auto --maxprocesses 2 --dist loadgroup  # tests/conftest.py defines the groups
BIN := $(VENV)/bin
READY := $(VENV)/.ready

.PHONY: setup setup-oldest java demo test test-slow test-exhaustive test-bounds test-oldest test-system test-cluster-smoke test-connect-smoke lint docs benchmark wheel dist

setup: $(READY)

java:
	@"$${JAVA_HOME:+$$JAVA_HOME/bin/}java" -version >/dev/null 2>&1 || \
	  { echo "Spark needs Java 17 or 21: install it, for example with 'apt install openjdk-17-jre-headless' or 'brew install openjdk@17'."; exit 2; }

$(READY): pyproject.toml $(CONSTRAINTS)
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --constraint $(CONSTRAINTS) --editable '.[dev]'
	@touch $@

demo: setup
	@$(BIN)/recsys-spark demo

test: java setup
	$(BIN)/pytest $(IN_PARALLEL)

test-slow test-exhaustive: test-%: setup
	$(BIN)/pytest $(IN_PARALLEL) --dist worksteal -m $*

# Kernels skip bounds checks by default. This target enables them.
test-bounds: setup
	NUMBA_BOUNDSCHECK=1 $(BIN)/pytest $(IN_PARALLEL) tests/kernels tests/optimization tests/models tests/serving -k 'not jvm'

test-faults test-packaging test-database test-s3: test-%: setup
	$(BIN)/pytest tests/system/test_$*.py

test-cluster test-yarn: test-%: setup dist
	$(BIN)/pytest tests/system/test_$*.py

test-cluster-smoke: setup dist
	$(BIN)/pytest tests/system/test_cluster.py -k 'test_the_packed_environment or test_cluster_run_matches_local_run'

# A client for Spark Connect, without Spark's jars. pyspark-client and pyspark own the same files.
$(VENV)-client/.ready: $(READY) dist/requirements-without-spark.txt
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet --constraint $(CONSTRAINTS) --requirement dist/requirements-without-spark.txt \
	  pyspark-client==$$($(BIN)/python -c 'import pyspark; print(pyspark.__version__)') hypothesis pytest pytest-timeout pytest-xdist
	$(@D)/bin/pip install --quiet --no-deps --editable .
	@touch $@

test-connect test-connect-smoke: $(VENV)-client/.ready
	CLIENT_VENV=$(VENV)-client $(BIN)/pytest tests/system/test_connect.py $(if $(findstring smoke,$@),-k test_short_run)

# Delta and Iceberg are built for an older Spark.
test-lakehouse:
	$(PYTHON) -m venv $(VENV)-lakehouse
	grep -v '^pyspark' $(CONSTRAINTS) > $(VENV)-lakehouse/constraints.txt
	$(VENV)-lakehouse/bin/pip install --quiet --constraint $(VENV)-lakehouse/constraints.txt --editable . 'pyspark==4.1.*' hypothesis pytest pytest-timeout pytest-xdist
	$(VENV)-lakehouse/bin/pytest tests/system/test_lakehouse.py

test-mlflow: setup
	$(BIN)/pip install --quiet --constraint $(CONSTRAINTS) alembic sqlalchemy  # for the tracking store
	$(BIN)/pytest tests/system/test_mlflow.py

# The script installs its own prerequisites, Java included.
test-system:
	.ci/system

test-encoder: setup
	$(BIN)/pip install --quiet --constraint $(CONSTRAINTS) --editable '.[encoder]'
	$(BIN)/pytest tests/system/test_encoder.py

test-notebooks: setup
	$(BIN)/pip install --quiet --constraint $(CONSTRAINTS) --editable '.[notebooks]'
	PATH="$(abspath $(BIN)):$$PATH" $(BIN)/pytest tests/system/test_notebooks.py

test-airflow: setup
	$(PYTHON) -m venv $(VENV)-airflow
	$(VENV)-airflow/bin/pip install --quiet --requirement docker/airflow.txt
	AIRFLOW_VENV=$(VENV)-airflow $(BIN)/pytest tests/system/test_airflow.py

setup-oldest:
	$(MAKE) setup PYTHON=$(OLDEST_PYTHON) VENV=$(VENV)-oldest CONSTRAINTS=constraints-oldest.txt

test-oldest: setup-oldest
	$(VENV)-oldest/bin/pytest $(IN_PARALLEL) $(TESTS)

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: setup
	$(BIN)/python -m recsys_spark.cli.reference > docs/settings.md

benchmark: setup
	$(BIN)/pip install --quiet --constraint $(CONSTRAINTS) --editable '.[benchmarks]'
	$(BIN)/python -m benchmarks $(ARGS)

wheel: setup dist/requirements-without-spark.txt
	$(BIN)/python -m build --wheel

# For an environment that has its own PySpark, such as Databricks or pyspark-client.
dist/requirements-without-spark.txt: pyproject.toml
	mkdir -p dist
	sed -n '/^dependencies = /,/^]/s/^ *"\(.*\)",$$/\1/p' $< | grep -v '^pyspark' > $@

# An environment for executors. The demos leave their compiled kernels in it; it also works without them.
# They run isolated from the machine's Spark and Hadoop. PySpark is then uninstalled, since a cluster provides it.
# The posix format keeps the exact times of files, which older versions of numba use to validate their cache.
# EXTRAS=encoder,tune adds those extras.
dist: DEMO = env -i PATH="$$PATH" JAVA_HOME="$$JAVA_HOME" environment/bin/recsys-spark demo --set engine=spark
dist: setup
	rm -rf build/environment && mkdir -p dist
	$(PYTHON) -m venv build/environment
	build/environment/bin/pip install --quiet --constraint $(CONSTRAINTS) '.$(if $(EXTRAS),[$(EXTRAS)])'
	-cd build && ($(DEMO) && $(DEMO) --films) > demos.log 2>&1
	build/environment/bin/pip uninstall --quiet --yes pyspark py4j
	tar -C build/environment --format posix -cf - . | gzip -1 > dist/environment.tar.gz
