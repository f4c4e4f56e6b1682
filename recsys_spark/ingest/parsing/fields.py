"""Parsers of ids, event types, return markers and text."""

import zlib

import pyarrow as pa
import pyarrow.compute as pc

from recsys_spark.dataset.feedback.event_kinds import is_event_kind
from recsys_spark.ingest.nesting import is_list_type
from recsys_spark.ingest.parsing.distinct import keep_matches, map_distinct, match_distinct
from recsys_spark.ingest.parsing.numbers import parse_flags
from recsys_spark.kernels.block import Array

FLOAT32_INTEGER_MASK = 2**24 - 1


def parse_ids(values: pa.Array, is_untyped: bool, missing_pattern: str | None = None) -> pa.Array:
    """Return `values` with null for NaN, blank text and matches of `missing_pattern`. Text is dictionary-encoded.

    Ids are trimmed if they are text only because the source has no types.
    """
    if pa.types.is_floating(values.type):
        return pc.if_else(pc.is_nan(values), None, values)
    if not pa.types.is_string(values.type):
        return values
    encoded = values.dictionary_encode()
    trimmed = pc.utf8_trim_whitespace(encoded.dictionary)
    is_missing = pc.match_substring_regex(trimmed, missing_pattern) if missing_pattern else pc.equal(trimmed, "")
    ids = pc.if_else(is_missing, None, trimmed if is_untyped else encoded.dictionary)
    return encoded if ids.equals(encoded.dictionary) else ids.take(encoded.indices).dictionary_encode()


def drop_blanks(values: pa.ChunkedArray) -> pa.ChunkedArray:
    """Return `values` with null for blank text and for NaN."""
    if pa.types.is_string(values.type):
        return pc.if_else(pc.equal(pc.utf8_trim_whitespace(values), ""), None, values)
    return pc.if_else(pc.is_nan(values), None, values) if pa.types.is_floating(values.type) else values


def parse_event_types(values: pa.Array) -> pa.Array:
    """Return `values` as trimmed lowercase text, with null for blanks."""
    return map_distinct(lambda names: keep_matches(pc.utf8_lower(pc.utf8_trim_whitespace(to_text(names))), "."), values)


def find_return_markers(values: pa.Array, is_flag: bool) -> Array:
    """Return whether each of `values` marks a return: as a true flag, or else as a word such as `refunded`."""
    if is_flag:
        return match_distinct(lambda flags: pc.equal(parse_flags(flags), 1), values)
    return match_distinct(
        lambda words: pa.array([is_event_kind(word, "return") for word in to_text(words).to_pylist()], pa.bool_()),
        values,
    )


def hash_keys(values: pa.Array) -> pa.Array:
    """Return a stable hash of the text of each of `values`, as a whole number that a float32 holds."""

    def hash_texts(keys: pa.Array) -> pa.Array:
        hashes = [zlib.crc32(text.encode()) & FLOAT32_INTEGER_MASK for text in to_text(keys).to_pylist()]
        return pa.array(hashes, pa.float64())

    return map_distinct(hash_texts, values)


def to_plain_array(column: pa.ChunkedArray) -> pa.Array:
    """Return `column` as one array without dictionary encoding."""
    return (column.cast(column.type.value_type) if pa.types.is_dictionary(column.type) else column).combine_chunks()


def to_text(values: pa.Array, separator: str = "|") -> pa.Array:
    """Return `values` as strings. The non-null elements of a list are joined by `separator`."""
    if pa.types.is_dictionary(values.type):
        values = values.dictionary_decode()
    if is_list_type(values.type) and not pa.types.is_nested(values.type.value_type):
        lists = values.cast(pa.list_(pa.string()))
        if lists.values.null_count:
            lists = pa.array([elements and list(filter(None, elements)) for elements in lists.to_pylist()], lists.type)
        return pc.binary_join(lists, separator)
    if pa.types.is_nested(values.type) or pa.types.is_binary(values.type):
        return pa.array([None if value is None else str(value) for value in values.to_pylist()], pa.string())
    return values.cast(pa.string())
