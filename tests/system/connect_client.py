"""Tests that `test_connect.py` runs in the client's environment."""

import gc
import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from recsys_spark import InputError, ItemKNN, Popular, evaluate, load
from recsys_spark.engine.layout import Layout
from recsys_spark.ingest.specs import INPUT_SPECS
from recsys_spark.ml import Recommender, RecommenderModel
from recsys_spark.runtime.local import LocalRuntime
from recsys_spark.runtime.sessions import create_spark_runtime
from recsys_spark.settings import Settings
from tests.helpers import to_sorted_pandas


@pytest.fixture
def treat_as_large(monkeypatch):
    monkeypatch.setattr("recsys_spark.engine.connect.engine.MAX_CLIENT_ROWS", 0)


def test_the_client_has_no_java(spark):
    assert shutil.which("java") is None
    with pytest.raises(ImportError):
        import py4j  # noqa: F401


def test_small_data_needs_no_work_directory(spark, films, monkeypatch):
    monkeypatch.setenv("RECSYS_WORK_DIRECTORY", "/proc/unwritable")
    lists = ItemKNN().fit(spark.createDataFrame(films[0])).recommend()
    pd.testing.assert_frame_equal(
        to_sorted_pandas(lists), to_sorted_pandas(ItemKNN().fit_local(films[0]).recommend_all()), check_dtype=False
    )


def test_a_directory_that_executors_do_not_share_is_refused(spark, films, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("RECSYS_WORK_DIRECTORY", "/proc/self/cwd")  # It is another directory in each process.
    with pytest.raises(InputError, match=r"do not share .* RECSYS_WORK_DIRECTORY"):
        Popular(engine="spark").fit(films[0])


def test_dropped_blocks_are_deleted_and_a_result_outlives_its_model(spark, films, monkeypatch, tmp_path):
    monkeypatch.setenv("RECSYS_WORK_DIRECTORY", str(tmp_path))
    lists = ItemKNN(engine="spark").fit(films[0]).recommend()
    gc.collect()
    assert len(list(tmp_path.glob(".work-*/*/"))) == 1
    assert lists.count() == 3000


def test_sums_of_many_blocks_and_values_beyond_the_message_limit(spark):
    engine = create_spark_runtime(spark).engine
    assert engine.generate_blocks(str, Layout.create_rowless(11)).reduce(lambda text: text) == "012345678910"
    values = np.ones(20_000_000)
    assert (
        engine.generate_blocks(lambda _: values + 1, Layout.create_rowless(1)).collect_values()[0].sum() == 40_000_000
    )


@pytest.mark.parametrize("file_format", ["csv", "parquet", "json"])
def test_executors_read_partitioned_files_as_the_client_does(spark, treat_as_large, tmp_path, file_format):
    rows = pd.DataFrame({"user": [1, 2, 3], "timestamp": pd.date_range("2026-01-01", periods=3)})
    for item in ("007", "7"):
        path = tmp_path / f"item={item}" / "part"
        path.parent.mkdir()
        options = {"orient": "records", "lines": True, "date_format": "iso"} if file_format == "json" else {}
        getattr(rows, f"to_{file_format}")(path, index=False, **options)
    remote, local = (
        runtime.read_rows(str(tmp_path), INPUT_SPECS["ratings"], settings)
        for runtime, settings in [
            (create_spark_runtime(spark), Settings(where="user > 0")),
            (LocalRuntime(), Settings()),
        ]
    )
    assert sorted(remote.ids["item"].to_pylist()) == ["007", "7"]
    assert remote.stats.timeline.day_end_times.tolist() == local.stats.timeline.day_end_times.tolist()


def test_a_damaged_model_file_is_reported(spark, films, tmp_path):
    ItemKNN().fit_local(films[0]).save(tmp_path / "model")
    model = load(spark, tmp_path / "model", engine="spark")
    next(tmp_path.glob("model/data/histories/part-*")).write_bytes(b"damaged")
    with pytest.raises(InputError, match="is damaged"):
        model.recommend()


def test_evaluation_on_executors_equals_a_local_one(spark, films, treat_as_large):
    remote = evaluate(spark.createDataFrame(films[0]), ["item-knn", "mllib-als"], engine="spark").query(
        "model == 'item-knn'"
    )
    local = evaluate(films[0], ["item-knn"], engine="memory").query("model == 'item-knn'")
    assert remote["value"].tolist() == pytest.approx(local["value"].tolist(), rel=1e-3, nan_ok=True)


def test_the_ml_estimator_fits_transforms_and_persists(spark, films, tmp_path):
    ratings = spark.createDataFrame(films[0])
    model = Recommender(model="item-knn").fit(ratings)
    model.save(str(tmp_path / "model"))
    model.write().overwrite().save(str(tmp_path / "model"))
    loaded = RecommenderModel.load(str(tmp_path / "model"))
    assert loaded.transform(ratings).collect() == model.transform(ratings).collect()
    assert loaded.recommendForAllUsers(3).count() == 300


def test_the_databricks_notebook_writes_its_table(spark, films, monkeypatch, tmp_path):
    spark.createDataFrame(films[0]).write.saveAsTable("notebook_events", mode="overwrite")
    monkeypatch.setenv("RECSYS_WORK_DIRECTORY", "")  # The notebook sets it.
    notebook = json.loads(Path("notebooks/databricks/recommendations.ipynb").read_text())
    variables = {
        "spark": spark,
        "events_table": "notebook_events",
        "output_table": "notebook_lists",
        "volume": str(tmp_path),
    }
    for cell in notebook["cells"]:
        if cell["cell_type"] == "code" and not cell["metadata"].get("tags"):
            exec("".join(cell["source"]), variables)
    assert spark.table("notebook_lists").count() == 3000
