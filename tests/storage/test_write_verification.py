"""Executors that do not share the output directory. tests/system/test_cluster.py tests this on a real cluster."""

from pathlib import Path

import pandas as pd
import pytest
from pyspark.sql import DataFrameWriter

from recsys_spark import FactorizedSimilarity
from recsys_spark.engine.spark.cluster import count_started_jobs
from recsys_spark.engine.spark.hadoop import HadoopPath
from recsys_spark.errors import StorageError
from recsys_spark.storage.output import open_output


@pytest.fixture
def lose_part_files(monkeypatch):
    """Return a function that makes Spark's writes to directories matching `pattern` lose `lost_count` part files."""
    write_parquet = DataFrameWriter.parquet

    def patch_writer(pattern, lost_count=None):
        def write_and_delete(writer, uri):
            write_parquet(writer, uri)
            directory = Path(uri.removeprefix("file:"))
            if directory.match(pattern):
                for part_file in sorted(directory.glob("part-*"))[:lost_count]:
                    part_file.unlink()

        monkeypatch.setattr(DataFrameWriter, "parquet", write_and_delete)

    return patch_writer


def write_table(spark, target, row_count):
    with open_output(HadoopPath(spark, str(target)), overwrite=True) as (output, _):
        (output.directory / "table").write_parquet(spark.range(0, row_count, 1, 4))


@pytest.mark.parametrize("lost_count", [1, 4])
def test_a_table_with_missing_part_files_replaces_nothing(spark, tmp_path, lose_part_files, lost_count):
    write_table(spark, tmp_path / "out", 10)
    lose_part_files("table", lost_count)
    with pytest.raises(StorageError, match="file system that all nodes share"):
        write_table(spark, tmp_path / "out", 1000)
    assert len(pd.read_parquet(tmp_path / "out/table")) == 10


def test_an_empty_table_is_published(spark, tmp_path):
    write_table(spark, tmp_path / "out", 0)
    assert list(pd.read_parquet(tmp_path / "out/table")["id"]) == []


@pytest.mark.parametrize("directory", ["data/histories", "result/*"], ids=["blocks", "readable-table"])
@pytest.mark.slow
def test_a_model_with_missing_part_files_is_not_saved(spark, films, tmp_path, lose_part_files, directory, monkeypatch):
    monkeypatch.setattr("recsys_spark.engine.spark.blocks.is_local", lambda _: False)  # Only a cluster can lose files.
    model = FactorizedSimilarity(engine="spark", objective="rating", steps=2).fit(films[0])
    lose_part_files(directory)
    with pytest.raises(StorageError, match="file system that all nodes share"):
        model.save(tmp_path / "model")
    assert list(tmp_path.iterdir()) == []


def test_an_unshared_directory_is_rejected_before_the_run_starts(spark, tmp_path, lose_part_files, monkeypatch):
    monkeypatch.setattr("recsys_spark.engine.spark.cluster.is_local", lambda _: False)
    lose_part_files("*")
    with (
        pytest.raises(StorageError, match="file system that all nodes share"),
        open_output(HadoopPath(spark, str(tmp_path / "out")), overwrite=True),
    ):
        pytest.fail("The body of open_output ran.")
    assert list(tmp_path.iterdir()) == []


def test_a_local_session_runs_no_probe_job(spark, tmp_path):
    job_count = count_started_jobs(spark)
    with open_output(HadoopPath(spark, str(tmp_path / "out")), overwrite=True):
        assert count_started_jobs(spark) == job_count
