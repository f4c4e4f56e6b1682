import pickle
from functools import reduce

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from recsys_spark.engine.blocks import add_results
from recsys_spark.engine.layout import Layout
from recsys_spark.engine.spark.blocks import SparkEngine
from recsys_spark.engine.sparse_accumulator import pack_arrays, unpack_arrays


@pytest.mark.parametrize("block_count", [1, 3, 10])
def test_sum_of_sparse_rows_equals_the_dense_sum(engine, block_count):
    densities = np.array([0.01, 1, 0, 0.5, 0.6, 0.02, 0.9, 0.1, 0.1, 0.3])
    is_nonzero_row = (np.random.default_rng(0).random((100, 10)) < densities).T
    arrays = np.arange(3000.0).reshape(10, 100, 3) * is_nonzero_row[..., None]
    arrays = arrays[:block_count].astype(np.float32)
    block_indices = engine.generate_blocks(int, Layout.create_rowless(block_count))
    (total,), order = block_indices.reduce(lambda index: ((arrays[index],), [index]))
    assert order == list(range(block_count))
    assert total.dtype == np.float32
    assert_array_equal(total, arrays.sum(0))
    assert_array_equal(block_indices.reduce_unordered(arrays.__getitem__), arrays.sum(0))


def test_run_step_returns_new_blocks_and_the_sum_of_terms(engine):
    states = engine.generate_blocks(int, Layout.create_rowless(9))
    for _ in range(2):
        states, (vector, block_count) = states.run_step(lambda state: (state + 1, (np.full(2, float(state)), 1)))
    assert states.cache().collect_values() == list(range(2, 11))
    assert vector.tolist() == [45, 45]
    assert block_count == 9


def test_packed_array_size_is_independent_of_the_zero_rows():
    array = np.zeros((100_000, 8), np.float32)
    array[[5, 70_000]] = 1
    assert len(pickle.dumps(pack_arrays((array, 1)))) < 1000


def test_a_sum_does_not_depend_on_the_order_of_its_terms():
    rng = np.random.default_rng(0)
    arrays = rng.normal(size=(12, 500, 8)).astype(np.float32) * (rng.random((12, 500, 1)) < 0.7)
    for _ in range(5):
        groups = np.split(rng.permutation(arrays), [rng.integers(1, 11)])
        total = add_results(*(reduce(add_results, map(pack_arrays, group)) for group in groups))
        assert_array_equal(unpack_arrays(total), arrays.sum(0, dtype=float).astype(np.float32))


def test_unordered_sum_needs_no_shuffle(spark):
    def allocate_shuffle_id():
        return spark.sparkContext._jsc.sc().newShuffleId()

    blocks = SparkEngine(spark).generate_blocks(int, Layout.create_rowless(12))
    previous_id = allocate_shuffle_id()
    assert blocks.reduce_unordered(lambda index: np.full((1000, 8), float(index)))[0, 0] == 66
    assert allocate_shuffle_id() == previous_id + 1  # Only this test allocated an id.
