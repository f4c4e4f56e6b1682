"""Generated logs and metric lookup for the evaluation tests."""

import numpy as np
import pandas as pd

PAIR = ["user", "item"]


def make_baskets(user_count=60, order_count=6):
    """Return a log without timestamps in which each user buys the same four items in every order."""
    rng = np.random.default_rng(0)
    items_by_user = [rng.choice(30, 4, replace=False) for _ in range(user_count)]
    rows = [
        (user, order, item)
        for user in range(user_count)
        for order in range(order_count)
        for item in items_by_user[user]
    ]
    return pd.DataFrame(rows, columns=["user", "order_number", "item"])


def make_log_without_repeats():
    log = make_baskets(order_count=1)[PAIR]
    return log.assign(timestamp=1_700_000_000 + 3600 * np.arange(len(log)))


def get_overall_metrics(table, model):
    return table.query("by == 'all' and model == @model").set_index("metric")["value"]
