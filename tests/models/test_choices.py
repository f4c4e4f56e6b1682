"""Training with the choices.toml of an earlier model, when the user attributes have changed."""

import numpy as np
import pandas as pd
import pytest

from recsys_spark import Auto
from recsys_spark.dataset.attributes import Attributes
from recsys_spark.models.ensemble.user_features import plan_user_features
from tests.helpers import load_local, to_sorted_pandas


@pytest.fixture(scope="module")
def directory(films, tmp_path_factory):
    """Holds ratings.parquet, users.parquet, and a model with trees that was trained on them."""
    directory = tmp_path_factory.mktemp("choices")
    random = np.random.default_rng(0)
    users = pd.DataFrame({"user": films[0]["user"].unique()})
    users["age"] = random.integers(18, 80, len(users))
    users["income"] = random.uniform(1e4, 1e5, len(users))
    users["region"] = random.choice(["north", "south", "east"], len(users))
    users.to_parquet(directory / "users.parquet")
    films[0].to_parquet(directory / "ratings.parquet")
    Auto(objective="ranking", ranker="trees").fit_local(films[0], user_attributes=users).save(directory / "model")
    return directory


def retrain_model(cli, directory, columns, output_directory):
    pd.read_parquet(directory / "users.parquet")[columns].to_parquet(output_directory / "users.parquet")
    inputs = ["--ratings", directory / "ratings.parquet", "--user-attributes", output_directory / "users.parquet"]
    settings = ["--config", directory / "model/choices.toml", "--set", "objective=ranking"]
    return cli("train", *inputs, *settings, "--out", output_directory / "model")


def test_the_order_of_attribute_columns_does_not_change_scores(cli, directory, tmp_path):
    assert retrain_model(cli, directory, ["region", "income", "age", "user"], tmp_path)[0] == 0
    expected, actual = (to_sorted_pandas(load_local(root / "model").recommend()) for root in (directory, tmp_path))
    np.testing.assert_allclose(actual["score"], expected["score"], rtol=1e-3)


def test_a_missing_attribute_column_is_refused(cli, directory, tmp_path):
    status, output = retrain_model(cli, directory, ["user", "age", "region"], tmp_path)
    assert status == 2
    assert "lacks: user:number income" in output


def test_category_features_follow_their_values():
    attributes = Attributes({}, {"region": ["south", "north"]}, np.empty((0, 1)))
    plan = plan_user_features(attributes, ["user:category region=north", "user:category region=east"])
    assert plan == {("user", "category region=north", ""): (0, 1), ("user", "category region=east", ""): (0, -1)}
