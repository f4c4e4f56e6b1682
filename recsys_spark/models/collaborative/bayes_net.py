"""A dependency network: a node for each item, whose states are the rating levels and "not rated".

A nearest-neighbor search proposes candidates, and each item keeps as parents those with the highest mutual information.
A joint table over 30 parents would be too sparse, so each parent has its own smoothed conditional table, and the
evidence of the rated parents is pooled:

    rating     r̂ = the item's mean + Σ d / (1 + ρ·(n − 1)), where d is how far one parent moves the expected rating
    ranking    Σ (P(liked | the parent's state) − P(liked))

The first is the best linear estimate from n parents that correlate by ρ among themselves.
"""

from __future__ import annotations

from typing import Annotated

import numpy as np
from pydantic import Field
from typing_extensions import Self

from recsys_spark.caching import cached
from recsys_spark.dataset.ids import Index
from recsys_spark.dataset.users import UserBatch
from recsys_spark.engine.blocks import Blocks
from recsys_spark.engine.join import map_with_referenced_rows
from recsys_spark.kernels.block import Array, Block
from recsys_spark.kernels.contingency import compute_mutual_information, count_joint_states
from recsys_spark.kernels.scorers import Scorer, SparseScorer
from recsys_spark.kernels.sparse import LEFT_WEIGHTS
from recsys_spark.kernels.top_k import select_top_k
from recsys_spark.models.algorithm import Algorithm
from recsys_spark.models.base import FitContext
from recsys_spark.models.collaborative.levels import RatingLevels
from recsys_spark.models.collaborative.search import NeighborSearch
from recsys_spark.models.collaborative.similarity import SimilaritySettings
from recsys_spark.settings import DEFAULT_ROW_BYTES, ModelSettings, PositiveFloat, PositiveInt, Side, define_setting

CANDIDATES_PER_PARENT = 2


class NetworkSettings(ModelSettings):
    parents: PositiveInt = define_setting(30, "The number of parent items on which each item is conditioned.")
    smoothing: PositiveFloat = define_setting(
        10.0, "The weight of the item's marginal distribution as a prior, in pseudo-counts of users."
    )
    correlation: Annotated[float, Field(gt=0, le=1)] = define_setting(
        0.3, "ρ, the assumed correlation between the parents of an item."
    )

    ranges = {"parents": (5, 100), "smoothing": (1.0, 100.0), "correlation": (0.1, 0.8)}

    def estimate_row_bytes(self, side: Side) -> int:
        """Return the bytes per row. An item holds a few copies of a contingency table for each candidate."""
        return 1500 * self.parents if side == "items" else DEFAULT_ROW_BYTES


class BayesNet(Algorithm[NetworkSettings]):
    """Dependency network: each item's rating is conditioned on the user's ratings of a few parent items."""

    name = "bayes-net"
    Settings = NetworkSettings

    effects: Blocks[Block]  # for each item, the shift of its expected value by each state of each parent

    @classmethod
    def fit(cls, task: FitContext[NetworkSettings]) -> Self:
        data = task.data
        settings = task.settings
        levels = _get_levels(task)
        user_count = len(task.data.users)
        predicts_ratings = task.objective == "rating"
        candidate_count = CANDIDATES_PER_PARENT * settings.parents
        candidates = NeighborSearch(
            data, SimilaritySettings(neighbors=candidate_count, shrinkage=10), "items"
        ).find_all_neighbors()  # type: ignore[call-arg]
        level_vectors = data.histories.map(levels).map(lambda block: block.to_vectors(block.entry_values["level"]))
        item_vectors = data.to_side("items", level_vectors).cache()
        level_values = (
            levels.compute_mean_ratings(data)
            if predicts_ratings
            else np.square(np.linspace(1, 0.2, levels.count)[::-1])
        )

        def compute_effects(candidate_vectors: Block, candidate_pairs: Block, target_vectors: Block) -> Block:
            candidate_pairs = candidate_pairs.sort_columns()
            candidate_indices = candidate_vectors.find_rows(candidate_pairs.cols)
            counts = count_joint_states(
                target_vectors.to_csr(),
                candidate_pairs.indptr,
                candidate_indices,
                candidate_vectors.to_csr(),
                levels.count,
                user_count,
            )
            mutual_information = candidate_pairs.to_vectors(compute_mutual_information(counts))
            top_candidates = select_top_k(mutual_information, settings.parents).sort_columns()
            is_parent = top_candidates.contains_entries(candidate_pairs)
            parents = candidate_pairs.filter_entries(is_parent)
            shifts = _compute_shifts(counts[is_parent], level_values, settings.smoothing, predicts_ratings)
            states = (parents.cols[:, None] * levels.count + np.arange(levels.count, dtype=np.int32)).ravel()
            return Block(parents.rows, parents.indptr * levels.count, states).to_vectors(shifts.ravel())

        effects = map_with_referenced_rows(item_vectors, compute_effects, candidates, item_vectors)
        return cls(task=task, effects=effects.cache())

    def user_side(self, users: UserBatch) -> Blocks[Block]:
        return users.histories.map(_get_levels(self.task).encode_states)

    def item_side(self) -> Blocks[Block]:
        if self.objective == "ranking":
            return self.effects
        correlation = self.settings.correlation
        item_means = self.data.stats.item_biases + self.data.stats.mean
        return self.effects.map(
            lambda block: block.to_vectors(block.entry_values["value"] / correlation, offset=item_means[block.rows])
        )

    def get_centering(self) -> None:
        return None

    def scorer(self) -> Scorer:
        if self.objective == "ranking":
            return SparseScorer(min_score=0)
        return SparseScorer(LEFT_WEIGHTS, damping=1 / self.settings.correlation - 1, scale=self.score_bounds)

    @cached
    def get_column_labels(self) -> Index:
        return Index(self.data.items.take_ids(np.arange(len(self.data.items)).repeat(_get_levels(self.task).count)))


def _get_levels(task: FitContext[NetworkSettings]) -> RatingLevels:
    return RatingLevels.from_dataset(task.data, task.data.feedback.kind == "ratings" or task.objective == "rating")


def _compute_shifts(counts: Array, level_values: Array, smoothing: float, condition_on_rated: bool) -> Array:
    """Return the shift of the item's expected value by each parent level, from parent × item `counts`."""
    if condition_on_rated:
        counts = counts[:, :, :-1]
    else:
        level_values = np.append(level_values, 0)
    item_counts = counts.sum(1, keepdims=True)
    prior = item_counts / np.maximum(item_counts.sum(2, keepdims=True), 1)
    smoothed_counts = counts[:, :-1] + smoothing * prior
    return (smoothed_counts / np.maximum(smoothed_counts.sum(2, keepdims=True), 1e-9) - prior) @ level_values
