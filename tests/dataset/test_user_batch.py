from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from recsys_spark.dataset.ids import Index
from recsys_spark.dataset.preparation import add_recent_events
from recsys_spark.dataset.users import UserBatch
from tests.dataset.helpers import collect_pairs, collect_values, make_dataset, make_rows, to_timestamps


@pytest.fixture(scope="module")
def data():
    return make_dataset({"user": ["a", "a", "b", "c"], "item": [0, 1, 1, 2], "timestamp": to_timestamps(range(4))})


def make_index(*ids):
    return Index(pa.array(ids))


def find_connected_users(batch):
    return np.concatenate(batch.find_connected_users().collect_values()).tolist()


def test_batch_has_stored_histories_in_the_requested_order(data):
    batch = UserBatch.from_ids(data, make_index("c", "unknown", "a"))
    assert batch.user_indices.tolist() == [2, -1, 0]
    assert collect_pairs(batch.histories) == {(0, 2), (2, 0), (2, 1)}


@pytest.mark.parametrize(("ids", "expected"), [("abc", True), ("cba", False), ("ab", False)])
def test_is_all_users_requires_the_training_order(data, ids, expected):
    assert UserBatch.from_ids(data, make_index(*ids)).is_all_users == expected


def test_supplied_rows_replace_the_stored_history(data):
    batch = UserBatch.from_rows(data, make_index("b"), make_rows({"user": "b", "item": [2, 99]}))
    assert collect_pairs(batch.histories) == {(0, 2)}
    assert collect_pairs(batch.get_stored_histories()) == {(0, 1)}


def test_recent_rows_are_added_unless_already_stored(data):
    recent = make_rows({"user": "a", "item": [0, 1, 2], "timestamp": to_timestamps([0, 4, 5])})
    batch = UserBatch.from_ids(data, make_index("a")).with_recent(recent)
    assert_array_equal(collect_values(batch.get_events(), "time"), to_timestamps([0, 1, 4, 5]))
    assert_allclose(collect_values(batch.histories, "weight"), np.log2([2, 3, 2]), rtol=1e-6)


def test_recent_rows_add_items_and_popularity(data):
    recent = make_rows({"user": "a", "item": [0, 9], "timestamp": to_timestamps([0, 4])})
    extended, _ = add_recent_events(data, recent)
    assert extended.items.ids.to_pylist() == [0, 1, 2, 9]
    assert extended.stats.popularity.tolist() == [1, 2, 1, 1]


def test_reference_time_is_never_before_the_last_event(data):
    batch = replace(UserBatch.from_dataset(data), reference_time=float(to_timestamps(1.5)))
    assert_array_equal(batch.get_events().collect().row_values["now"], to_timestamps([1.5, 2, 3]))


def test_stored_user_is_connected_by_a_shared_item(data):
    assert find_connected_users(UserBatch.from_dataset(data)) == [True, True, False]


def test_users_own_stored_pair_does_not_connect_a_supplied_history(data):
    batch = UserBatch.from_rows(data, make_index("c", "new"), make_rows({"user": ["c", "new"], "item": 2}))
    assert find_connected_users(batch) == [False, True]
