"""Delta and Iceberg tables as the input and as `--out-table`."""

import sys
from concurrent.futures import ThreadPoolExecutor
from threading import Event

import pandas as pd
import pytest
from pyspark.sql import SparkSession

from tests.system.platforms import assert_same_lists, compute_local_lists

PROPERTIES = {
    "spark.jars.packages": "io.delta:delta-spark_4.1_2.13:4.2.0,"
    "org.apache.iceberg:iceberg-spark-runtime-4.1_2.13:1.12.0",
    "spark.sql.extensions": "io.delta.sql.DeltaSparkSessionExtension,"
    "org.apache.iceberg.spark.extensions.IcebergSparkSessionExtensions",
    "spark.sql.catalog.spark_catalog": "org.apache.spark.sql.delta.catalog.DeltaCatalog",
    "spark.sql.catalog.lake": "org.apache.iceberg.spark.SparkCatalog",
    "spark.sql.catalog.lake.type": "hadoop",
    "spark.databricks.delta.snapshotPartitions": "1",
    "spark.sql.shuffle.partitions": "2",
    "spark.driver.host": "127.0.0.1",
    "spark.driver.bindAddress": "127.0.0.1",
    "spark.ui.enabled": "false",
}
# With these properties, a deleted row stays in its data file.
TABLE_PROPERTIES = {"delta": "'delta.enableDeletionVectors'='true'", "iceberg": "'write.delete.mode'='merge-on-read'"}


@pytest.fixture(scope="module")
def spark(tmp_path_factory):
    directory = tmp_path_factory.mktemp("warehouse")
    warehouses = {
        "spark.sql.warehouse.dir": f"{directory}/delta",
        "spark.sql.catalog.lake.warehouse": f"{directory}/iceberg",
    }
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYSPARK_PYTHON", sys.executable)
        return SparkSession.builder.master("local[2]").config(map=PROPERTIES | warehouses).getOrCreate()


@pytest.fixture(scope="module", params=TABLE_PROPERTIES)
def database(request, spark, inputs):
    """A database with the tables `sales`, from which a user is deleted, and `lists`."""
    table_format = request.param
    name = "lake.shop" if table_format == "iceberg" else "shop"
    spark.sql(f"CREATE DATABASE {name}")
    sales = pd.read_parquet(inputs / "sales")
    spark.createDataFrame(pd.concat([sales, sales[:50].assign(user=-7)])).createOrReplaceTempView("source")
    spark.sql(
        f"CREATE TABLE {name}.sales USING {table_format} "
        f"TBLPROPERTIES ({TABLE_PROPERTIES[table_format]}) AS SELECT * FROM source"
    )
    spark.sql(f"DELETE FROM {name}.sales WHERE user = -7")
    spark.sql(
        f"CREATE TABLE {name}.lists (user bigint, item string, rank int, score double, source string) "
        f"USING {table_format} PARTITIONED BY (rank)"
    )
    spark.sql(f"INSERT INTO {name}.lists VALUES (1, 'old', 99, 0, 'old')")
    return name


def test_a_reader_sees_the_old_rows_or_the_lists_of_a_local_run(spark, cli, database, inputs, tmp_path):
    is_finished = Event()

    def read_row_counts():
        row_counts = set()
        while not is_finished.wait(0.2):
            row_counts.add(spark.sql(f"SELECT count(DISTINCT user, rank) FROM {database}.lists").first()[0])
        return row_counts

    def run_job(*arguments):
        status, output = cli("run", "--ratings", f"table:{database}.sales", "--out", tmp_path / "out", *arguments)
        assert status == 0, output

    with ThreadPoolExecutor() as executor:
        observed_counts = executor.submit(read_row_counts)
        try:
            run_job("--out-table", f"{database}.lists")
        finally:
            is_finished.set()
    lists = spark.table(f"{database}.lists").toPandas()
    assert {1} <= observed_counts.result() <= {1, len(lists)}
    assert_same_lists(lists, compute_local_lists(inputs).astype({"item": str}))


def test_a_failed_run_leaves_the_old_rows_and_a_new_table_is_created(spark, cli, database, inputs, tmp_path):
    row_count = spark.table(f"{database}.lists").count()
    arguments = ["run", "--ratings", inputs / "ratings", "--model", "popular", "--out", tmp_path / "out", "--out-table"]
    assert cli(*arguments, f"{database}.lists", "--set", "user_column=absent")[0] == 2
    assert spark.table(f"{database}.lists").count() == row_count
    assert cli(*arguments, f"{database}.sales")[0] == 2
    assert cli(*arguments, f"{database}.created")[0] == 0
    assert spark.table(f"{database}.created").count() == 3000
