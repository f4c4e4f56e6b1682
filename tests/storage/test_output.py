import json
import shutil

import pytest

from recsys_spark import Popular, load
from recsys_spark.errors import SettingError, StorageError
from recsys_spark.files import LocalPath
from recsys_spark.storage.output import OutputWriter, open_output
from tests.helpers import load_local


@pytest.fixture
def write_result(tmp_path):
    """Return a function that publishes `content` at `tmp_path`/out, and calls `before_publish` while it is staged."""

    def write_table(content, overwrite=True, before_publish=lambda: None):
        with open_output(LocalPath(str(tmp_path / "out")), overwrite) as (output, _):
            (output.directory / "table").write(content)
            before_publish()

    return write_table


@pytest.fixture(scope="module")
def saved_model_directory(films, tmp_path_factory):
    directory = tmp_path_factory.mktemp("saved") / "model"
    Popular().fit_local(films[0]).save(directory)
    return directory


@pytest.fixture
def model_directory(saved_model_directory, tmp_path):
    """A copy of a saved model, which the test may modify."""
    return shutil.copytree(saved_model_directory, tmp_path / "model")


def list_names(directory):
    return sorted(path.name for path in directory.iterdir())


def assert_only_result_is(parent, expected_content):
    assert (parent / "out/table").read_bytes() == expected_content
    assert list_names(parent) == ["out"]


def test_result_is_not_replaced_without_overwrite(write_result, tmp_path):
    write_result(b"old")
    with pytest.raises(StorageError, match="overwrite=True") as raised:
        write_result(b"new", overwrite=False)
    assert raised.value.path == str(tmp_path / "out")
    assert_only_result_is(tmp_path, b"old")


def test_result_is_replaced_with_overwrite(write_result, tmp_path):
    write_result(b"old")
    write_result(b"new")
    assert_only_result_is(tmp_path, b"new")


def test_failed_run_keeps_the_previous_result(write_result, tmp_path):
    write_result(b"old")
    with pytest.raises(ZeroDivisionError):
        write_result(b"new", before_publish=lambda: 1 / 0)
    assert_only_result_is(tmp_path, b"old")


@pytest.mark.parametrize("has_result", [False, True])
def test_directory_with_unlisted_files_is_not_modified(write_result, tmp_path, has_result):
    if has_result:
        write_result(b"old")
    else:
        (tmp_path / "out").mkdir()
    (tmp_path / "out/notes.txt").write_text("user data")
    with pytest.raises(StorageError, match="was not modified"):
        write_result(b"new")
    assert (tmp_path / "out/notes.txt").read_text() == "user data"


def test_next_run_recovers_from_a_killed_run(write_result, tmp_path):
    write_result(b"old")
    killed_writer = OutputWriter(LocalPath(str(tmp_path / "out")), overwrite=True)
    killed_writer.start_run([])
    (tmp_path / "out").rename(tmp_path / f".out.old-{killed_writer.run_id}")

    def assert_previous_result_restored():
        assert (tmp_path / "out/table").read_bytes() == b"old"

    write_result(b"new", before_publish=assert_previous_result_restored)
    assert_only_result_is(tmp_path, b"new")


def test_first_of_two_concurrent_runs_to_finish_is_published(write_result, tmp_path):
    with pytest.raises(StorageError, match="Another run finished"):
        write_result(b"slow", before_publish=lambda: write_result(b"fast"))
    assert_only_result_is(tmp_path, b"fast")


def test_load_rejects_a_truncated_file(model_directory):
    part_file = next((model_directory / "data/histories").glob("*.parquet"))
    part_file.write_bytes(part_file.read_bytes()[:100])
    with pytest.raises(StorageError, match=r"damaged: data/histories/.* has 100 bytes"):
        load_local(model_directory)


def test_load_rejects_a_newer_format_version(model_directory):
    manifest = model_directory / "manifest.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"format_version": 99}))
    with pytest.raises(StorageError, match="format version 99"):
        load_local(model_directory)


def test_load_rejects_a_model_without_a_manifest(model_directory):
    (model_directory / "manifest.json").unlink()
    with pytest.raises(StorageError, match="not a finished model"):
        load_local(model_directory)


def test_load_detects_a_flipped_bit_in_any_file(model_directory):
    for path in [*model_directory.rglob("*.parquet"), model_directory / "model.json"]:
        content = path.read_bytes()
        offset = content.index(b"5.0") if path.suffix == ".json" else len(content) // 2
        path.write_bytes(content[:offset] + bytes([content[offset] ^ 1]) + content[offset + 1 :])
        with pytest.raises(StorageError, match=f"damaged: .*{path.name}"):
            load_local(model_directory)
        path.write_bytes(content)


def test_load_rejects_a_manifest_without_a_format_version(model_directory):
    manifest = model_directory / "manifest.json"
    manifest.write_text(manifest.read_text().replace('"format_version"', '"format_vershun"'))
    with pytest.raises(StorageError, match="damaged"):
        load_local(model_directory)


def test_model_is_saved_completely_after_the_cluster_is_resized(spark, films, tmp_path, monkeypatch):
    monkeypatch.setattr("recsys_spark.engine.layout.MIN_BYTES_PER_CORE", 1000)
    model = Popular().fit(films[0])
    monkeypatch.setattr(type(spark.sparkContext), "defaultParallelism", 5)
    model.save(tmp_path / "model")
    assert load(spark, tmp_path / "model").recommend().collect() == model.recommend().collect()


@pytest.mark.parametrize("target", ["table:shop.model", "table:/model"])
def test_save_rejects_a_catalog_table(films, target):
    with pytest.raises(SettingError, match="is a catalog table"):
        Popular().fit_local(films[0]).save(target)


@pytest.mark.parametrize("command", [["run"], ["nightly", "check", "--until", "2026-01-01"]], ids=["run", "nightly"])
def test_commands_reject_a_catalog_table_as_output(cli, films, tmp_path, command):
    films[0].to_parquet(tmp_path / "ratings")
    status, output = cli(*command, "--ratings", tmp_path / "ratings", "--model", "popular", "--out", "table:lists")
    assert status == 2
    assert "table:lists is a catalog table" in output
