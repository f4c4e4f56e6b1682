import pandas as pd
import pytest

from recsys_spark.ingest.readers.arrow import ArrowTable
from recsys_spark.ingest.specs import INPUT_SPECS
from recsys_spark.runtime import classic
from recsys_spark.settings import Settings


@pytest.mark.parametrize(
    "name, max_bytes, is_read_on_driver",
    [("log.parquet", 2**20, True), ("log.CSV", 2**20, True), ("log.csv.gz", 2**20, False), ("log.parquet", 10, False)],
)
def test_local_mode_reads_small_files_without_spark_sql(
    spark, tmp_path, monkeypatch, name, max_bytes, is_read_on_driver
):
    monkeypatch.setattr(classic, "MAX_DRIVER_FILES", 1)
    monkeypatch.setattr(classic, "MAX_DRIVER_FILE_BYTES", max_bytes)
    log, path = pd.DataFrame({"user": [1, 1, 2], "item": [7, 8, 7]}), tmp_path / name
    (log.to_parquet if name.endswith("parquet") else log.to_csv)(path, index=False)
    runtime = classic.ClassicRuntime(spark)
    assert isinstance(runtime.open_table(path, INPUT_SPECS["ratings"], Settings()), ArrowTable) == is_read_on_driver
    assert runtime.read_rows(path, INPUT_SPECS["ratings"], Settings()).stats.row_count == 3
