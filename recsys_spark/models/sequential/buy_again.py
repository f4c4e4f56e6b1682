"""Repeat consumption: score = Σ w · 2^(−age / repeat_half_life), over the distinct days of a user-item pair."""

from __future__ import annotations

import numpy as np
from typing_extensions import Self

from recsys_spark import run_log
from recsys_spark.dataset.events import compute_time_decay
from recsys_spark.dataset.feedback.wording import get_event_verb, list_event_types
from recsys_spark.dataset.users import UserBatch
from recsys_spark.dataset.visits import aggregate_visits, compute_ages, describe_repeats
from recsys_spark.engine.blocks import Blocks
from recsys_spark.kernels.block import Block
from recsys_spark.models.algorithm import Algorithm
from recsys_spark.models.base import FitContext, Reason, Reasons, ScoringContext
from recsys_spark.settings import ModelSettings, PositiveFloat, define_setting


class BuyAgainSettings(ModelSettings):
    repeat_half_life: PositiveFloat = define_setting(
        60.0, "The half-life of the time decay of a past interaction, in days."
    )

    ranges = {"repeat_half_life": (3.0, 720.0)}
    shares_model_across_objectives = True


class BuyAgain(Algorithm[BuyAgainSettings]):
    """Repeat-purchase model: the user's own items by frequency with time decay; for lists that allow repeats."""

    name = "buy-again"
    Settings = BuyAgainSettings
    uses_timestamps = True

    @classmethod
    def fit(cls, task: FitContext[BuyAgainSettings]) -> Self:
        if task.data.settings.seen == "all":
            run_log.log.warning("buy-again recommends only seen items, which seen=all excludes. Set seen=[].")
        return cls(task=task)

    def user_side(self, users: UserBatch) -> Blocks[Block]:
        feedback = self.data.feedback
        half_life = self.settings.repeat_half_life
        predicts_ratings = self.task.predicts_ratings

        def compute_repeat_scores(events: Block) -> Block:
            if predicts_ratings:  # the model has no evidence about ratings
                events = events.take_first_entries(0)
            visits = aggregate_visits(events, feedback)
            pairs, repeats = visits.group_duplicates()
            decay = compute_time_decay(compute_ages(visits), half_life)
            return pairs.to_vectors(repeats.sum_by_row(visits.entry_values["weight"] * decay))

        return users.get_events().map(compute_repeat_scores)

    def item_side(self) -> Blocks[Block]:
        """Return the identity matrix over the items."""
        items = np.arange(len(self.data.items), dtype=np.int32)
        identity = Block(items, np.arange(len(items) + 1), items).to_vectors(np.ones(len(items)))
        return self.data.engine.scatter_block(identity, self.data.get_layout("items"))

    def get_centering(self) -> None:
        return None

    def explain_pairs(
        self, context: ScoringContext, pairs: Blocks[Block], max_reasons: int | None = None
    ) -> Blocks[Reasons]:
        feedback = self.data.feedback
        has_durations = self.data.has_durations

        def explain_block(query_pairs: Block, repeat_scores: Block, events: Block, histories: Block) -> Reasons:
            visits = aggregate_visits(events, feedback)
            history_pairs, repeats = visits.group_duplicates()
            visit_counts = repeats.lengths
            days_since_last = -repeats.compute_row_maxima(-compute_ages(visits))
            scores = repeat_scores.lookup_values(query_pairs, "value", 0)

            def explain_pair(index: int, entry: int, score: float) -> list[Reason]:
                if index < 0:
                    return []
                days = days_since_last[index] if has_durations else None
                event_types = list_event_types(feedback, histories, entry)
                is_one_type = len(event_types) == 1 or (event_types and visit_counts[index] == 1)
                verb = get_event_verb(feedback, event_types[0] if is_one_type else None)
                description = describe_repeats(visit_counts[index], days, verb)
                return [Reason("repeat", description, score)]

            indices = history_pairs.find_entries(query_pairs).tolist()
            return list(map(explain_pair, indices, histories.find_entries(query_pairs).tolist(), scores.tolist()))

        users = context.users
        return pairs.map(explain_block, self.get_join(context).left, users.get_events(), users.histories)
