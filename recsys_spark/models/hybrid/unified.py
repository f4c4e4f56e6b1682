"""A hybrid latent factor model, in which an item's summary includes learned vectors of its terms.

    summary(i) = z(i) + k / (raters + k) · Σ x(i,t)·T(t)

T is the ridge regression of the rated items' summaries on their text, so terms alone represent a cold-start item.
Their weight decreases as the item gains ratings.
"""

from __future__ import annotations

from dataclasses import field, replace
from typing import Any

import numpy as np
from typing_extensions import Self

from recsys_spark.dataset.users import UserBatch
from recsys_spark.engine.blocks import Blocks
from recsys_spark.kernels.block import Array
from recsys_spark.models.base import FitContext
from recsys_spark.models.collaborative.factorized import FactorizedSettings, FactorizedSimilarity
from recsys_spark.optimization.ridge import multiply_blocks, solve_ridge
from recsys_spark.settings import PositiveFloat, PositiveInt, define_setting


class UnifiedSettings(FactorizedSettings):
    term_penalty: PositiveFloat = define_setting(1.0, "The L2 regularization of the term vectors.")
    text_worth: PositiveFloat = define_setting(
        1.0, "k: the number of raters at which an item's text has half its weight."
    )
    input_terms: PositiveInt = define_setting(100_000, "The number of most frequent terms that have a vector.")

    ranges = FactorizedSettings.ranges | {"term_penalty": (0.3, 30.0)}


class Unified(FactorizedSimilarity):
    """Hybrid latent factor model of interactions and item text, which also scores cold-start items."""

    name = "unified"
    Settings = UnifiedSettings
    item_feature_kinds = ("text",)

    task: FitContext[UnifiedSettings]
    term_indices: Array = field(default_factory=lambda: np.empty(0))  # the terms that have a vector
    term_vectors: Array = field(default_factory=lambda: np.empty(0))

    @classmethod
    def fit(cls, task: FitContext[Any]) -> Self:
        data = task.data
        term_indices = task.data.text.select_frequent_terms(task.settings.input_terms)
        factor_model = super().fit(task)
        summaries = np.hstack(list(factor_model.compute_collaborative_vectors().values()))
        is_rated = data.stats.item_counts > 0
        term_vectors = solve_ridge(
            data.text.compute_unit_vectors(term_indices),
            len(term_indices),
            summaries,
            is_rated,
            task.settings.term_penalty,
        )
        return replace(factor_model, term_indices=term_indices, term_vectors=term_vectors)

    def find_users_with_evidence(self, users: UserBatch) -> Blocks[Array]:
        """Mark the `users` with any history, since text connects items without common users."""
        return users.histories.map(lambda block: block.lengths > 0)

    def compute_item_vectors(self) -> dict[str, Array]:
        vectors = self.compute_collaborative_vectors()
        half_weight_count = self.task.settings.text_worth
        text_weights = (half_weight_count / (self.data.stats.item_counts + half_weight_count)).astype(np.float32)[
            :, None
        ]
        text_vectors = multiply_blocks(
            self.data.text.compute_unit_vectors(self.term_indices), self.term_vectors, len(text_weights)
        )
        text_parts = np.hsplit(text_weights * text_vectors, len(vectors))
        return {
            name: vectors[name] + (np.maximum(text_part, 0) if name == "divisor" else text_part)
            for name, text_part in zip(vectors, text_parts, strict=True)
        }
