"""Models that earlier versions saved must load and return the same results.

`python -m tests.storage.test_format` adds the archive of the current format. An archive is never written again.
"""

import json
import tarfile
import tempfile
from pathlib import Path

import pandas as pd
import pytest

from recsys_spark import load, open_model
from recsys_spark.api.batch import PandasModel
from recsys_spark.errors import StorageError
from recsys_spark.models.config import Config
from recsys_spark.models.ensemble.blend import Blend
from recsys_spark.models.registry import MODELS
from recsys_spark.models.singles import MEMBER_MODELS
from recsys_spark.runtime.local import LocalRuntime
from recsys_spark.samples.films import films
from recsys_spark.storage import migration
from recsys_spark.storage.format import STORED_FIELDS, get_stored_fields
from recsys_spark.storage.manifest import FORMAT_VERSION
from tests.helpers import create_estimator, load_local, to_sorted_pandas

ARCHIVES = Path(__file__).with_name("formats")


def compute_results(model):
    """Return the recommendations for a stored user, and the predictions for a new user's history."""
    pairs = pd.DataFrame({"user": 1, "item": range(1, 9)})
    history = pd.DataFrame({"user": 1, "item": [9, 10, 11], "rating": [5, 1, 4]})
    return to_sorted_pandas(model.recommend(3, users=pairs)), to_sorted_pandas(model.predict(pairs, history=history))


def list_archived_models():
    for path in sorted(ARCHIVES.glob("*.tar.xz")):
        with tarfile.open(path) as archive:
            yield from ((path.name, name) for name in archive.getnames() if "/" not in name and "." not in name)


def extract_model(archive, name, directory):
    with tarfile.open(ARCHIVES / archive) as tar_file:
        members = [member for member in tar_file if member.name.partition("/")[0].partition(".")[0] == name]
        tar_file.extractall(directory, members, filter="data")
    return directory / name


def assert_results_match_archive(directory, spark=None):
    model = load(spark, directory, engine="spark") if spark else load_local(directory)
    for index, actual in enumerate(compute_results(model)):
        pd.testing.assert_frame_equal(
            actual, pd.read_csv(f"{directory}.{index}.csv"), check_dtype=False, atol=2e-3, rtol=2e-3
        )


@pytest.mark.parametrize(("archive", "name"), list(list_archived_models()))
def test_archived_model_returns_its_recorded_results(tmp_path, archive, name):
    assert_results_match_archive(extract_model(archive, name, tmp_path))


@pytest.mark.parametrize(("archive", "name"), list(list_archived_models()))
def test_archived_model_returns_its_recorded_recommendations_without_spark(tmp_path, archive, name):
    directory = extract_model(archive, name, tmp_path)
    expected = pd.read_csv(f"{directory}.0.csv")
    actual = pd.DataFrame(open_model(directory).recommend(1, 3))
    pd.testing.assert_frame_equal(actual, expected[actual.columns], atol=2e-3, rtol=2e-3)


def test_format_1_model_loads_on_spark(spark, tmp_path):
    assert_results_match_archive(extract_model("1.tar.xz", "auto", tmp_path), spark)


def test_format_1_model_is_saved_in_the_current_format(tmp_path):
    directory = extract_model("1.tar.xz", "auto", tmp_path)
    load_local(directory).save(directory, overwrite=True)
    assert json.loads((directory / "manifest.json").read_text())["format_version"] == FORMAT_VERSION
    assert_results_match_archive(directory)


def test_format_1_model_with_a_wrong_stored_side_loads_all_users(tmp_path):
    directory = extract_model("1.tar.xz", "user-knn", tmp_path)
    model_file = directory / "model.json"
    model_file.write_text(model_file.read_text().replace('"side": "users"', '"side": "items"'))
    assert_results_match_archive(directory)
    assert len(load_local(directory).recommend(1)) == 45


@pytest.mark.parametrize("record_class", [*STORED_FIELDS, *MEMBER_MODELS.values(), *MODELS.values()])
def test_every_saved_field_has_a_stored_name(record_class):
    declared = {name: field for base in record_class.__mro__ for name, field in STORED_FIELDS.get(base, {}).items()}
    assert get_stored_fields(record_class) == declared


def test_a_type_error_while_loading_is_not_reported_as_corruption(tmp_path, monkeypatch):
    monkeypatch.setattr(migration, "migrate_format_1", lambda: None)
    with pytest.raises(TypeError):
        open_model(extract_model("1.tar.xz", "popular", tmp_path))


def test_the_current_format_has_an_archive():
    assert (ARCHIVES / f"{FORMAT_VERSION}.tar.xz").exists()


def test_loaded_model_raises_after_overwrite(spark, tmp_path):
    ratings = films(users=45, per_genre=14)[0]
    create_estimator("item-knn").fit(ratings).save(tmp_path / "model")
    loaded_model = load(spark, tmp_path / "model", engine="spark")
    create_estimator("item-knn").fit(ratings[::2]).save(tmp_path / "model", overwrite=True)
    with pytest.raises(StorageError, match="replaced or removed"):
        loaded_model.recommend()


if __name__ == "__main__":
    ratings, items = films(users=45, per_genre=14)
    ratings["timestamp"] = 1_700_000_000 + 3600 * ratings.index
    items = items.assign(vector=list(pd.get_dummies(items["genre"]).to_numpy(float)), price=items["item"] % 7)
    users = pd.DataFrame({"user": range(1, 50), "age": range(21, 70)})
    small_settings = {"factors": 3, "hidden": 4, "classes": 3, "neighbors": 8, "parents": 4, "profile_terms": 10}
    with (
        tempfile.TemporaryDirectory() as directory,
        tarfile.open(ARCHIVES / f"{FORMAT_VERSION}.tar.xz", "x:xz") as archive,
    ):
        rules = {
            "candidates": range(1, 60, 2),
            "exclude": pd.DataFrame({"user": 1, "item": range(1, 20)}),
            "boost": pd.DataFrame({"item": [41, 43], "boost": 100.0}),
        }
        models = {
            "list-rules": PandasModel.train(LocalRuntime(), "item-knn", Config.from_layers(), ratings, rules=rules)
        }
        for name, model_class in MODELS.items():
            settings = {
                key: value
                for key, value in small_settings.items()
                if issubclass(model_class, Blend) or key in model_class.Settings.model_fields
            }
            if name == "buy-again":
                settings["seen"] = []
            elif name == "auto":
                settings["ranker"] = "trees"
            models[name] = (
                create_estimator(name, category_column="genre", **settings).fit_local(ratings, items, users).batch
            )
        for name, model in models.items():
            model.save(Path(directory, name))
            for index, result in enumerate(compute_results(model)):
                result.to_csv(Path(directory, f"{name}.{index}.csv"), index=False)
        for path in sorted(Path(directory).iterdir()):
            archive.add(path, path.name, filter=lambda entry: None if entry.name.endswith(".crc") else entry)
