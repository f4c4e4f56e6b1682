import uuid

import pandas as pd
import pytest

from recsys_spark.engine.spark.checkpoints import use_checkpoint_directory
from recsys_spark.engine.spark.hadoop import HadoopPath
from recsys_spark.storage.output import open_output
from tests.storage.fault_injection import expect_kill_after_renames, raise_interrupt


@pytest.fixture
def viewfs_root(spark, tmp_path):
    """Mount `tmp_path` in a new ViewFs mount table, and return its URI."""
    table_name = f"lake{uuid.uuid4().hex}"  # Hadoop caches file systems by authority.
    spark._jsc.hadoopConfiguration().set(f"fs.viewfs.mounttable.{table_name}.link./data", tmp_path.as_uri())
    return f"viewfs://{table_name}/data"


def test_inputs_outputs_and_models_work_on_a_non_local_file_system(cli, spark, films, tmp_path, viewfs_root):
    films[0].to_csv(tmp_path / "ratings.csv", index=False)
    arguments = ["--ratings", f"{viewfs_root}/ratings.csv", "--model", "item-knn", "--out", f"{viewfs_root}/run"]
    for _ in range(2):
        status, output = cli("run", *arguments, "--overwrite")
        assert status == 0, output
    status, output = cli("recommend", f"{viewfs_root}/run/model", "--out", f"{viewfs_root}/served")
    assert status == 0, output
    pd.testing.assert_frame_equal(*(pd.read_parquet(tmp_path / name / "recommendations") for name in ("run", "served")))


def test_write_atomically_overwrites_on_a_non_local_file_system(spark, tmp_path, viewfs_root):
    for content in (b"first", b"second"):
        HadoopPath(spark, f"{viewfs_root}/latest.json").write_atomically(content)
    assert (tmp_path / "latest.json").read_bytes() == b"second"


@pytest.mark.parametrize("had_result", [True, False])
@pytest.mark.parametrize("rename_count", range(1, 7))
def test_object_store_output_recovers_from_a_kill_after_any_rename(
    spark, tmp_path, monkeypatch, rename_count, had_result
):
    monkeypatch.setattr(HadoopPath, "renames_atomically", False)
    target = HadoopPath(spark, str(tmp_path / "out"))

    def write_result(content):
        with open_output(target, overwrite=True) as (output, _):
            for name in ("a/table", "b"):
                (output.directory / name).write(content)

    def read_contents():
        return {(tmp_path / "out" / name).read_bytes() for name in ("a/table", "b")}

    if had_result:
        write_result(b"old")
    with expect_kill_after_renames(HadoopPath, rename_count):
        write_result(b"new")
        raise_interrupt()
    if (tmp_path / "out/manifest.json").exists():
        assert len(read_contents()) == 1
    with pytest.raises(ZeroDivisionError), open_output(target, overwrite=True):
        raise ZeroDivisionError
    if had_result:
        assert read_contents() == ({b"new"} if rename_count == 6 else {b"old"})
    write_result(b"next")
    assert read_contents() == {b"next"}
    assert [path.name for path in tmp_path.iterdir()] == ["out"]


@pytest.fixture
def mount_on_session(spark, tmp_path):
    """Return a function that serves `tmp_path` under a scheme, through session settings alone, and returns its URI."""
    settings = {}

    def mount_scheme(scheme):
        settings[f"fs.{scheme}.impl"] = "org.apache.hadoop.fs.viewfs.ViewFileSystemOverloadScheme"
        settings[f"fs.{scheme}.impl.disable.cache"] = "true"  # so that tasks need the settings too
        settings["fs.viewfs.mounttable.session.link./data"] = tmp_path.as_uri()
        for key, value in settings.items():
            spark.conf.set(key, value)
        return f"{scheme}://session/data"

    yield mount_scheme
    for key in settings:
        spark.conf.unset(key)


@pytest.mark.slow
def test_session_hadoop_settings_apply_to_inputs_and_outputs(cli, spark, films, tmp_path, mount_on_session):
    root = mount_on_session("lake")
    films[0].to_csv(tmp_path / "ratings.csv", index=False)
    arguments = ["--ratings", f"{root}/ratings.csv", "--model", "popular", "--set", "engine=spark"]
    status, output = cli("train", *arguments, "--out", f"{root}/model")
    assert status == 0, output
    status, output = cli("recommend", f"{root}/model", "--set", "engine=spark", "--out", f"{root}/lists")
    assert status == 0, output
    assert pd.read_parquet(tmp_path / "lists/recommendations")["user"].nunique() == 300


def test_session_hadoop_settings_apply_to_checkpoints(spark, tmp_path, mount_on_session, monkeypatch):
    monkeypatch.setattr("recsys_spark.engine.spark.cluster.is_local", lambda _: False)
    with use_checkpoint_directory(spark, f"{mount_on_session('lake')}/checkpoints"):
        numbers = spark.sparkContext.parallelize(range(4), 2)
        numbers.checkpoint()
        numbers.count()
    assert len(list((tmp_path / "checkpoints").rglob("part-*"))) == 2
    assert spark._jsc.hadoopConfiguration().get("fs.lake.impl") is None


@pytest.mark.parametrize("scheme", ["abfss", "wasbs"])
def test_write_atomically_never_truncates_the_file_on_azure(spark, tmp_path, mount_on_session, scheme):
    latest_file = HadoopPath(spark, f"{mount_on_session(scheme)}/latest.json")
    latest_file.write_atomically(b"old")
    with (tmp_path / "latest.json").open("rb") as open_file:
        latest_file.write_atomically(b"new")
        assert open_file.read() == b"old"
    assert latest_file.read() == b"new"
    assert [path.name for path in tmp_path.iterdir() if path.suffix != ".crc"] == ["latest.json"]


def test_write_atomically_keeps_the_old_content_if_the_rename_fails(spark, tmp_path, mount_on_session, monkeypatch):
    latest_file = HadoopPath(spark, f"{mount_on_session('abfss')}/latest.json")
    original_rename = HadoopPath.rename_to
    latest_file.write_atomically(b"old")

    def fail_for_new_content(source, target):
        if source.read() == b"new":
            raise OSError("Server busy")
        original_rename(source, target)

    monkeypatch.setattr(HadoopPath, "rename_to", fail_for_new_content)
    with pytest.raises(OSError, match="Server busy"):
        latest_file.write_atomically(b"new")
    assert latest_file.read() == b"old"
