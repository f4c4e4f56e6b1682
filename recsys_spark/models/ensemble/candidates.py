"""Candidate generation: each member retrieves items, and then all members score the union."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from recsys_spark.caching import Cache
from recsys_spark.dataset.feedback.seen import make_seen_filter
from recsys_spark.dataset.users import UserBatch
from recsys_spark.engine.blocks import Blocks
from recsys_spark.kernels.block import Array, Block
from recsys_spark.kernels.mask import Mask
from recsys_spark.models.base import FittedModel, ScoringContext
from recsys_spark.models.ensemble.snapshots import ItemSnapshots

MAX_PAIRS_PER_SLICE = 50_000

MemberLists = dict[str, Blocks[Block]]


@dataclass(frozen=True)
class Candidates:
    """The items to rank for one block of users, with all that feature extraction reads."""

    pairs: Block
    scores: dict[str, Array]  # by member, for each pair; NaN where the member has no evidence
    max_scores: dict[str, Array]  # by member, each user's highest score without list rules
    histories: Block
    is_connected: Array  # whether each user shares an item with another user
    events: Block | None

    def iter_slices(self) -> Iterator[Candidates]:
        """Yield the candidates of a few users at a time, since their features take far more memory than they do."""
        if len(self.pairs.cols) <= MAX_PAIRS_PER_SLICE:
            yield self
            return
        for pairs in self.pairs.split_into_chunks(MAX_PAIRS_PER_SLICE * self.pairs.cols.itemsize):
            start = int(self.pairs.find_rows(pairs.rows[:1])[0])
            stop = start + len(pairs)
            entries = slice(*self.pairs.indptr[[start, stop]])
            yield Candidates(
                pairs=pairs,
                scores={member: scores[entries] for member, scores in self.scores.items()},
                max_scores={member: scores[start:stop] for member, scores in self.max_scores.items()},
                histories=self.histories.slice_rows(start, stop),
                is_connected=self.is_connected[start:stop],
                events=None if self.events is None else self.events.slice_rows(start, stop),
            )


class CandidateGenerator:
    """Retrieves and scores candidates for one batch of users, in training and in inference alike.

    Args:
        members: The fitted members, by name.
        users: The users to generate candidates for.
        snapshots: The popularity of the items, which supplies candidates too.
        needs_max_scores: Whether the ranker reads scores relative to each member's highest.
        needs_events: Whether the ranker reads the users' earlier events with each candidate.
        best_item_cache: Keeps each member's best item for `users`, if they will be scored again.
    """

    def __init__(
        self,
        members: Mapping[str, FittedModel[Any]],
        users: UserBatch,
        snapshots: ItemSnapshots,
        needs_max_scores: bool,
        needs_events: bool,
        best_item_cache: Cache | None = None,
    ) -> None:
        self.contexts = {name: member.create_context(users) for name, member in members.items()}
        self.users = users
        self.snapshots = snapshots
        self.needs_max_scores = needs_max_scores
        self.needs_events = needs_events
        self._cache = Cache()
        self._best_item_cache = best_item_cache or Cache()

    def retrieve_member_lists(self, count: int, masks: Blocks[Mask]) -> MemberLists:
        """Return each member's `count` best items for each user."""

        def retrieve_lists(context: ScoringContext) -> Blocks[Block]:
            context.model.cache_user_side(context)
            return context.retrieve_top_k(count, masks).cache()

        masks.cache()
        lists = self.users.data.engine.map_in_parallel(retrieve_lists, self.contexts.values())
        return dict(zip(self.contexts, lists, strict=True))

    def use_as_unfiltered_lists(self, member_lists: MemberLists) -> None:
        """Take each member's highest scores from `member_lists`, which were retrieved without list rules."""
        self._cache.get_or_compute("unfiltered lists", lambda: member_lists)

    def merge_candidates(self, member_lists: MemberLists, count: int, masks: Blocks[Mask]) -> Blocks[Block]:
        """Return the union of `member_lists` and each user's `count` most popular items."""
        select_popular = self.snapshots.make_popular_selector(count)
        return masks.map(
            lambda mask, *lists: Block.union_entries([*lists, select_popular(mask)]), *member_lists.values()
        )

    def score_candidates(self, pairs: Blocks[Block]) -> Blocks[Candidates]:
        """Return `pairs` with every member's scores."""
        pairs = pairs.cache()
        names = list(self.contexts)
        needs_events = self.needs_events

        def score_pairs(context: ScoringContext) -> Blocks[Array]:
            return context.score_pairs(pairs).map(lambda block: block.entry_values["value"]).cache()

        def build_candidates(pairs: Block, histories: Block, is_connected: Array, *inputs: Any) -> Candidates:
            """`inputs` holds each member's scores, then any unfiltered lists, then any events."""
            events = inputs[-1] if needs_events else None
            scores = dict(zip(names, inputs, strict=False))
            lists: Sequence[Block] = inputs[len(names) : len(inputs) - needs_events]
            max_scores = [block.compute_row_maxima(block.entry_values["value"]) for block in lists]
            return Candidates(
                pairs, scores, dict(zip(names, max_scores, strict=False)), histories, is_connected, events
            )

        unfiltered_lists = self._get_unfiltered_lists().values() if self.needs_max_scores else []
        scores = self.users.data.engine.map_in_parallel(score_pairs, self.contexts.values())
        events = [self.users.get_events()] if needs_events else []
        is_connected = self.users.find_connected_users()
        return pairs.map(build_candidates, self.users.histories, is_connected, *scores, *unfiltered_lists, *events)

    def _get_unfiltered_lists(self) -> MemberLists:
        def retrieve_best_items() -> MemberLists:
            filter_seen = make_seen_filter(self.users.data.feedback, self.users.data.settings.seen)
            masks = self.users.histories.map(lambda histories: Mask(filter_seen(histories).with_entry_values()))
            return self.retrieve_member_lists(1, masks)

        key = ("best items", self.users.may_repeat)
        return self._cache.get_or_compute(
            "unfiltered lists", lambda: self._best_item_cache.get_or_compute(key, retrieve_best_items)
        )
