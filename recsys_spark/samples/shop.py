"""A synthetic e-commerce log of implicit feedback, with known category preferences, a trending item and bundles."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

# The first two products of each category form a bundle.
PRODUCTS_BY_CATEGORY = {
    "Camping": "tent,tent pegs,sleeping bag,lantern,stove,backpack",
    "Coffee": "espresso machine,descaler,grinder,beans,milk jug,mug",
    "Photo": "camera,memory card,tripod,lens,flash,strap",
    "Garden": "hose,nozzle,spade,gloves,seeds,shears",
    "Cycling": "bike,helmet,pump,lock,saddle,bell",
}
BRANDS = ("Alder", "Birch", "Cedar", "Larch", "Maple")
PRODUCTS_PER_BRAND = 6  # in each category
EVENTS = {"view": 1, "cart": 3, "purchase": 10}  # the weight of each event type
START_TIME = pd.Timestamp("2026-01-01")
DURATION_DAYS = 90
TREND_DAYS = 7
MINUTES_PER_DAY = 1440

PREFERRED_CATEGORY_BOOST = 15
TRENDING_VIEW_PROBABILITY = 0.4  # per session in the last `TREND_DAYS`
CART_PROBABILITY = 0.5  # given a view
PURCHASE_PROBABILITY = 0.7  # given a cart event
BUNDLE_PROBABILITY = 0.9  # given a purchase of the bundle's first item


@dataclass(frozen=True)
class Shop:
    """A synthetic dataset and its ground truth.

    Attributes:
        log: The interactions: user, order, item, event and timestamp. Only purchases have an order.
        items: The catalog: item, title and category.
        bundles: For the first item of each bundle, the item that is usually purchased with it.
        trending: The item that becomes popular in the last week.
    """

    log: pd.DataFrame
    items: pd.DataFrame
    bundles: dict[str, str]
    trending: str


def generate_shop(users: int = 800, seed: int = 0) -> Shop:
    """Generate a shop with `users` users, each of whom prefers one category. Equal arguments give equal data."""
    rng = np.random.default_rng(seed)
    items = _build_catalog()
    item_ids = items["item"].to_numpy()
    category_indices = np.arange(len(items)) // (len(BRANDS) * PRODUCTS_PER_BRAND)
    trending_index = len(items) - 1
    popularity = rng.lognormal(0, 0.5, len(items))
    popularity[trending_index] = 0.1

    rows = []
    session_count = 0
    for user in range(1, users + 1):
        preferred_category = rng.integers(len(PRODUCTS_BY_CATEGORY))
        view_weights = popularity * (1 + PREFERRED_CATEGORY_BOOST * (category_indices == preferred_category))
        view_probabilities = view_weights / view_weights.sum()
        for day in rng.uniform(0, DURATION_DAYS, rng.integers(2, 7)):
            session_count += 1
            session = _sample_session(rng, view_probabilities, day, trending_index)
            for minute_offset, (event, item_indices) in enumerate(session.items()):
                order = f"order-{session_count}" if event == "purchase" else None
                minute = int(day * MINUTES_PER_DAY) + minute_offset
                rows += [(user, order, item_ids[index], event, minute) for index in item_indices]

    interactions = pd.DataFrame(rows, columns=["user", "order", "item", "event", "timestamp"])
    interactions["timestamp"] = START_TIME + pd.to_timedelta(interactions["timestamp"], unit="min")
    return Shop(
        log=interactions.sort_values("timestamp", kind="stable", ignore_index=True),
        items=items,
        bundles=dict(zip(item_ids[::PRODUCTS_PER_BRAND], item_ids[1::PRODUCTS_PER_BRAND], strict=True)),
        trending=item_ids[trending_index],
    )


def _build_catalog() -> pd.DataFrame:
    rows = [
        (f"{brand} {product}", category)
        for category, products in PRODUCTS_BY_CATEGORY.items()
        for brand in BRANDS
        for product in products.split(",")
    ]
    items = pd.DataFrame(rows, columns=["title", "category"])
    items.insert(0, "item", [f"SKU-{index:03}" for index in range(len(items))])
    return items


def _sample_session(
    rng: np.random.Generator, view_probabilities: np.ndarray, day: float, trending_index: int
) -> dict[str, list[int]]:
    """Return the item indices of one session by event type, in chronological order."""
    viewed = rng.choice(len(view_probabilities), rng.integers(2, 6), replace=False, p=view_probabilities).tolist()
    if day > DURATION_DAYS - TREND_DAYS and rng.random() < TRENDING_VIEW_PROBABILITY:
        viewed.append(trending_index)
    carted = [index for index in viewed if rng.random() < CART_PROBABILITY]
    purchased = [index for index in carted if rng.random() < PURCHASE_PROBABILITY]
    bundled = [
        index + 1 for index in purchased if index % PRODUCTS_PER_BRAND == 0 and rng.random() < BUNDLE_PROBABILITY
    ]
    return {"view": viewed, "cart": carted, "purchase": purchased + bundled}
