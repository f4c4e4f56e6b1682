import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from recsys_spark.dataset.activity import ItemActivity
from recsys_spark.dataset.timeline import DAY
from tests.dataset.helpers import generate_log, make_dataset, to_timestamps

HALF_LIFE = 7.0
END_TIMES = to_timestamps([40, 70, 100])
LOG = generate_log()


@pytest.fixture(scope="module")
def snapshots():
    data = make_dataset(LOG, budget=20_000)
    return ItemActivity.compute_snapshots(
        data.get_events(), data.feedback, len(data.items), END_TIMES[-1], [HALF_LIFE], END_TIMES
    )


def select_visits(end_time):
    """Return the last event of each user, item and day before `end_time`."""
    events = LOG[LOG["timestamp"] < end_time]
    return events.assign(day=events["timestamp"] // DAY).groupby(["user", "item", "day"], as_index=False).max()


@pytest.mark.parametrize("index", range(len(END_TIMES)))
def test_snapshot_counts_only_earlier_visits(snapshots, index):
    visits_by_item = select_visits(END_TIMES[index]).groupby("item")
    assert_array_equal(snapshots[index].visit_counts, visits_by_item.size())
    assert_array_equal(snapshots[index].user_counts, visits_by_item["user"].nunique())
    assert_array_equal(snapshots[index].first_times, visits_by_item["timestamp"].min())
    assert_array_equal(snapshots[index].last_times, visits_by_item["timestamp"].max())


@pytest.mark.parametrize("index", range(len(END_TIMES)))
def test_snapshot_decays_weights_to_its_end_time(snapshots, index):
    visits = select_visits(END_TIMES[index])
    weights = 0.5 ** ((END_TIMES[index] - visits["timestamp"]) / DAY / HALF_LIFE)
    assert_allclose(snapshots[index].get_popularity(HALF_LIFE), np.bincount(visits["item"], weights), rtol=1e-5)


def test_padded_item_has_no_visits(snapshots):
    padded = snapshots[-1].pad_items(41)
    assert_array_equal(padded.get_popularity(HALF_LIFE), [*snapshots[-1].get_popularity(HALF_LIFE), 0])
    assert padded.last_times[40] == -np.inf


def test_lift_is_positive_only_for_the_trending_item():
    data = make_dataset({"user": range(20), "item": [0] * 10 + [1] * 10, "timestamp": to_timestamps(range(20))})
    activity = ItemActivity.from_events(data.get_events(), data.feedback, 2, to_timestamps(20), [HALF_LIFE])
    assert np.sign(activity.compute_lift(HALF_LIFE)).tolist() == [-1, 1]
