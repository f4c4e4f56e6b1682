"""The filters that Spark applies before the parser: `where`, and a pushed-down form of `since` and `until`."""

from __future__ import annotations

import re
from dataclasses import replace
from functools import reduce
from operator import or_
from typing import TYPE_CHECKING

import pyarrow as pa
from pyspark.errors import AnalysisException
from pyspark.sql import Column
from pyspark.sql import functions as F
from pyspark.sql.pandas.functions import pandas_udf

from recsys_spark import run_log
from recsys_spark.dataset.timeline import MAX_EPOCH_SECONDS, TIME_UNITS
from recsys_spark.errors import DataError
from recsys_spark.ingest.parsing.dates import MAX_COMPACT_DATE
from recsys_spark.ingest.parsing.numbers import parse_numbers
from recsys_spark.ingest.readers.spark.columns import get_column, quote_name
from recsys_spark.ingest.schema.formats import infer_decimal_mark
from recsys_spark.settings import InputSettings

if TYPE_CHECKING:
    from recsys_spark.ingest.readers.spark.table import SparkTable

# A column name, in place of {0}, that a condition compares with a number or uses in arithmetic.
NUMERIC_USE = r"(?i)[\d*/]\s*[<>=!]*\s*`?{0}\b|\b{0}`?\s*([*/+-]|([<>=!]+|(not )?(between|in\s*\())\s*-?[\d.])"
EXACT_NUMBER_TYPE = "decimal(38,18)"  # It holds every 64-bit integer, which a double does not.
SOURCE_ROW = "(source row)"
ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d([ T]\d\d:\d\d:\d\d)?")


def apply_where(table: SparkTable, condition: str, settings: InputSettings) -> SparkTable:
    """Return the rows that satisfy the Spark SQL `condition`. Text that it uses as a number is parsed as one."""
    frame = table.frame
    numeric_names = [
        name for name in table.untyped_columns if re.search(NUMERIC_USE.format(re.escape(name)), condition)
    ]
    numbers = {name: _parse_number_column(table, name, settings) for name in numeric_names}
    try:
        if numbers:
            rows = frame.withColumn(SOURCE_ROW, F.struct("*")).withColumns(numbers)
            frame = rows.where(F.expr(condition)).select(f"{quote_name(SOURCE_ROW)}.*")
        else:
            frame = frame.where(F.expr(condition))
        frame.schema  # noqa: B018 - Spark Connect analyzes a plan only on demand.
    except AnalysisException as error:
        message = f"where={condition!r} does not suit {table.name}: {str(error).strip().splitlines()[0]}"
        if table.spec.requires_filter_columns:
            remedy = "Write a Spark SQL condition on its columns, with text in single quotes."
            if not table.spec.is_training_log:
                remedy = "Add the columns of the condition, or use where=true to read all rows."
            raise DataError(f"{message} {remedy}", table.name) from error
        run_log.log.warning("%s All its rows are read.", message)
        return table
    return replace(table, frame=frame, filter_description=" that satisfy `where`")


def _parse_number_column(table: SparkTable, name: str, settings: InputSettings) -> Column:
    exact_number = F.expr(f"try_cast({quote_name(name)} AS {EXACT_NUMBER_TYPE})")
    if name in table.partition_columns:  # A Python function would prevent partition pruning.
        return exact_number
    decimal_mark = settings.decimal or infer_decimal_mark(table, name)

    parse_texts = pandas_udf(  # type: ignore[call-overload]
        lambda texts: parse_numbers(pa.array(texts, pa.string(), from_pandas=True), decimal_mark).to_pandas(), "double"
    )
    parsed_number = parse_texts(get_column(name))
    return F.when(get_column(name).rlike(r"^-?\d+$"), exact_number).otherwise(parsed_number.cast(EXACT_NUMBER_TYPE))


def build_period_filter(table: SparkTable, name: str, start: float, end: float) -> Column | None:
    """Return a condition that statistics or partitions can answer, or None.

    It holds for every row whose timestamp column `name` is from `start` to `end`, in Unix time, or is invalid.
    """
    column = get_column(name)
    data_type = table.get_type(name)
    start = max(start, -8e9)
    end = min(end, 9e9)
    first, last = (F.timestamp_seconds(F.lit(int(time))) for time in (start - 1, end + 1))
    if pa.types.is_temporal(data_type):
        spark_type = "date" if pa.types.is_date(data_type) else "timestamp" if data_type.tz else "timestamp_ntz"
        return column.between(first.cast(spark_type), last.cast(spark_type)) | column.isNull()
    if pa.types.is_int64(data_type):
        ranges = (
            column.between(
                int(max(start, 0 if unit > 1 else -MAX_EPOCH_SECONDS) * unit) - 1, int(min(end + 1, 9e9) * unit)
            )
            for unit in TIME_UNITS
        )
        return reduce(or_, ranges) | (column <= MAX_COMPACT_DATE) | column.isNull()
    if name in table.partition_columns and all(map(ISO_DATE.fullmatch, table.get_sample_texts(name))):
        time = F.try_to_timestamp(column)
        return time.between(first, last) | time.isNull() | ~column.rlike(f"^{ISO_DATE.pattern}$")
    return None
