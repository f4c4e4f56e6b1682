"""Fusion of consecutive `map` calls into one Python function.

PySpark fuses only a chain of single inputs. Each input of a `zip` would run in a Python worker of its own, send its
result through the JVM, and read its cached ancestors again.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from operator import itemgetter
from typing import Any, Generic, TypeVar

from pyspark import RDD

from recsys_spark.caching import Cacheable, cached
from recsys_spark.engine.spark.serializer import disable_batching

T = TypeVar("T")
TAKE_SOURCE = itemgetter(0)


@dataclass(frozen=True, eq=False)
class FusedMap(Cacheable, Generic[T]):
    """The values `compute(source_values)`, where `source_values` has one value of each of the distinct `sources`."""

    sources: tuple[RDD[Any], ...]
    compute: Callable[[Sequence[Any]], T]

    @classmethod
    def from_rdd(cls, rdd: RDD[T]) -> FusedMap[T]:
        return cls((disable_batching(rdd),), TAKE_SOURCE)

    @classmethod
    def from_call(cls, function: Callable[..., T], arguments: Sequence[FusedMap[Any]]) -> FusedMap[T]:
        """Return `function` applied to one value of each of `arguments`."""
        sources = tuple(dict.fromkeys(source for argument in arguments for source in argument.sources))
        inputs = [(argument.compute, list(map(sources.index, argument.sources))) for argument in arguments]

        def call_function(values: Sequence[Any]) -> T:
            return function(*(compute([values[index] for index in indices]) for compute, indices in inputs))

        return cls(sources, call_function)

    @cached
    def to_rdd(self) -> RDD[T]:
        if self.compute is TAKE_SOURCE:
            return self.sources[0]
        return disable_batching(self.zip_sources().map(self.make_zipped_function()))

    def zip_sources(self) -> RDD[Any]:
        """Zip `sources` in the JVM, into left-nested pairs such as ((a, b), c)."""
        return reduce(RDD.zip, self.sources)  # type: ignore[arg-type]

    def make_zipped_function(self) -> Callable[[Any], T]:
        """Return `compute` as a function of one value of `zip_sources`. Its closure holds no RDD."""
        compute, source_count = self.compute, len(self.sources)
        return lambda zipped: compute(_flatten_zipped(zipped, source_count))


def _flatten_zipped(zipped: Any, count: int) -> list[Any]:
    return [zipped] if count == 1 else [*_flatten_zipped(zipped[0], count - 1), zipped[1]]
