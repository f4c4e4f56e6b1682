"""Matching returns (negative quantities) with the purchases that they cancel."""

import numpy as np

from recsys_spark.kernels.block import Array, Block, divide_or_zero


def compute_kept_shares(events: Block) -> Array:
    """Return, for each event, the share of its quantity that was not returned.

    A return cancels the latest earlier or simultaneous purchases of its user and item, never a later one.
    Simultaneous purchases, and all purchases if there are no timestamps, share a return in proportion.
    The result is 0 for a return, and 1 for an event whose `count` is NaN.
    """
    has_quantity = ~np.isnan(events.entry_values["count"])
    quantities = np.nan_to_num(events.entry_values["count"])
    shares = np.ones(len(quantities), np.float32)
    if (quantities < 0).any():
        times = events.entry_values.get("time", np.zeros(len(quantities)))
        sort_order = np.lexsort((times, events.cols, events.entry_row_indices))
        starts_pair = _is_run_start(events.entry_row_indices[sort_order]) | _is_run_start(events.cols[sort_order])
        starts_order = starts_pair | _is_run_start(times[sort_order])  # an order: the rows of one pair at one time
        order_indices = np.cumsum(starts_order) - 1
        net_quantities = np.bincount(order_indices, quantities[sort_order])
        purchased_quantities = np.bincount(order_indices, np.maximum(quantities[sort_order], 0))

        # The units of an order are kept as far as the pair's running total never drops below them afterwards.
        running_totals = np.cumsum(net_quantities)
        lowest_totals = _compute_suffix_minima(running_totals, np.cumsum(starts_pair[starts_order]))
        kept_quantities = np.maximum(net_quantities - (running_totals - lowest_totals), 0)
        shares[sort_order] = divide_or_zero(kept_quantities, purchased_quantities)[order_indices]
    return np.where(has_quantity, shares * (quantities > 0), np.float32(1))


def _is_run_start(values: Array) -> Array:
    return np.diff(values, prepend=np.nan) != 0


def _compute_suffix_minima(values: Array, group_indices: Array) -> Array:
    """Return the minimum of each value and all later ones in its group. `group_indices` is ascending."""
    levels, ranks = np.unique(values, return_inverse=True)
    keys = group_indices * len(levels) + ranks
    return levels[np.minimum.accumulate(keys[::-1])[::-1] % len(levels)]
