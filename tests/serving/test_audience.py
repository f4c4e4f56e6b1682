"""Audiences: the top-ranked users for an item."""

import pandas as pd
import pytest

from recsys_spark import Blend, Ease
from recsys_spark.models.ensemble.candidates import CandidateGenerator
from tests.helpers import to_sorted_pandas
from tests.serving.helpers import save_and_open


@pytest.fixture(scope="module", params=["memory", "spark"])
def model(spark, films, request):
    return Ease(objective="ranking", memory_budget="200KB", engine=request.param).fit(films[0])


@pytest.fixture(scope="module")
def all_scores(model):
    return to_sorted_pandas(model.recommend(240)).query("item in (3, 4)")


@pytest.fixture(scope="module")
def audiences(model):
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr("recsys_spark.serving.audience.MAX_PAIRS_PER_BLOCK", 100)
        table = model.audience([3, 4, 999], 7, exclude=pd.DataFrame({"user": 1, "item": [3, 4]}))
        return table.toPandas().sort_values(["item", "rank"])


def test_audience_columns(audiences):
    assert list(audiences) == ["item", "user", "rank", "score", "source"]


def test_audience_has_the_highest_scoring_eligible_users(audiences, all_scores):
    ranked = all_scores.query("user != 1").sort_values(["item", "score"], ascending=[True, False])
    assert audiences["user"][:14].tolist() == ranked.groupby("item").head(7)["user"].tolist()


def test_unknown_item_gets_a_fallback_audience(audiences):
    assert audiences["source"][14:].tolist() == ["fallback"] * 7


def test_single_request_returns_the_highest_scoring_users(model, all_scores, tmp_path):
    expected = all_scores.query("item == 3").nlargest(3, "score")["user"].tolist()
    assert [row.user for row in save_and_open(model, tmp_path).audience(3, 3)] == expected


def test_a_second_audience_retrieves_no_lists_and_equals_the_first(films, monkeypatch):
    model = Blend(objective="ranking", members=["ease", "item-knn"]).fit_local(films[0])
    expected = model.audience(3)
    monkeypatch.setattr(CandidateGenerator, "retrieve_member_lists", None)
    assert len(expected) == 100 and model.audience(3) == expected
