import numpy as np
import pytest
from numpy.testing import assert_array_equal

from recsys_spark.dataset.splits import hold_out_random_items, hold_out_random_pairs
from recsys_spark.dataset.validation import get_validation_set
from tests.dataset.helpers import collect_pairs, generate_log, make_dataset, to_frame

LOG = generate_log(item_count=200)


@pytest.fixture(scope="module")
def data():
    return make_dataset(LOG, validation="time")


@pytest.mark.parametrize("hold_out", [hold_out_random_pairs, hold_out_random_items])
def test_holdout_partitions_the_pairs(data, hold_out):
    split = hold_out(data)
    held_out_pairs = collect_pairs(split.held_out)
    assert collect_pairs(split.training.histories) == collect_pairs(data.histories) - held_out_pairs
    assert split.held_out_count == len(held_out_pairs)


def test_pair_holdout_takes_about_a_tenth(data):
    assert hold_out_random_pairs(data).held_out_count / data.pair_count == pytest.approx(0.1, abs=0.02)


def test_held_out_items_have_no_training_pairs(data):
    split = hold_out_random_items(data)
    assert not split.training.stats.item_counts[split.held_out.collect().cols].any()


@pytest.mark.parametrize("split", [hold_out_random_pairs, hold_out_random_items, get_validation_set])
def test_small_dataset_is_not_split(split):
    assert split(make_dataset(LOG[:100])) is None


def test_time_split_trains_on_the_events_before_the_cutoff(data):
    validation = get_validation_set(data)
    times = np.sort(LOG["timestamp"])
    training_times = np.sort(validation.training.get_events().collect().entry_values["time"])
    assert_array_equal(training_times, times[times < validation.snapshot_times[0]])
    assert len(training_times) / len(times) == pytest.approx(0.76, abs=0.01)


def test_example_history_is_all_events_before_its_reference_time(data):
    users = get_validation_set(data).users
    is_same_user = LOG["user"].to_numpy() == users.user_indices[:, None]
    is_earlier = LOG["timestamp"].to_numpy() < users.reference_time[:, None]
    assert_array_equal(users.get_events().collect().lengths, (is_same_user & is_earlier).sum(1))


def test_targets_are_interactions_from_the_reference_time_on(data):
    validation = get_validation_set(data)
    targets = to_frame(validation.targets)
    pairs = list(zip(validation.users.user_indices[targets["user"]], targets["item"], strict=True))
    last_times = LOG.groupby(["user", "item"])["timestamp"].max()[pairs]
    assert (last_times >= validation.users.reference_time[targets["user"]]).all()


def test_example_uses_the_latest_earlier_snapshot(data):
    validation = get_validation_set(data)
    earlier_counts = (validation.snapshot_times <= validation.users.reference_time[:, None]).sum(1)
    assert_array_equal(validation.snapshot_indices, earlier_counts - 1)


def test_last_split_holds_out_each_users_last_item():
    validation = get_validation_set(make_dataset(LOG, validation="last"))
    assert_array_equal(validation.targets.cols, LOG.sort_values("timestamp").groupby("user")["item"].last())


def test_split_without_timestamps_holds_out_entire_pairs():
    validation = get_validation_set(make_dataset(LOG[["user", "item"]]))
    assert len(validation.snapshot_times) == 0
    assert len(validation.targets.cols) > 0
    assert not validation.users.histories.collect().contains_entries(validation.targets).any()


def test_ranking_the_relevant_targets_gives_an_ndcg_of_one(data):
    validation = get_validation_set(data)
    assert validation.compute_ndcg(validation.get_gains()) == pytest.approx(1)
