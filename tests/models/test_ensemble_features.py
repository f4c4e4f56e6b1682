"""The ranker's features of a user's earlier events with a candidate, against a worked example."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from recsys_spark import Popular
from recsys_spark.dataset.users import UserBatch
from recsys_spark.kernels.block import Block
from recsys_spark.models.ensemble.feature_keys import PAIR, USER, FeatureKey, stack_features
from recsys_spark.models.ensemble.pair_features import MAX_AGE_DAYS, compute_pair_features

DAY = 86_400
# The item, event type and day of the events of user 0. Only user 1 has item 2.
EVENTS = [(0, "view", 0), (0, "purchase", 4), (0, "view", 12), (1, "view", 15)]


@pytest.fixture(scope="module")
def features():
    rows = [(0, *event) for event in EVENTS] + [(1, 2, "view", 15)]
    log = pd.DataFrame(rows, columns=["user", "item", "event", "day"])
    log["timestamp"] = (19_000 + log.pop("day")) * DAY
    data = Popular(events={"view": 1, "purchase": 5}, seen=[]).fit_local(log).batch.bundle.data
    events = UserBatch.from_dataset(data).get_events().collect().slice_rows(0, 1)
    return compute_pair_features(events, Block.from_single_row(np.arange(3, dtype=np.int32)), data.feedback)


@pytest.mark.parametrize(
    ("key", "expected"),
    [
        (FeatureKey(PAIR, "visits"), [3, 1, -1]),
        (FeatureKey(PAIR, "share of visits"), [1, 1 / 3, -1]),
        (FeatureKey(PAIR, "days since"), [3, 0, -1]),
        (FeatureKey(PAIR, "span"), [12, 0, -1]),
        (FeatureKey(PAIR, "usual gap"), [6, 0, -1]),
        (FeatureKey(PAIR, "overdue"), [0.5, 0, -1]),
        (FeatureKey(PAIR, "count", "view"), [2, 1, 0]),
        (FeatureKey(PAIR, "days since", "purchase"), [11, MAX_AGE_DAYS, MAX_AGE_DAYS]),
        (FeatureKey(USER, "rate of purchase"), [0.25] * 3),
        (FeatureKey(USER, "repeat rate"), [2 / 3] * 3),
    ],
)
def test_pair_feature_equals_the_worked_example(features, key, expected):
    assert_allclose(features[key], expected, atol=1e-4)


def test_features_are_stacked_in_the_order_of_their_stored_names(features):
    assert stack_features(features, ["pair view:count", "pair:visits"]).tolist() == [[2, 1, 0], [3, 1, -1]]
