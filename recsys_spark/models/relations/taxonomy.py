"""The categories of the items, in each column that says what kind an item is."""

import numpy as np

from recsys_spark.dataset.dataset import Dataset
from recsys_spark.kernels.block import Array, Block


def list_category_matrices(data: Dataset) -> list[Block]:
    """Return an items × categories block for each column: the main one, for `per_category`, comes first."""
    features = data.item_features
    columns = [features.columns.get_labels(name, "category_column") for name in features.columns.taxonomy]
    if not columns and features.categories:
        columns = [features.categories]
    return [matrix for labels in columns if (matrix := labels.get_item_categories(len(data.items))).width]


def get_finest_matrix(matrices: list[Block]) -> Block:
    return max(matrices, key=lambda matrix: matrix.width)


def keep_popular_items(vectors: Block, popularity: Array, count: int) -> Block:
    """Keep the entries of the `count` most popular items in each column of `vectors`, whose rows are all items."""
    order = np.lexsort((-vectors.repeat_per_entry(popularity), vectors.cols))
    sorted_cols = vectors.cols[order]
    is_kept = np.empty(len(order), bool)
    is_kept[order] = np.arange(len(order)) - sorted_cols.searchsorted(sorted_cols) < count
    return vectors.filter_entries(is_kept)
