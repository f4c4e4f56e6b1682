"""The contract of every registered model, on both engines, except `buy-again`, which recommends only repeats."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from recsys_spark import load, open_model
from recsys_spark.engine.layout import BYTES_PER_ENTRY
from recsys_spark.models.registry import MODELS
from tests.helpers import create_estimator, fit_on_engine, load_local, to_lists_by_user, to_sorted_pandas


class ModelCase:
    """One model, trained once on the generated sample with text ids, and its outputs."""

    def __init__(self, name, films, engine="memory"):
        self.engine = engine
        ratings = films[0].assign(user=films[0]["user"].map("u{:04}".format), item=films[0]["item"].map("{:05}".format))
        ratings["timestamp"] = 1_700_000_000 + 3600 * np.random.default_rng(1).permutation(len(ratings))
        if name != "next-item":
            del ratings["timestamp"]
        held_out = np.random.default_rng(0).random(len(ratings)) < 0.2
        self.name, self.train, self.test = name, ratings[~held_out], ratings[held_out]
        self.items = films[1].assign(item=films[1]["item"].map("{:05}".format))
        self.model = self.fit_model(self.train)
        self.lists, self.predictions = self.compute_outputs(self.model)

    def fit_model(self, ratings, **settings):
        return fit_on_engine(create_estimator(self.name, **{"engine": self.engine} | settings), ratings, self.items)

    def compute_outputs(self, model, **inputs):
        return to_sorted_pandas(model.recommend(**inputs)), to_sorted_pandas(model.predict(self.test, **inputs))

    def assert_same_outputs(self, model, tolerance):
        recommendations, predicted = self.compute_outputs(model)
        assert_allclose(predicted["prediction"], self.predictions["prediction"], atol=tolerance)
        assert_allclose(recommendations["score"], self.lists["score"], atol=tolerance, rtol=tolerance)
        assert (recommendations["item"] == self.lists["item"]).mean() >= (
            0.98 if tolerance else 1
        )  # near ties may swap

    def measure_accuracy(self, recommendations, predicted):
        hits = recommendations.merge(self.test[self.test["rating"] >= 4], on=["user", "item"])
        errors = predicted.merge(self.test, on=["user", "item"]).eval("prediction - rating")
        return len(hits), np.sqrt((errors**2).mean())


# Models do not depend on the engine, so only a few run on Spark outside `make test-exhaustive`.
SPARK_MARKS = {"item-knn": [], "auto": [pytest.mark.slow], "unified": [pytest.mark.slow]}
NAMES = [name for name in MODELS if name != "buy-again"]
CASES = [pytest.param(f"{name}:memory", marks=pytest.mark.xdist_group(name)) for name in NAMES]
CASES += [pytest.param(f"{name}:spark", marks=SPARK_MARKS.get(name, pytest.mark.exhaustive)) for name in NAMES]


@pytest.fixture(scope="module", params=CASES)
def case(request, films):
    name, engine = request.param.split(":")
    if engine == "spark":
        request.getfixturevalue("spark")
    return ModelCase(name, films, engine)


@pytest.fixture(scope="module")
def popular(films):
    return ModelCase("popular", films)


def test_lists_are_full_and_have_the_documented_columns(case):
    assert list(case.lists.columns) == ["user", "item", "rank", "score", "source"]
    assert case.lists.groupby("user")["rank"].apply(list).tolist() == [list(range(1, 11))] * 300


def test_lists_hold_distinct_unseen_items(case):
    assert case.lists.merge(case.train, on=["user", "item"]).empty
    assert not case.lists.duplicated(["user", "item"]).any()


def test_text_ids_are_preserved(case):
    assert set(case.lists["item"]) <= set(case.train["item"])
    assert case.lists["item"].str.startswith("00").all()


def test_every_pair_gets_a_prediction_within_the_scale(case):
    assert len(case.predictions) == len(case.test)
    assert case.predictions["prediction"].between(1, 5).all()


def test_accuracy_exceeds_the_popularity_baseline(case, popular):
    hits, rmse = case.measure_accuracy(case.lists, case.predictions)
    popular_hits, popular_rmse = popular.measure_accuracy(popular.lists, popular.predictions)
    if case.name == "popular":
        assert rmse < case.test["rating"].std() and set(case.lists["source"]) == {"popular"}
    else:
        assert hits > 1.5 * popular_hits and (rmse < popular_rmse or case.name == "next-item")


def test_saved_and_moved_model_gives_the_same_outputs(case, tmp_path):
    case.model.save(tmp_path / "here")
    path = (tmp_path / "here").rename(tmp_path / "there [1]")
    loaded = load(case.model.spark, path, engine="spark") if case.engine == "spark" else load_local(path)
    case.assert_same_outputs(loaded, 0)
    pd.testing.assert_frame_equal(
        *(to_sorted_pandas(model.similar("items", 3)) for model in (loaded, case.model)), atol=1e-6
    )
    assert {path.suffix for path in tmp_path.rglob("*.*") if path.is_file()} <= {".parquet", ".json", ".toml", ".crc"}


def test_online_outputs_equal_batch_outputs(case, tmp_path):
    case.model.save(tmp_path / "model")
    online_model, history = open_model(tmp_path / "model"), case.train.query("user == 'u0002'")
    for user, batch in list(case.lists.groupby("user"))[:20]:
        assert_same_rows(online_model.recommend(user), batch, "item", "score")
    if case.engine == "spark":  # The remaining assertions are engine-independent.
        return
    rules = {"candidates": case.items["item"][:50].tolist(), "exclude": case.items["item"][:10].tolist()}
    online_rows = online_model.recommend("u0002", history=history.to_dict("records"), **rules)
    assert_same_rows(online_rows, to_sorted_pandas(case.model.recommend(history=history, **rules)), "item", "score")
    predicted = case.predictions.query("user == 'u0002'")[::-1]
    assert_same_rows(online_model.predict("u0002", predicted["item"]), predicted, "item", "prediction")
    similar = to_sorted_pandas(case.model.similar("items", 3)).query("item == '00007'")
    assert_same_rows(online_model.similar("00007", 3), similar, "neighbor", "similarity")
    assert_allclose(
        [row.share for row in online_model.explain("u0001", n=2)], case.model.explain("u0001", n=2)["share"], atol=1e-4
    )


def assert_same_rows(rows, batch, id_column, value_column):
    assert [row[0] for row in rows] == batch[id_column].tolist()
    assert_allclose([row[1] for row in rows], batch[value_column], rtol=1e-3, atol=1e-4)


def test_outputs_are_independent_of_input_order_and_partitioning(case, films):
    """Compare multi-block outputs with the memory engine's single-block outputs."""
    shuffled = case.train.sample(frac=1, random_state=1)
    if case.engine == "spark":
        shuffled = case.model.spark.createDataFrame(shuffled).repartition(3)
    data = case.model.bundle.data
    budget = (BYTES_PER_ENTRY * data.pair_count + 300 * data.partitioning.row_bytes["users"]) // 3 + 1
    model = case.fit_model(shuffled, memory_budget=budget)
    assert len(model.bundle.data.histories.layout) > 2
    (case if case.engine == "memory" else ModelCase(case.name, films)).assert_same_outputs(model, 2e-3)


