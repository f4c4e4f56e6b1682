"""Checks that the ids of a rule match the ids of the data, since a rule that matches nothing has no effect."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recsys_spark.dataset.ids import Index, normalize_spelling
from recsys_spark.errors import DataError, format_setting
from recsys_spark.kernels.block import Array
from recsys_spark.settings import InputSettings


def require_same_spelling(name: str, side: str, ids: pa.Array, index: Index, settings: InputSettings) -> None:
    """Raise `DataError` if one of `ids` is not in `index`, but differs only in leading zeros, case or number format.

    `name` is the input that holds `ids`, and `side` is "user" or "item".
    """
    indices = index.find_indices(ids)
    unmatched = ids.filter(indices < 0)
    if settings.allow_unmatched or not len(unmatched):
        return
    variants = index.find_spelling_variants(unmatched)
    misspelled = np.flatnonzero((variants >= 0) & ~np.isin(variants, indices))
    if len(misspelled):
        example_index = misspelled[0]
        raise DataError(
            f"{name}: {len(misspelled):,} of {len(ids):,} {side} ids do not match because of leading zeros, letter "
            f"case or number format: it has {unmatched[example_index].as_py()!r}, and the ratings have "
            f"{index.ids[variants[example_index]].as_py()!r}. Export the ids as text, spelled as in the ratings. If "
            "they are "
            f"different {side}s, use {format_setting('allow_unmatched', True)}.",
            name,
        )


def require_any_match(
    name: str, side: str, ids: pa.Array, index: Index, settings: InputSettings, hint: str = ""
) -> None:
    """Raise `DataError` if none of `ids` is in `index`. `hint` is appended to the message."""
    if len(ids) and len(index) and not settings.allow_unmatched and (index.find_indices(ids) < 0).all():
        raise DataError(
            f"{name} shares no {side} with the ratings: it has ids such as {ids[0].as_py()!r}, and they have "
            f"{index.ids[0].as_py()!r}. Check the spelling and {side}_column, or "
            f"{format_setting('allow_unmatched', True)}.{hint}",
            name,
        )


def check_excluded_users(name: str, ids: pa.Array, users: Index, settings: InputSettings) -> None:
    """Raise `DataError` if `ids` do not match `users` because of spelling or type. Absent users are accepted."""
    require_same_spelling(name, "user", ids, users, settings)
    if set(np.unique(_is_integer(ids))).isdisjoint(np.unique(_is_integer(users.ids))):
        require_any_match(name, "user", ids, users, settings)


def _is_integer(ids: pa.Array) -> Array:
    if pa.types.is_integer(ids.type):
        return np.ones(len(ids), bool)
    return np.asarray(pc.match_substring_regex(normalize_spelling(ids), r"^-?\d+$"))
