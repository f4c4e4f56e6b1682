"""Applying a function to each distinct value of a column once."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recsys_spark.kernels.block import Array


def map_distinct(function: Callable[[pa.Array], pa.Array], values: pa.Array) -> pa.Array:
    """Return `function(values)` for an elementwise `function`. Nulls stay null."""
    encoded = values.dictionary_encode()
    return function(encoded.dictionary).take(encoded.indices)


def match_distinct(predicate: Callable[[pa.Array], pa.Array], values: pa.Array) -> Array:
    """Return the elementwise `predicate(values)` as a NumPy mask, which is false for nulls."""
    encoded = values.dictionary_encode()
    matches = predicate(encoded.dictionary)
    if not pc.any(matches).as_py():
        return np.zeros(len(values), bool)
    return np.asarray(matches.take(encoded.indices).fill_null(False))


def keep_matches(texts: pa.Array, pattern: str) -> pa.Array:
    """Return `texts` with null for each that does not contain the regular expression `pattern`."""
    return pc.if_else(pc.match_substring_regex(texts, pattern), texts, None)
