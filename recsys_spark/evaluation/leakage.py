"""Detection of test rows that are training rows, as distinct from repeats of training interactions."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from recsys_spark.dataset.dataset import Dataset
from recsys_spark.dataset.rows import Rows
from recsys_spark.errors import DataError, format_setting
from recsys_spark.kernels.block import Array, Block
from recsys_spark.kernels.hashing import hash_uniform

MAX_EXCESS_OVERLAP = 0.05  # with timestamps: the share of test rows that may match beyond the training duplicate rate
LEAK_TOLERANCE = 0.05  # without timestamps: the relative distance from a complete overlap that still counts as a leak
MIN_EVIDENCE_ROWS = 5  # without timestamps, fewer rows can match by chance


@dataclass(frozen=True)
class Overlap:
    """Row counts, over the users of the training table. Rows match if user, item, event and timestamp are equal."""

    training_rows: int
    duplicate_training_rows: int  # that match another training row
    copied_training_rows: int  # that match a distinct test row
    test_rows: int
    matching_test_rows: int  # that match a training row

    def is_leak(self, has_timestamps: bool) -> bool:
        """Compare the overlap with the training duplicate rate, which is its leave-one-out estimate without a leak."""
        expected_matches = self.test_rows * self.duplicate_training_rows / max(self.training_rows, 1)
        if has_timestamps:
            return self.matching_test_rows - expected_matches > MAX_EXCESS_OVERLAP * self.test_rows
        new_rows = self.test_rows - self.matching_test_rows
        expected_new_rows = self.test_rows - expected_matches
        training_contains_test = (
            expected_new_rows >= MIN_EVIDENCE_ROWS and new_rows <= LEAK_TOLERANCE * expected_new_rows
        )
        test_contains_training = self.copied_training_rows >= max(
            MIN_EVIDENCE_ROWS, (1 - LEAK_TOLERANCE) * self.training_rows
        )
        return training_contains_test or test_contains_training


def check_leakage(data: Dataset, training: Rows, test: Rows) -> None:
    """Raise DataError if `test` contains rows of `training`, the table that `data` was built from."""
    roles: list[str] = [role for role in ("event", "timestamp") if role in training.columns and role in test.columns]
    overlap = _measure_overlap(data, training, test, roles)
    if not overlap.is_leak("timestamp" in roles):
        return
    remedy = "Remove the test rows from the training table."
    if "timestamp" not in roles:
        remedy += (
            " If they are later repeats, give both tables a timestamp column, or use "
            f"{format_setting('allow_test_overlap', True)}."
        )
    raise DataError(
        f"{test.name}: {overlap.matching_test_rows:,} of its {overlap.test_rows:,} rows of known users are training "
        f"rows, with the same ({', '.join(['user', 'item', *roles])}) in {training.name}. A model would score by "
        f"returning its input. {remedy}",
        test.name,
    )


def _measure_overlap(data: Dataset, training: Rows, test: Rows, roles: list[str]) -> Overlap:
    items = data.items.with_ids(test.ids["item"])
    events = sorted({*training.stats.event_types, *test.stats.event_types})
    training_events, test_events = (np.searchsorted(events, rows.stats.event_types) for rows in (training, test))

    def hash_rows(block: Block, event_codes: Array) -> Array:
        keys = [block.entry_row_indices, block.cols]
        if "event" in roles:
            keys.append(event_codes[block.entry_values["event"]])
        if "timestamp" in roles:
            keys.append(block.entry_values["timestamp"].astype(np.float64).view(np.uint64))
        return hash_uniform(0, *keys)

    def count_overlap(training_block: Block, test_block: Block) -> Array:
        training_keys, training_counts = np.unique(hash_rows(training_block, training_events), return_counts=True)
        test_keys, test_counts = np.unique(hash_rows(test_block, test_events), return_counts=True)
        _, in_training, in_test = np.intersect1d(training_keys, test_keys, assume_unique=True, return_indices=True)
        return np.array(
            [
                training_counts.sum(),
                training_counts[training_counts > 1].sum(),
                np.minimum(training_counts[in_training], test_counts[in_test]).sum(),
                test_counts.sum(),
                test_counts[in_test].sum(),
            ]
        )

    training_blocks, test_blocks = (
        rows.pack_blocks(data.engine, data.users, items, data.get_layout("users"), lambda block: block)
        for rows in (training, test)
    )
    return Overlap(*training_blocks.reduce(count_overlap, test_blocks).tolist())
