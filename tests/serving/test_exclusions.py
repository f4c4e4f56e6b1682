"""Exclusions must match the data, and excluded users appear in no output."""

from decimal import Decimal

import pandas as pd
import pyarrow as pa
import pytest

from recsys_spark import InputError, ItemKNN, Popular, open_model
from tests.helpers import to_lists_by_user, to_sorted_pandas

LOG = pd.DataFrame(
    [(f"U{user}", item) for user in range(6) for item in ("007", "SKU-A", "100", "200")[user % 3 :][:2]],
    columns=["user", "item"],
)


@pytest.fixture(scope="module")
def model():
    return Popular(seen=[]).fit_local(LOG).batch


@pytest.fixture(scope="module")
def integer_model(films):
    return Popular(seen=[]).fit_local(films[0]).batch


@pytest.fixture(scope="module")
def model_directory(model, tmp_path_factory):
    model.save(directory := tmp_path_factory.mktemp("exclusions") / "model")
    return directory


@pytest.mark.parametrize(
    ("exclude", "message"),
    [
        (["unknown"], "shares no item"),
        ([7, 100], "leading zeros"),
        (["sku-a", "100"], "letter case"),
        (pd.DataFrame({"user": ["u1"], "item": ["100"]}), "user ids do not match"),
        (pd.DataFrame({"user": ["nobody"], "item": ["100"]}), "shares no user"),
        (pd.DataFrame({"user": ["U1"], "item": ["unknown"]}), "shares no item"),
        (pd.DataFrame({"user": ["U1"]}), "exclude_users"),
    ],
)
def test_unmatched_exclusions_are_rejected(model, exclude, message):
    with pytest.raises(InputError, match=message):
        model.recommend(exclude=exclude)


def test_similar_rejects_unmatched_neighbors(model):
    with pytest.raises(InputError, match="leading zeros"):
        model.similar("items", exclude=pd.DataFrame({"item": ["100"], "neighbor": ["7"]}))


def test_allow_unmatched_accepts_unmatched_exclusions(model):
    assert len(model.popular(exclude=["unknown"], allow_unmatched=True)) == 4


def test_unknown_item_among_matching_exclusions_is_ignored(model):
    assert set(to_sorted_pandas(model.popular(exclude=["unknown", "100"]))["item"]) == {"007", "SKU-A", "200"}


def test_pair_exclusions_may_name_the_baskets_of_a_history(model):
    basket = pd.DataFrame({"user": ["basket"], "item": ["100"]})
    assert "100" not in to_lists_by_user(model.recommend(history=basket, exclude=basket))["basket"]


def test_single_request_may_exclude_an_unknown_item(model_directory):
    assert len(open_model(model_directory).recommend("U1", exclude=["unknown"])) == 4


def test_single_request_rejects_a_misspelled_exclusion(model_directory):
    with pytest.raises(InputError, match="letter case"):
        open_model(model_directory).recommend("U1", exclude=["sku-a"])


def test_decimal_exclusions_match_integer_ids(integer_model):
    top_item = int(to_sorted_pandas(integer_model.popular(1))["item"][0])
    exclude = pa.table({"item": pa.array([Decimal(top_item)], pa.decimal128(38, 10))})
    assert top_item not in set(to_sorted_pandas(integer_model.popular(exclude=exclude))["item"])


def test_audience_rejects_a_list_of_users_as_exclusions(model):
    with pytest.raises(InputError, match="exclude_users"):
        model.audience(["100"], exclude=["U1"])


def test_audience_rejects_user_ids_that_are_also_item_ids(integer_model):
    with pytest.raises(InputError, match="exclude_users"):
        integer_model.audience([50], exclude=[1, 2, 3])


def test_excluded_users_are_in_no_audience(model):
    audience = to_sorted_pandas(model.audience(["100"], exclude_users=["U1", "gone"]))
    assert set(audience["user"]) == {"U0", "U2", "U3", "U4", "U5"}


@pytest.mark.parametrize("inputs", [{}, {"users": ["U0", "U1"]}, {"history": LOG}, {"recent": LOG}])
def test_excluded_users_get_no_list(model, inputs):
    assert {"U0", "U1"} & set(to_lists_by_user(model.recommend(exclude_users=["U1"], **inputs))) == {"U0"}


def test_fit_drops_the_ids_and_attributes_of_excluded_users(films):
    attributes = pd.DataFrame({"user": range(1, 303), "age": range(302)})
    fitted_model = ItemKNN().fit_local(films[0], user_attributes=attributes, exclude_users=[1, 302]).batch
    assert fitted_model.bundle.data.users.ids.to_pylist() == list(range(2, 302))


def test_run_output_omits_an_excluded_user(cli, tmp_path):
    LOG.replace("U1", "erased").to_csv(tmp_path / "log.csv", index=False)
    (tmp_path / "deleted.csv").write_text("user\nerased\n")
    inputs = ["--ratings", tmp_path / "log.csv", "--exclude", tmp_path / "log.csv"]
    status, output = cli(
        "run", *inputs, "--exclude-users", tmp_path / "deleted.csv", "--model", "popular", "--out", tmp_path / "out"
    )
    assert status == 0, output
    contents = [str(pd.read_parquet(file).to_numpy().tolist()) for file in (tmp_path / "out").rglob("*.parquet")]
    assert contents
    assert [content for content in contents if "erased" in content] == []


def test_run_rejects_exclusions_without_their_leading_zeros_before_training(cli, tmp_path):
    LOG.to_csv(tmp_path / "log.csv", index=False)
    (tmp_path / "exclude.csv").write_text("item\n7\n")
    status, output = cli(
        "run", "--ratings", tmp_path / "log.csv", "--exclude", tmp_path / "exclude.csv", "--out", tmp_path / "out"
    )
    assert status == 2
    assert "leading zeros" in output
    assert "Fit " not in output
