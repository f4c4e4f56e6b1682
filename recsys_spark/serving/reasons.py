"""The main reasons for each recommendation, in words that a storefront can show. They never name another user."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from heapq import nlargest
from itertools import chain

import numpy as np

from recsys_spark.dataset.feedback.schema import Feedback
from recsys_spark.dataset.feedback.wording import get_pair_verb
from recsys_spark.dataset.ids import format_ids, to_id_array
from recsys_spark.dataset.item_wording import ItemDescriber
from recsys_spark.dataset.result_table import ResultTable
from recsys_spark.engine.blocks import Blocks
from recsys_spark.kernels.block import Array, Block, to_indptr
from recsys_spark.models.base import REST, Reason, Reasons
from recsys_spark.serving.explain import compute_reasons
from recsys_spark.serving.request import Request

BYTES_PER_LIST_ENTRY = 4096  # for its reasons from all members of an ensemble
DEFAULT_TEXTS = {  # by kind, for a reason without a subject
    "user": "similar users",
    "popularity": "popular with all users",
    "baseline": "the average score",
    REST: "other signals",
}


def build_reasons_table(request: Request, lists: Blocks[Block], max_reasons: int) -> ResultTable:
    """Return a table with the `max_reasons` largest contributions to each entry of `lists`, built for `request`."""
    describer = ItemDescriber.from_dataset(request.data)
    feedback = request.data.feedback

    def build_reason_block(entries: Block, reasons: Reasons, histories: Block) -> Block:
        top_reasons = [_select_top_reasons(_merge_user_reasons(entry), max_reasons) for entry in reasons]
        counts = np.array([len(entry_reasons) for entry_reasons in top_reasons], np.int64)
        flattened = list(chain.from_iterable(top_reasons))
        block = Block(entries.rows, to_indptr(counts)[entries.indptr], entries.cols.repeat(counts))
        item_ids = to_id_array([reason.reason if reason.kind == "item" else None for reason in flattened])
        item_indices = np.full(len(flattened), -1, np.int32)
        item_indices[np.asarray(item_ids.is_valid())] = describer.items.find_indices(item_ids.drop_null())
        texts = _describe_reasons(describer, feedback, flattened, replace(block, cols=item_indices), histories)
        return block.with_entry_values(
            kind=np.array([reason.kind for reason in flattened], object),
            reason=texts,
            reason_item=np.array(format_ids(item_ids).to_pylist(), object),
            value=np.array([reason.share for reason in flattened], np.float32),
        )

    def build_reason_blocks(batch_index: int) -> Blocks[Block]:
        batch = lists.map(
            lambda block: block.filter_entries(block.repeat_per_entry(block.rows % batch_count == batch_index))
        )
        reasons = compute_reasons(request, request.ranking_context, batch, max_reasons)
        return batch.map(build_reason_block, reasons, request.users.histories).cache()

    # A reason is a Python object, so only those of one batch of users exist at a time.
    entry_count = lists.cache().reduce(lambda block: len(block.cols))
    budget = request.settings.memory_budget * request.data.engine.core_count
    batch_count = entry_count * BYTES_PER_LIST_ENTRY // budget + 1
    first, *others = map(build_reason_blocks, range(batch_count))
    blocks = first.map(lambda *batches: Block.merge_entries(batches[0].rows, batches), *others)
    columns = ("user", "item", "kind", "reason", "share", "reason_item")
    return ResultTable(blocks, request.users.ids, request.items, columns)


def _describe_reasons(
    describer: ItemDescriber, feedback: Feedback, reasons: Sequence[Reason], items: Block, histories: Block
) -> Array:
    """Return the text of each of `reasons`. The columns of `items` are the items that they name, or -1."""
    describe_item = cache(describer.describe_item)
    texts = []
    for reason, item, entry in zip(reasons, items.cols.tolist(), histories.find_entries(items).tolist(), strict=True):
        if item >= 0:
            verb = get_pair_verb(feedback, histories, entry) if entry >= 0 else "similar to"
            texts.append(f"{verb} {describe_item(item)}")
        elif reason.reason is None:
            texts.append(DEFAULT_TEXTS.get(reason.kind, f"the score from {reason.kind}"))
        else:
            texts.append(f"stereotype {reason.reason}" if reason.kind == "stereotype" else str(reason.reason))
    return np.array(texts, object)


def _select_top_reasons(reasons: list[Reason], max_reasons: int) -> list[Reason]:
    """Return the largest positive reasons other than the baseline and remainder, or else the largest of any kind."""
    positive = (reason for reason in reasons if reason.kind not in (REST, "baseline") and reason.share > 0)
    return nlargest(max_reasons, positive, lambda reason: reason.share) or [
        max(reasons, key=lambda reason: reason.share)
    ]


def _merge_user_reasons(reasons: list[Reason]) -> list[Reason]:
    """Merge the reasons of kind "user" into one without ids."""
    user_shares = [reason.share for reason in reasons if reason.kind == "user"]
    other_reasons = [reason for reason in reasons if reason.kind != "user"]
    return [*other_reasons, Reason("user", None, sum(user_shares))] if user_shares else other_reasons
