"""The ranker's training examples: the candidates of the validation set, with their features and targets."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from recsys_spark.engine.blocks import Blocks
from recsys_spark.kernels.block import Array, Block
from recsys_spark.kernels.hashing import RandomStream, hash_uniform
from recsys_spark.models.ensemble.candidates import Candidates
from recsys_spark.models.ensemble.feature_keys import Features
from recsys_spark.models.ensemble.features import FeatureExtractor

NO_HIT_SAMPLING_RATE = 0.2  # Lists without a hit inform calibration, but not the order of items.


@dataclass(frozen=True)
class RankingExamples:
    """Lists of candidates. Each entry has a `target`, and each row the `count` of lists that it represents."""

    lists: Block
    features: Features

    @classmethod
    def from_candidates(
        cls, candidates: Blocks[Candidates], extractor: FeatureExtractor, targets: Block, seed: int
    ) -> RankingExamples:
        """Collect `candidates` on the driver, labeled with the `value` of `targets`, or 0."""

        def label_candidates(candidates: Candidates) -> RankingExamples:
            pairs = candidates.pairs
            labels = targets.reindex_rows(pairs.rows).lookup_values(pairs, "value", 0)
            has_no_hit = (pairs.sum_by_row(labels) == 0) & (extractor.baseline is None)
            counts = np.where(has_no_hit, 1 / NO_HIT_SAMPLING_RATE, 1)
            lists = pairs.with_entry_values(target=labels).with_row_values(count=counts)
            is_sampled = hash_uniform(seed, pairs.rows, RandomStream.LISTS_WITHOUT_HITS) < NO_HIT_SAMPLING_RATE
            return cls(lists, extractor.extract_features(candidates)).filter_lists(~has_no_hit | is_sampled)

        slices = candidates.reduce(lambda block: list(map(label_candidates, block.iter_slices())))
        # `pop` frees each slice's array once it is concatenated.
        features = {
            key: np.concatenate([part.features.pop(key) for part in slices]) for key in list(slices[0].features)
        }
        return cls(Block.concatenate_rows([part.lists for part in slices]), features)

    def filter_lists(self, is_kept: Array) -> RankingExamples:
        if is_kept.all():
            return self
        is_kept_entry = self.lists.repeat_per_entry(is_kept)
        features = {key: values[is_kept_entry] for key, values in self.features.items()}
        return RankingExamples(self.lists.take_rows(np.flatnonzero(is_kept)), features)

    def sample_lists_with_hits(self, max_count: int) -> RankingExamples:
        """Return a sample of about `max_count` of the lists that hold a target."""
        has_hit = self.lists.row_values["count"] == 1
        draws = hash_uniform(0, self.lists.rows, RandomStream.LINEAR_RANKER_LISTS)
        return self.filter_lists(has_hit & (draws * has_hit.sum() < max_count))
