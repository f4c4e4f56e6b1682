"""Content-based filtering: a profile is the w-weighted mean of the history's TF-IDF vectors, scored by cosine."""

from recsys_spark.dataset.users import UserBatch
from recsys_spark.engine.blocks import Blocks
from recsys_spark.kernels.block import Block, divide_or_zero
from recsys_spark.kernels.profiles import sum_weighted_vectors
from recsys_spark.models.content.base import ContentModel, ContentSettings, ProfileBuilder


class TfIdf(ContentModel[ContentSettings]):
    """Content-based filtering by the cosine similarity of TF-IDF vectors."""

    name = "tfidf"

    def compute_item_vectors(self) -> Blocks[Block]:
        return self.data.text.get_tfidf_vectors()

    def make_profile_builder(self) -> ProfileBuilder:
        return _compute_mean_profiles

    def user_side(self, users: UserBatch) -> Blocks[Block]:
        return self._normalize_for_ranking(self.get_profiles(users))

    def item_side(self) -> Blocks[Block]:
        return self._normalize_for_ranking(self.get_item_vectors())

    def _normalize_for_ranking(self, side: Blocks[Block]) -> Blocks[Block]:
        return side.map(Block.normalize_rows) if self.objective == "ranking" else side


def _compute_mean_profiles(histories: Block, items: Block) -> Block:
    weights = histories.entry_values["weight"]
    return sum_weighted_vectors(
        histories.to_vectors(divide_or_zero(weights, histories.repeat_per_entry(histories.sum_by_row(abs(weights))))),
        items,
    )
