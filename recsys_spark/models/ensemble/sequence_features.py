"""The ranker's features of the order of a user's events. A step is one basket, or one event on its own."""

import numpy as np

from recsys_spark.dataset.visits import count_steps_back
from recsys_spark.kernels.block import Block, divide_or_zero
from recsys_spark.models.ensemble.feature_keys import PAIR, STEP_COUNT, USER, FeatureKey, Features

BASKET_WINDOWS = (3, 10)
BASKET_DECAY = 0.85  # for each basket back
MAX_RECENT_STEPS = 10  # for the attributes of recent items


def compute_step_features(events: Block, pairs: Block) -> Features:
    """Return the number and the mean size of each user's baskets."""
    step_counts = events.compute_row_maxima(count_steps_back(events)) + 1
    return {
        STEP_COUNT: pairs.repeat_per_entry(step_counts),
        FeatureKey(USER, "basket size"): pairs.repeat_per_entry(events.lengths / step_counts),
    }


def compute_basket_features(events: Block, pairs: Block) -> Features:
    """Return how often and how recently each candidate was in its user's baskets, counted in baskets."""
    steps_back = count_steps_back(events)
    step_counts = events.compute_row_maxima(steps_back) + 1
    known_pairs, repeats = events.with_entry_values(steps=steps_back).sort_columns().group_duplicates()
    repeats = repeats.filter_entries(
        (np.diff(repeats.entry_values["steps"], prepend=-1) != 0) | (repeats.indices_in_row == 0)
    )
    steps = repeats.entry_values["steps"]
    user_steps = known_pairs.repeat_per_entry(step_counts)
    first_steps = repeats.compute_row_maxima(steps)
    last_steps = -repeats.compute_row_maxima(-steps)
    decayed_shares = repeats.sum_by_row(BASKET_DECAY**steps) * (1 - BASKET_DECAY) / (1 - BASKET_DECAY**user_steps)
    values = {
        "steps since": last_steps,
        "share of steps": repeats.lengths / (user_steps + 1),
        "share of steps since first": repeats.lengths / (first_steps + 3),
        "decayed share of steps": decayed_shares,
        "steps overdue": divide_or_zero(
            last_steps + 1.0, divide_or_zero(first_steps - last_steps, repeats.lengths - 1)
        ),
    }
    values |= {f"in last {window} steps": repeats.sum_by_row(steps < window) for window in BASKET_WINDOWS}
    indices = known_pairs.find_entries(pairs)  # -1 selects the appended default.
    return {FeatureKey(PAIR, name): np.append(by_pair, -1)[indices] for name, by_pair in values.items()}


def weight_recent_items(events: Block) -> Block:
    """Return each user's latest items with the weight (1 + steps back)^−2."""
    steps_back = count_steps_back(events)
    return events.to_vectors((1.0 + steps_back) ** -2).filter_entries(steps_back < MAX_RECENT_STEPS)
