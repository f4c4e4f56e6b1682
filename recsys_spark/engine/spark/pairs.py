"""RDDs of pairs, stored so that the JVM can send either element to Python without the other."""

from collections.abc import Iterator
from typing import Any

from pyspark import RDD
from pyspark.serializers import NoOpSerializer, pack_long

from recsys_spark.engine.spark.serializer import BlockSerializer

ELEMENT_KEYS = (2**32, 2**32 + 1)  # large enough for Py4J to pass them as a Java Long


def to_keyed_rdd(pairs: RDD[tuple[Any, Any]]) -> RDD[Any]:
    """Pickle the two elements of each of `pairs` separately, under `ELEMENT_KEYS`.

    The result can only be persisted and passed to `split_keyed_rdd`.
    """

    def serialize_pair(pair: tuple[Any, Any]) -> Iterator[bytes]:
        for key, element in zip(ELEMENT_KEYS, pair, strict=True):
            yield pack_long(key)
            yield BlockSerializer().dumps(element)

    keys_and_values = pairs.flatMap(serialize_pair)._reserialize(NoOpSerializer())
    return RDD(pairs.context._jvm.PairwiseRDD(keys_and_values._jrdd.rdd()).asJavaPairRDD(), pairs.context)  # type: ignore[union-attr]


def split_keyed_rdd(keyed_rdd: RDD[Any]) -> list[RDD[Any]]:
    """Return the RDDs of the first and second elements of `keyed_rdd`, a cached result of `to_keyed_rdd`."""
    return [
        RDD(keyed_rdd._jrdd.filterByRange(key, key).values(), keyed_rdd.context, BlockSerializer())
        for key in ELEMENT_KEYS
    ]
