"""Embedding vectors: arrays of floats, Spark ML vectors, or text such as `[0.1, 0.2]`."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recsys_spark.ingest.nesting import is_list_type
from recsys_spark.ingest.parsing.distinct import keep_matches

COMPONENT = r"(-?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?|nan)"
VECTOR_TEXT = rf"(?i)^\s*\[\s*{COMPONENT}(\s*,\s*{COMPONENT})+\s*\]\s*$"
ML_VECTOR_FIELDS = ["type", "size", "indices", "values"]  # of a Spark ML vector in a Parquet file
VECTOR_TYPE = pa.list_(pa.float32())


def is_vector_type(data_type: pa.DataType) -> bool:
    if pa.types.is_struct(data_type):
        return [field.name for field in data_type] == ML_VECTOR_FIELDS
    return is_list_type(data_type) and (
        pa.types.is_floating(data_type.value_type) or pa.types.is_decimal(data_type.value_type)
    )


def parse_vectors(values: pa.Array) -> pa.Array:
    """Return `values` as lists of float32, with null for text that is no vector."""
    if pa.types.is_struct(values.type):
        return pa.array([vector and _densify_ml_vector(**vector) for vector in values.to_pylist()], VECTOR_TYPE)
    if not is_list_type(values.type):
        texts = keep_matches(values.cast(pa.string()), VECTOR_TEXT)
        values = pc.split_pattern(pc.replace_substring_regex(texts, r"[\[\]\s]", ""), ",")
    return values.cast(VECTOR_TYPE)


def _densify_ml_vector(type: int, size: int | None, indices: list[int] | None, values: list[float]) -> list[float]:
    if size is None:
        return values
    vector = np.zeros(size)
    vector[indices] = values
    return vector.tolist()
