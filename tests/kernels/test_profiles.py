import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from recsys_spark.kernels.profiles import keep_largest_entries
from tests.helpers import generate_sparse_matrix, select_best_columns, to_block, to_matrix


@given(st.integers(0, 1000), st.integers(1, 12))
def test_the_largest_entries_equal_a_sort_with_ties_and_zeros(seed, count):
    matrix, expected = generate_sparse_matrix(seed, 6, 15, 0.7).round(), np.full((6, 15), np.nan)
    for row, values in enumerate(matrix):
        kept = select_best_columns(np.where(values == 0, np.nan, abs(values)), count)
        expected[row, kept] = values[kept]
    assert_array_equal(to_matrix(keep_largest_entries(to_block(matrix), count), 15), expected)
