"""Converting the contributions to the scores of one block of pairs into reasons."""

from collections.abc import Callable
from dataclasses import replace
from itertools import pairwise

import numpy as np

from recsys_spark.dataset.ids import Index
from recsys_spark.kernels.block import Array, Block
from recsys_spark.kernels.scorers import get_offsets
from recsys_spark.kernels.top_k import select_top_k
from recsys_spark.models.base import REST, Reason, Reasons

BYTES_PER_BATCH = 2**23  # of user rows, which are repeated for each of their pairs


def explain_block_pairs(
    compute_contributions: Callable[[Block, Block, Array], Block],
    kind: str,
    labels: Index | None,
    max_reasons: int | None,
    items: Block,
    pairs: Block,
    users: Block,
) -> Reasons:
    """Return the reasons for each entry of `pairs`: its `max_reasons` largest contributions, the baseline and the rest.

    A contribution has the given `kind`, and names its column by `labels`. An item outside `items` has no reasons.
    """
    reasons: Reasons = [[] for _ in pairs.cols]
    item_indices, user_indices = items.find_rows(pairs.cols), pairs.entry_row_indices
    entries = np.flatnonzero(item_indices >= 0)
    if not len(entries):
        return reasons
    baselines = get_offsets(users)[user_indices] + get_offsets(items)[item_indices]
    sizes = users.lengths + 1
    batch_count = int(np.ceil(sizes @ pairs.lengths / sizes.sum() * users.nbytes / BYTES_PER_BATCH))
    for batch in np.array_split(entries, min(batch_count, len(entries))):
        repeated_users = replace(users.take_rows(user_indices[batch]), rows=np.arange(len(batch), dtype=np.int32))
        contributions = compute_contributions(repeated_users, items, item_indices[batch])
        for entry, (largest, rest) in zip(batch, _list_reasons(contributions, kind, labels, max_reasons), strict=True):
            reasons[entry] = [*largest, Reason("baseline", None, float(baselines[entry])), *rest]
    return reasons


def _list_reasons(
    contributions: Block, kind: str, labels: Index | None, max_reasons: int | None
) -> list[tuple[list[Reason], list[Reason]]]:
    """Return each row's largest contributions, and a reason for the sum of the others if there are any."""
    contributions = replace(contributions, cols=contributions.cols.astype(np.int32))
    largest = select_top_k(contributions, max_reasons or len(contributions.cols))
    names = largest.cols.tolist() if labels is None else labels.take_ids(largest.cols).to_pylist()
    shares = largest.entry_values["value"]
    reasons = [Reason(kind, name, share) for name, share in zip(names, shares.tolist(), strict=True)]
    rests = (contributions.sum_by_row(contributions.entry_values["value"]) - largest.sum_by_row(shares)).tolist()
    has_rest = (largest.lengths < contributions.lengths).tolist()
    return [
        (reasons[start:stop], [Reason(REST, None, rests[row])] if has_rest[row] else [])
        for row, (start, stop) in enumerate(pairwise(largest.indptr.tolist()))
    ]
