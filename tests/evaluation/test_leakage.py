"""Test sets that contain training rows are rejected, and repeated interactions are accepted."""

import pytest

from recsys_spark import InputError, evaluate
from tests.evaluation.helpers import PAIR, get_overall_metrics, make_baskets, make_log_without_repeats


@pytest.mark.parametrize(
    ("training_columns", "test_columns"),
    [([*PAIR, "timestamp"], [*PAIR, "timestamp"]), ([*PAIR, "timestamp"], PAIR), (PAIR, PAIR)],
)
def test_test_rows_from_training_are_rejected(training_columns, test_columns):
    log = make_log_without_repeats()
    with pytest.raises(InputError, match=r"60 of its 60 rows .* are training rows"):
        evaluate(log[training_columns], ["popular"], test=log[test_columns][::4], seen=[])


def test_partial_leak_with_timestamps_is_rejected():
    log = make_log_without_repeats()
    with pytest.raises(InputError, match="are training rows"):
        evaluate(log.drop(log.index[::5]), ["popular"], test=log[::4].merge(log[::5], how="outer"), seen=[])


def test_test_set_that_contains_the_training_set_is_rejected():
    log = make_log_without_repeats()[PAIR]
    with pytest.raises(InputError, match="are training rows"):
        evaluate(log.drop(log.index[::4]), ["popular"], test=log, seen=[])


@pytest.mark.parametrize("has_timestamps", [True, False])
def test_next_basket_of_only_repeats_is_accepted(has_timestamps):
    log = make_baskets()
    orders = log.pop("order_number")
    log = log.assign(timestamp=1_700_000_000 + 86_400 * orders) if has_timestamps else log
    table = evaluate(log[orders < 5], ["popular"], test=log[orders == 5], seen=[])
    assert get_overall_metrics(table, "buy-again")["ndcg"] == pytest.approx(1)


def test_allow_test_overlap_accepts_training_rows():
    log = make_log_without_repeats()[PAIR]
    table = evaluate(log, ["popular"], test=log[::4], seen=[], allow_test_overlap=True)
    assert get_overall_metrics(table, "buy-again")["recall"] == 1
