"""Graph-based collaborative filtering: a low-pass filter on the user-item graph, over the whole catalog.

With D the items' counts and U the users', V holds the top right singular vectors of U^−0.35 · X · D^−0.4, where X is
the 0/1 matrix. A history x scores x · D^−0.4 · V · Vᵀ · D^0.3. With the usual powers of ½, small isolated groups of
users take up the leading vectors.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Annotated, Literal

import numpy as np
from pydantic import Field
from typing_extensions import Self

from recsys_spark.caching import cached
from recsys_spark.dataset.centering import Centering
from recsys_spark.dataset.dataset import Dataset
from recsys_spark.dataset.targets import Targets
from recsys_spark.dataset.users import UserBatch
from recsys_spark.dataset.visits import apply_position_decay
from recsys_spark.engine.blocks import Blocks
from recsys_spark.engine.join import BlockJoin
from recsys_spark.kernels.block import Array, Block
from recsys_spark.kernels.dense import DenseScorer, get_norms
from recsys_spark.kernels.factors import compute_entry_dots, multiply_dense, normalize_dense_rows
from recsys_spark.kernels.mask import Mask
from recsys_spark.kernels.scorers import Scorer
from recsys_spark.models.algorithm import Algorithm, Explainer
from recsys_spark.models.base import FitContext, ScoringContext
from recsys_spark.optimization.ridge import multiply_gram
from recsys_spark.optimization.svd import compute_randomized_svd
from recsys_spark.settings import ModelSettings, NonNegativeFloat, Side, define_setting

MAX_FACTOR_VALUES = 2**25  # items × rank, which the driver holds a few times
MAX_AUTO_RANK = 512
MIN_AUTO_RANK = 8
ITEMS_PER_RANK = 16
MIN_SINGULAR_VALUE = 2e-3  # relative to the largest; below it, a vector is an arbitrary one of the null space
ROUNDING_NOISE = 3e-5  # relative to the product of the user's and the longest item vector's norms
USER_POWER = 0.35
INPUT_POWER = 0.4
OUTPUT_POWER = 0.3


class SpectralSettings(ModelSettings):
    rank: Annotated[int, Field(ge=1, le=4096)] | Literal["auto"] = define_setting(
        "auto", "The number of singular vectors; `auto` selects it on the validation set."
    )

    fade: NonNegativeFloat = define_setting(
        0.0, "Position decay: with timestamps, an event k steps before the last has the weight (1 + k)^−fade."
    )

    ranges = {"rank": (8, 512)}
    shares_model_across_objectives = True

    def list_alternatives(self, user_count: int, item_count: int) -> list[Self]:
        max_rank = max(
            min(MAX_AUTO_RANK, MAX_FACTOR_VALUES // item_count, min(user_count, item_count) // ITEMS_PER_RANK),
            MIN_AUTO_RANK,
        )
        return self.expand_auto(
            "rank", [max_rank >> halvings for halvings in range(5) if max_rank >> halvings >= MIN_AUTO_RANK // 2]
        )

    def estimate_row_bytes(self, side: Side) -> int:
        return 4 * (MAX_AUTO_RANK if self.rank == "auto" else self.rank)


class Spectral(Algorithm[SpectralSettings]):
    """Low-pass graph filter from a truncated SVD of the interaction matrix; for large, sparse catalogs."""

    name = "spectral"
    Settings = SpectralSettings

    vectors: Array  # V
    input_power: float = 0.5
    output_power: float = 0.5

    @classmethod
    def fit(cls, task: FitContext[SpectralSettings]) -> Self:
        data = task.data
        item_factors = _get_item_counts(task.data) ** -INPUT_POWER

        def normalize_histories(histories: Block) -> Block:
            positives = histories.filter_entries(histories.entry_values["weight"] > 0)
            return positives.to_vectors(item_factors[positives.cols]).discount_by_length(USER_POWER)

        multiply_by_gram = partial(multiply_gram, data.histories.map(normalize_histories).cache())
        singular_values, vectors = compute_randomized_svd(
            multiply_by_gram, len(data.items), int(task.settings.rank), data.settings.seed
        )
        co_occurs = data.histories.reduce_unordered(partial(_count_co_occurrences, len(data.items))) > 0
        is_determined = singular_values > MIN_SINGULAR_VALUE * singular_values[0]
        vectors = vectors.astype(np.float32) * co_occurs[:, None] * is_determined
        return cls(task=task, vectors=vectors, input_power=INPUT_POWER, output_power=OUTPUT_POWER)

    @classmethod
    def fit_alternatives(
        cls, task: FitContext[SpectralSettings], alternatives: Sequence[SpectralSettings]
    ) -> list[Self]:
        """Fit the highest rank, `alternatives[0]`, and truncate its singular vectors for the lower ranks."""
        max_rank_model = cls.fit(replace(task, settings=alternatives[0]))
        return [
            replace(
                max_rank_model.with_task(settings=settings), vectors=max_rank_model.vectors[:, : int(settings.rank)]
            )
            for settings in alternatives
        ]

    def user_side(self, users: UserBatch) -> Blocks[Block]:
        input_factors = self._get_input_factors()

        def compute_profiles(histories: Block, is_connected: Array) -> Block:
            return Block.of_rows(
                histories.rows,
                vector=multiply_dense(histories, histories.entry_values["value"], input_factors)
                * is_connected[:, None],
            )

        return self._build_history_vectors(users).map(compute_profiles, users.find_connected_users())

    def retrieve_top_k(self, context: ScoringContext, k: int, masks: Blocks[Mask]) -> Blocks[Block]:
        lists = self._mask_rounding_noise(context, super().retrieve_top_k(context, k, masks))
        min_score = -np.inf if self.task.predicts_ratings else 0  # Negative scores would follow the masked ones.
        return lists.map(lambda block: block.filter_entries(block.entry_values["value"] > min_score))

    def score_pairs(self, context: ScoringContext, pairs: Blocks[Block]) -> Blocks[Block]:
        return self._mask_rounding_noise(context, super().score_pairs(context, pairs))

    def _mask_rounding_noise(self, context: ScoringContext, scored: Blocks[Block]) -> Blocks[Block]:
        """Replace by NaN each ranking score that is 0 but for float32 rounding, since it is no evidence."""
        if self.task.predicts_ratings:
            return scored
        noise_scale = ROUNDING_NOISE * self._compute_max_item_norm()

        def mask_noise(block: Block, profiles: Block) -> Block:
            noise_levels = block.repeat_per_entry(noise_scale * get_norms(profiles))
            scores = np.where(
                np.abs(block.entry_values["value"]) > noise_levels, block.entry_values["value"], np.float32(np.nan)
            )
            return block.with_entry_values(**block.entry_values | {"value": scores})

        return scored.map(mask_noise, self.get_join(context).left.cache())

    @cached
    def _compute_max_item_norm(self) -> float:
        return float(np.linalg.norm(self._get_output_factors(), axis=1).max())

    def item_side(self) -> Blocks[Block]:
        return self.data.scatter_items(vector=self._get_output_factors())

    def get_centering(self) -> Centering | None:
        return super().get_centering() if self.task.predicts_ratings else None

    def scorer(self) -> Scorer:
        return DenseScorer(scale=self.score_bounds)

    def build_explainer(self, context: ScoringContext) -> Explainer:
        """Return an explainer that decomposes a score by the items of the history."""
        join = self.get_join(context)
        input_factors = self._get_input_factors()

        def compute_contributions(users: Block, items: Block, item_indices: Array) -> Block:
            dots = compute_entry_dots(users, items.row_values["vector"][item_indices], input_factors)
            return users.to_vectors(dots * users.entry_values["value"])

        return (
            self._build_history_vectors(context.users).map(
                lambda histories, user_side: histories.with_row_values(**user_side.row_values), join.left
            ),
            join.right,
            compute_contributions,
        )

    def build_similarity_join(self, side: Side) -> BlockJoin:
        if side == "users":
            return super().build_similarity_join(side)
        unit_vectors = self.data.scatter_items(vector=normalize_dense_rows(self.vectors))
        return BlockJoin(unit_vectors, unit_vectors, DenseScorer())

    def _build_history_vectors(self, users: UserBatch) -> Blocks[Block]:
        """Return the history vector x of each of `users`."""
        if self.settings.fade and self.data.feedback.has_timestamps and not self.task.predicts_ratings:
            return users.get_events().map(partial(apply_position_decay, self.data.feedback, self.settings.fade))
        return users.histories.map(
            Targets.from_dataset(self.data, "rating" if self.task.predicts_ratings else "ranking")
        )

    @cached
    def _get_input_factors(self) -> Array:
        return self.data.pad_items(self.vectors) / _get_item_counts(self.data)[:, None] ** self.input_power

    @cached
    def _get_output_factors(self) -> Array:
        return self.data.pad_items(self.vectors) * _get_item_counts(self.data)[:, None] ** self.output_power


def _get_item_counts(data: Dataset) -> Array:
    return np.maximum(data.stats.item_counts, 1).astype(np.float32)


def _count_co_occurrences(item_count: int, histories: Block) -> Array:
    """Return, for each item, the number of users who have it and another item, both with a positive weight."""
    liked = histories.filter_entries(histories.entry_values["weight"] > 0)
    return liked.sum_by_column(item_count, liked.repeat_per_entry(liked.lengths > 1))
