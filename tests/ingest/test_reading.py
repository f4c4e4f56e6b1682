import datetime
import json
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from pyspark.sql import functions as F

from recsys_spark import InputError, Popular
from recsys_spark.engine.spark.blocks import SparkEngine
from recsys_spark.engine.spark.frames import override_settings
from recsys_spark.runtime.local import LocalRuntime
from recsys_spark.runtime.sessions import create_spark_runtime
from tests.helpers import to_sorted_pandas
from tests.ingest.helpers import read_log, train_popular

RATINGS = pd.DataFrame({"user": [1, 1, 2, 10], "item": ["007", "7", "7", "x"], "rating": [5, 1, 3.5, 4]})


def read_histories(runtime, source, **settings):
    """Fit a model on `source`, and return its history entries with the original ids."""
    data = train_popular(runtime, source, **settings).bundle.data
    block = data.histories.collect()
    ids = {
        "user": data.users.take_ids(block.repeat_per_entry(block.rows)).to_pylist(),
        "item": data.items.take_ids(block.cols).to_pylist(),
    }
    return pd.DataFrame(ids | block.entry_values)


@pytest.mark.parametrize("source_type", ["parquet", "csv", "jsonl", "glob", "table"])
def test_every_source_type_gives_the_same_rows(spark, tmp_path, source_type):
    ratings = RATINGS.rename(columns={"user": "userId", "item": "movie_id", "rating": "Stars"})
    ratings.to_parquet(tmp_path / "parquet")
    ratings.to_csv(tmp_path / "csv", index=False)
    ratings.to_json(tmp_path / "jsonl", orient="records", lines=True)
    ratings[:2].to_csv(tmp_path / "part1.csv", index=False)
    ratings[2:].to_csv(tmp_path / "part2.csv", index=False)
    spark.createDataFrame(ratings).createOrReplaceTempView("stars")
    source = {"glob": tmp_path / "part*.csv", "table": "table:stars"}.get(source_type, tmp_path / source_type)
    assert (
        read_histories(create_spark_runtime(spark), source)[RATINGS.columns].to_numpy().tolist()
        == RATINGS.to_numpy().tolist()
    )


@pytest.mark.parametrize(
    ("spark_type", "ids"),
    [
        ("int", [1, 2]),
        ("double", [0.5, 2.0]),
        ("decimal(20,0)", [Decimal(1), Decimal(10**19)]),
        ("binary", [b"\x00\xff", b"\xfe"]),
        ("timestamp", [datetime.datetime(2020, 1, 1, 5), datetime.datetime(2021, 1, 1)]),
        ("timestamp_ntz", [datetime.datetime(2020, 1, 1, 5), datetime.datetime(2021, 1, 1)]),
        ("date", [datetime.date(2020, 1, 1), datetime.date(2021, 1, 1)]),
    ],
)
def test_ids_keep_their_value_and_type(spark, spark_type, ids):
    clicks = spark.createDataFrame([(value, value) for value in ids], f"user {spark_type}, item {spark_type}")
    recommendations = Popular().fit(clicks).recommend(exploration=0.1)
    assert recommendations.dtypes[:2] == clicks.dtypes
    assert [(row["user"], row["item"]) for row in recommendations.collect()] == [tuple(ids), tuple(ids[::-1])]


def test_timestamps_select_the_latest_rating_of_a_pair():
    rows = pd.DataFrame({"user": 1, "item": [1, 1, 1, 2], "rating": [1, 2, 5, 3], "timestamp": [10, 30, 20, 5]})
    assert read_histories(LocalRuntime(), rows)["rating"].tolist() == [2, 3]


CSV_WITH_BAD_ROWS = "user,item,rating\n1,1,5\n2,,4\n2,1,five\n2,2,NaN\n3,1,inf\n3,2,3\n"


def test_bad_rows_stop_the_run_with_their_count_and_examples(runtime, tmp_path):
    (tmp_path / "r.csv").write_text(CSV_WITH_BAD_ROWS)
    with pytest.raises(InputError, match=r"r.csv: 4 of 6 rows .* 1 with no item id, 3 with a rating.*'five'.*bad_rows"):
        train_popular(runtime, tmp_path / "r.csv", bad_rows=0.5)


