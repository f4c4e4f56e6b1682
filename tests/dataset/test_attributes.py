import numpy as np
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from recsys_spark.dataset.attributes import Attributes, AttributeTable, normalize_categories
from recsys_spark.dataset.ids import Index
from recsys_spark.errors import DataError
from tests.dataset.helpers import make_dataset

INDEX = Index(pa.array([1, 2, 3]))


def make_table(ids, **columns):
    return AttributeTable("users", pa.array(ids), {name: pa.array(values) for name, values in columns.items()})


@pytest.fixture
def attributes():
    return Attributes.from_table(make_table([3, 1, 2], city=["b", "a", "b"], age=[30.0, 10.0, None]), INDEX)


def test_numbers_come_first_and_levels_are_ordered_by_frequency(attributes):
    assert attributes.names == ["age", "city"]
    assert attributes.categories == {"city": ["b", "a"]}
    assert_array_equal(attributes.values, [[10, 1], [np.nan, 0], [30, 0]])


def test_table_of_nulls_has_no_attributes():
    assert Attributes.from_table(make_table([1], age=[None]), INDEX) is None


def test_unknown_index_has_missing_values(attributes):
    assert np.isnan(attributes.get_rows(np.array([-1, 3]))).all()


def test_update_replaces_only_the_values_that_it_has(attributes):
    update = make_table([1, 4], age=[11.0, 40.0], city=[None, "unknown level"])
    updated = attributes.with_table(update, INDEX.with_ids(update.ids))
    assert_array_equal(updated.values, [[11, 1], [np.nan, 0], [30, 0], [40, np.nan]])


def test_duplicate_id_gets_its_lowest_value(attributes):
    assert attributes.with_table(make_table([2, 2], age=[25.0, 20.0]), INDEX).values[1, 0] == 20


def test_quantile_rank_is_the_share_of_lower_values():
    ids = np.arange(1000)
    attributes = Attributes.from_table(make_table(ids, price=ids**2.0), Index(pa.array(ids)))
    assert_allclose(attributes.to_quantile_ranks(attributes.values)[:, 0], ids / 1000, atol=0.02)


def test_category_spellings_are_normalized():
    texts = pa.array([" Café", "Cafe\u0301.", "ＣＡＦÉ", "7.0", "N/A", ""])
    assert normalize_categories(texts).to_pylist() == ["café", "café", "café", "7", None, None]


def test_user_with_only_attributes_gets_an_empty_history():
    data = make_dataset({"user": [2], "item": [7]}, make_table([1, 2], age=[10.0, 20.0]))
    assert data.stats.user_counts.tolist() == [0, 1]


def test_attribute_table_without_a_known_user_is_rejected():
    with pytest.raises(DataError, match="users shares no user"):
        make_dataset({"user": [2], "item": [7]}, make_table([1], age=[10.0]))
