"""The base of content-based models: sparse user profiles over terms, and a shared rating predictor.

    r̂ = b(u,i) + gain · (Σ e(u,j)·x(j)) · x(i) / (1 + |history| / 50)

where x is an item's unit vector, and the gain is fitted on a validation set.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any, ClassVar, Literal, TypeVar

import numpy as np
import pyarrow as pa
from typing_extensions import Self

from recsys_spark.caching import cached
from recsys_spark.dataset.ids import Index
from recsys_spark.dataset.result_table import ResultTable
from recsys_spark.dataset.splits import hold_out_random_pairs
from recsys_spark.dataset.targets import Targets
from recsys_spark.dataset.users import UserBatch
from recsys_spark.engine.blocks import Blocks
from recsys_spark.engine.join import BlockJoin, map_with_referenced_rows
from recsys_spark.kernels.block import Array, Block
from recsys_spark.kernels.profiles import CHUNK_BYTES, keep_largest_entries, sum_weighted_vectors
from recsys_spark.kernels.scorers import SparseScorer
from recsys_spark.models.algorithm import ProfileAlgorithm
from recsys_spark.models.base import FitContext, build_cosine_join
from recsys_spark.settings import DEFAULT_ROW_BYTES, MAX_LIST_LENGTH, ModelSettings, PositiveInt, Side, define_setting

HALF_GAIN_HISTORY_LENGTH = 50
DEFAULT_GAIN = 0.5  # used if there are too few ratings to fit the gain

ProfileBuilder = Callable[[Block, Block], Block]  # (histories, item vectors) -> profiles


class ContentSettings(ModelSettings):
    profile_terms: PositiveInt | Literal["all"] = define_setting(
        3000, "The number of highest-weighted terms kept in a profile."
    )

    ranges = {"profile_terms": (100, 10_000)}

    def estimate_row_bytes(self, side: Side) -> int:
        terms = MAX_LIST_LENGTH if self.profile_terms == "all" else self.profile_terms
        return 8 * terms if side == "users" else DEFAULT_ROW_BYTES


S = TypeVar("S", bound=ContentSettings, covariant=True)


class ContentModel(ProfileAlgorithm[S]):
    Settings: ClassVar[type[ModelSettings]] = ContentSettings
    reason_kind = "term"
    item_feature_kinds = ("text",)

    gain: float = DEFAULT_GAIN

    @classmethod
    def fit(cls, task: FitContext[Any]) -> Self:
        return cls(task=task).calibrate_gain()

    def compute_item_vectors(self) -> Blocks[Block]:
        """Return the item vectors from which ranking profiles are built."""
        return self.data.text.get_unit_vectors()

    def get_profile_items(self, users: UserBatch) -> Blocks[Block]:
        """Return the items of the ranking profile of each of `users`, with their `weight`."""
        return users.histories

    def make_profile_builder(self) -> ProfileBuilder:
        """Return the function that builds ranking profiles, before truncation to `profile_terms`."""
        raise NotImplementedError

    def calibrate_gain(self) -> Self:
        """Return a copy with the least-squares `gain` on a validation set. A ranking model is unchanged."""
        if self.objective == "ranking" or (split := hold_out_random_pairs(self.data)) is None:
            return self
        profiles = replace(self, gain=1.0).with_task(data=split.training).get_all_profiles()
        held_out_targets = split.held_out.map(Targets.from_dataset(split.training, "rating"), split.training.histories)
        scores = BlockJoin(profiles, self.data.text.get_unit_vectors(), SparseScorer()).score_pairs(held_out_targets)
        cross_product, sum_of_squares = scores.reduce(_sum_regression_terms, held_out_targets)
        return replace(self, gain=float(max(cross_product, 0) / sum_of_squares) if sum_of_squares else 0.0)

    def compute_profiles(self, users: UserBatch) -> Blocks[Block]:
        predicts_ratings = self.objective == "rating"
        build_profiles = self._make_residual_profile_builder() if predicts_ratings else self.make_profile_builder()
        max_terms = (
            len(self.data.text.terms) + 1 if self.settings.profile_terms == "all" else self.settings.profile_terms
        )

        def compute_block_profiles(item_vectors: Block, histories: Block) -> Block:
            return Block.stack_rows(
                [
                    keep_largest_entries(build_profiles(chunk, item_vectors), max_terms)
                    for chunk in histories.split_into_chunks(CHUNK_BYTES)
                ]
            )

        return map_with_referenced_rows(
            self.get_item_vectors(),
            compute_block_profiles,
            users.histories if predicts_ratings else self.get_profile_items(users),
        ).cache()

    @cached
    def get_item_vectors(self) -> Blocks[Block]:
        return self.data.text.get_unit_vectors() if self.objective == "rating" else self.compute_item_vectors()

    def item_side(self) -> Blocks[Block]:
        return self.get_item_vectors()

    @cached
    def get_column_labels(self) -> Index:
        """Return the terms, followed by the label of the item length column."""
        return Index(pa.concat_arrays([self.data.text.words.ids, pa.array(["(Length)"])]))

    def build_similarity_join(self, side: Side) -> BlockJoin:
        return build_cosine_join(self.data.text.get_tfidf_vectors() if side == "items" else self.get_all_profiles())

    def get_tables(self) -> dict[str, ResultTable]:
        data = self.data
        term_labels = self.get_column_labels()
        return {
            "item_vectors": ResultTable(
                data.text.get_tfidf_vectors(), data.items, term_labels, ("item", "term", "weight")
            ),
            "user_profiles": ResultTable(self.get_all_profiles(), data.users, term_labels, ("user", "term", "weight")),
        }

    def _make_residual_profile_builder(self) -> ProfileBuilder:
        targets = Targets.from_dataset(self.data, "rating")
        gain = self.gain

        def build_profiles(histories: Block, item_vectors: Block) -> Block:
            residuals = targets(histories)
            scale = residuals.repeat_per_entry(gain / (1 + residuals.lengths / HALF_GAIN_HISTORY_LENGTH))
            return sum_weighted_vectors(residuals.to_vectors(residuals.entry_values["value"] * scale), item_vectors)

        return build_profiles


def _sum_regression_terms(scores: Block, held_out_targets: Block) -> Array:
    predictions = np.nan_to_num(scores.entry_values["value"]).astype(float)
    return np.array([predictions @ held_out_targets.entry_values["value"], predictions @ predictions])
