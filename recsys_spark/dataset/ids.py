"""The id index: it maps each user or item id to an integer index. Blocks hold only indices."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterable
from dataclasses import dataclass
from decimal import Decimal
from operator import methodcaller
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recsys_spark.caching import Cacheable, cached
from recsys_spark.errors import DataError
from recsys_spark.kernels.block import Array

# The strings that exports write for a missing value.
MISSING_MARKERS = ("na", "n/a", "#n/a", "<na>", "nan", "null", "none", "nil", "\\n", "-", "?", "unknown")
# A long number as a float is printed: in scientific notation, or beyond 2⁵³ with a zero fraction.
ROUNDED_ID = r"^-?\d[.,]\d+(E\+\d\d|[eE]\+?(1[5-9]|[23]\d))$|^-?\d{17,}\.0$"
HASH_BATCH_SIZE = 2**16  # the ids that are converted to Python strings at a time


@dataclass(frozen=True)
class Index:
    """Distinct ids in ascending order, then any that were added later. Ids of two types match by their text."""

    ids: pa.Array

    @classmethod
    def from_ids(cls, ids: pa.Array) -> Index:
        """Return the index of the distinct `ids`, in ascending order."""
        distinct = pc.unique(ids)
        return cls(distinct.take(pc.sort_indices(distinct)))

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def type(self) -> pa.DataType:
        return self.ids.type

    def find_indices(self, ids: pa.Array) -> Array:
        """Return the index of each of `ids`, or -1 for an unknown id."""
        query_ids, known_ids = (ids, self.ids) if ids.type == self.type else (format_ids(ids), format_ids(self.ids))
        return np.array(pc.index_in(query_ids, known_ids).fill_null(-1), np.int32)

    def find_spelling_variants(self, ids: pa.Array) -> Array:
        """Return for each id the index of one that is equal after `normalize_spelling`, or -1."""
        return Index(normalize_spelling(self.ids)).find_indices(normalize_spelling(ids))

    def cast_ids(self, ids: pa.Array) -> pa.Array:
        """Return `ids` in this index's type, or unchanged if that cast is lossy."""
        converted = cast_losslessly(ids, self.type)
        return ids if converted is None else converted

    def with_ids(self, ids: pa.Array) -> Index:
        """Return this index with the unknown `ids` appended, in a wider type if necessary."""
        new_ids = Index.from_ids(ids.filter(self.find_indices(ids) < 0)).ids
        if not len(new_ids):
            return self
        for id_type in (self.type, pa.int64(), pa.string()):
            arrays = [cast_losslessly(self.ids, id_type), cast_losslessly(new_ids, id_type)]
            if all(array is not None for array in arrays):
                break
        return Index(pa.concat_arrays(arrays))

    def take_ids(self, indices: Array) -> pa.Array:
        """Return the ids at `indices`."""
        return self.ids.take(indices)


class HashedIndex(Index, Cacheable):
    """An index for online requests, whose lookups do not scan all ids."""

    @property
    @cached
    def _sorted_hashes(self) -> tuple[Array, Array]:
        """The hashes of the ids in ascending order, and the index of each."""
        hashes = hash_ids(self.ids)
        order = np.argsort(hashes).astype(np.int32)
        return hashes[order], order

    def find_indices(self, ids: pa.Array) -> Array:
        if len(ids) > HASH_BATCH_SIZE:  # One scan is faster than so many lookups.
            return super().find_indices(ids)
        if len(ids) == 1 and ids.type == self.type and (index := self._search_sorted_ids(ids[0].as_py())) >= 0:
            return np.array([index], np.int32)
        hashes, order = self._sorted_hashes
        query_hashes = hash_ids(ids)
        offsets = np.minimum(hashes.searchsorted(query_hashes), len(hashes) - 1)
        return np.where(hashes[offsets] == query_hashes, order[offsets], np.int32(-1))

    def _search_sorted_ids(self, value: Any) -> int:
        """Return the index of the id `value`, or -1. It may miss an id that was added later."""
        index = 0 if value is None else bisect_left(self.ids, value, hi=len(self) - 1, key=methodcaller("as_py"))
        return index if self.ids[index].as_py() == value else -1

    def with_ids(self, ids: pa.Array) -> Index:
        extended = super().with_ids(ids)
        return self if extended is self else ExtendedIndex(extended.ids, self)

    @property
    @cached
    def _normalized_index(self) -> HashedIndex:
        return HashedIndex(normalize_spelling(self.ids))

    def find_spelling_variants(self, ids: pa.Array) -> Array:
        return self._normalized_index.find_indices(normalize_spelling(ids))


