from decimal import Decimal

import pyarrow as pa
import pytest

from recsys_spark.dataset.ids import HashedIndex, Index, parse_text_ids, to_id_array


@pytest.mark.parametrize(
    ("texts", "expected"),
    [
        (["7", "-3", "9007199254740993"], [7, -3, 9007199254740993]),
        (["7.0", "8"], [7, 8]),
        (["007", "7"], ["007", "7"]),
        (["1.0", "1.10"], ["1.0", "1.10"]),
        (["99999999999999999999", "1"], ["99999999999999999999", "1"]),
        (["NA", "1e3", "+5", "0x10"], ["NA", "1e3", "+5", "0x10"]),
    ],
)
def test_text_ids_become_integers_only_if_the_cast_is_lossless(texts, expected):
    assert parse_text_ids(pa.array(texts)).to_pylist() == expected


def test_ids_match_across_types():
    index = Index.from_ids(pa.array([7, 12345678901234], pa.int64()))
    assert index.find_indices(pa.array(["007", "7", "x"])).tolist() == [-1, 0, -1]
    assert index.find_indices(pa.array([12345678901234.0, 7.0])).tolist() == [1, 0]
    assert index.find_indices(pa.array([12345678901234.0, 7.5])).tolist() == [1, -1]


def test_index_type_widens_only_if_new_ids_require_it():
    index = Index.from_ids(pa.array([2, 1], pa.int32()))
    assert index.with_ids(pa.array(["1", "3"])).ids == pa.array([1, 2, 3], pa.int32())
    assert index.with_ids(pa.array([2**40])).ids == pa.array([1, 2, 2**40])
    assert index.with_ids(pa.array(["03"])).ids == pa.array(["1", "2", "03"])


@pytest.mark.parametrize("index_type", [Index, HashedIndex])
def test_whole_decimals_match_integers(index_type):
    decimals = pa.array([Decimal(0), Decimal(100), Decimal("7.5")], pa.decimal128(38, 10))
    assert index_type(pa.array([0, 1, 7, 100])).find_indices(decimals).tolist() == [0, 3, -1]


def test_exported_decimals_are_read_as_integers():
    assert parse_text_ids(pa.array(["7.0000000000", "0E-10"])).to_pylist() == [7, 0]


def test_whole_numbers_among_text_ids_match_integers():
    assert Index(pa.array([7, 8])).find_indices(to_id_array([7.0, Decimal("8.00"), "x"])).tolist() == [0, 1, -1]


@pytest.mark.parametrize("ids", [[3, 8, 20, 5], ["a", "k", "é", "b"]], ids=["integers", "text"])
def test_a_single_lookup_finds_sorted_and_appended_ids(ids):
    index = HashedIndex(to_id_array(ids))
    assert [index.find_indices(to_id_array([value]))[0] for value in ids] == [0, 1, 2, 3]
    assert index.find_indices(to_id_array([ids[2] * 2])).tolist() == [-1]
