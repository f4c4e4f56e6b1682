"""Default weights of event types, and the decision of `seen=auto`."""

import numpy as np
import pandas as pd
import pytest

from recsys_spark import Auto, ItemKNN, Popular, SettingError
from recsys_spark.dataset.feedback.inference import infer_feedback
from recsys_spark.dataset.feedback.repeats import choose_seen
from recsys_spark.settings import Settings
from tests.dataset.helpers import make_rows, to_timestamps


def infer_weights(event_types, **settings):
    return infer_feedback(make_rows({"user": 1, "item": 1, "event": event_types}), Settings(**settings)).event_weights


@pytest.mark.parametrize(
    ("event_type", "expected"),
    [
        *[
            (name, 1)
            for name in ("view_item", "product viewed", "click", "select_item", "detail-page-view", "teleport")
        ],
        *[(name, 3) for name in ("cart", "addtocart", "add_to_cart", "like", "add_to_wishlist", "bookmark")],
        *[(name, 10) for name in ("purchase", "transaction", "buy", "order completed")],
        *[(name, 0) for name in ("remove_from_cart", "refund", "return", "unlike", "view_item_list")],
        ("dislike", -3),
    ],
)
def test_default_weight(event_type, expected):
    assert infer_weights(["view", event_type])[event_type] == expected


def test_events_overrides_only_the_types_that_it_names():
    assert infer_weights(["view", "cart", "buy"], events={"buy": 50}) == {"view": 1, "cart": 3, "buy": 50}


def test_a_misspelled_override_is_rejected():
    with pytest.raises(SettingError, match="Did you mean 'purchase'"):
        infer_weights(["view", "purchase"], events={"purchse": 50})


def test_rare_unknown_types_beyond_the_limit_count_as_the_weakest():
    log = pd.DataFrame({"user": range(41), "item": "a", "event": [*(f"custom {index}" for index in range(40)), "buy"]})
    assert Popular().fit_local(log).recommend()[0].score == pytest.approx(40 + np.log2(11))


def test_a_removal_cancels_only_an_earlier_cart_event():
    events = ["cart", "remove_from_cart", "cart", "view"]
    log = pd.DataFrame({"user": 1, "item": "a", "event": events, "timestamp": to_timestamps(range(4))})
    assert Popular().fit_local(log).recommend()[0].score == pytest.approx(np.log2(1 + 3 + 1))


@pytest.mark.parametrize(("event_type", "weight"), [("teleport", 1), ("add_to_cart", 3), ("remove_from_cart", 0)])
def test_a_recent_type_that_training_lacked_counts_by_its_kind(event_type, weight):
    model = Popular().fit_local(pd.DataFrame({"user": [1, 2], "item": ["a", "b"], "event": ["view", "cart"]}))
    recent = pd.DataFrame({"user": [3], "item": "a", "event": event_type})
    scores = model.batch.results(recent=recent)["popular"].set_index("item")["score"]
    assert scores["a"] == pytest.approx(1 + np.log2(1 + weight))


def make_log(repeats, event_type=None):
    """Return four weekly interactions of each of 30 users, with one item or with four."""
    log = pd.DataFrame({"user": np.repeat(range(30), 4), "week": np.tile(range(4), 30)})
    log["item"] = (log["user"] + (0 if repeats else log["week"])) % 12
    log["timestamp"] = to_timestamps(7 * log.pop("week"))
    return log.assign(event=event_type) if event_type else log


@pytest.mark.parametrize(
    ("log", "expected"),
    [
        (make_log(repeats=True), []),
        (make_log(repeats=False), "all"),
        (pd.concat([make_log(repeats=False)] * 2), "all"),
        (make_log(repeats=True).assign(rating=np.tile([1, 3, 4, 5], 30)), "all"),
        (pd.concat([make_log(False, "view"), make_log(False, "purchase")]), ["purchase"]),
        (pd.concat([make_log(False, "view"), make_log(True, "purchase")]), []),
    ],
    ids=["repeats", "no repeats", "duplicated rows", "ratings", "one-time purchases", "repeated purchases"],
)
def test_seen_auto_follows_the_repeats(log, expected):
    assert choose_seen(make_rows(log.reset_index(drop=True)), Settings()) == expected


def test_seen_auto_keeps_a_previous_decision():
    assert choose_seen(make_rows(make_log(repeats=True)), Settings(), previous="all") == "all"


def test_auto_stores_its_decision_and_single_models_hide_all():
    log = make_log(repeats=True)
    assert Auto().fit_local(log).recommend(3, n=1, seen="auto")[0].item == 3
    assert 3 not in [row.item for row in ItemKNN().fit_local(log).recommend(3)]
