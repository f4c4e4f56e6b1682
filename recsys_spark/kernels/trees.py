"""Boosted trees as plain arrays.

Each is complete: node k has the children 2k + 1 and 2k + 2, and all leaves are equally deep.
"""

from __future__ import annotations

import base64
import io
from dataclasses import dataclass

import numpy as np

from recsys_spark.kernels.block import Array
from recsys_spark.kernels.jit import compile_kernel

BATCH_SIZE = 64  # their features stay in the nearest cache, and their paths are independent work for the processor


@dataclass(frozen=True, eq=False)
class Forest:
    feature_names: list[str]
    split_features: Array  # trees × inner nodes
    thresholds: Array  # a higher value goes to the right
    values: Array  # trees × nodes: a leaf's score, or the mean of those below an inner node

    @classmethod
    def from_text(cls, text: str) -> Forest:
        arrays = np.load(io.BytesIO(base64.b64decode(text)), allow_pickle=False)
        forest = cls(arrays["names"].tolist(), arrays["features"], arrays["thresholds"], arrays["values"])
        trees, inner_node_count = forest.split_features.shape
        is_complete = inner_node_count & (inner_node_count + 1) == 0 and forest.values.shape == (
            trees,
            2 * inner_node_count + 1,
        )
        if (
            not is_complete
            or forest.thresholds.shape != (trees, inner_node_count)
            or forest.split_features.max() >= len(forest.feature_names)
        ):
            raise ValueError("the arrays do not describe complete binary trees")
        return forest

    def to_text(self) -> str:
        """Return the trees as base64 text, for a config file."""
        content = io.BytesIO()
        np.savez_compressed(
            content,
            names=self.feature_names,
            features=self.split_features,
            thresholds=self.thresholds,
            values=self.values,
        )
        return base64.b64encode(content.getvalue()).decode()

    def predict(self, columns: Array) -> Array:
        """Return the float32 scores [rows] for the float32 `columns` [features, rows]."""
        return _predict_scores(self.split_features, self.thresholds, self.values, columns)

    def compute_contributions(self, columns: Array) -> Array:
        """Return each feature's contribution [features, rows] to the difference of the scores from `base_score`."""
        return _compute_contributions(self.split_features, self.thresholds, self.values, columns)

    @property
    def base_score(self) -> float:
        return float(self.values[:, 0].sum())


@compile_kernel
def _predict_scores(features: Array, thresholds: Array, values: Array, columns: Array) -> Array:
    count, depth = columns.shape[1], int(np.log2(features.shape[1] + 1))
    scores, batch_features = np.zeros(count, np.float32), np.zeros(len(columns) * BATCH_SIZE, np.float32)
    nodes = np.empty(BATCH_SIZE, np.uint32)
    for start in range(0, count, BATCH_SIZE):
        size = min(BATCH_SIZE, count - start)
        for feature in range(len(columns)):
            for row in range(size):
                batch_features[feature * BATCH_SIZE + row] = columns[feature, start + row]
        for tree in range(len(features)):
            nodes[:] = 0
            for _ in range(depth):
                for row in range(size):
                    node = nodes[row]
                    value = batch_features[np.uint32(features[tree, node] * BATCH_SIZE + row)]
                    nodes[row] = 2 * node + 1 + (value > thresholds[tree, node])
            for row in range(size):
                scores[start + row] += values[tree, nodes[row]]
    return scores


@compile_kernel
def _compute_contributions(features: Array, thresholds: Array, values: Array, columns: Array) -> Array:
    shares = np.zeros(columns.shape, np.float32)
    for row in range(columns.shape[1]):
        for tree in range(len(features)):
            node = 0
            while node < features.shape[1]:
                feature = features[tree, node]
                child = 2 * node + 1 + (columns[feature, row] > thresholds[tree, node])
                shares[feature, row] += values[tree, child] - values[tree, node]
                node = child
    return shares
