"""The search for related items, whose score is a sum of dot products."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from recsys_spark.dataset.dataset import Dataset
from recsys_spark.engine.blocks import Blocks
from recsys_spark.engine.join import BlockJoin
from recsys_spark.kernels.block import Block
from recsys_spark.kernels.mask import Mask
from recsys_spark.kernels.scorers import SparseScorer
from recsys_spark.kernels.top_k import select_top_k
from recsys_spark.settings import DEFAULT_LIST_LENGTH


class Signal(NamedTuple):
    """One term of a score: the dot product of the query item's row of `left` and the neighbor's row of `right`."""

    left: Blocks[Block]
    right: Blocks[Block]
    width: int

    @classmethod
    def from_driver_blocks(cls, data: Dataset, left: Block, right: Block) -> Signal:
        layout = data.get_layout("items")
        sides = (data.engine.scatter_block(side, layout) for side in (left, right))
        return cls(next(sides), next(sides), max(left.width, right.width))


def join_signals(signals: Sequence[Signal]) -> BlockJoin:
    """Return the join whose score is the sum of `signals`, where that is positive."""
    widths = [signal.width for signal in signals]

    def concatenate_sides(sides: list[Blocks[Block]]) -> Blocks[Block]:
        return sides[0].map(lambda *blocks: Block.concatenate_columns(blocks, widths), *sides[1:]).cache()

    left = concatenate_sides([signal.left for signal in signals])
    return BlockJoin(left, concatenate_sides([signal.right for signal in signals]), SparseScorer(min_score=0))


@dataclass(frozen=True)
class RelationSearch:
    """Finds the neighbors with the highest sum of the scores of `joins`. Each join supplies candidates."""

    joins: Sequence[BlockJoin]

    @property
    def stable_length(self) -> int | None:
        """As `FittedModel.stable_length`."""
        return DEFAULT_LIST_LENGTH if len(self.joins) > 1 else None

    def search_top_k(self, k: int, masks: Blocks[Mask]) -> Blocks[Block]:
        """Return the `k` best neighbors that `masks` allow, for each row of `masks`."""
        lists = [join.search_top_k(k, masks) for join in self.joins]
        if len(lists) == 1:
            return lists[0]
        pairs = masks.map(lambda _, *blocks: Block.union_entries(blocks), *lists).cache()

        def score_pairs(join: BlockJoin) -> Blocks[Block]:
            queries = join.left.map(lambda left, block: left.reindex_rows(block.rows), pairs)
            return replace(join, left=queries).score_pairs(pairs)

        def select_best(mask: Mask, *scored: Block) -> Block:
            scores = np.nansum([block.entry_values["value"] for block in scored], axis=0)
            return select_top_k(scored[0].to_vectors(scores).filter_entries(scores > 0), k, mask)

        return masks.map(select_best, *map(score_pairs, self.joins))
