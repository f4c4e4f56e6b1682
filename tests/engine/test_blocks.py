import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from recsys_spark.engine.join import BlockJoin, search_symmetric_top_k
from recsys_spark.engine.layout import BYTES_PER_ENTRY, Layout
from recsys_spark.engine.memory import MemoryEngine
from recsys_spark.engine.spark.blocks import SparkEngine
from recsys_spark.engine.spark.hadoop import HadoopPath
from recsys_spark.engine.spark.sums import sum_in_order
from recsys_spark.kernels.block import Block
from recsys_spark.kernels.mask import Mask
from recsys_spark.kernels.scorers import SparseScorer
from tests.helpers import generate_sparse_matrix, to_block, to_matrix

MATRIX = generate_sparse_matrix(0, 30, 12, 0.5).astype(np.float32)


@pytest.fixture(params=[Layout((0, 30), 1), Layout((0, 1, 9, 20, 30), 4), Layout((0, 1, 9, 20, 30), 1)])
def blocks(request, engine):
    return engine.scatter_block(to_block(MATRIX), request.param)


def test_layout_splits_rows_to_fit_the_memory_budget():
    entry_counts = np.array([1] * 500 + [5000] + [1] * 500)
    layout = Layout.from_entry_counts(entry_counts, memory_budget=5000 * BYTES_PER_ENTRY, core_count=1, row_bytes=100)
    assert layout.boundaries == (0, 501, 1001)
    assert layout.row_count == 1001
    assert len(layout) == 2


def test_layout_of_large_data_has_one_block_per_core():
    assert len(Layout.from_entry_counts(np.full(100_000, 100), memory_budget=2**40, core_count=8)) == 8


def test_layout_of_small_data_has_one_block():
    assert len(Layout.from_entry_counts(np.full(100, 10), memory_budget=2**40, core_count=8)) == 1


def test_reduce_sums_each_element_of_a_tuple(blocks):
    row_count, column_sums = blocks.reduce(
        lambda block: (len(block), block.sum_by_column(12, block.entry_values["value"]))
    )
    assert row_count == 30
    assert_allclose(column_sums, np.nansum(MATRIX, 0), atol=1e-5)


def test_transpose_matches_the_dense_transpose(blocks):
    assert_array_equal(to_matrix(blocks.transpose_to(Layout((0, 5, 12), 1)).collect(), 30), MATRIX.T)


def test_gather_rows_supports_missing_and_repeated_rows(blocks):
    gathered = blocks.gather_rows(np.array([29, -1, 3, 3]), Layout((0, 2, 4), 1)).collect()
    assert_array_equal(to_matrix(gathered, 12), [MATRIX[29], [np.nan] * 12, MATRIX[3], MATRIX[3]])


def search_top_3(blocks):
    masks = blocks.map(lambda block: Mask.allow_all(block).with_excluded_columns(block.rows))
    return BlockJoin(blocks, blocks, SparseScorer()).search_top_k(3, masks)


def assert_matches_dense_top_3(neighbor_blocks):
    products = np.nan_to_num(MATRIX) @ np.nan_to_num(MATRIX).T
    np.fill_diagonal(products, -np.inf)
    neighbors = neighbor_blocks.collect()
    assert_array_equal(neighbors.cols, np.argsort(-products)[:, :3].ravel())
    assert_allclose(neighbors.entry_values["value"], -np.sort(-products)[:, :3].ravel(), atol=1e-5)


def test_top_k_search_matches_the_dense_product(blocks):
    assert_matches_dense_top_3(search_top_3(blocks))


def test_symmetric_top_k_search_matches_the_dense_product(blocks):
    assert_matches_dense_top_3(search_symmetric_top_k(blocks, SparseScorer(), 3))


def test_pair_scores_match_the_dense_product(blocks):
    assert_matches_dense_top_3(BlockJoin(blocks, blocks, SparseScorer()).score_pairs(search_top_3(blocks)))


def assert_row_access_matches_matrix(blocks):
    rows = np.array([2, 25])
    assert_array_equal(to_matrix(blocks.collect_rows(rows), 12), MATRIX[rows])
    gathered = blocks.gather_rows(np.array([25, 2]), Layout((0, 2), 1)).collect()
    assert_array_equal(to_matrix(gathered, 12), MATRIX[[25, 2]])
    expected = np.where(np.isin(np.arange(30), rows)[:, None], MATRIX, np.nan)
    assert_array_equal(to_matrix(blocks.keep_rows(rows).collect(), 12), expected)
    assert_array_equal(to_matrix(blocks.collect(), 12), MATRIX)


def test_row_access_matches_the_dense_matrix(blocks):
    assert_row_access_matches_matrix(blocks)


def test_both_engines_read_written_blocks_in_any_file_order(blocks, spark, tmp_path, monkeypatch):
    monkeypatch.setattr("recsys_spark.engine.slices.BYTES_PER_SLICE", 200)
    directory = HadoopPath(spark, str(tmp_path / "blocks"))
    blocks.write(directory)
    files = [file for file in directory.list_children() if file.name.endswith(".parquet")][::-1]
    for engine in (MemoryEngine(), SparkEngine(spark)):
        assert_row_access_matches_matrix(engine.read_blocks(files, blocks.layout))


def test_scattered_block_is_not_serialized_into_partitions(spark):
    """Spark rejects a task larger than 128 MiB."""
    large_block = Block.of_rows(np.arange(30), vector=np.ones((30, 20_000)))
    rdd = SparkEngine(spark).scatter_block(large_block, Layout((0, 10, 30), 2)).to_single_partition(1).rdd
    serialize = spark._jvm.org.apache.commons.lang3.SerializationUtils.serialize
    assert len(serialize(rdd._jrdd.partitions()[0])) < large_block.nbytes / 100


@pytest.mark.parametrize("partition_count", [3, 10, 20])
def test_sum_in_order_preserves_order_with_any_partition_count(spark, partition_count):
    assert sum_in_order(spark.sparkContext.parallelize("abcdefghijkl", partition_count)) == "abcdefghijkl"


@pytest.mark.parametrize("partition_count", [3, 10, 20])
def test_sum_of_empty_partitions_is_none(spark, partition_count):
    assert sum_in_order(spark.sparkContext.parallelize([], partition_count)) is None
