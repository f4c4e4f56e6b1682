"""Exploration: seeded samples of items at evenly spaced positions of ranked lists."""

from dataclasses import dataclass, replace

import numpy as np

from recsys_spark.kernels.block import Array, Block
from recsys_spark.kernels.hashing import hash_uniform
from recsys_spark.kernels.lists import (
    EXPLORATION,
    FallbackFiller,
    Popularity,
    create_empty_lists,
    label_source,
    list_stage_lengths,
)
from recsys_spark.kernels.mask import Mask
from recsys_spark.kernels.top_k import select_top_k

PROTECTED_LENGTH = 10  # These leading entries of a list are never sampled.
DRAWS_PER_SAMPLE = 3  # A draw can be an item that is seen or already listed.


@dataclass(frozen=True)
class Explorer:
    """Gives `share` of the positions of each list to items that are sampled in proportion to their `popularity`."""

    share: float
    popularity: Popularity
    seed: int

    def insert_samples(self, lists: Block, mask: Mask, keys: Array, n: int) -> Block:
        """Return the first `n` entries of `lists` and the samples together. `keys` seed each row's draws.

        `lists` must be built to at least `n` and `PROTECTED_LENGTH` entries. A sample gets its list's highest score.
        """
        protected = lists.take_first_entries(PROTECTED_LENGTH)
        samples = self._sample_items(replace(mask, excluded=Block.union_entries([mask.excluded, protected])), keys, n)
        max_scores = lists.compute_row_maxima(lists.entry_values["value"])
        samples = label_source(samples.to_vectors(samples.repeat_per_entry(max_scores)), EXPLORATION)

        sample_numbers = samples.indices_in_row
        phases = samples.repeat_per_entry(hash_uniform(self.seed, keys))  # With them, the share holds on average.
        preceding_counts = np.ceil((sample_numbers + 1 - phases) / self.share) - 1 - sample_numbers
        merged = Block.merge_entries(
            lists.rows,
            [
                block.with_entry_values(**block.entry_values, order=order)
                for block, order in ((samples, preceding_counts), (lists, lists.indices_in_row))
            ],
        )
        merged = merged.sort_entries_by(merged.entry_values.pop("order"))
        return FallbackFiller(n, self.popularity).select_entries(Block.of_rows(lists.rows), merged, mask)

    def _sample_items(self, mask: Mask, keys: Array, count: int) -> Block:
        """Return at least `count` distinct items for each row, as far as `mask` permits."""
        samples = create_empty_lists(mask.excluded.rows)
        for length in list_stage_lengths(count, PROTECTED_LENGTH):
            filler = FallbackFiller(length, self.popularity)
            draws = label_source(self._draw_items(mask, keys, DRAWS_PER_SAMPLE * length), EXPLORATION)
            samples = Block.merge_entries(samples.rows, [samples, filler.select_entries(samples, draws, mask)])
            samples = filler.fill_lists(samples, mask)
        return samples

    def _draw_items(self, mask: Mask, keys: Array, count: int) -> Block:
        """Return `count` draws for each row, or all of its candidates in a random order."""
        if (pool := mask.candidates) is not None:
            draws = hash_uniform(self.seed, pool.repeat_per_entry(keys), pool.cols)
            sampling_keys = np.log1p(-draws) / (self.popularity[pool.cols] + 1e-9)
            return select_top_k(pool.to_vectors(sampling_keys), len(self.popularity))
        cumulative_weights = np.cumsum((self.popularity.values + 1e-9) * (mask.allowed if len(mask.allowed) else 1))
        draws = hash_uniform(self.seed, keys[:, None], np.arange(count)).ravel()
        items = np.searchsorted(cumulative_weights, draws * cumulative_weights[-1]).astype(np.int32)
        return Block(mask.excluded.rows, np.arange(len(keys) + 1) * count, items).to_vectors(draws)
