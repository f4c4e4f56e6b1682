"""Sequential recommendation from item-to-item transition counts.

Events with the same timestamp form a basket, and a step leads from one basket to the next.

c(i,j) = Σ 1/g, over each two of a user's events of which j is g ≤ window steps later,
         plus 0.3/g where it is earlier, and 2 where they are in one basket
t(i,j) = c(i,j) / ((n(i) + 3)^0.6 · (n(j) + 3)^0.3) for the scoring `linear`,
         ln(1 + c(i,j)) for `log`, and ln(1 + c(i,j) · √(the mean of n + 3, over n(j) + 3)) for `lift`
score  = Σ (1 + steps back)^−fade · t(i,j), over the events of a history, each times the weight of its type

The logarithm, as in PCTM, rewards an item on which several history items agree.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from operator import itemgetter
from typing import Annotated, Literal

import numpy as np
from pydantic import Field
from typing_extensions import Self

from recsys_spark.dataset.events import find_basket_starts
from recsys_spark.dataset.feedback.weighting import compute_event_amounts
from recsys_spark.dataset.targets import to_weight_vectors
from recsys_spark.dataset.users import UserBatch
from recsys_spark.dataset.visits import apply_position_decay
from recsys_spark.engine.blocks import Blocks
from recsys_spark.errors import DataError
from recsys_spark.kernels.block import Array, Block
from recsys_spark.kernels.hashing import hash_uniform_per_entry
from recsys_spark.kernels.mask import Mask
from recsys_spark.kernels.profiles import CHUNK_BYTES, keep_largest_entries, sum_weighted_vectors
from recsys_spark.models.algorithm import Algorithm
from recsys_spark.models.base import FitContext, select_stored_neighbors
from recsys_spark.settings import ModelSettings, PositiveFloat, PositiveInt, Side, define_setting

COUNT_SMOOTHING = 3.0
SOURCE_POWER = 0.6
TARGET_POWER = 0.3
LIFT_POWER = 0.5
MAX_BASKET_SIZE = 200  # larger baskets are sampled, since the pair count is quadratic
BACKWARD_WEIGHT = 0.3
SAME_BASKET_WEIGHT = 2.0


class NextItemSettings(ModelSettings):
    window: Annotated[int, Field(ge=1, le=100)] = define_setting(
        8, "The maximum distance in steps between two events that count as a transition."
    )
    neighbors: PositiveInt | Literal["all"] = define_setting(200, "The number of successors kept for each item.")
    fade: PositiveFloat | Literal["auto"] = define_setting(
        "auto",
        "Position decay: an event k steps before the last has the weight (1 + k)^−fade; `auto` selects it on the "
        "validation set.",
    )

    scoring: Literal["linear", "log", "lift", "auto"] = define_setting(
        "auto",
        "The value of a transition: its normalized count, the logarithm of its count, or that of its lift over the "
        "successor's popularity; `auto` selects it on the validation set.",
    )

    ranges = {"window": (1, 20), "fade": (0.2, 4.0), "scoring": ["linear", "log", "lift"]}
    shares_model_across_objectives = True

    def list_alternatives(self, user_count: int, item_count: int) -> list[Self]:
        return [
            alternative
            for settings in self.expand_auto("scoring", ("linear", "log", "lift"))
            for alternative in settings.expand_auto("fade", (1.3, 0.6, 2.5) if settings.scoring == "linear" else (1.0,))
        ]


class NextItem(Algorithm[NextItemSettings]):
    """Sequential model: next-item prediction from item-to-item transition counts."""

    name = "next-item"
    Settings = NextItemSettings
    uses_timestamps = True

    transitions: Blocks[Block]  # for each item, t of those that follow it

    @classmethod
    def fit(cls, task: FitContext[NextItemSettings]) -> Self:
        return cls.fit_alternatives(task, [task.settings])[0]

    @classmethod
    def fit_alternatives(
        cls, task: FitContext[NextItemSettings], alternatives: Sequence[NextItemSettings]
    ) -> list[Self]:
        """Fit each of `alternatives`, which differ only in `scoring` and `fade`, from one count of the transitions."""
        data = task.data
        window = task.settings.window
        feedback = data.feedback
        if not feedback.has_timestamps:
            raise DataError(
                "next-item needs the order of events. Add a timestamp column, or name it with timestamp_column."
            )
        item_count = len(data.items)
        seed = data.settings.seed
        smoothed_counts = data.stats.item_counts + COUNT_SMOOTHING
        neighbor_count = item_count if task.settings.neighbors == "all" else task.settings.neighbors
        scorings = {settings.scoring for settings in alternatives}

        def count_transitions(events: Block) -> Iterator[Block]:
            positive_events = events.filter_entries(compute_event_amounts(feedback, events) > 0)
            return _count_transitions(positive_events, window, item_count, seed)

        def score_transitions(rows: Array, partial_counts: list[Block]) -> dict[str, Block]:
            counts = Block.merge_entries(rows, partial_counts).sum_duplicates(dtype=np.float64)
            return {
                scoring: keep_largest_entries(_transform_counts(counts, scoring, smoothed_counts), neighbor_count)
                for scoring in scorings
            }

        scored = data.get_events().shuffle_rows(count_transitions, data.get_layout("items"), score_transitions).cache()
        transitions = {scoring: scored.map(itemgetter(scoring)).cache() for scoring in scorings}
        return [
            cls(task=replace(task, settings=settings), transitions=transitions[settings.scoring])
            for settings in alternatives
        ]

    def user_side(self, users: UserBatch) -> Blocks[Block]:
        if self.task.predicts_ratings:  # the model has no evidence about ratings
            return users.histories.map(lambda block: to_weight_vectors(block).take_first_entries(0))
        return users.get_events().map(partial(apply_position_decay, self.data.feedback, float(self.settings.fade)))

    def item_side(self) -> Blocks[Block]:
        return self.transitions.transpose_to(self.data.get_layout("items"))

    def get_centering(self) -> None:
        return None

    def find_similar(self, side: Side, k: int, masks: Blocks[Mask]) -> Blocks[Block]:
        """Return the `k` most similar rows of `side`. For items, these are the strongest successors."""
        if side == "users":
            return super().find_similar(side, k, masks)
        return select_stored_neighbors(self.data.pad_item_blocks(self.transitions), k, masks)


def _transform_counts(counts: Block, scoring: str, smoothed_counts: Array) -> Block:
    """Return t(i,j) for the `counts` c(i,j)."""
    values = counts.entry_values["value"]
    if scoring == "log":
        return counts.to_vectors(np.log1p(values))
    target_counts = smoothed_counts[counts.cols]
    if scoring == "lift":
        return counts.to_vectors(np.log1p(values * (smoothed_counts.mean() / target_counts) ** LIFT_POWER))
    source_factors = counts.repeat_per_entry(smoothed_counts[counts.rows] ** SOURCE_POWER)
    return counts.to_vectors(values / (source_factors * target_counts**TARGET_POWER))


def _count_transitions(events: Block, window: int, item_count: int, seed: int) -> Iterator[Block]:
    """Yield the counts c(i,j) for one block of users, in chunks of source items."""
    basket_sizes = np.diff(find_basket_starts(events))
    sampling_keys = hash_uniform_per_entry(seed, events) * np.repeat(basket_sizes, basket_sizes)
    events = events.filter_entries(sampling_keys < MAX_BASKET_SIZE)
    basket_starts = find_basket_starts(events)
    baskets = Block(np.arange(len(basket_starts) - 1, dtype=np.int32), basket_starts, events.cols).to_vectors(
        np.ones(len(events.cols))
    )
    basket_users = np.append(events.entry_row_indices[basket_starts[:-1]], [-1] * window)  # -1 pads both ends
    gaps = np.arange(-window, window + 1, dtype=np.int32)
    gap_weights = np.select([gaps < 0, gaps == 0], [BACKWARD_WEIGHT, SAME_BASKET_WEIGHT], 1) / np.maximum(abs(gaps), 1)
    baskets_by_item = baskets.with_entry_values().transpose_entries(item_count).drop_empty_rows()
    for sources in baskets_by_item.split_into_chunks(CHUNK_BYTES):
        window_baskets = sources.cols[:, None] + gaps
        window_weights = Block(sources.rows, sources.indptr * len(gaps), window_baskets.ravel()).to_vectors(
            np.tile(gap_weights, len(window_baskets))
        )
        sums = sum_weighted_vectors(
            window_weights.filter_entries((basket_users[window_baskets] == basket_users[sources.cols, None]).ravel()),
            baskets,
        )
        self_counts = (
            SAME_BASKET_WEIGHT
            * sums.repeat_per_entry(sources.lengths)
            * (sums.cols == sums.repeat_per_entry(sums.rows))
        )
        counts = sums.entry_values["value"] - self_counts
        yield sums.to_vectors(counts).filter_entries(counts > 1e-3)
