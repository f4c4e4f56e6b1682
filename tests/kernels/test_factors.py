import numpy as np
import pytest
from numpy.testing import assert_allclose

from recsys_spark.engine.memory import MemoryEngine
from recsys_spark.kernels.factors import compute_entry_dots, multiply_dense, multiply_transposed_dense
from recsys_spark.optimization.ridge import multiply_gram
from tests.helpers import generate_sparse_matrix, to_block


@pytest.mark.parametrize("width", [1, 31, 32, 96, 160])
def test_products_equal_dense_numpy(width):
    matrix = generate_sparse_matrix(width, 40, 25, 0.3)
    matrix[3] = np.nan
    block, dense = to_block(matrix), np.nan_to_num(matrix)
    left, right = (np.random.default_rng(0).normal(size=(count, width)).astype(np.float32) for count in matrix.shape)
    values = block.entry_values["value"]
    assert_allclose(multiply_dense(block, values, right), dense @ right, atol=1e-4)
    assert_allclose(multiply_transposed_dense(block, values, left, 25), dense.T @ left, atol=1e-4)
    assert_allclose(compute_entry_dots(block, left, right), (left @ right.T)[~np.isnan(matrix)], atol=1e-4)
    assert_allclose(multiply_gram(MemoryEngine().scatter_block(block), right), dense.T @ dense @ right, atol=1e-3)
