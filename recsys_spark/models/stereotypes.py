"""Latent factors or latent classes ("stereotypes") as human-readable tables."""

import numpy as np
import pyarrow as pa

from recsys_spark.dataset.dataset import Dataset
from recsys_spark.dataset.ids import Index
from recsys_spark.dataset.result_table import ResultTable
from recsys_spark.engine.blocks import Blocks
from recsys_spark.kernels.block import Array, Block
from recsys_spark.kernels.top_k import select_top_k

ITEMS_PER_STEREOTYPE = 20
MEMBERSHIPS_PER_USER = 5


def build_stereotype_tables(data: Dataset, item_factors: Array, user_factors: Blocks[Block]) -> dict[str, ResultTable]:
    """Return the top items of each stereotype and the top memberships of each user.

    `item_factors` is an items × stereotypes matrix, and `user_factors` holds each user's `vector`.
    """
    factor_count = item_factors.shape[1]
    stereotype_index = Index(pa.array(np.arange(factor_count, dtype=np.int32)))
    top_items = data.engine.scatter_block(
        _select_top_weights(np.arange(factor_count), item_factors.T, ITEMS_PER_STEREOTYPE)
    )
    top_memberships = user_factors.map(
        lambda block: _select_top_weights(block.rows, block.row_values["vector"], MEMBERSHIPS_PER_USER)
    )
    return {
        "stereotypes": ResultTable(top_items, stereotype_index, data.items, ("stereotype", "item", "rank", "weight")),
        "memberships": ResultTable(
            top_memberships, data.users, stereotype_index, ("user", "stereotype", "rank", "weight")
        ),
    }


def _select_top_weights(rows: Array, weights: Array, count: int) -> Block:
    top_entries = select_top_k(Block.from_dense(rows.astype(np.int32), weights), count)
    return top_entries.filter_entries(top_entries.entry_values["value"] > 0)