@dataclass(frozen=True)
class ExtendedIndex(Index):
    """The ids of `base` and a few that one request adds, without hashing all of them again."""

    base: Index

    def find_indices(self, ids: pa.Array) -> Array:
        added_indices = Index(self.ids[len(self.base) :]).find_indices(ids)
        return np.where(added_indices >= 0, added_indices + np.int32(len(self.base)), self.base.find_indices(ids))

    def with_ids(self, ids: pa.Array) -> Index:
        extended = super().with_ids(ids)
        return self if extended is self else ExtendedIndex(extended.ids, self.base)


def hash_ids(ids: pa.Array) -> Array:
    """Return a 64-bit hash of the text of each of `ids`, which is the same in every process."""
    from pandas.util import hash_array

    batches = (format_ids(ids[start : start + HASH_BATCH_SIZE]) for start in range(0, len(ids) or 1, HASH_BATCH_SIZE))
    return np.concatenate([hash_array(batch.to_numpy(zero_copy_only=False), categorize=False) for batch in batches])


def to_id_array(values: Iterable[Any]) -> pa.Array:
    """Return the Python `values` as an array of ids. Values of mixed types are converted to strings."""
    values = list(values)
    try:
        return pa.array(values, None if values else pa.string(), from_pandas=True)
    except (pa.ArrowException, OverflowError, TypeError):
        return pa.array(map(_format_id, values), pa.string())


def _format_id(value: Any) -> str | None:
    if value is None or isinstance(value, float | np.floating | Decimal):
        text: str | None = format_ids(pa.array([value], from_pandas=True))[0].as_py()
        return text
    return str(value)


def format_ids(ids: pa.Array) -> pa.Array:
    """Return `ids` as strings. Whole numbers have no fraction or exponent, and binary ids are hexadecimal."""
    if pa.types.is_floating(ids.type):  # Arrow would format a large whole number with an exponent.
        integers = ids.cast(pa.int64(), safe=False)
        is_integer = pc.equal(integers.cast(ids.type, safe=False), ids)
        return pc.if_else(is_integer, format_ids(integers), ids.cast(pa.string()))
    if pa.types.is_decimal(ids.type):  # Arrow pads the fraction with zeros, and writes zero as 0E-10.
        return pc.replace_substring_regex(ids.cast(pa.string()), r"^(0)E-\d+$|(\.\d*[1-9])0+$|\.0+$", r"\1\2")
    if pa.types.is_binary(ids.type):
        return pa.array([value.hex() for value in ids.to_pylist()], pa.string())
    return ids.cast(pa.string())


def normalize_spelling(ids: pa.Array) -> pa.Array:
    """Return `ids` as lowercase text without padding, leading zeros, a zero fraction or the hyphens of a UUID."""
    text = pc.utf8_lower(pc.utf8_trim_whitespace(format_ids(ids)))
    if pa.types.is_integer(ids.type):
        return text
    text = pc.replace_substring_regex(text, r"^(\w{8})-(\w{4})-(\w{4})-(\w{4})-(\w{12})$", r"\1\2\3\4\5")
    text = pc.replace_substring_regex(text, r"^(-?\d+)[.,]0+$", r"\1")
    return pc.replace_substring_regex(text, r"^0+(.+)$", r"\1")


def cast_losslessly(ids: pa.Array, id_type: pa.DataType) -> pa.Array | None:
    """Return `ids` cast to `id_type`, or None if the cast is lossy, such as `007` to 7."""
    if ids.type == id_type:
        return ids
    try:
        converted = format_ids(ids).cast(id_type)
        return converted if format_ids(converted).equals(format_ids(ids)) else None
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        return None


def parse_text_ids(ids: pa.Array) -> pa.Array:
    """Return the string `ids` of an untyped file as integers if all are written as integers, else as strings."""
    # Spreadsheets preserve leading zeros as ="007".
    ids = pc.replace_substring_regex(ids, r'^="(.*)"$', r"\1")
    # Floats and decimals are exported as 7.0, 7.0000000000 or 0E-10. Exactly three zeros may be a thousands group.
    integer_texts = pc.replace_substring_regex(ids, r"^(-?\d+)[.,](?:00?|0{4,})$|^(0)E-\d+$", r"\1\2")
    numbers = cast_losslessly(integer_texts, pa.int64())
    return ids if numbers is None else numbers


def reject_rounded_ids(ids: pa.Array, name: str) -> None:
    """Raise `DataError` if one of `ids` has lost digits as a floating-point number. `name` is the table."""
    if pa.types.is_floating(ids.type):
        values = np.asarray(ids)
        rounded = ids.filter(np.abs(values) >= 2.0 ** (np.finfo(values.dtype).nmant + 1))
    elif pa.types.is_string(ids.type):
        rounded = ids.filter(pc.match_substring_regex(ids, ROUNDED_ID))
    else:
        return
    if len(rounded):
        raise DataError(
            f"{name} has the id {rounded[0]}, which was rounded to a floating-point number, such as float64 in pandas "
            "or in a spreadsheet. Different ids may have become equal. Export the ids again, as text or integers.",
            name,
        )
