"""Scoring in which a dislike (a pair with a negative weight) can lower other items, and never raises one.

A model may learn that a dislike predicts interest, as in a product of two negative weights. So a user with dislikes
gets the lower of two scores: from the whole history, and from the history without its dislikes.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from recsys_spark.caching import cached
from recsys_spark.dataset.feedback.aggregation import aggregate_events
from recsys_spark.dataset.users import UserBatch
from recsys_spark.engine.blocks import Blocks
from recsys_spark.engine.join import BlockJoin
from recsys_spark.kernels.block import Array, Block
from recsys_spark.kernels.mask import Mask
from recsys_spark.kernels.top_k import select_top_k

CANDIDATES_PER_ENTRY = 3  # retrieved without the dislikes, which then lower some of them


@cached
def has_dislikes(users: UserBatch) -> bool:
    if not users.data.feedback.has_negative_events:
        return False
    return users.histories.reduce(lambda histories: int(find_users_with_dislikes(histories).sum())) > 0


@dataclass(frozen=True)
class DislikeAwareJoin:
    """Has the interface of `BlockJoin`. `join_without_dislikes` scores the users that `remove_dislikes` returns."""

    join: BlockJoin
    join_without_dislikes: BlockJoin
    histories: Blocks[Block]

    def score_pairs(self, pairs: Blocks[Block]) -> Blocks[Block]:
        """Return `pairs` with their scores as `value`. Without evidence apart from dislikes, none is positive."""
        caps = self.join_without_dislikes.score_pairs(pairs.cache())
        return self.join.score_pairs(pairs).map(_cap_scores, caps, self.histories)

    def search_top_k(self, k: int, masks: Blocks[Mask]) -> Blocks[Block]:
        """Return each user's `k` best items. An item that dislikes push below 0 is left out, as without evidence."""

        def combine_lists(lists: Block, rescored: Block, histories: Block, mask: Mask) -> Block:
            scores = rescored.entry_values["value"]
            is_kept = (scores > 0) | (scores >= rescored.entry_values["cap"])
            reranked = select_top_k(rescored.filter_entries(is_kept), k, mask)
            unaffected = lists.filter_entries(~lists.repeat_per_entry(find_users_with_dislikes(histories)))
            return Block.merge_entries(lists.rows, [unaffected, reranked])

        candidates = self.join_without_dislikes.search_top_k(CANDIDATES_PER_ENTRY * k, masks.cache())
        caps = self.join_without_dislikes.score_pairs(candidates.map(Block.sort_columns))
        rescored = self.score_pairs(caps.map(lambda block: block.with_entry_values(cap=block.entry_values["value"])))
        return self.join.search_top_k(k, masks).map(combine_lists, rescored, self.histories, masks)


def _cap_scores(scored: Block, without_dislikes: Block, histories: Block) -> Block:
    scores = scored.entry_values["value"]
    caps = without_dislikes.entry_values["value"]
    capped = np.where(np.isnan(caps) & ~(scores < 0), np.nan, np.fmin(scores, caps))
    is_affected = scored.repeat_per_entry(find_users_with_dislikes(histories))
    return scored.with_entry_values(**scored.entry_values | {"value": np.where(is_affected, capped, scores)})


@cached
def remove_dislikes(users: UserBatch) -> UserBatch:
    """Return `users` without their disliked items. Users without dislikes need no second score and get no history."""

    def filter_events(events: Block, histories: Block) -> Block:
        is_affected = events.repeat_per_entry(find_users_with_dislikes(histories))
        return events.filter_entries(is_affected & (histories.lookup_values(events, "weight", 0) >= 0))

    events = users.get_events().map(filter_events, users.histories).cache()
    return replace(
        users, histories=events.map(partial(aggregate_events, users.data.feedback)).cache(), event_overrides=events
    )


def find_users_with_dislikes(histories: Block) -> Array:
    return histories.sum_by_row(histories.entry_values["weight"] < 0) > 0
