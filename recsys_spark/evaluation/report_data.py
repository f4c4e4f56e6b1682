"""JSON-serializable report data of a trained model: dataset statistics, stereotypes and sample users."""

from __future__ import annotations

from functools import partial
from itertools import compress
from typing import Any

import numpy as np

from recsys_spark.dataset.dataset import Dataset
from recsys_spark.dataset.feedback.wording import describe_feedback, get_pair_verb
from recsys_spark.dataset.ids import Index
from recsys_spark.dataset.item_wording import ItemDescriber
from recsys_spark.evaluation.splits import TrainTestSplit
from recsys_spark.kernels.block import Array
from recsys_spark.kernels.hashing import hash_uniform
from recsys_spark.models.bundle import ModelBundle
from recsys_spark.serving.reasons import build_reasons_table
from recsys_spark.serving.recommend import build_lists
from recsys_spark.serving.request import Request

SAMPLE_USER_COUNT = 3
MAX_ITEMS_PER_LIST = 5
MAX_REASONS = 3
MAX_STEREOTYPES = 12


def collect_report_data(bundle: ModelBundle, split: TrainTestSplit | None = None) -> dict[str, Any]:
    """Return the report data of `bundle`. It contains no user ids, because reports are shared.

    The sample users' subsequent interactions are taken from the test set of `split`.
    """
    data = bundle.data
    return {
        "model": bundle.primary_model.name,
        "shape": {
            "users": len(data.users),
            "items": len(data.items),
            "pairs": data.pair_count,
            "feedback": describe_feedback(data.feedback),
        },
        "history_lengths": _compute_log2_histogram(data.stats.user_counts),
        "item_raters": _compute_log2_histogram(data.stats.item_counts),
        "blend": bundle.primary_model.get_validation_summary(),
        "stereotypes": _list_stereotype_titles(bundle),
        "users": data.engine.map_in_parallel(partial(_describe_user, bundle, split), _sample_users(data, split)),
    }


def _sample_users(data: Dataset, split: TrainTestSplit | None) -> list[Index]:
    """Prefer test users with a history, and among them those with a long enough one."""
    users = data.users
    history_lengths = data.stats.user_counts
    if split and split.history:
        users = Index.from_ids(split.history.ids["user"])
        history_lengths = split.history.count_rows_by_id("user", users)
    is_test_user = split.test.count_rows_by_id("user", users) > 0 if split else True
    sampling_keys = (
        hash_uniform(data.settings.seed, np.arange(len(users)))
        + (history_lengths < MAX_ITEMS_PER_LIST)
        - 2 * (is_test_user & (history_lengths > 0))
    )
    return [Index(users.ids[index : index + 1]) for index in np.sort(np.argsort(sampling_keys)[:SAMPLE_USER_COUNT])]


def _compute_log2_histogram(counts: Array) -> list[int]:
    """Return the number of `counts` in the bins 1, 2-3, 4-7 and so on."""
    return np.bincount(np.log2(counts[counts > 0]).astype(int)).tolist()


def _list_stereotype_titles(bundle: ModelBundle) -> list[list[str]]:
    table = bundle.get_tables().get("stereotypes")
    if table is None:
        return []
    top_items = table.blocks.collect().take_first_entries(MAX_ITEMS_PER_LIST)
    describe_item = ItemDescriber.from_dataset(bundle.data).describe_item
    item_lists = [top_items.slice_rows(row, row + 1).cols for row in range(min(len(top_items), MAX_STEREOTYPES))]
    return [list(map(describe_item, item_indices.tolist())) for item_indices in item_lists]


def _describe_user(bundle: ModelBundle, split: TrainTestSplit | None, user: Index) -> dict[str, Any]:
    """Return the top history items, the explained recommendations and the test items of `user`."""
    data = bundle.data
    describe_item = ItemDescriber.from_dataset(data).describe_item
    request = split.create_request(bundle, user=user) if split else Request.create(bundle, bundle.settings, {}, user)
    history = request.users.histories.collect()
    is_replayed = split and split.visitor_ids is not None
    keys = history.entry_values["age"] if is_replayed else -history.entry_values["weight"]
    top_entries = np.argsort(keys, kind="stable")[:MAX_ITEMS_PER_LIST].tolist()

    test_items = history.cols[:0]
    if split:
        test_items = split.test.pack_pairs(data.engine, user, data.items, request.users.layout).collect().cols
    lists = build_lists(request, MAX_ITEMS_PER_LIST).cache()
    reasons = build_reasons_table(request, lists, MAX_REASONS).blocks.collect()
    texts = [
        text.partition(":")[0] if kind == "attribute" else text  # A user's attribute values are private.
        for kind, text in zip(reasons.entry_values["kind"], reasons.entry_values["reason"], strict=True)
    ]
    recommendations = [
        {
            "title": describe_item(item),
            "reasons": list(dict.fromkeys(compress(texts, reasons.cols == item))),
            "chosen": item in test_items,
        }
        for item in lists.collect().cols.tolist()
        if item < len(data.items)
    ]
    return {
        "length": len(history.cols),
        "history": [
            f"{get_pair_verb(data.feedback, history, entry)} {describe_item(int(history.cols[entry]))}"
            for entry in top_entries
        ],
        "offered": recommendations,
        "next": list(map(describe_item, test_items[:MAX_ITEMS_PER_LIST].tolist())),
        "next_count": len(test_items),
    }
