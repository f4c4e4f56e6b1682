"""A Spark DataFrame as a `Table`."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from functools import cache
from typing import TypeVar

import pyarrow as pa
from pyspark.sql import Column, DataFrame, types
from pyspark.sql import functions as F

from recsys_spark.dataset import chunks
from recsys_spark.engine.blocks import Blocks
from recsys_spark.engine.frame_engine import FrameEngine, to_arrow_schema
from recsys_spark.errors import DataError, InputError
from recsys_spark.ingest.readers.file_set import explain_read_error
from recsys_spark.ingest.readers.spark.columns import get_column
from recsys_spark.ingest.readers.spark.filters import build_period_filter
from recsys_spark.ingest.specs import InputSpec
from recsys_spark.ingest.table import SAMPLE_ROWS, Table

T = TypeVar("T")

UNSUPPORTED_TYPE = re.compile(r"^(void|interval .*|(var)?char.*)$|\bvariant(?![:\w])")
# Lower bounds on the size of a row whose id is one of many millions.
MIN_PARQUET_ROW_BYTES = 3
MIN_CSV_ROW_BYTES = 10


@dataclass(frozen=True, eq=False, kw_only=True)
class SparkTable(Table):
    frame: DataFrame
    engine: FrameEngine
    partition_columns: Sequence[str] = ()

    @classmethod
    def from_frame(
        cls,
        frame: DataFrame,
        name: str,
        spec: InputSpec,
        engine: FrameEngine,
        untyped_columns: Iterable[str] = (),
        read_sample: Callable[[], pa.Table] | None = None,
    ) -> SparkTable:
        """Wrap `frame`. Without `read_sample`, a Spark job reads the sample if it is needed."""
        for field in frame.schema:
            if (column := _convert_column(field)) is not None:
                frame = frame.withColumn(field.name, column)

        def collect_sample() -> pa.Table:
            with translate_spark_errors(name):
                return engine.collect_frame(frame.limit(SAMPLE_ROWS))

        return cls(
            name=name,
            spec=spec,
            source_schema=to_arrow_schema(frame),
            read_sample=cache(read_sample or collect_sample),
            untyped_columns=frozenset(untyped_columns),
            time_zone=engine.get_time_zone(),
            frame=frame,
            engine=engine,
        )

    def _map_source_batches(self, columns: list[str], function: Callable[[pa.Table], T]) -> Blocks[T]:
        return self.engine.from_frame(self.frame.select(*map(get_column, columns)), function)

    def translate_errors(self) -> AbstractContextManager[None]:
        return translate_spark_errors(self.name)

    def restrict_period(self, column: str, start: float, end: float) -> Table:
        condition = build_period_filter(self, column, start, end) if column in self.frame.columns else None
        return self if condition is None else replace(self, frame=self.frame.where(condition))

    def check_cardinality(self, columns: Sequence[str]) -> None:
        min_bytes = (MIN_CSV_ROW_BYTES if self.is_csv else MIN_PARQUET_ROW_BYTES) * chunks.MAX_DISTINCT_VALUES
        estimates = [F.approx_count_distinct(get_column(name), 0.03) for name in columns if name in self.frame.columns]
        if not estimates or self.exploded_column or self.engine.estimate_frame_bytes(self.frame) < min_bytes:
            return
        with self.translate_errors():
            if (
                not self.is_csv and self.frame.count() <= chunks.MAX_DISTINCT_VALUES
            ):  # Parquet's footers have the count.
                return
            if max(self.frame.agg(*estimates).collect()[0]) > 1.1 * chunks.MAX_DISTINCT_VALUES:
                raise DataError(f"{self.name} {chunks.format_cardinality_error()}", self.name)

    def rebalance(self) -> Table:
        return replace(self, frame=self.frame.repartition(self.engine.core_count))


@contextmanager
def translate_spark_errors(name: str) -> Iterator[None]:
    """Raise `DataError` if Spark fails in a way that the input `name` is known to cause."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        if explanation := explain_read_error(name, error):
            raise explanation from error
        raise


def _convert_column(field: types.StructField) -> Column | None:
    """Return a replacement for the column `field` if Arrow cannot hold its type, and else None."""
    if type(field.dataType).__name__ == "VectorUDT":
        from pyspark.ml.functions import vector_to_array

        return vector_to_array(get_column(field.name), "float32")
    type_name = field.dataType.simpleString()
    is_unsupported = isinstance(field.dataType, types.UserDefinedType) or UNSUPPORTED_TYPE.search(type_name)
    return get_column(field.name).cast("string") if is_unsupported else None
