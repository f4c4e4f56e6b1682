import numpy as np
import pytest
from numpy.testing import assert_allclose

from recsys_spark.kernels import dense
from recsys_spark.kernels.block import Block
from recsys_spark.kernels.mask import Mask
from recsys_spark.kernels.top_k import build_ranked_lists, create_buffers
from tests.helpers import generate_sparse_matrix, select_best_columns, to_block


@pytest.mark.parametrize("ratio", [False, True])
def test_dense_scores_equal_numpy(ratio, monkeypatch):
    monkeypatch.setattr(dense, "RIGHT_TILE", 40)
    random = np.random.default_rng(0)
    x, y, d = (random.random((rows, 4)).astype("f4") for rows in (150, 300, 300))
    y *= random.lognormal(0, 1, (300, 1))  # unequal lengths, so that tiles are skipped
    x[3], y[7] = 0, 0
    replaced, offsets = generate_sparse_matrix(1, 150, 300, 0.05), random.random(300)
    expected = np.where(np.isnan(replaced), x @ y.T / (x @ d.T + 0.5 if ratio else 1), replaced) + offsets
    expected[3], expected[:, 7] = np.nan, np.nan

    left = to_block(replaced).with_row_values(vector=x)
    right = Block.of_rows(np.arange(300), vector=y, offset=offsets, **({"divisor": d} if ratio else {}))
    scorer, buffers, listed = dense.DenseScorer(0.5), create_buffers(150, 5), np.empty(150 * 300, "f4")
    scorer.scan_top_k(left, right, Mask.allow_all(left).arrays, buffers)
    scorer.score_pairs(left, right, to_block(np.zeros((150, 300))), listed)
    assert build_ranked_lists(buffers, left.rows).cols.tolist() == [
        col for row in expected for col in select_best_columns(row, 5)
    ]
    assert_allclose(listed.reshape(150, 300), expected, atol=1e-4)
