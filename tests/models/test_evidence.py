"""What may count as evidence for an item: no dislike, and no rounding noise."""

import numpy as np
import pandas as pd
import pytest

from recsys_spark import Auto, Spectral, Winnow, open_model
from recsys_spark.kernels.block import Block
from recsys_spark.optimization.regression import fit_softmax_regression
from tests.helpers import create_estimator, make_all_pairs, to_lists_by_user, to_sorted_pandas

TOPICS = ["garden soil seed spade", "kitchen knife pan oven", "guitar drum piano song", "tennis ball net court", "disk"]
ITEMS = pd.DataFrame({"item": range(200), "description": [f"{TOPICS[i % 5]} model{i} on sale" for i in range(200)]})
EVENTS = {"view": 1, "dislike": -5}


def generate_dislike_log():
    """Users 0 to 399 view and dislike within their own topic. Users 400 to 449 have one dislike and nothing else."""
    random = np.random.default_rng(0)
    rows = [(user, 5 * item + user % 5, "view") for user in range(400) for item in random.choice(40, 8, replace=False)]
    rows += [(user, 5 * random.integers(40) + user % 5, "dislike") for user in [*range(0, 400, 3), *range(400, 450)]]
    log = pd.DataFrame(rows, columns=["user", "item", "event"])
    return log.assign(timestamp=1.7e9 + random.uniform(0, 5e6, len(log)))


def compute_same_topic_share(recommendations):
    rows = to_sorted_pandas(recommendations)
    return (rows["item"] % 5 == rows["user"] % 5).mean()


@pytest.mark.parametrize("name", ["auto", "tfidf", "winnow", "kernel-ridge", "ease", "next-item", "user-knn"])
def test_a_dislike_does_not_promote_similar_items(name):
    model = create_estimator(name, events=EVENTS).fit_local(generate_dislike_log(), ITEMS).batch
    assert compute_same_topic_share(model.recommend(users=range(400, 450))) <= 0.2  # the share of one topic


@pytest.mark.parametrize("engine_name", ["memory", "spark"])
def test_a_dislike_raises_no_score(spark, engine_name):
    model = create_estimator("ease", events=EVENTS, engine=engine_name).fit(generate_dislike_log())
    history = pd.DataFrame({"user": [1, 2, 2], "item": [0, 0, 5], "event": ["view", "view", "dislike"]})
    rows = to_sorted_pandas(model.recommend(200, history=history)).query("source == 'ease'")
    scores = rows.pivot(index="item", columns="user", values="score").dropna()
    assert (scores[2] <= scores[1]).all()
    assert (scores[2] < scores[1]).any()


def test_a_low_rating_does_not_promote_similar_items():
    ratings = pd.DataFrame({"user": range(100), "item": range(100), "rating": [1] * 50 + [5] * 50})
    assert (
        compute_same_topic_share(Winnow(objective="ranking").fit_local(ratings, ITEMS).batch.recommend(users=range(50)))
        <= 0.25
    )


def test_constrained_regression_keeps_a_weight_non_negative():
    features = np.tile(np.float32([[1, 0], [0, 1], [0, 0]]), (50, 1))
    examples = Block(np.arange(50), np.arange(51) * 3, np.tile(np.arange(3), 50))
    examples = examples.with_entry_values(target=np.tile(np.float32([0, 1, 0]), 50))
    arguments = (examples, features, np.zeros(150, np.float32), np.zeros(2), np.zeros(2))
    assert fit_softmax_regression(*arguments).weights[0] < -0.5
    assert fit_softmax_regression(*arguments, constraints=np.array([[1.0, 0]])).weights[0] == pytest.approx(0, abs=1e-6)


def test_spectral_has_no_evidence_where_no_items_co_occur():
    log = pd.DataFrame({"user": range(300), "item": np.arange(300) % 30})
    assert set(to_sorted_pandas(Spectral().fit_local(log).batch.recommend())["source"]) == {"fallback"}


def test_spectral_has_no_evidence_at_full_rank():
    log = pd.DataFrame({"user": np.arange(20).repeat(3), "item": (np.arange(60) // 3 + np.arange(60) % 3) % 7})
    scores = to_sorted_pandas(Spectral(rank=7).fit_local(log).batch.score(make_all_pairs([0], range(3, 7))))
    assert scores["score"].isna().all()


def test_served_lists_equal_batch_lists_on_a_tiny_log(tmp_path):
    log = pd.DataFrame({"user": np.arange(24).repeat(3), "item": (np.arange(72) // 3 + np.arange(72) % 3) % 8})
    model = Auto().fit_local(log).batch
    model.save(tmp_path / "model")
    served = open_model(tmp_path / "model")
    assert {user: [row.item for row in served.recommend(user)] for user in range(24)} == to_lists_by_user(
        model.recommend()
    )
