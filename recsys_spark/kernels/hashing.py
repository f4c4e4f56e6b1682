"""Counter-based random numbers: hashes of a seed and keys, so independent of retries and partitioning."""

from enum import IntEnum

import numpy as np

from recsys_spark.kernels.block import Array, Block
from recsys_spark.kernels.jit import compile_kernel


class RandomStream(IntEnum):
    """A key that makes the draws for one purpose independent of the others. Changing a value changes results.

    Streams that share a value hash different kinds of keys.
    """

    NEGATIVE_SAMPLES = 1
    MINI_BATCHES = 1
    HELD_OUT_ITEMS = 2
    COLD_START_ITEMS = 3
    HELD_OUT_PAIRS = 3
    VALIDATION_USERS = 4
    NEXT_STEP_EXAMPLES = 5
    VALIDATION_EXAMPLES = 6
    LISTS_WITHOUT_HITS = 7
    LINEAR_RANKER_LISTS = 8
    RANKER_FOLDS = 9
    TREE_TRAINING_ROWS = 10
    LONG_HISTORY_SAMPLE = 11
    REPEAT_SAMPLE = 12
    TEST_ROWS = 13
    HISTORY_ROWS = 14


def hash_uniform(seed: int, *keys: Array | int) -> Array:
    """Return uniform float64 values in [0, 1), with the broadcast shape of the integer `keys`."""
    state = _apply_splitmix64(np.array([seed % 2**64], np.uint64))
    for key in keys:
        state = state ^ np.asarray(key).astype(np.uint64)
        state = _apply_splitmix64(state.ravel()).reshape(state.shape)
    return (state >> np.uint64(11)) * 2.0**-53


def hash_uniform_per_entry(seed: int, block: Block, *keys: int) -> Array:
    """Return a uniform value in [0, 1) for each entry of `block`, hashed from its row, its column and `keys`."""
    return hash_uniform(seed, block.repeat_per_entry(block.rows), block.cols, *keys)


@compile_kernel
def _apply_splitmix64(states: Array) -> Array:
    """Advance each of the flat uint64 `states` by one step of SplitMix64, in place, and return them."""
    for index in range(len(states)):
        state = states[index] + np.uint64(0x9E3779B97F4A7C15)
        state = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
        state = (state ^ (state >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
        states[index] = state ^ (state >> np.uint64(31))
    return states