def test_allowed_bad_rows_are_saved_and_counted(cli, tmp_path):
    (tmp_path / "r.csv").write_text(CSV_WITH_BAD_ROWS)
    arguments = ["--ratings", tmp_path / "r.csv", "--model", "popular", "--set", "bad_rows=0.7"]
    status, output = cli("run", *arguments, "--out", tmp_path / "out")
    assert status == 0, output
    bad_rows = pd.read_parquet(tmp_path / "out/set_aside/ratings")
    assert sorted(bad_rows["rating"]) == ["4", "NaN", "five", "inf"]
    error_counts = json.loads((tmp_path / "out/manifest.json").read_text())["set_aside"]["ratings"]
    assert error_counts == {"no item id": 1, "a rating that is not a finite number": 3}


def test_the_callers_arrow_settings_are_ignored_and_preserved(spark):
    caller_settings = {
        "spark.sql.execution.arrow.useLargeVarTypes": "true",
        "spark.sql.execution.arrow.maxRecordsPerBatch": "0",
    }
    with override_settings(spark.range(1), caller_settings):
        rows = read_log(create_spark_runtime(spark), spark.sql("SELECT 'ann' AS user, 'tea' AS item"))
        assert {key: spark.conf.get(key) for key in caller_settings} == caller_settings
    assert rows.ids["user"].to_pylist() == ["ann"]


def test_reading_parquet_does_not_change_the_session_settings(spark, tmp_path):
    RATINGS.assign(timestamp=pd.Timestamp("2026-01-01").as_unit("ns")).to_parquet(tmp_path / "r")
    original_settings = spark.sql("SET").collect()
    assert Popular().fit(tmp_path / "r").recommend().sparkSession is spark
    assert spark.sql("SET").collect() == original_settings
    assert spark.conf.get("spark.sql.legacy.parquet.nanosAsLong") == "false"


@pytest.mark.parametrize("name", ["_blocked", ".blocked", "blocked 10:30"])
@pytest.mark.parametrize("file_format", ["csv", "parquet", "json"])
def test_an_explicit_file_path_is_read_despite_a_hidden_or_special_name(runtime, tmp_path, name, file_format):
    options = {"orient": "records", "lines": True} if file_format == "json" else {"index": False}
    path = tmp_path / f"{name}.{file_format}"
    getattr(pd.DataFrame({"item": ["007", "x"]}), f"to_{file_format}")(path, **options)
    assert to_sorted_pandas(train_popular(runtime, RATINGS).popular(exclude=path))["item"].tolist() == ["7"]


@pytest.mark.parametrize("file_format", ["csv", "parquet"])
@pytest.mark.parametrize("pattern", ["", "/*"])
def test_an_output_inside_the_input_directory_is_not_read_back(cli, tmp_path, file_format, pattern):
    (tmp_path / "day=1").mkdir()
    getattr(RATINGS, f"to_{file_format}")(tmp_path / "day=1/part", index=False)
    for _ in range(2):
        arguments = ["--ratings", f"{tmp_path}{pattern}", "--model", "popular", "--overwrite"]
        status, output = cli("run", *arguments, "--out", tmp_path / "a-result")
        assert status == 0, output
        assert "3 users, 3 items, 4 pairs (0 repeated" in output


def test_a_large_pandas_table_is_split_into_small_partitions(spark):
    catalog = pd.DataFrame({"item": range(3000), "text": ["x"] * 2000 + ["y" * 30_000] * 1000})
    sizes = (
        SparkEngine(spark)
        .create_frame(pa.table(catalog))
        .groupBy(F.spark_partition_id())
        .agg(F.sum(F.length("text")))
        .collect()
    )
    assert sum(size for _, size in sizes) == 30_002_000
    assert max(size for _, size in sizes) < 2**23


def test_a_path_is_fitted_from_any_thread(tmp_path):
    RATINGS.to_csv(tmp_path / "r.csv", index=False)
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(Popular().fit, tmp_path / "r.csv").result().popular().count() == 3


@pytest.mark.parametrize("levels", [(0, 1), (-1, 1), (1, 2)])
def test_the_lower_level_of_a_binary_scale_has_zero_weight(levels):
    rows = pd.DataFrame({"user": range(103), "item": ["ignored"] * 100 + ["clicked"] * 3})
    ranking = to_sorted_pandas(Popular().fit_local(rows.assign(rating=np.repeat(levels, [100, 3]))).batch.popular())
    assert ranking[["item", "score"]].to_numpy().tolist() == [["clicked", 3], ["ignored", 0]]
