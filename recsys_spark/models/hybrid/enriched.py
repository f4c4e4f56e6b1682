"""A hybrid in which a content-based profile is mixed with the profiles of the user's nearest neighbors.

profile = (1 − borrowing) · the user's profile + borrowing · the neighbors' profile
"""

from __future__ import annotations

import numpy as np

from recsys_spark.dataset.targets import to_weight_vectors
from recsys_spark.dataset.users import UserBatch
from recsys_spark.engine.blocks import Blocks
from recsys_spark.engine.join import map_with_referenced_rows
from recsys_spark.kernels.block import Block, divide_or_zero
from recsys_spark.kernels.profiles import keep_largest_entries, sum_weighted_vectors
from recsys_spark.models.base import FitContext
from recsys_spark.models.collaborative.search import NeighborSearch
from recsys_spark.models.collaborative.similarity import SimilaritySettings
from recsys_spark.models.content.base import ContentSettings
from recsys_spark.models.content.tfidf import TfIdf
from recsys_spark.settings import Fraction, PositiveInt, define_setting


class EnrichedSettings(SimilaritySettings, ContentSettings):
    borrowing: Fraction = define_setting(0.15, "The fraction of a profile's weight that comes from the neighbors.")
    borrowed_items: PositiveInt = define_setting(
        30, "The number of the neighbors' top items that are added to a profile."
    )

    ranges = {"borrowing": (0.05, 0.95), "neighbors": (5, 200)}


class EnrichedTfIdf(TfIdf):
    """Hybrid model: TF-IDF profiles enriched with the items of the user's nearest neighbors."""

    name = "enriched-tfidf"
    Settings = EnrichedSettings

    task: FitContext[EnrichedSettings]

    def get_profile_items(self, users: UserBatch) -> Blocks[Block]:
        """Return the histories mixed with the neighbors'. Profiles are linear in them, so this mixes profiles."""
        borrowing = self.task.settings.borrowing
        borrowed_count = self.task.settings.borrowed_items

        def mix_histories(neighbor_histories: Block, neighbors: Block, histories: Block) -> Block:
            neighbor_vectors = _scale_to_l1_norm(to_weight_vectors(neighbor_histories), 1)
            top_items = keep_largest_entries(sum_weighted_vectors(neighbors, neighbor_vectors), borrowed_count)
            borrowed = _scale_to_l1_norm(top_items, borrowing)
            retained = _scale_to_l1_norm(to_weight_vectors(histories), 1 - borrowing)
            mixed = Block.merge_entries(histories.rows, [retained, borrowed])
            summed = mixed.sum_duplicates(dtype=np.float64)
            return summed.with_entry_values(weight=summed.entry_values["value"])

        search = self.cached_values.get_or_compute(
            "search", lambda: NeighborSearch(self.data, self.task.settings, "users")
        )
        return map_with_referenced_rows(
            self.data.histories, mix_histories, search.find_user_neighbors(users), users.histories
        )


def _scale_to_l1_norm(block: Block, norm: float) -> Block:
    values = block.entry_values["value"]
    return block.to_vectors(norm * divide_or_zero(values, block.repeat_per_entry(block.sum_by_row(abs(values)))))
