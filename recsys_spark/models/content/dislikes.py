"""Detection of negative feedback in a history."""

import numpy as np

from recsys_spark.kernels.block import Array, Block


def find_disliked_entries(histories: Block, scale: tuple[float, float]) -> Array:
    """Mark the entries of `histories` with a rating below the midpoint of `scale` or a negative weight."""
    return (histories.entry_values["weight"] < 0) | (histories.entry_values.get("rating", np.nan) < sum(scale) / 2)
