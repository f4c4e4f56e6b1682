"""Fitting boosted trees with LightGBM, and turning them into plain arrays. Only training imports LightGBM."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

import numpy as np

from recsys_spark.errors import InputError, format_setting
from recsys_spark.kernels.block import Array
from recsys_spark.kernels.trees import Forest

DEPTH = 5
MIN_VALUES_FOR_THREADS = 10_000_000  # On smaller inputs, thread synchronization dominates on a busy machine.
PARAMETERS = {
    "objective": "cross_entropy",
    "learning_rate": 0.08,
    "num_leaves": 16,
    "max_depth": DEPTH,
    "min_data_in_leaf": 200,
    "lambda_l2": 10.0,
    "max_bin": 63,
    "feature_fraction": 0.6,
    "extra_trees": True,  # random thresholds reduce overfitting to single items
    "use_missing": False,
    "deterministic": True,
    "force_col_wise": True,
    "verbosity": -1,
}


def fit_boosted_trees(
    names: list[str],
    columns: Array,
    targets: Array,
    weights: Array,
    start: Array,
    trees: int,
    seed: int,
    increasing: Collection[str] = (),
) -> Forest:
    """Fit `trees` trees that add to the log-odds `start`, for `targets` in [0, 1]. `columns` is [features, rows].

    The prediction is monotonically non-decreasing in the features named in `increasing`.
    """
    try:
        import lightgbm
    except OSError as error:
        raise InputError(
            "LightGBM needs OpenMP: install libgomp1 on Linux or libomp on macOS, or "
            f"{format_setting('ranker', 'linear')}."
        ) from error

    parameters = PARAMETERS | {"seed": seed % 2**31, "num_threads": 1 if columns.size < MIN_VALUES_FOR_THREADS else 0}
    if increasing:
        parameters["monotone_constraints"] = [int(name in increasing) for name in names]
    data = lightgbm.Dataset(columns.T, targets, weight=weights, init_score=start, params=parameters)
    tree_infos = lightgbm.train(parameters, data, trees).dump_model()["tree_info"]
    inner_node_count = 2**DEPTH - 1
    forest = Forest(
        names,
        np.zeros((len(tree_infos), inner_node_count), np.uint32),
        np.full((len(tree_infos), inner_node_count), np.inf, np.float32),
        np.zeros((len(tree_infos), 2 * inner_node_count + 1), np.float32),
    )
    for tree_index, tree in enumerate(tree_infos):
        _copy_subtree(forest, tree_index, 0, tree["tree_structure"])
    return forest


def _copy_subtree(forest: Forest, tree: int, node_index: int, node: dict[str, Any]) -> None:
    """Copy LightGBM's `node` to `node_index` of `tree`. A leaf above the last level is repeated down its left side."""
    forest.values[tree, node_index] = node.get("leaf_value", node.get("internal_value"))
    if node_index >= forest.split_features.shape[1]:
        return
    if "split_feature" in node:
        nearest = np.float32(node["threshold"])
        threshold = nearest if float(nearest) <= node["threshold"] else np.nextafter(nearest, np.float32(-np.inf))
        forest.split_features[tree, node_index], forest.thresholds[tree, node_index] = node["split_feature"], threshold
        _copy_subtree(forest, tree, 2 * node_index + 2, node["right_child"])
    _copy_subtree(forest, tree, 2 * node_index + 1, node.get("left_child", node))
