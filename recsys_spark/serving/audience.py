"""Audiences: the top-ranked users for each requested item."""

from dataclasses import replace

import numpy as np

from recsys_spark import run_log
from recsys_spark.dataset.result_table import ResultTable
from recsys_spark.dataset.visits import estimate_return_probabilities
from recsys_spark.engine.layout import Layout
from recsys_spark.engine.memory import MemoryBlocks, MemoryEngine
from recsys_spark.kernels.block import Array, Block
from recsys_spark.kernels.lists import FALLBACK, MODEL, find_min_model_score, rescale_fallback_scores
from recsys_spark.kernels.mask import Mask
from recsys_spark.serving.recommend import get_source_names
from recsys_spark.serving.request import Request, check_list_length

MAX_AUDIENCE_SIZE = 1_000_000
MAX_PAIRS_PER_BLOCK = 2**20  # user-item pairs scored at a time in one block of users


def find_audiences(request: Request, items: Array, n: int) -> ResultTable:
    """Return the top `n` users for each item, excluding users who have seen it according to the setting `seen`.

    Items are scored in batches for all users, and each block keeps only its top `n`. Users whom the model cannot
    score follow, ordered by history length.

    Args:
        request: The model, users and rules.
        items: Ascending indices into `request.items`.
        n: The number of users per item.

    Raises:
        SettingError: If `n` is outside 1 to MAX_AUDIENCE_SIZE.
    """
    check_list_length(n, MAX_AUDIENCE_SIZE)
    offset = request.settings.offset
    length = offset + n
    model = request.ranking_model
    users = replace(request.users, may_repeat=request.settings.seen != "all")
    masks = request.get_masks()
    max_users_per_block = int(np.diff(users.layout.boundaries).max())
    batch_size = max(MAX_PAIRS_PER_BLOCK // max_users_per_block, 1)
    known_item_count = len(request.data.items)

    allowed = request.rules.get_common_mask().allowed
    if len(allowed) and (disallowed_count := int((~allowed[items]).sum())):
        run_log.log.warning("%s items get no audience, because the list rules disallow them", f"{disallowed_count:,}")

    # A blend's score is P(item | the user returns), so an audience multiplies it by P(the user returns).
    is_conditional = model.scores_are_probabilities and request.data.feedback.has_timestamps
    context = model.create_context(users)
    return_probabilities = [users.get_events().map(estimate_return_probabilities).cache()] if is_conditional else []

    def rank_users(item_batch: Array) -> Block:
        def build_eligible_pairs(mask: Mask) -> Block:
            all_pairs = Block.from_shared_columns(mask.excluded.rows, item_batch)
            is_eligible = ~mask.excluded.contains_entries(all_pairs)
            if len(mask.allowed):
                is_eligible &= mask.allowed[all_pairs.cols]
            if mask.candidates is not None:
                is_eligible &= mask.candidates.contains_entries(all_pairs)
            return all_pairs.filter_entries(is_eligible)

        def rank_block_users(
            pairs: Block, scored_pairs: Block, histories: Block, probabilities: Array | None = None
        ) -> list[Block]:
            scores = scored_pairs.lookup_values(pairs, "value", np.nan)
            if probabilities is not None:
                scores = (scores * pairs.repeat_per_entry(probabilities)).astype(np.float32)
            by_user = pairs.with_entry_values(value=scores, length=pairs.repeat_per_entry(histories.lengths))
            by_user = replace(by_user, cols=item_batch.searchsorted(pairs.cols))
            by_item = replace(by_user.transpose_entries(len(item_batch)), rows=item_batch)
            return [_select_top_users(by_item, length)]

        eligible_pairs = masks.map(build_eligible_pairs).cache()
        known_pairs = eligible_pairs.map(lambda block: block.filter_entries(block.cols < known_item_count))
        block_audiences = eligible_pairs.reduce(
            rank_block_users, context.score_pairs(known_pairs), users.histories, *return_probabilities
        )
        return _select_top_users(Block.merge_entries(item_batch, block_audiences), length)

    audiences = Block.stack_rows(
        [rank_users(items[start : start + batch_size]) for start in range(0, len(items), batch_size)]
    )
    history_lengths = audiences.entry_values["length"]
    is_fallback = np.isnan(audiences.entry_values["value"])
    values = np.where(is_fallback, history_lengths, audiences.entry_values["value"])
    lists = audiences.with_entry_values(value=values, source=np.where(is_fallback, FALLBACK, MODEL).astype(np.int8))
    lists = rescale_fallback_scores(
        lists, find_min_model_score(lists), float(history_lengths.max(initial=1)), (FALLBACK,)
    )
    blocks = MemoryBlocks(MemoryEngine(), [lists.skip_first_entries(offset)], Layout.create_rowless(1))
    columns = ("item", "user", "rank", "score", "source")
    return ResultTable(blocks, request.items, users.ids, columns, get_source_names(model), offset=offset)


def _select_top_users(audiences: Block, n: int) -> Block:
    """Keep `n` users per row: by score, then unscored users by history `length`. Ties go to the lower user index."""
    scores = audiences.entry_values["value"]
    score_key = -np.nan_to_num(scores, nan=-np.inf)
    length_key = -audiences.entry_values["length"] * np.isnan(scores)
    order = np.lexsort((audiences.cols, length_key, score_key))
    return audiences.sort_entries_by_order(order).take_first_entries(n)
