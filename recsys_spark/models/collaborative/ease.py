"""EASE, the linear item-item autoencoder of Steck (2019): B = I − P / diag(P), where P = (XᵀX + λ·I)⁻¹.

X holds w for ranking and e for ratings, with unrated as zero. The score is X·B.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Literal

import numpy as np
from typing_extensions import Self

from recsys_spark.dataset.dataset import Dataset
from recsys_spark.dataset.targets import Targets
from recsys_spark.engine.blocks import Blocks
from recsys_spark.engine.layout import Layout
from recsys_spark.kernels.block import Array, Block
from recsys_spark.kernels.factors import add_gram
from recsys_spark.kernels.mask import Mask
from recsys_spark.kernels.profiles import keep_largest_entries
from recsys_spark.models.algorithm import Algorithm
from recsys_spark.models.base import FitContext, select_stored_neighbors
from recsys_spark.optimization.ridge import invert_symmetric
from recsys_spark.settings import Exponent, ModelSettings, NonNegativeFloat, PositiveInt, Side, define_setting

MIN_ITEMS = 1000
MAX_TASKS = 8
INVERSION_COST_PER_PAIR = 400_000  # in operations; an inversion costs the cube of the item count
PENALTY_PER_HISTORY_ITEM = 6.0  # multiplies the mean history length


class EaseSettings(ModelSettings):
    penalty: NonNegativeFloat | Literal["auto"] = define_setting(
        "auto",
        "The L2 regularization λ, for X scaled to unit root mean square; `auto` grows with the mean history length.",
    )
    item_penalty: NonNegativeFloat = define_setting(
        0.0, "Adds this fraction of the diagonal of XᵀX to λ, which regularizes like dropout."
    )
    max_items: PositiveInt | Literal["auto", "quick"] = define_setting(
        "auto",
        "The number of most popular items in the model; `auto` is limited by `memory_budget`, and `quick` also by the "
        "size of the data.",
    )
    neighbors: PositiveInt | Literal["all"] = define_setting(1000, "The number of largest weights kept for each item.")

    user_discount: Exponent = define_setting(0.0, "A user with n items has the weight n^−user_discount.")

    ranges = {"penalty": (10.0, 5000.0)}


class Ease(Algorithm[EaseSettings]):
    """EASE: a linear item-item autoencoder, which regresses each item on all others in closed form."""

    name = "ease"
    Settings = EaseSettings

    weights: Blocks[Block]  # for each item, the weight of each other

    @classmethod
    def fit(cls, task: FitContext[EaseSettings]) -> Self:
        data = task.data
        settings = task.settings
        targets = Targets.from_dataset(task.data, task.objective)
        item_count = min(_resolve_max_items(data, settings), int(np.count_nonzero(data.stats.item_counts)))
        item_indices = np.sort(np.argsort(-data.stats.item_counts, kind="stable")[:item_count]).astype(np.int32)
        column_indices = np.full(len(data.items), -1, np.int32)
        column_indices[item_indices] = np.arange(item_count)
        user_exponent = settings.user_discount / 2
        interactions = data.histories.map(
            lambda block: targets(block).discount_by_length(user_exponent).remap_columns(column_indices)
        )

        gram = _compute_gram(interactions, item_count)
        penalty = (
            PENALTY_PER_HISTORY_ITEM * data.mean_history_length if settings.penalty == "auto" else settings.penalty
        )
        mean_square = np.trace(gram) / data.stats.item_counts[item_indices].sum() or 1
        inverse = invert_symmetric(gram, max(penalty, 1e-3) * mean_square + settings.item_penalty * np.diag(gram))
        neighbor_count = item_count if settings.neighbors == "all" else settings.neighbors
        weight_blocks = [
            _compute_weights(inverse, item_indices, slice(start, start + 256), neighbor_count)
            for start in range(0, item_count, 256)
        ]
        return cls(
            task=task,
            weights=data.engine.scatter_block(Block.stack_rows(weight_blocks), data.get_layout("items")).cache(),
        )

    def item_side(self) -> Blocks[Block]:
        return self.weights

    def find_similar(self, side: Side, k: int, masks: Blocks[Mask]) -> Blocks[Block]:
        if side == "users":
            return super().find_similar(side, k, masks)
        return select_stored_neighbors(self.data.pad_item_blocks(self.weights), k, masks)


def _resolve_max_items(data: Dataset, settings: EaseSettings) -> int:
    memory_limit = (data.settings.memory_budget / 12) ** 0.5  # three float32 matrices
    time_limit = (INVERSION_COST_PER_PAIR * data.pair_count) ** (1 / 3)
    if isinstance(settings.max_items, int):
        return settings.max_items
    return max(int(memory_limit if settings.max_items == "auto" else min(memory_limit, time_limit)), MIN_ITEMS)


def _compute_gram(matrix: Blocks[Block], width: int) -> Array:
    """Return the upper triangle of XᵀX. Each task sums distinct rows, so the driver receives it only once."""
    task_count = min(matrix.engine.core_count, MAX_TASKS, width)

    def accumulate_rows(blocks: Iterator[Block], first_row: int) -> Array:
        rows = np.zeros((len(range(first_row, width, task_count)), width), np.float32)
        for block in blocks:
            add_gram(block, rows, first_row, task_count)
        return rows

    task_results = (
        matrix.engine.generate_blocks(int, Layout.create_rowless(task_count))
        .cross_join(matrix, accumulate_rows)
        .collect_values()
    )
    upper_triangle = np.empty((width, width), np.float32)
    for first_row in reversed(range(task_count)):
        upper_triangle[first_row::task_count] = task_results.pop()
    return upper_triangle


def _compute_weights(inverse: Array, items: Array, rows: slice, neighbor_count: int) -> Block:
    values = -(inverse[rows] + inverse[:, rows].T) / np.diag(inverse)[rows, None]
    values[np.arange(len(values)), np.arange(len(items))[rows]] = 0
    return keep_largest_entries(Block.from_dense(items[rows], values, items), neighbor_count)
