"""The data that all fits share. It is immutable: a split or an extended catalog is a new dataset."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import partial

import numpy as np

from recsys_spark.caching import Cacheable, cached
from recsys_spark.dataset.attributes import Attributes
from recsys_spark.dataset.corpus import TextCorpus
from recsys_spark.dataset.feedback.aggregation import reconstruct_events
from recsys_spark.dataset.feedback.schema import Feedback
from recsys_spark.dataset.ids import Index
from recsys_spark.dataset.input_format import InputFormat
from recsys_spark.dataset.items import ItemFeatures
from recsys_spark.dataset.partitioning import Partitioning
from recsys_spark.dataset.statistics import Statistics, pad_with_zeros
from recsys_spark.engine.blocks import Blocks, Engine
from recsys_spark.engine.layout import Layout
from recsys_spark.errors import SettingError, format_flag
from recsys_spark.kernels.block import Array, Block
from recsys_spark.kernels.hashing import RandomStream, hash_uniform_per_entry
from recsys_spark.settings import Objective, Settings, Side

# With longest_history=auto, the limit is the larger of a constant and a multiple of the mean history length.
MIN_AUTO_HISTORY_LIMIT = 2500
AUTO_HISTORY_LIMIT_FACTOR = 20


@dataclass(frozen=True, eq=False)
class Dataset(Cacheable):
    """Interactions and item features. Events and histories are users × items; `feedback` documents their values.

    The driver holds the ids, and a few statistics for each user and item.
    """

    settings: Settings
    partitioning: Partitioning
    users: Index
    items: Index
    feedback: Feedback
    events: Blocks[Block] | None  # each user's events in order, or None if they hold no more than `histories`
    histories: Blocks[Block]  # the events, aggregated into one entry for each user-item pair
    stats: Statistics
    item_features: ItemFeatures
    user_entry_counts: Array  # the entries of each user, from which the user layout was computed
    item_entry_counts: Array  # the interactions plus the terms of each item
    user_attributes: Attributes | None = None
    input_format: InputFormat = field(default_factory=InputFormat)
    guest_events: Blocks[Block] | None = None  # for training only; each guest event is a separate history
    split_depth: int = 0  # the number of splits that this dataset results from
    serving_time: float | None = None  # the reference time, where recent events have advanced it since training

    @property
    def engine(self) -> Engine:
        return self.partitioning.engine

    @property
    def pair_count(self) -> int:
        return self.stats.pair_count

    @property
    def has_durations(self) -> bool:
        """Whether the age of an event is known in days. It is not if order numbers stand in for timestamps."""
        return self.feedback.has_timestamps and self.input_format.time_format.has_durations

    @property
    def has_text(self) -> bool:
        return self.item_features.corpus is not None

    @property
    def has_content(self) -> bool:
        """Whether there is item text or there are item vectors, with which cold-start items can be scored."""
        return self.has_text or self.item_features.vectors is not None

    @property
    def mean_history_length(self) -> float:
        """The mean pair count of the users who have a history."""
        return self.pair_count / max(int(np.count_nonzero(self.stats.user_counts)), 1)

    @property
    def text(self) -> TextCorpus:
        """The corpus of item text. Raises `SettingError` if there is none."""
        if self.item_features.corpus is None:
            raise SettingError(
                f"This model needs item text. Pass {format_flag('items')} with a text column, or name one with "
                "text_columns.",
                "items",
            )
        return self.item_features.corpus

    @property
    def objectives(self) -> list[Objective]:
        """The requested objectives that the feedback supports. Without ratings, only ranking is supported."""
        return [
            objective for objective in self.settings.objectives if self.feedback.has_ratings or objective == "ranking"
        ]

    @property
    def max_history_length(self) -> float:
        """The setting `longest_history` as a number."""
        limit = self.settings.longest_history
        if limit == "auto":
            return max(MIN_AUTO_HISTORY_LIMIT, AUTO_HISTORY_LIMIT_FACTOR * self.mean_history_length)
        return np.inf if limit == "all" else limit

    def sample_long_histories(self) -> Blocks[Block]:
        """Return the histories, with a seeded sample of each that exceeds `max_history_length`.

        The number of item pairs in a history is quadratic in its length.
        """
        max_length = self.max_history_length
        seed = self.settings.seed
        if self.stats.user_counts.max() <= max_length:
            return self.histories

        def sample_entries(histories: Block) -> Block:
            draws = hash_uniform_per_entry(seed, histories, RandomStream.LONG_HISTORY_SAMPLE)
            return histories.filter_entries(draws * histories.repeat_per_entry(histories.lengths) < max_length)

        return self.histories.map(sample_entries)

    def get_events(self) -> Blocks[Block]:
        """Return the stored events, or else events that are reconstructed from the histories."""
        return self.events or self.histories.map(partial(reconstruct_events, self.feedback))

    def get_index(self, side: Side) -> Index:
        """Return the id index of `side`."""
        return self.users if side == "users" else self.items

    @cached
    def get_layout(self, side: Side) -> Layout:
        """Return the layout of blocks whose rows are `side`."""
        if side == "users":
            return self.histories.layout
        return self.partitioning.create_layout(self.item_entry_counts, "items")

    def to_side(self, side: Side, blocks: Blocks[Block]) -> Blocks[Block]:
        """Return the users × items `blocks`, transposed if `side` is "items"."""
        return blocks if side == "users" else blocks.transpose_to(self.get_layout("items"))

    def pad_items(self, item_values: Array) -> Array:
        """Return `item_values` with zeros for the items that were added after training."""
        return pad_with_zeros(item_values, len(self.items))

    def pad_item_blocks(self, item_blocks: Blocks[Block]) -> Blocks[Block]:
        """Return `item_blocks` with empty rows for the items that were added after training."""
        layout = self.get_layout("items")
        if item_blocks.layout == layout:
            return item_blocks
        return item_blocks.gather_rows(np.arange(len(self.items)), layout)

    def scatter_items(self, **row_values: Array) -> Blocks[Block]:
        """Return item blocks that hold `row_values`, which are arrays with one row for each item."""
        padded = {name: self.pad_items(values).astype(np.float32, copy=False) for name, values in row_values.items()}
        return self.engine.scatter_block(Block.of_rows(np.arange(len(self.items)), **padded), self.get_layout("items"))
