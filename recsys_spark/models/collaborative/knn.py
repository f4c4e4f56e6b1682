"""Neighborhood-based collaborative filtering (k-nearest neighbors), over users or items.

    ranking score   Σ s·w
    mean            the mean of r
    weighted        Σ s·r / Σ|s|
    centered        r̄ + Σ s·(r − the neighbor's r̄) / Σ|s|
    baseline        b(u,i) + Σ s·e / (Σ|s| + damping)

The sums run over u's neighbors who rated i, or over i's neighbors that u rated.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import cache, partial
from typing import ClassVar, Literal, cast

import numpy as np
from typing_extensions import Self

from recsys_spark.caching import cached
from recsys_spark.dataset.centering import Center, Centering
from recsys_spark.dataset.targets import to_weight_vectors
from recsys_spark.dataset.users import UserBatch
from recsys_spark.dataset.visits import apply_position_decay
from recsys_spark.engine.blocks import Blocks
from recsys_spark.engine.memory import MemoryEngine
from recsys_spark.kernels.block import Block
from recsys_spark.kernels.mask import Mask
from recsys_spark.kernels.scorers import Scorer, SparseScorer
from recsys_spark.kernels.sparse import LEFT_WEIGHTS, RIGHT_WEIGHTS
from recsys_spark.models.algorithm import Algorithm, ProfileAlgorithm
from recsys_spark.models.base import FitContext
from recsys_spark.models.collaborative.search import NeighborSearch
from recsys_spark.models.collaborative.similarity import SimilaritySettings
from recsys_spark.settings import (
    DEFAULT_ROW_BYTES,
    MAX_LIST_LENGTH,
    NonNegativeFloat,
    PositiveInt,
    Side,
    define_setting,
)


class KNNSettings(SimilaritySettings):
    aggregation: Literal["mean", "weighted", "centered", "baseline"] = define_setting(
        "baseline", "How the neighbors' ratings are aggregated into a prediction."
    )
    damping: NonNegativeFloat = define_setting(
        0.3, "Added to Σ|s| in the `baseline` aggregation, which shrinks predictions with little evidence."
    )

    ranges = {"neighbors": (10, 500), "shrinkage": (0.5, 500.0), "damping": (0.01, 3.0)}
    shares_model_across_objectives = True
    side: ClassVar[Side] = "users"

    def estimate_row_bytes(self, side: Side) -> int:
        neighbors = MAX_LIST_LENGTH if self.neighbors == "all" else self.neighbors
        return max(DEFAULT_ROW_BYTES, 8 * neighbors) if side == self.side else DEFAULT_ROW_BYTES


RATING_DEFAULTS = {"similarity": "residual", "neighbors": 200, "shrinkage": 100.0, "min_overlap": 2}


class UserKNNSettings(KNNSettings):
    fade: NonNegativeFloat = define_setting(
        0.0,
        "Position decay: with timestamps, a user's event k steps before the last has the weight (1 + k)^−fade in the "
        "exact search for their neighbors by `full-cosine`.",
    )

    min_neighbor_items: PositiveInt = define_setting(
        1, "The minimum history length of a neighbor in the exact search. A neighbor with one item adds no other."
    )

    by_objective = {"rating": RATING_DEFAULTS}


class ItemKNNSettings(KNNSettings):
    neighbors_of: Literal["offered", "history", "auto"] = define_setting(
        "offered",
        "Whose neighbors are used: those of the scored item (`offered`), or those of the items in the history.",
    )

    by_objective = {"rating": RATING_DEFAULTS, "ranking": {"neighbors": 100, "shrinkage": 20.0}}
    side = "items"

    def list_alternatives(self, user_count: int, item_count: int) -> list[Self]:
        return [
            alternative
            for partial_settings in super().list_alternatives(user_count, item_count)
            for alternative in partial_settings.expand_auto("neighbors_of", ("offered", "history"))
        ]


class KNN(Algorithm[KNNSettings]):
    """Base class of kNN models. One side holds the neighbor similarities, and the other the ratings that they
    weight.
    """

    @cached
    def get_search(self, side: Side) -> NeighborSearch:
        return NeighborSearch(self.data, self.settings, side)

    def find_similar(self, side: Side, k: int, masks: Blocks[Mask]) -> Blocks[Block]:
        return self.get_search(side).search_top_k(k, masks)

    def get_centering(self) -> Centering | None:
        centers: dict[str, Center] = {"centered": self.settings.side, "baseline": "baseline"}
        return (
            Centering.from_dataset(self.data, centers.get(self.settings.aggregation, "nothing"))
            if self.task.predicts_ratings
            else None
        )

    def scorer(self) -> Scorer:
        if not self.task.predicts_ratings:
            return SparseScorer(min_score=0)
        damping = self.settings.damping if self.settings.aggregation == "baseline" else 0.0
        return SparseScorer(
            LEFT_WEIGHTS if self.settings.side == "users" else RIGHT_WEIGHTS, damping=damping, scale=self.score_bounds
        )

    def build_rating_vectors(self, histories: Blocks[Block]) -> Blocks[Block]:
        return histories.map(self.get_centering() or to_weight_vectors)

    def build_neighbor_weights(self, neighbors: Blocks[Block]) -> Blocks[Block]:
        if self.task.predicts_ratings and self.settings.aggregation == "mean":
            return neighbors.map(lambda block: block.to_vectors(np.ones(len(block.cols))))
        return neighbors


class UserKNN(KNN, ProfileAlgorithm[KNNSettings]):
    """User-based k-nearest-neighbor collaborative filtering."""

    name = "user-knn"
    Settings: ClassVar[type[KNNSettings]] = UserKNNSettings
    reason_kind = "user"

    def compute_profiles(self, users: UserBatch) -> Blocks[Block]:
        feedback = self.data.feedback
        settings = cast(UserKNNSettings, self.settings)
        queries = users.histories
        if settings.fade and feedback.has_timestamps and settings.similarity == "full-cosine":
            decayed = users.get_events().map(partial(apply_position_decay, feedback, settings.fade))
            queries = decayed.map(lambda block: block.with_entry_values(weight=block.entry_values["value"]))
        neighbors = self.get_search("users").find_user_neighbors(users, queries, settings.min_neighbor_items)
        return neighbors.map(Block.sort_columns).cache()

    def user_side(self, users: UserBatch) -> Blocks[Block]:
        return self.build_neighbor_weights(self.get_profiles(users))

    def item_side(self) -> Blocks[Block]:
        return self.data.to_side("items", self.build_rating_vectors(self.data.sample_long_histories()))

    def get_item_side(self, left: Blocks[Block]) -> Blocks[Block]:
        """Return the item side. For a small batch of users, shuffle only their neighbors' histories."""
        data = self.data
        neighbor_count = self.settings.neighbors
        if (
            isinstance(data.engine, MemoryEngine)
            or neighbor_count == "all"
            or left.layout.row_count * neighbor_count > len(data.users)
        ):
            return super().get_item_side(left)
        neighbor_histories = data.sample_long_histories().keep_rows(np.unique(left.cache().collect().cols))
        return self.add_item_offsets(data.to_side("items", self.build_rating_vectors(neighbor_histories)))


