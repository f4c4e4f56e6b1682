"""`--out-table`, on tables without transactions. `system/test_lakehouse.py` has Delta and Iceberg."""

import uuid

import pytest

from recsys_spark.files import LocalPath
from recsys_spark.runtime.catalog_table import CatalogTable
from recsys_spark.runtime.sessions import create_spark_runtime

COLUMNS = "source string, USER string, item bigint, score double, rank int"


@pytest.fixture
def table_name(spark, tmp_path):
    database = f"shop_{uuid.uuid4().hex}"
    spark.sql(f"CREATE DATABASE {database} LOCATION '{tmp_path}/database'")
    yield f"{database}.lists"
    assert not [table for table in spark.catalog.listTables(database) if "backup" in table.name]
    spark.sql(f"DROP DATABASE {database} CASCADE")


@pytest.fixture
def run_command(cli, films, tmp_path, table_name):
    films[0].to_parquet(tmp_path / "ratings")
    inputs = [
        "--ratings",
        tmp_path / "ratings",
        "--model",
        "popular",
        "--out",
        tmp_path / "out",
        "--out-table",
        table_name,
    ]
    return lambda *arguments: cli(*arguments, *inputs)


def create_table(spark, name, columns=COLUMNS):
    spark.sql(f"CREATE TABLE {name} ({columns}) USING parquet PARTITIONED BY (rank)")
    spark.sql(f"INSERT INTO {name} (rank) VALUES (99)")


def test_a_missing_table_is_created(spark, run_command, table_name):
    assert run_command("run", "--n", 2)[0] == 0
    assert spark.table(table_name).columns == ["user", "item", "rank", "score", "source"]
    assert spark.table(table_name).count() == 600


def test_all_rows_are_replaced_by_column_name(spark, run_command, table_name):
    create_table(spark, table_name)
    assert run_command("run", "--n", 1)[0] == 0
    assert spark.table(table_name).groupBy("source", "rank").count().collect() == [("popular", 1, 300)]


@pytest.mark.parametrize(
    ("columns", "message", "is_trained"),
    [
        ("user bigint, rank int", "has the columns user, rank", False),
        (COLUMNS.replace("double", "int"), "cannot hold fractions", False),
        (COLUMNS.replace("bigint", "boolean"), "item has the type boolean", True),
    ],
)
def test_a_table_with_other_columns_is_refused(spark, run_command, table_name, columns, message, is_trained):
    create_table(spark, table_name, columns)
    status, output = run_command("run")
    assert (status, "Pack blocks" in output) == (2, is_trained)
    assert message in output
    assert spark.table(table_name).select("rank").collect() == [(99,)]


@pytest.mark.parametrize(
    ("name", "message"), [("absent.lists", "does not exist"), ("a; DROP TABLE b", "not a table name")]
)
def test_an_invalid_name_is_refused(spark, cli, tmp_path, name, message):
    status, output = cli("recommend", tmp_path / "model", "--out", tmp_path / "out", "--out-table", name)
    assert status == 2
    assert message in output


def test_a_failed_write_leaves_the_old_rows(spark, table_name, monkeypatch):
    create_table(spark, table_name)
    runtime = create_spark_runtime(spark)
    rows = spark.range(3).selectExpr("'a' source", "'b' user", "id item", "1 / assert_true(id < 2) score", "1 rank")
    monkeypatch.setattr(runtime, "read_result", lambda directory: rows)
    with pytest.raises(Exception, match="is not true"):
        CatalogTable.from_name(runtime, table_name).replace_rows(LocalPath("unused"))
    assert spark.table(table_name).select("rank").collect() == [(99,)]


@pytest.mark.slow
def test_nightly_writes_the_table_only_after_its_gates(spark, run_command, table_name, tmp_path):
    create_table(spark, table_name)
    arguments = ["--until", "2026-03-01", "--set", "timestamp_column=none"]
    for step in ("check", "evaluate", "run"):
        assert run_command("nightly", step, *arguments)[0] == 0
    assert run_command("nightly", "publish", *arguments)[0] == 2  # The step `similar` is missing.
    assert spark.table(table_name).count() == 1
    for step in ("similar", "publish"):
        assert run_command("nightly", step, *arguments)[0] == 0
    assert spark.table(table_name).count() == 3000
