import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from recsys_spark.kernels.block import Block
from tests.helpers import generate_sparse_matrix, to_block, to_matrix

matrices = st.builds(generate_sparse_matrix, st.integers(0, 99), st.integers(1, 12), st.just(7), st.floats(0, 1))


@given(matrices)
def test_transposing_equals_the_dense_transpose(matrix):
    assert_allclose(to_matrix(to_block(matrix).transpose_entries(7), len(matrix)), matrix.T, rtol=1e-6)


@given(matrices)
def test_sums_equal_the_dense_sums(matrix):
    block = to_block(matrix)
    assert_allclose(block.sum_by_row(block.entry_values["value"]), np.nansum(matrix, 1), atol=1e-5)
    assert_allclose(block.sum_by_column(7, block.entry_values["value"]), np.nansum(matrix, 0), atol=1e-5)


@given(matrices, st.integers(20, 400))
def test_chunks_stack_to_the_original_in_any_order(matrix, size):
    block = to_block(matrix).with_row_values(label=np.arange(len(matrix)))
    stacked = Block.stack_rows(block.split_into_chunks(size)[::-1])
    assert_array_equal(to_matrix(stacked, 7), to_matrix(block, 7))
    assert_array_equal(stacked.row_values["label"], block.rows)


def test_selecting_a_missing_row_gives_an_empty_one():
    block = to_block(np.array([[1.0, 2.0], [3.0, np.nan]])).with_row_values(label=np.array([5, 6]))
    chosen = block.reindex_rows(np.array([1, 4]))
    assert_array_equal(to_matrix(chosen, 2), [[3, np.nan], [np.nan, np.nan]])
    assert chosen.row_values["label"].tolist() == [6, 0]


@given(matrices)
def test_a_union_has_each_entry_once(matrix):
    other = np.roll(matrix, 1, axis=1)
    union = Block.union_entries([to_block(matrix), to_block(other)])
    assert_array_equal([union.entry_row_indices, union.cols], np.nonzero(~np.isnan(matrix) | ~np.isnan(other)))


@given(st.lists(st.sampled_from([0, 1, 30, 900]), min_size=1, max_size=4))
def test_sorting_is_stable_in_short_and_in_long_rows(lengths):
    cols = np.random.default_rng(0).integers(0, 40, sum(lengths), np.int32)
    block = Block(np.arange(len(lengths)), np.cumsum([0, *lengths]), cols, {"entry": np.arange(len(cols))})
    assert_array_equal(block.sort_columns().entry_values["entry"], np.lexsort((cols, block.entry_row_indices)))
