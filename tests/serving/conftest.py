import numpy as np
import pytest

from recsys_spark import Auto
from recsys_spark.samples.shop import generate_shop


@pytest.fixture(scope="session")
def store():
    """The log of the sample shop, and its catalog with more columns and one item that has no interaction."""
    sample = generate_shop(users=300)
    items = sample.items.assign(
        brand=sample.items["title"].str.split().str[0],
        price=np.random.default_rng(0).integers(500, 20_000, len(sample.items)) / 100,
        tags=np.resize(["sale|new", "new", "outlet|sale", None], len(sample.items)),
    )
    items.loc[len(items)] = ["SKU-NEW", "Alder tent", "Camping", "Alder", 50.0, None]
    return sample.log.drop(columns="order"), items


@pytest.fixture(scope="session")
def store_model(store):
    return Auto(seen=["purchase"]).fit_local(*store)
