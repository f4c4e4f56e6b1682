"""Winnow (Littlestone, 1988) for each user: multiplicative updates of term weights. See kernels/winnow.py."""

import numpy as np
from typing_extensions import Self

from recsys_spark.caching import cached
from recsys_spark.engine.blocks import Blocks
from recsys_spark.kernels.block import Block
from recsys_spark.kernels.hashing import RandomStream, hash_uniform
from recsys_spark.kernels.scorers import Scorer, SparseScorer
from recsys_spark.kernels.winnow import train_winnow
from recsys_spark.models.base import FitContext
from recsys_spark.models.content.base import ContentModel, ContentSettings, ProfileBuilder
from recsys_spark.models.content.dislikes import find_disliked_entries
from recsys_spark.settings import NonNegativeFloat, PositiveFloat, PositiveInt, define_setting

NEGATIVE_POOL_SIZE = 5000  # the number of catalog items from which negatives are sampled


class WinnowSettings(ContentSettings):
    promotion: PositiveFloat = define_setting(
        0.3, "A misclassification multiplies a weight by 1 + promotion × the term's share of the item."
    )
    margin: NonNegativeFloat = define_setting(1.0, "A score within this margin of zero counts as a misclassification.")
    passes: PositiveInt = define_setting(3, "The number of training epochs over each history.")

    ranges = {"promotion": (0.05, 2.0), "margin": (0.1, 5.0), "passes": (1, 8)}


class Winnow(ContentModel[WinnowSettings]):
    """Content-based Winnow classifier for each user, trained on liked, disliked and sampled negative items."""

    name = "winnow"
    Settings = WinnowSettings

    negative_pool: Blocks[Block]  # the vectors of the items that negatives are drawn from

    @classmethod
    def fit(cls, task: FitContext[WinnowSettings]) -> Self:
        seed = task.data.settings.seed
        sampling_rate = NEGATIVE_POOL_SIZE / task.data.text.document_count
        pool = task.data.text.get_unit_vectors().map(
            lambda block: block.filter_entries(block.repeat_per_entry(hash_uniform(seed, block.rows) < sampling_rate))
        )
        return cls(task=task, negative_pool=pool.cache()).calibrate_gain()

    @property
    def uses_negative_feedback(self) -> bool:
        return super().uses_negative_feedback or self.data.feedback.has_ratings

    def scorer(self) -> Scorer:
        """Return the scorer. Negative ranking scores are dropped, or items like disliked ones would precede the
        fallback.
        """
        return SparseScorer(min_score=0) if self.objective == "ranking" else super().scorer()

    @cached
    def make_profile_builder(self) -> ProfileBuilder:
        pool = self.negative_pool.map(Block.drop_empty_rows).collect()
        seed = self.data.settings.seed
        settings = self.settings
        term_count = len(self.data.text.terms)
        scale = self.data.feedback.scale

        def build_profiles(histories: Block, items: Block) -> Block:
            examples = _build_examples(histories, items, pool, scale, seed)
            vectors = Block.concatenate_rows([pool, items])
            positions = examples.entry_values["position"]
            labels = examples.entry_values["label"].astype(np.float32)
            max_entries = int(np.minimum(examples.sum_by_row(vectors.lengths[positions]), term_count).sum())
            kernel_arguments = (term_count, settings.promotion, settings.margin, settings.passes, max_entries)
            indptr, cols, values = train_winnow(examples.indptr, positions, labels, vectors.to_csr(), *kernel_arguments)
            return Block(histories.rows, indptr, cols, {"value": values})

        return build_profiles


def _build_examples(histories: Block, items: Block, pool: Block, scale: tuple[float, float], seed: int) -> Block:
    """Return each history in a seeded order, with a negative from `pool` after each liked item.

    `position` is a row index into the concatenation of `pool` and `items`.
    """
    # Sampling depends only on the history, so equal histories get equal profiles.
    history_keys = histories.repeat_per_entry(histories.sum_by_row(histories.cols).astype(np.int64))
    labels = np.where(find_disliked_entries(histories, scale), -0.5, histories.entry_values["weight"])
    sort_keys = hash_uniform(seed, history_keys, histories.cols)
    history_examples = histories.with_entry_values(
        position=items.find_rows(histories.cols) + len(pool), label=labels, turn=sort_keys
    )

    sampled_indices = (
        hash_uniform(seed, history_keys, histories.cols, RandomStream.NEGATIVE_SAMPLES) * len(pool)
    ).astype(np.int64)
    is_unseen = ~histories.contains_entries(
        Block(history_examples.rows, history_examples.indptr, np.append(pool.rows, 0)[sampled_indices])
    )
    negatives = history_examples.with_entry_values(
        position=sampled_indices, label=-labels, turn=sort_keys
    ).filter_entries((labels > 0) & is_unseen & (len(pool) > 0))
    examples = Block.merge_entries(history_examples.rows, [history_examples, negatives])
    return examples.sort_entries_by(examples.entry_values["turn"])
