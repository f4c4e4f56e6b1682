"""Detection of the user ids that an export writes for guests, such as `0` or `(not set)`."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recsys_spark.dataset.chunks import ValueCounts
from recsys_spark.dataset.ids import MISSING_MARKERS, format_ids, normalize_spelling
from recsys_spark.kernels.block import Array

GUEST_WORDS = (*MISSING_MARKERS, "guest", "anonymous", "anon", "undefined", "(not set)", "(none)", "(null)")
MIN_GUEST_ROWS = 5
# A marker stands for guests if it has this many times the rows of the mean user. The id 0 is often a real user, so it
# is compared with the most active user.
MIN_GUEST_ROW_RATIO = 3


def find_guest_markers(users: ValueCounts, includes_zero: bool = True) -> list[str]:
    """Return, as text, the markers among `users` that have too many rows to be one user."""
    candidate_indices = np.flatnonzero(users.counts >= MIN_GUEST_ROWS)
    spellings = normalize_spelling(users.values.take(candidate_indices))
    is_zero = np.asarray(pc.equal(spellings, "0"))
    is_marker = is_zero | np.asarray(pc.is_in(spellings, pa.array([*GUEST_WORDS, "-1"])))
    marker_indices = candidate_indices[is_marker]
    other_counts = np.delete(users.counts, marker_indices)
    if not len(other_counts):
        return []
    reference_counts = np.where(
        is_zero[is_marker], other_counts.max() if includes_zero else np.inf, other_counts.mean()
    )
    is_guest = users.counts[marker_indices] > MIN_GUEST_ROW_RATIO * reference_counts
    return sorted(format_ids(users.values.take(marker_indices[is_guest])).to_pylist())


def is_guest_id(ids: pa.Array, markers: list[str]) -> Array:
    """Return whether each of `ids` is one of `markers`, or a word such as `NA` among ids that are all numbers."""
    is_guest = np.asarray(pc.is_in(format_ids(ids), pa.array(markers))) if markers else np.zeros(len(ids), bool)
    if not pa.types.is_string(ids.type):
        return is_guest
    text = pc.utf8_lower(pc.utf8_trim_whitespace(ids))
    is_word = np.asarray(pc.is_in(text, pa.array(GUEST_WORDS)))
    if is_word.any() and (is_word | np.asarray(pc.match_substring_regex(text, r"^-?\d+([.,]0+)?$"))).all():
        return is_guest | is_word
    return is_guest
