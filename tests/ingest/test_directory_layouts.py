import pandas as pd
import pytest

from recsys_spark import InputError, Popular
from recsys_spark.runtime.sessions import create_spark_runtime
from tests.ingest.helpers import open_log

FORMATS = ["parquet", "json", "csv"]
LAYOUTS = {  # for each file, its value of the partition column `day`
    "subdirectory": {"a": None, "more/b": None},
    "date-directories": {"2026/01/a": None, "2026/02/b": None},
    "file-beside-partition": {"a": None, "day=01/b": "01"},
    "directory-beside-partition": {"day=01/a": "01", "late/b": None},
    "directory-in-partition": {"day=01/a": "01", "day=02/retry/b": "02"},
    "partitions-in-directories": {"app/day=01/a": "01", "web/day=02/b": "02"},
    "different-depths": {"day=01/a": "01", "day=02/hour=3/b": "02", "day=03/retry/hour=4/c": "03"},
    "colon-in-name": {"day=01/a": "01", "day=02/b 10:00": "02"},
    "underscore-partition": {"_source=app/day=01/a": "01", "_source=web/day=02/b": "02"},
}


def write_rows(path, file_format, **columns):
    path.parent.mkdir(parents=True, exist_ok=True)
    rows = pd.DataFrame(columns)
    if file_format == "json":
        rows.to_json(path, orient="records", lines=True)
    else:
        getattr(rows, f"to_{file_format}")(path, index=False)


def read_days_by_user(runtime, path):
    table = open_log(runtime, path)
    rows = [row for batch in table.collect_batches(table.columns, lambda batch: batch.to_pylist()) for row in batch]
    return sorted((int(row["user"]), row.get("day")) for row in rows)


@pytest.mark.parametrize("file_format", FORMATS)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_file_is_read_with_its_partition_values(runtime, tmp_path, layout, file_format):
    for user, name in enumerate(LAYOUTS[layout]):
        write_rows(tmp_path / f"{name}.{file_format}", file_format, user=[user], item=[7])
    assert read_days_by_user(runtime, tmp_path) == list(enumerate(LAYOUTS[layout].values()))


@pytest.mark.parametrize("file_format", FORMATS)
def test_a_glob_reads_the_subdirectories_of_its_matches(runtime, tmp_path, file_format):
    for user, name in enumerate(["log1/a", "log1/more/b", "log2/day=01/c"]):
        write_rows(tmp_path / name, file_format, user=[user], item=[7])
    assert read_days_by_user(runtime, tmp_path / "log*") == [(0, None), (1, None), (2, "01")]


@pytest.mark.parametrize("file_format", FORMATS)
def test_a_column_may_be_a_partition_for_some_files_only(runtime, tmp_path, file_format):
    write_rows(tmp_path / "day=01/a", file_format, user=[0], item=[7])
    write_rows(tmp_path / "b", file_format, user=[1], item=[7], day=[2])
    assert read_days_by_user(runtime, tmp_path) == [(0, "01"), (1, "2")]


@pytest.mark.parametrize("other_name", ["day=02/b", "b"])
@pytest.mark.parametrize("file_format", FORMATS)
def test_a_filter_prunes_partitions(spark, tmp_path, file_format, other_name):
    for name in ("day=01/a", other_name):
        write_rows(tmp_path / name, file_format, user=[1], item=[7])
    plan = (
        open_log(create_spark_runtime(spark), tmp_path)
        .frame.where("day = '01'")
        ._jdf.queryExecution()
        .executedPlan()
        .toString()
    )
    assert "PartitionFilters: [isnotnull(day" in plan


def test_hidden_directories_and_nested_results_are_skipped(runtime, films, tmp_path):
    for user, name in enumerate(["day=01/a", "day=01/_temporary/b", ".staging/c"]):
        write_rows(tmp_path / name, "parquet", user=[user], item=[7])
    Popular().fit_local(films[0]).save(tmp_path / "day=01/model")
    assert read_days_by_user(runtime, tmp_path) == [(0, "01")]


def test_a_delta_table_in_a_subdirectory_is_rejected(runtime, tmp_path):
    for name in ("a", "table/b", "table/_delta_log/0"):
        write_rows(tmp_path / name, "parquet", user=[1], item=[7])
    with pytest.raises(InputError, match="Delta table"):
        open_log(runtime, tmp_path)


def test_a_streaming_log_applies_to_its_own_directory_only(runtime, tmp_path):
    for user, name in enumerate(["a", "stream/committed", "stream/uncommitted"]):
        write_rows(tmp_path / name, "parquet", user=[user], item=[7])
    (tmp_path / "stream/_spark_metadata").mkdir()
    (tmp_path / "stream/_spark_metadata/0").write_text('v1\n{"path":"file:///stream/committed","action":"add"}')
    assert read_days_by_user(runtime, tmp_path) == [(0, None), (1, None)]


def test_mixed_formats_are_rejected_by_file_name(runtime, tmp_path):
    write_rows(tmp_path / "day=01/a.parquet", "parquet", user=[1], item=[7])
    write_rows(tmp_path / "late.csv", "csv", user=[2], item=[7])
    with pytest.raises(InputError, match=r"a\.parquet is Parquet.*late\.csv is not"):
        open_log(runtime, tmp_path)
