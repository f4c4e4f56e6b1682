"""Similarity measures between the interaction vectors of two users or two items."""

from __future__ import annotations

from typing import Literal

import numpy as np
from typing_extensions import Self

from recsys_spark.caching import cached
from recsys_spark.dataset.centering import Center, Centering
from recsys_spark.dataset.dataset import Dataset
from recsys_spark.dataset.feedback.wording import describe_feedback
from recsys_spark.dataset.targets import to_weight_vectors
from recsys_spark.engine.blocks import Blocks
from recsys_spark.errors import SettingError
from recsys_spark.kernels.block import Array, Block
from recsys_spark.kernels.scorers import SparseScorer
from recsys_spark.kernels.sparse import CORRELATION, SUM
from recsys_spark.settings import Exponent, ModelSettings, NonNegativeFloat, PositiveInt, Side, define_setting

Discount = Exponent | Literal["auto"]


class SimilaritySettings(ModelSettings):
    similarity: Literal["cosine", "pearson", "adjusted-cosine", "residual", "full-cosine"] = define_setting(
        "full-cosine", "The similarity measure between two users or two items."
    )
    shrinkage: NonNegativeFloat = define_setting(
        0.0, "A similarity over n co-ratings is multiplied by n / (n + shrinkage)."
    )
    min_overlap: PositiveInt = define_setting(1, "The minimum number of co-ratings of two neighbors.")
    min_similarity: float = define_setting(0.0, "The similarity that a neighbor must exceed.")
    neighbors: PositiveInt | Literal["all"] = define_setting(
        50, "The number of nearest neighbors of each user or item."
    )
    item_discount: Discount = define_setting(
        0.0, "In `full-cosine`, an item with n users has the weight n^−item_discount."
    )
    user_discount: Discount = define_setting(
        0.0, "In `full-cosine`, a user with n items has the weight n^−user_discount."
    )
    search: Literal["auto", "exact", "graph"] = define_setting(
        "auto", "The nearest-neighbor search; `auto` is exact unless that is too slow, and then approximate (`graph`)."
    )

    def list_alternatives(self, user_count: int, item_count: int) -> list[Self]:
        return [
            alternative
            for partial_settings in self.expand_auto("item_discount", (0.0, 0.6))
            for alternative in partial_settings.expand_auto("user_discount", (0.0, 1.0))
        ]


def build_vectors(data: Dataset, settings: SimilaritySettings, side: Side, histories: Blocks[Block]) -> Blocks[Block]:
    """Return the rows of `side`, with the values over which the similarity sums.

    Raise SettingError if `settings.similarity` requires ratings and `data` has none.
    """
    if settings.similarity == "full-cosine":
        return _build_discounted_vectors(data, settings, side, histories)
    if not data.feedback.has_ratings:
        raise SettingError(
            f"similarity={settings.similarity} compares ratings, and this data has {describe_feedback(data.feedback)} "
            "feedback. "
            "Use similarity=full-cosine.",
            "similarity",
        )
    opposite_side: Side = "items" if side == "users" else "users"
    centers: dict[str, Center] = {
        "cosine": "nothing",
        "pearson": side,
        "adjusted-cosine": opposite_side,
        "residual": "baseline",
    }
    return data.to_side(side, histories.map(Centering.from_dataset(data, centers[settings.similarity])))


def _build_discounted_vectors(
    data: Dataset, settings: SimilaritySettings, side: Side, histories: Blocks[Block]
) -> Blocks[Block]:
    """Return vectors that carry the square root of each discount. The row's follows normalization."""
    item_discount = float(settings.item_discount)
    user_discount = float(settings.user_discount)
    row_discount, column_discount = (
        (user_discount, item_discount) if side == "users" else (item_discount, user_discount)
    )
    column_factors = _compute_column_factors(data, side, column_discount) if column_discount else None
    row_exponent = row_discount / 2

    def discount_vectors(block: Block) -> Block:
        if column_factors is not None:
            block = block.to_vectors(block.entry_values["value"] * column_factors[block.cols])
        return block.normalize_rows().discount_by_length(row_exponent)

    return data.to_side(side, histories.map(to_weight_vectors)).map(discount_vectors)


@cached
def _compute_column_factors(data: Dataset, side: Side, discount: float) -> Array:
    column_counts = data.stats.item_counts if side == "users" else data.stats.user_counts
    return (np.maximum(column_counts, 1) ** (-discount / 2)).astype(np.float32)


def create_scorer(settings: SimilaritySettings) -> SparseScorer:
    kind = SUM if settings.similarity == "full-cosine" else CORRELATION
    return SparseScorer(kind, settings.shrinkage, min_overlap=settings.min_overlap, min_score=settings.min_similarity)
