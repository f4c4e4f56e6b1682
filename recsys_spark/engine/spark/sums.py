"""Distributed sums with reproducible rounding and little network traffic."""

from collections.abc import Iterable, Iterator
from functools import reduce
from typing import Any, TypeVar

from pyspark import RDD

from recsys_spark.engine.blocks import add_results
from recsys_spark.engine.concurrency import check_cancelled
from recsys_spark.engine.frame_engine import FAN_IN
from recsys_spark.engine.spark.cache import CACHE_LEVEL, CacheHandle
from recsys_spark.engine.spark.cluster import count_executors
from recsys_spark.engine.sparse_accumulator import unpack_arrays

T = TypeVar("T")


def sum_in_order(values: RDD[T]) -> T:
    """Sum `values`, which are results of `pack_arrays`, in partition order.

    More than `FAN_IN` partitions are reduced in a tree, so that the driver receives at most two subtotals.
    """
    check_cancelled()
    subtotals: RDD[Any] = values.mapPartitionsWithIndex(_sum_partition)
    partition_count = values.getNumPartitions()
    use_tree = partition_count > FAN_IN
    while use_tree and partition_count > 2:
        partition_count = -(-partition_count // FAN_IN)
        # `groupBy` would compress large values and spill them to disk.
        grouped = subtotals.partitionBy(partition_count, lambda index: index // FAN_IN)
        subtotals = grouped.mapPartitionsWithIndex(lambda index, group: _sum_partition(index, _sort_by_index(group)))
    return unpack_arrays(reduce(add_results, _sort_by_index(subtotals.collect()), None))


def sum_unordered(values: RDD[T]) -> T:
    """Sum `values` in any order. With more than `FAN_IN` partitions, each executor first sums those it computed."""
    context = values.context
    if values.getNumPartitions() <= FAN_IN:
        return sum_in_order(values)
    _cache_handle = CacheHandle(values.persist(CACHE_LEVEL))  # keeps `values` cached until this function returns
    check_cancelled()
    values._jrdd.count()
    group_count = max(count_executors(context), context.defaultParallelism // FAN_IN)
    return sum_in_order(values.coalesce(group_count))  # Spark groups partitions by the host that caches them.


def _sum_partition(partition_index: int, values: Iterable[Any]) -> Iterator[tuple[int, Any]]:
    subtotal = reduce(add_results, values, None)
    if subtotal is not None:
        yield partition_index, subtotal


def _sort_by_index(indexed_values: Iterable[tuple[int, Any]]) -> list[Any]:
    return [value for _, value in sorted(indexed_values, key=lambda indexed_value: indexed_value[0])]
