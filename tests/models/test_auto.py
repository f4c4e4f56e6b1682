"""The default model on logs."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from recsys_spark import Auto, UserKNN, evaluate
from recsys_spark.dataset.validation import get_validation_set
from recsys_spark.models.ensemble import auto, ranker_training
from recsys_spark.models.ensemble.trend import compute_validation_activities
from recsys_spark.samples.shop import EVENTS, generate_shop
from tests.helpers import create_estimator, load_local, to_lists_by_user, to_sorted_pandas

DAY = 86_400
START = 19_000 * DAY


def generate_repeat_log(users=300, weeks=20):
    """Each user buys an own item most weeks, and one at random."""
    random = np.random.default_rng(0)
    user, week = np.divmod(np.arange(users * weeks), weeks)
    log = pd.DataFrame({"user": user, "item": user % 100, "timestamp": START + (7 * week + user % 7) * DAY})
    return pd.concat(
        [log.sample(frac=0.7, random_state=0), log.assign(item=random.integers(100, 400, len(log)))], ignore_index=True
    )


@pytest.fixture(scope="module")
def repeat_model():
    return Auto(seen=[], ranker="trees").fit_local(generate_repeat_log()).batch


def test_the_repeatedly_bought_item_ranks_first(repeat_model):
    first = to_sorted_pandas(repeat_model.recommend(1))
    assert (first["item"] == first["user"] % 100).mean() > 0.98


def test_scores_are_calibrated_probabilities(repeat_model):
    """The score of the repeated item is the share of validation examples in which the user bought it."""
    validation = get_validation_set(repeat_model.bundle.copy_without_cache().data)
    targets = validation.targets
    example_users = targets.repeat_per_entry(validation.users.user_indices[targets.rows])
    purchase_rate = (targets.cols == example_users % 100).sum() / (targets.lengths > 0).sum()
    assert to_sorted_pandas(repeat_model.recommend(1))["score"].mean() == pytest.approx(purchase_rate, abs=0.05)


def test_reason_shares_sum_to_the_score(repeat_model):
    reasons = repeat_model.explain(7, n=2).groupby("item")
    assert_allclose(reasons["share"].sum(), reasons["score"].first(), rtol=1e-3)


def test_a_repeat_is_explained_by_its_purchase_count(repeat_model):
    reasons = repeat_model.explain(7, n=1)
    assert reasons["kind"][0] == "repeat"
    assert reasons["reason"].str.match(r"chosen \d+ times, last ")[0]


def test_explaining_one_item_gives_its_score_in_the_list(repeat_model):
    expected = to_sorted_pandas(repeat_model.recommend(1, users=[7]))["score"][0]
    assert repeat_model.explain(7, 7)["score"][0] == pytest.approx(expected, rel=1e-4)


def test_saved_choices_hold_the_trees(cli, repeat_model, tmp_path):
    repeat_model.save(tmp_path / "first")
    generate_repeat_log().to_parquet(tmp_path / "log.parquet")
    flags = ["--ratings", tmp_path / "log.parquet", "--set", "seen=[]", "--config", tmp_path / "first/choices.toml"]
    status, output = cli("train", *flags, "--out", tmp_path / "again")
    assert status == 0 and "Validate" not in output
    pd.testing.assert_frame_equal(
        to_sorted_pandas(load_local(tmp_path / "again").recommend(3)), to_sorted_pandas(repeat_model.recommend(3))
    )


def test_log_reports_the_validation_scores_and_excluded_repeats(caplog):
    with caplog.at_level("INFO", "recsys_spark"):
        Auto(seen="all").fit_local(generate_repeat_log(100, 10))
    assert "nDCG on the validation set: next-item" in caplog.text and "were repeats" in caplog.text


def test_ratings_with_times_are_predicted():
    log = generate_repeat_log().assign(rating=lambda rows: np.where(rows["item"] % 2, 5.0, 1.0))
    predicted = to_sorted_pandas(
        Auto(objective="rating").fit_local(log).batch.predict(pd.DataFrame({"user": [0, 0], "item": [10, 11]}))
    )
    assert predicted.sort_values("item")["prediction"].round().tolist() == [1, 5]


def test_ranker_examples_contain_no_future_events(repeat_model):
    data = repeat_model.bundle.copy_without_cache().data
    validation = get_validation_set(data)
    known, users = validation.users.get_events().collect(), validation.users
    is_step = users.reference_time > validation.snapshot_times[validation.snapshot_indices]
    assert is_step.any() and not is_step.all()
    assert (known.compute_row_maxima(known.entry_values["time"]) < users.reference_time).all() and (
        validation.snapshot_times[validation.snapshot_indices] <= users.reference_time
    ).all()
    assert validation.training.events.collect().entry_values["time"].max() < validation.snapshot_times[0]
    activities = compute_validation_activities(data, validation, [7.0])
    assert all(
        activity.last_times.max() < cut for activity, cut in zip(activities, validation.snapshot_times, strict=True)
    )


def test_purchases_after_views_are_predicted():
    random = np.random.default_rng(0)
    views = pd.DataFrame(
        {"user": random.integers(0, 500, 15_000), "item": random.integers(0, 400, 15_000), "event": "view"}
    )
    views["timestamp"] = START + random.uniform(0, 60, len(views)) * DAY
    bought = views.sample(frac=0.4, random_state=0).assign(
        event="purchase", timestamp=lambda rows: rows["timestamp"] + 4 * DAY
    )
    log, cut = pd.concat([views, bought]), START + 56 * DAY
    settings = {"events": {"view": 1, "purchase": 5}, "seen": ["purchase"]}

    def count_hits(estimator):
        recommendations = to_sorted_pandas(
            estimator(**settings).fit_local(log[log["timestamp"] < cut]).batch.recommend(3)
        )
        return len(recommendations.merge(bought[bought["timestamp"] >= cut], on=["user", "item"]))

    assert count_hits(Auto) > 2 * count_hits(UserKNN)


@pytest.mark.parametrize("users", [3, 30])
def test_tiny_log_is_ranked_by_the_best_member(users):
    recommendations = to_lists_by_user(Auto(seen=[]).fit_local(generate_repeat_log(users, 6)).batch.recommend(2))
    assert all(user in items for user, items in recommendations.items())


def test_evaluate_shows_buy_again_and_scores_repeats_apart():
    metrics = evaluate(generate_repeat_log(100, 10), ["item-knn"], seen=[]).set_index(
        ["model", "by", "group", "metric"]
    )["value"]
    assert (
        metrics["buy-again", "repeats", "repeat", "ndcg"] > 0.8 > 0.05 > metrics["buy-again", "repeats", "new", "ndcg"]
    )
    assert metrics["buy-again", "all", "all", "ndcg"] > 3 * metrics["popular", "all", "all", "ndcg"]


@pytest.mark.parametrize("name", ["auto", "buy-again"])
@pytest.mark.slow
def test_both_engines_give_the_same_lists_on_a_log(spark, name):
    log, settings = generate_shop(users=150).log, {"events": EVENTS, "seen": ["purchase"]}
    memory, on_spark = (
        to_sorted_pandas(create_estimator(name, engine=engine, **settings).fit(log).recommend(5))
        for engine in ("memory", "spark")
    )
    assert (memory["item"] == on_spark["item"]).mean() > 0.98
    assert_allclose(on_spark["score"], memory["score"], rtol=2e-3, atol=2e-3)


def test_the_best_member_ranks_even_if_the_linear_ranker_has_dropped_it(films, monkeypatch, caplog):
    monkeypatch.setattr(ranker_training, "select_useful_members", lambda *_, **__: ["popular"])
    monkeypatch.setattr(auto.Auto, "select_members", lambda _: ["popular", "ease"])
    with caplog.at_level("INFO", "recsys_spark"):
        Auto(objective="ranking").fit_local(films[0])
    assert "Members for ranking: ease; ranker: ease" in caplog.text
