"""In-memory tables as Arrow tables: pandas, polars and Arrow frames, and Python records."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import pyarrow as pa

from recsys_spark.dataset.ids import to_id_array
from recsys_spark.errors import DataError
from recsys_spark.ingest.nesting import is_list_type
from recsys_spark.ingest.specs import InputSpec


def is_frame(value: Any) -> bool:
    return hasattr(type(value), "columns") or hasattr(value, "columns")


def is_spark_frame(value: Any) -> bool:
    return hasattr(type(value), "sparkSession")


def convert_in_memory_source(source: Any, spec: InputSpec) -> tuple[pa.Table, str]:
    """Return a frame, or a list of ids for an input that needs only one column, and its name for messages."""
    if is_frame(source):
        return convert_frame(source), f"The {spec.purpose} DataFrame"
    if len(spec.required_roles) != 1 or not isinstance(source, Iterable):
        raise DataError(
            f"{spec.purpose} cannot be a {type(source).__name__}. Give a DataFrame, a path or 'table:db.name'.",
            spec.purpose,
        )
    ids = source.to_pylist() if isinstance(source, pa.Array | pa.ChunkedArray) else source
    return normalize_types(pa.table({spec.required_roles[0]: to_id_array(ids)})), f"The list of {spec.purpose}"


def convert_frame(frame: Any) -> pa.Table:
    """Convert a pandas DataFrame with its named index, a polars DataFrame or LazyFrame, or an Arrow table."""
    if hasattr(frame, "reset_index"):
        has_named_index = any(name is not None and name not in frame for name in frame.index.names)
        frame = frame.reset_index() if has_named_index else frame
        table = pa.table([_convert_values(values) for _, values in frame.items()], [str(name) for name in frame])
    else:
        frame = frame.collect() if hasattr(frame, "collect") else frame
        table = frame.to_arrow() if hasattr(frame, "to_arrow") else pa.table(frame)
    return normalize_types(table)


def convert_records(records: Sequence[Mapping[str, Any]]) -> pa.Table:
    """Convert dictionaries, which may have different keys."""
    names = dict.fromkeys(name for record in records for name in record)
    return normalize_types(
        pa.table({name: _convert_values([record.get(name) for record in records]) for name in names})
    )


def normalize_types(table: pa.Table) -> pa.Table:
    """Cast the columns of `table` to the types that Spark would deliver, so that all readers agree."""
    schema = normalize_schema(table.schema)
    return table if schema == table.schema else table.cast(schema, safe=False)


def normalize_schema(schema: pa.Schema) -> pa.Schema:
    return pa.schema([(field.name, _normalize_type(field.type)) for field in schema])


def _normalize_type(data_type: pa.DataType) -> pa.DataType:
    if pa.types.is_dictionary(data_type):
        return _normalize_type(data_type.value_type)
    if is_list_type(data_type):
        return pa.list_(_normalize_type(data_type.value_type))
    if pa.types.is_struct(data_type):
        return pa.struct([(field.name, _normalize_type(field.type)) for field in data_type])
    if pa.types.is_timestamp(data_type):
        return pa.timestamp("us", data_type.tz and "UTC")
    if pa.types.is_unsigned_integer(data_type):
        return pa.decimal128(20) if data_type == pa.uint64() else pa.int64()
    if data_type in (pa.null(), pa.large_string(), pa.string_view()):
        return pa.string()
    if pa.types.is_fixed_size_binary(data_type) or data_type in (pa.large_binary(), pa.binary_view()):
        return pa.binary()
    return pa.float32() if data_type == pa.float16() else data_type


def _convert_values(values: Any) -> pa.Array:
    try:
        return pa.array(values, from_pandas=True)
    except (pa.ArrowException, OverflowError, TypeError):  # The column mixes types, such as numbers and text.
        return to_id_array(values)
