"""The block nested-loop join: each task holds one left block and iterates over all right blocks."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

import numpy as np

from recsys_spark.engine.blocks import Blocks
from recsys_spark.kernels.block import Array, Block
from recsys_spark.kernels.mask import Mask
from recsys_spark.kernels.scorers import Scorer, SparseScorer
from recsys_spark.kernels.top_k import build_ranked_lists, create_buffers, select_top_k

T = TypeVar("T")
ALLOW_ALL = np.empty(0, bool)


@dataclass(frozen=True)
class BlockJoin:
    """Two matrices, and the `scorer` that scores a row of `left` against a row of `right`."""

    left: Blocks[Block]
    right: Blocks[Block]
    scorer: Scorer

    def search_top_k(self, k: int, masks: Blocks[Mask]) -> Blocks[Block]:
        """Return, for each left row in `masks`, the top `k` right rows that its mask allows, by descending score."""
        scorer = self.scorer  # The closure must not capture `self`.
        k = min(k, self.right.layout.row_count)

        def search_block(right_blocks: Iterator[Block], left: Block, mask: Mask) -> Block:
            left = left.reindex_rows(mask.excluded.rows)
            if mask.candidates is not None:
                return select_top_k(score_block_pairs(scorer, right_blocks, left, mask.candidates), k, mask)
            buffers = create_buffers(len(left), k)
            for right in right_blocks:
                scorer.scan_top_k(left, mask.filter_allowed_rows(right), mask.arrays, buffers)
            return build_ranked_lists(buffers, left.rows)

        return self.left.cross_join(self.right, search_block, masks)

    def score_pairs(self, pairs: Blocks[Block]) -> Blocks[Block]:
        """Return `pairs` with the score of each entry as its "value", or NaN where the scorer has no evidence."""
        return self.left.cross_join(self.right, partial(score_block_pairs, self.scorer), pairs)


def search_symmetric_top_k(
    blocks: Blocks[Block], scorer: SparseScorer, k: int, allowed: Array = ALLOW_ALL
) -> Blocks[Block]:
    """Return the top `k` other rows for each row of `blocks`. `scorer` must be symmetric: each pair is scored once.

    That halves the computation, but every task sends up to `k` candidates to every row. Unless it is empty,
    `allowed` marks the rows that may be listed.
    """

    def search_block(right_blocks: Iterator[Block], left: Block) -> list[Block]:
        buffers = create_buffers(len(left), k)
        mask_arrays = Mask(Block.of_rows(left.rows), allowed=allowed).with_excluded_columns(left.rows).arrays
        right_candidates = [
            candidates
            for right in right_blocks
            for candidates in scorer.scan_symmetric(left, right, mask_arrays, buffers)
        ]
        return [Block.stack_rows(right_candidates), build_ranked_lists(buffers, left.rows)]

    return blocks.cross_join(blocks, search_block).shuffle_rows(
        list, blocks.layout, lambda rows, fragments: select_top_k(Block.merge_entries(rows, fragments), k)
    )


def map_with_referenced_rows(
    right: Blocks[Block], function: Callable[..., T], left: Blocks[Block], *others: Blocks[Any]
) -> Blocks[T]:
    """Return `function(referenced_rows, block, *other_blocks)` for each block of `left`.

    `referenced_rows` is a block with the rows of `right` whose indices occur as columns in `block`.
    """

    def process_block(right_blocks: Iterator[Block], block: Block, *other_blocks: Any) -> T:
        columns = np.flatnonzero(np.bincount(block.cols)) if len(block) > 1 else np.unique(block.cols)
        referenced_rows = Block.stack_rows([right_block.filter_rows(columns) for right_block in right_blocks])
        return function(referenced_rows, block, *other_blocks)

    return left.cross_join(right, process_block, *others)


def score_block_pairs(scorer: Scorer, right_blocks: Iterable[Block], left: Block, pairs: Block) -> Block:
    """Return `pairs` with the score of each (`left` row, right row) entry as its "value", or NaN if it has none."""
    scores = np.full(len(pairs.cols), np.nan, np.float32)
    for right in right_blocks:
        scorer.score_pairs(left, right, pairs, scores)
    return pairs.with_entry_values(**pairs.entry_values | {"value": scores})
