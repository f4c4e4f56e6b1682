"""User-based collaborative filtering whose similarity includes that of the content-based profiles.

    s = (1 − content_share) · the full cosine of the histories + content_share · the cosine of the profiles

This is one dot product of the concatenated unit vectors. Neighbors therefore need no item in common.
"""

from __future__ import annotations

from typing import Literal

import numpy as np

from recsys_spark.caching import cached
from recsys_spark.dataset.targets import to_weight_vectors
from recsys_spark.engine.blocks import Blocks
from recsys_spark.engine.join import map_with_referenced_rows
from recsys_spark.kernels.block import Array, Block
from recsys_spark.kernels.profiles import CHUNK_BYTES, keep_largest_entries, sum_weighted_vectors
from recsys_spark.models.collaborative.knn import UserKNN, UserKNNSettings
from recsys_spark.models.collaborative.search import NeighborSearch
from recsys_spark.settings import Fraction, PositiveInt, Side, define_setting


class ProfileSettings(UserKNNSettings):
    similarity: Literal["full-cosine"] = define_setting("full-cosine", "The similarity measure between two histories.")
    content_share: Fraction = define_setting(0.3, "The weight of the content-based profiles in the similarity.")
    profile_terms: PositiveInt = define_setting(50, "The number of highest-weighted terms kept in a profile.")

    by_objective = {"rating": {"neighbors": 200, "damping": 1.0}}
    ranges = {"content_share": (0.05, 0.95), "neighbors": (10, 300)}


class ProfileSearch(NeighborSearch):
    settings: ProfileSettings

    def build_vectors(self, histories: Blocks[Block]) -> Blocks[Block]:
        content_share = self.settings.content_share
        max_terms = self.settings.profile_terms
        term_count = len(self.data.text.terms)

        def concatenate_vectors(item_vectors: Block, user_histories: Block) -> Block:
            chunks = [
                keep_largest_entries(sum_weighted_vectors(chunk, item_vectors), max_terms)
                for chunk in to_weight_vectors(user_histories).split_into_chunks(CHUNK_BYTES)
            ]
            profile = Block.stack_rows(chunks).normalize_rows()
            history = to_weight_vectors(user_histories).normalize_rows()
            shifted_history = Block(
                user_histories.rows, user_histories.indptr, user_histories.cols + term_count
            ).to_vectors(history.entry_values["value"] * np.sqrt(1 - content_share))
            return Block.merge_entries(
                user_histories.rows,
                [profile.to_vectors(profile.entry_values["value"] * np.sqrt(content_share)), shifted_history],
            )

        return map_with_referenced_rows(self.data.text.get_unit_vectors(), concatenate_vectors, histories)

    @property
    @cached
    def column_counts(self) -> Array:
        width = len(self.data.text.terms) + len(self.data.items)
        return self.vectors.reduce(lambda block: block.sum_by_column(width))


class ProfileKNN(UserKNN):
    """Hybrid user-based kNN: similarity combines interactions and content-based profiles."""

    name = "profile-knn"
    Settings = ProfileSettings
    item_feature_kinds = ("text",)

    @cached
    def get_search(self, side: Side) -> NeighborSearch:
        return ProfileSearch(self.data, self.settings, side) if side == "users" else super().get_search(side)
