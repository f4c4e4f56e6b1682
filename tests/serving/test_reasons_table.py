"""The table with the largest contributions to each recommendation."""

import pandas as pd
import pytest
from numpy.testing import assert_allclose

from recsys_spark import Auto
from recsys_spark.samples.shop import EVENTS, generate_shop
from tests.helpers import create_estimator, to_sorted_pandas


@pytest.fixture(scope="module", params=["memory", "spark"])
def model(spark, request):
    estimator = Auto(events=EVENTS, seen=["purchase"], members=["buy-again", "item-knn"], engine=request.param)
    return estimator.fit(generate_shop(users=200).log)


@pytest.fixture(scope="module")
def reasons(model):
    return to_sorted_pandas(model.results(4, users=[1, 2, 999], reasons=2)["reasons"])


def test_reasons_table_columns(reasons):
    assert list(reasons) == ["user", "item", "kind", "reason", "share", "reason_item"]


def test_every_recommendation_has_one_or_two_reasons(reasons):
    assert reasons.groupby(["user", "item"]).size().isin([1, 2]).tolist() == [True] * 12


def test_largest_share_equals_that_of_explain(model, reasons):
    expected = model.explain(1, n=4).query("kind != 'baseline'").groupby("item")["share"].max()
    assert_allclose(reasons.query("user == 1").groupby("item")["share"].max(), expected, rtol=1e-3)


def test_reasons_table_contains_no_other_user_id(films):
    reasons = to_sorted_pandas(
        create_estimator("user-knn", objective="ranking")
        .fit_local(films[0])
        .batch.results(2, users=[1], reasons=3)["reasons"]
    )
    assert reasons["reason"].tolist() == ["similar users"] * 2


def test_every_reason_has_a_text(reasons):
    assert reasons["reason"].str.contains(" ").all()


@pytest.mark.parametrize(
    ("catalog", "expected"),
    [
        (None, "item 1"),
        (pd.DataFrame({"item": [1, 2], "title": ["Red mug", "Saucer"]}), "Red mug"),
        (
            pd.DataFrame({"item": [1, 2], "brand": ["alder", None], "price": [9.5, 3]}),
            "item 1 (brand alder, price 9.5)",
        ),
    ],
)
@pytest.mark.parametrize(("event", "verb"), [("view", "viewed"), ("purchase", "bought")])
def test_a_reason_names_the_event_and_the_item(catalog, expected, event, verb):
    log = pd.DataFrame({"user": [1, 2, 2], "item": [1, 1, 2], "event": [event, "view", "purchase"]})
    model = create_estimator("item-knn").fit_local(log, catalog).batch
    reasons = model.results(1, users=[1], reasons=1)["reasons"]
    assert reasons[["reason", "reason_item"]].values.tolist() == [[f"{verb} {expected}", "1"]]