class ItemKNN(KNN):
    """Item-based k-nearest-neighbor collaborative filtering."""

    name = "item-knn"
    Settings = ItemKNNSettings

    task: FitContext[ItemKNNSettings]
    neighbors: Blocks[Block]

    @classmethod
    def fit_alternatives(cls, task: FitContext[ItemKNNSettings], alternatives: Sequence[ItemKNNSettings]) -> list[Self]:
        """Fit each of `alternatives`. Those that differ only in `neighbors_of` share one search."""
        fit_from_json = cache(
            lambda settings_json: cls.fit(replace(task, settings=ItemKNNSettings.model_validate_json(settings_json)))
        )
        return [
            fit_from_json(settings.model_dump_json(exclude={"neighbors_of"})).with_task(settings=settings)
            for settings in alternatives
        ]

    @classmethod
    def fit(cls, task: FitContext[ItemKNNSettings]) -> Self:
        return cls(
            task=task,
            neighbors=NeighborSearch(task.data, task.settings, "items")
            .find_all_neighbors()
            .map(Block.sort_columns)
            .cache(),
        )

    def user_side(self, users: UserBatch) -> Blocks[Block]:
        return self.build_rating_vectors(users.histories)

    def item_side(self) -> Blocks[Block]:
        uses_history_neighbors = self.task.settings.neighbors_of == "history"
        return self.build_neighbor_weights(
            self.neighbors.transpose_to(self.data.get_layout("items")) if uses_history_neighbors else self.neighbors
        )
