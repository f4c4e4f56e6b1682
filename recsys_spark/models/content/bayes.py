"""A multinomial naive Bayes classifier for each user, of liked against disliked items by their terms.

With c(t) a class's counts, N their sum and g(t) the catalog's share of the term, P(t | class) = (c + α·g) / (N + α).
A class without items is the catalog. Against the catalog, ln P is ln(1 + c / (α·g)) − ln(1 + N / α), so a profile
holds only the user's own terms, and one constant for each unit of an item's length. Counts are damped by a
logarithm, and each item's are scaled to length 1.
"""

import numpy as np
from typing_extensions import Self

from recsys_spark.caching import cached
from recsys_spark.dataset.corpus import TextCorpus
from recsys_spark.engine.blocks import Blocks
from recsys_spark.kernels.block import Array, Block
from recsys_spark.kernels.profiles import sum_weighted_vectors
from recsys_spark.models.base import FitContext
from recsys_spark.models.content.base import ContentModel, ContentSettings, ProfileBuilder
from recsys_spark.models.content.dislikes import find_disliked_entries
from recsys_spark.settings import PositiveFloat, define_setting

DISLIKE_WEIGHT = 0.25  # users rate few disliked items, and mostly in categories that they like


class BayesSettings(ContentSettings):
    smoothing: PositiveFloat = define_setting(
        100.0, "The weight of the prior: the number of average catalog items added to each class."
    )

    ranges = {"smoothing": (5.0, 5000.0)}


class NaiveBayes(ContentModel[BayesSettings]):
    """Content-based naive Bayes classifier for each user, on the terms of liked and disliked items."""

    name = "naive-bayes"
    Settings = BayesSettings

    mean_item_vector: Array  # the average item's vector

    @classmethod
    def fit(cls, task: FitContext[BayesSettings]) -> Self:
        text = task.data.text
        width = len(task.data.text.terms) + 1
        totals = _build_item_vectors(text).reduce(lambda block: block.sum_by_column(width, block.entry_values["value"]))
        return cls(task=task, mean_item_vector=totals / text.document_count).calibrate_gain()

    @property
    def uses_negative_feedback(self) -> bool:
        return super().uses_negative_feedback or self.data.feedback.has_ratings

    def compute_item_vectors(self) -> Blocks[Block]:
        return _build_item_vectors(self.data.text)

    @cached
    def make_profile_builder(self) -> ProfileBuilder:
        prior = self.settings.smoothing * self.mean_item_vector
        length_column = len(self.mean_item_vector) - 1
        scale = self.data.feedback.scale

        def compute_log_odds(examples: Block, items: Block, sign: int) -> Block:
            counts = sum_weighted_vectors(examples, items)
            signs = np.where(counts.cols == length_column, -sign, sign)
            return counts.to_vectors(signs * np.log1p(counts.entry_values["value"] / prior[counts.cols]))

        def build_profiles(histories: Block, items: Block) -> Block:
            weights = histories.entry_values["weight"]
            is_disliked = find_disliked_entries(histories, scale)
            liked_odds = compute_log_odds(histories.to_vectors(weights).filter_entries(~is_disliked), items, 1)
            disliked_odds = compute_log_odds(
                histories.to_vectors(np.full(len(weights), DISLIKE_WEIGHT)).filter_entries(is_disliked), items, -1
            )
            profiles = Block.merge_entries(histories.rows, [liked_odds, disliked_odds]).sum_duplicates()
            # A common term with small odds moves more scores than a rare one with large odds.
            return profiles.with_entry_values(
                **profiles.entry_values, size=profiles.entry_values["value"] * np.sqrt(prior[profiles.cols])
            )

        return build_profiles


def _build_item_vectors(text: TextCorpus) -> Blocks[Block]:
    """Return log-scaled unit term vectors, with one extra last column that holds the sum of the others."""
    length_column = len(text.terms)

    def build_block_vectors(counts: Block) -> Block:
        terms = counts.to_vectors(1 + np.log(counts.entry_values["count"])).normalize_rows()
        sums = Block(terms.rows, np.arange(len(terms) + 1), np.full(len(terms), length_column, np.int32))
        return Block.merge_entries(
            terms.rows,
            [terms, sums.to_vectors(terms.sum_by_row(terms.entry_values["value"])).filter_entries(terms.lengths > 0)],
        )

    return text.counts.map(build_block_vectors)
