import numpy as np
import pytest
from numpy.testing import assert_allclose

from recsys_spark.dataset.feedback.inference import infer_feedback
from recsys_spark.dataset.feedback.seen import make_seen_filter
from recsys_spark.dataset.feedback.weighting import compute_gains
from recsys_spark.dataset.feedback.wording import describe_feedback
from recsys_spark.errors import DataError, SettingError
from recsys_spark.settings import Settings
from tests.dataset.helpers import collect_values, make_dataset, make_rows, to_timestamps

EVENT_WEIGHTS = {"view": 1, "purchase": 6, "dislike": -3}
EVENTS = {"user": 1, "item": [0, 1, 1, 2, 2], "event": ["view", "view", "purchase", "view", "dislike"]}


def compute_weights(columns, **settings):
    return collect_values(make_dataset({"user": 1} | columns, **settings).histories, "weight")


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (np.arange(1, 11) / 2, "ratings from 0.5 to 5"),
        (np.arange(11), "ratings from 0 to 10"),
        (np.linspace(-10, 10, 200), "ratings from -10 to 10"),
        ([0, 1], "ratings from 0 to 1"),
        (np.arange(101), "ratings from 0 to 100"),
        ([1], "counts"),
        (np.random.default_rng(0).lognormal(1, 1.5, 400).round(1), "counts"),
        (np.random.default_rng(0).zipf(2, 400), "counts"),
        ([-1, *np.random.default_rng(0).zipf(2, 399)], "quantities"),
    ],
)
def test_feedback_kind_is_inferred_from_the_values(values, expected):
    rows = make_rows({"user": 1, "item": range(400), "rating": np.resize(values, 400)})
    assert describe_feedback(infer_feedback(rows, Settings())) == expected


def test_outlier_rating_is_rejected():
    with pytest.raises(DataError, match="rating 99, far outside the scale 1 to 5"):
        make_dataset({"user": 1, "item": range(101), "rating": [1, 2, 3, 4, 5] * 20 + [99]})


@pytest.mark.parametrize(
    ("setting", "value"), [("feedback", "ratings"), ("events", {"view": 1}), ("half_life", 7), ("seen", ["view"])]
)
def test_setting_that_needs_a_missing_column_is_rejected(setting, value):
    with pytest.raises(SettingError) as raised:
        make_dataset({"user": [1], "item": [1]}, **{setting: value})
    assert raised.value.setting == setting


def test_rating_weight_is_quadratic_in_the_share_of_the_scale():
    assert_allclose(compute_weights({"item": range(4), "rating": [5, 1, 3.5, 4]}), [1, 0.04, 0.49, 0.64], rtol=1e-6)


def test_repeated_clicks_add_up_logarithmically():
    assert compute_weights({"item": [1, 1, 1, 2]}) == [2, 1]


def test_binary_feedback_ignores_repeats():
    assert compute_weights({"item": [1, 1, 1, 2]}, feedback="binary") == [1, 1]


def test_count_weight_is_logarithmic():
    counts = np.random.default_rng(0).zipf(1.7, 2000)
    assert_allclose(compute_weights({"item": range(2000), "rating": counts}), np.log2(1 + counts), rtol=1e-6)


def test_event_weights_add_up_unless_one_is_negative():
    assert compute_weights(EVENTS, events=EVENT_WEIGHTS) == [1, 3, -2]


def test_later_purchase_overrides_a_negative_event():
    columns = {"item": 1, "event": ["dislike", "purchase"], "timestamp": to_timestamps([0, 1])}
    assert_allclose(compute_weights(columns, events=EVENT_WEIGHTS), [np.log2(7)], rtol=1e-6)


def test_weight_halves_with_each_half_life():
    columns = {"item": range(3), "timestamp": to_timestamps([0, 10, 20])}
    assert_allclose(compute_weights(columns, half_life=10), [0.25, 0.5, 1])


@pytest.mark.parametrize(("quantities", "kept_share"), [([4, -4], 0), ([4, -2], 0.5), ([-4, 4], 1)])
def test_return_cancels_only_earlier_purchases(quantities, kept_share):
    columns = {"item": 1, "rating": quantities, "timestamp": to_timestamps([0, 1])}
    assert_allclose(compute_weights(columns, feedback="quantities"), [np.log2(1 + kept_share)], rtol=1e-6)


def test_repeated_pair_keeps_its_latest_rating():
    data = make_dataset({"user": 1, "item": [1, 1, 1, 2], "rating": [1, 2, 5, 3], "timestamp": [10, 30, 20, 5]})
    assert collect_values(data.histories, "rating") == [2, 3]


def test_repeated_pair_without_timestamps_gets_its_mean_rating():
    data = make_dataset({"user": 1, "item": [1, 1, 1, 2], "rating": [1, 2, 5, 3]})
    assert_allclose(collect_values(data.histories, "rating"), [8 / 3, 3])


def test_gain_is_one_from_the_like_threshold():
    data = make_dataset({"user": 1, "item": range(5), "rating": [1, 2, 3, 4, 5]})
    assert_allclose(compute_gains(data.feedback, data.histories.collect()), [0, 1 / 36, 1 / 9, 1, 1], rtol=1e-6)


@pytest.mark.parametrize(("seen", "expected_items"), [("all", [0, 1, 2]), (["purchase"], [1, 2]), ([], [2])])
def test_seen_selects_its_event_types_and_negative_pairs(seen, expected_items):
    data = make_dataset(EVENTS, events=EVENT_WEIGHTS)
    assert make_seen_filter(data.feedback, seen)(data.histories.collect()).cols.tolist() == expected_items
