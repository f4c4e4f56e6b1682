"""The pickle serializer of blocks."""

from typing import Any, TypeVar

from pyspark import RDD
from pyspark.serializers import CPickleSerializer

from recsys_spark.engine.workers import reduce_worker_overhead

T = TypeVar("T")


class BlockSerializer(CPickleSerializer):  # type: ignore[misc,valid-type]
    """Pickles each value separately. With PySpark's batching, `zip` would need another pass through Python."""

    def loads(self, content: bytes, encoding: str = "bytes") -> Any:
        value = super().loads(content, encoding)
        reduce_worker_overhead()
        return value

    def dumps(self, value: Any) -> bytes:
        reduce_worker_overhead()
        return super().dumps(value)


def disable_batching(rdd: RDD[T]) -> RDD[T]:
    return rdd._reserialize(BlockSerializer())
