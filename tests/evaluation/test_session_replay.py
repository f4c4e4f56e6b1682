"""The split `sessions`."""

import numpy as np
import pandas as pd
import pytest

from recsys_spark import DataError, evaluate
from recsys_spark.evaluation.splits import generate_splits
from recsys_spark.ingest.specs import INPUT_SPECS
from recsys_spark.runtime.local import LocalRuntime
from recsys_spark.settings import Settings

CUT = pd.Timestamp("2026-03-01")
# User, item, and minutes after the cut. Each test session has one step to another item.
EVENTS = [
    ("known", "a", -900),
    ("known", "b", -899),
    ("known", "c", 10),
    ("known", "c", 11),
    ("known", "a", 12),
    ("known", "b", 100),
    ("known", "d", 101),
    ("new", "a", 5),
    ("new", "b", 6),
    ("bounce", "a", 7),
    ("bounce", "b", 70),
    (None, "a", 8),
    (None, "a", 9),
]


@pytest.fixture(scope="module")
def log():
    rows = pd.DataFrame(EVENTS, columns=["user", "item", "timestamp"])
    return rows.assign(timestamp=CUT + pd.to_timedelta(rows["timestamp"], "min"))


def list_items_by_example(rows):
    pairs = []
    for chunk in rows.chunks.collect_values():
        columns = [chunk.stats.value_counts[side].values.take(chunk.columns[side]) for side in ("user", "item")]
        pairs += zip(*(column.to_pylist() for column in columns), strict=True)
    return ["".join(item for user, item in pairs if user == example) for example in range(3)]


@pytest.mark.parametrize("memory_budget", [2**20, 100])
def test_each_session_is_replayed_up_to_a_step(log, memory_budget):
    settings = Settings().model_copy(update={"memory_budget": memory_budget})
    rows = LocalRuntime().read_rows(log, INPUT_SPECS["ratings"], settings)
    [split] = generate_splits(rows, "sessions", None, settings, cut=CUT.to_pydatetime())
    assert split.training.stats.row_count == 2
    assert split.visitor_ids.to_pylist() == ["known", "known", "new"]
    assert list_items_by_example(split.history) == ["abcc", "abccab", "a"]
    assert list_items_by_example(split.exclude) == ["c", "b", "a"]
    assert list_items_by_example(split.test) == ["a", "d", "b"]


@pytest.mark.parametrize("engine_name", ["memory", "spark"])
def test_recently_viewed_ranks_the_history_by_recency(spark, log, engine_name):
    source = spark.createDataFrame(log) if engine_name == "spark" else log
    metrics = evaluate(source, ["item-knn"], split="sessions", cut=CUT, seen=[], engine=engine_name)
    row = metrics.query("model == 'recently-viewed' and by == 'all' and metric == 'ndcg'").iloc[0]
    # The ranks of the targets: second after b; none, for a new item; and first, from the fallback.
    assert row["users"] == 3
    assert row["value"] == pytest.approx((1 / np.log2(3) + 0 + 1) / 3)


def test_a_log_without_sessions_is_refused(log):
    with pytest.raises(DataError, match="no session in the test period"):
        evaluate(log.query("user == 'bounce'"), ["popular"], split="sessions")


def test_guests_are_replayed_by_their_session_ids(log):
    guests = log.tail(4).assign(user=None, item=["a", "b", "b", "a"], session_id=["x", "y", "x", "y"])
    guests["timestamp"] = CUT + pd.to_timedelta([1, 2, 3, 4], "min")
    metrics = evaluate(pd.concat([log, guests]), ["popular"], split="sessions", cut=CUT, seen=[])
    assert metrics.query("by == 'all' and metric == 'ndcg'")["users"].tolist() == [5] * 3