def test_unknown_users_and_items_fall_back(case):
    fallback = "popular" if case.name == "popular" else "fallback"
    pairs = pd.DataFrame({"user": ["nobody", "nobody", "u0001", "u0001"], "item": ["00001", "new", "new", "new"]})
    predicted = to_sorted_pandas(case.model.predict(pairs))
    assert predicted["source"].tolist() == [fallback] * 3 and predicted["prediction"].between(1, 5).all()
    recommendations = to_sorted_pandas(case.model.recommend(users=pairs))
    assert recommendations.query("user == 'nobody'")["source"].tolist() == [fallback] * 10
    assert recommendations.query("user == 'u0001'")["item"].tolist() == case.lists["item"][:10].tolist()


def test_training_data_as_history_preserves_accuracy(case):
    hits, rmse = case.measure_accuracy(case.lists, case.predictions)
    new_hits, new_rmse = case.measure_accuracy(*case.compute_outputs(case.model, history=case.train))
    assert new_hits == pytest.approx(hits, rel=0.06) and new_rmse == pytest.approx(rmse, abs=0.02)


def test_reasons_add_up_to_the_scores(case):
    reasons = case.model.explain("u0001", n=3)
    sums = reasons.groupby("item", sort=False)["share"].sum()
    assert sums.index.tolist() == case.lists["item"][:3].tolist()
    assert_allclose(sums, case.lists["score"][:3], rtol=1e-3, atol=1e-4)
    assert "clipping" not in set(reasons["kind"])


def test_similar_users_are_sorted_and_exclude_the_user(case):
    similar = to_sorted_pandas(case.model.similar("users", 4))
    assert (similar["user"] != similar["neighbor"]).all() and len(similar) == 4 * 300
    assert (similar.groupby("user")["similarity"].diff().dropna() <= 0).all()


def test_works_without_ratings_on_a_tiny_table(case):
    clicks = case.train[case.train["user"] <= "u0002"].drop(columns="rating")
    recommendations = to_lists_by_user(case.fit_model(clicks).recommend(2))
    assert [len(items) for items in recommendations.values()] == [2, 2]


def test_unknown_history_items_are_ignored(case):
    history = case.train.query("user <= 'u0003'")
    unknown = pd.DataFrame({"user": ["u0001", "u0002", "zed"], "item": ["new", "00000", "new"], "rating": 5})
    unknown = unknown.assign(timestamp=1_700_000_000)[history.columns]
    recommendations = to_sorted_pandas(case.model.recommend(history=pd.concat([history, unknown])))
    pd.testing.assert_frame_equal(recommendations[:30], to_sorted_pandas(case.model.recommend(history=history)))
    assert set(recommendations[30:]["source"]) <= {"fallback", "popular"} and len(recommendations) == 40


def test_similar_accepts_cold_start_items(case):
    duplicates = case.items[:3].assign(item=["new1", "new2", "new3"])
    similar = to_sorted_pandas(case.model.similar("items", 3, items=duplicates))
    assert set(case.train["item"]) <= set(similar["item"]) and (similar["item"] != similar["neighbor"]).all()


def test_scores_do_not_increase_with_rank(case):
    users = pd.DataFrame({"user": ["u0001", "u0002", "nobody"]})
    recommendations = to_sorted_pandas(case.model.recommend(150, users=users, exploration=0.1))
    assert (recommendations.groupby("user")["score"].diff().dropna() <= 0).all()


def test_fallback_scores_are_below_model_scores(case):
    if case.name == "popular":
        pytest.skip("the popularity model has no fallback")
    recommendations = to_sorted_pandas(case.model.recommend(150, users=["u0001", "u0002", "nobody"]))
    scores = recommendations.groupby("source")["score"]
    assert scores.get_group("fallback").max() < scores.get_group(case.name).min()
