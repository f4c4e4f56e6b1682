import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from recsys_spark.kernels.block import Block
from recsys_spark.kernels.exploration import Explorer
from recsys_spark.kernels.lists import EXPLORATION, MODEL, FallbackFiller, Popularity, create_empty_lists, label_source
from recsys_spark.kernels.mask import Mask
from recsys_spark.kernels.top_k import select_top_k
from tests.helpers import generate_sparse_matrix, select_best_columns, to_block

POPULARITY = np.random.default_rng(0).random(30).astype(np.float32)


def generate_lists(seed, n, listed):
    """Return random lists that are filled to `n`, their mask, the scores, and which entries the mask allows."""
    scores, seen, only = (generate_sparse_matrix(seed + i, 6, 30, density) for i, density in enumerate([0.2, 0.4, 0.6]))
    is_allowed = np.isnan(seen) & (~np.isnan(only) if listed else True)
    mask = Mask(to_block(seen), to_block(only) if listed else None)
    ranked = label_source(select_top_k(to_block(np.where(is_allowed, scores, np.nan)), n), MODEL)
    return FallbackFiller(n, Popularity.from_values(POPULARITY)).fill_lists(ranked, mask), mask, scores, is_allowed


@given(st.integers(0, 999), st.integers(1, 30), st.booleans())
def test_lists_are_full_and_obey_the_mask(seed, n, listed):
    lists, _, scores, is_allowed = generate_lists(seed, n, listed)
    for row in range(6):
        by_model = select_best_columns(np.where(is_allowed[row], scores[row], np.nan), n)
        popular = [col for col in select_best_columns(POPULARITY, 30) if is_allowed[row, col] and col not in by_model]
        assert lists.slice_rows(row, row + 1).cols.tolist() == [*by_model, *popular][:n]


@given(st.integers(0, 999), st.integers(1, 30), st.sampled_from([0.3, 1]), st.booleans())
def test_samples_are_allowed_and_leave_the_other_entries_in_order(seed, n, share, listed):
    lists, mask, _, is_allowed = generate_lists(seed, max(n, 10), listed)
    explored = Explorer(share, Popularity.from_values(POPULARITY), 0).insert_samples(lists, mask, np.arange(6), n)
    for row in range(6):
        original = lists.slice_rows(row, row + 1).cols.tolist()
        actual = explored.slice_rows(row, row + 1)
        is_sample = actual.entry_values["source"] == EXPLORATION
        samples = actual.cols[is_sample].tolist()
        assert len(set(actual.cols)) == len(actual.cols) == min(n, len(original))
        assert is_allowed[row, samples].all()
        assert not set(samples) & set(original[:10])
        assert actual.cols[~is_sample].tolist() == [col for col in original if col not in samples][: (~is_sample).sum()]


def test_exploration_keeps_its_share_and_favors_popular_items():
    mask = Mask(Block.of_rows(np.arange(4000)))
    popularity = Popularity.from_values(np.array([100] * 10 + [9] * 50 + [1] * 50, np.float32))
    lists = FallbackFiller(10, popularity).fill_lists(create_empty_lists(mask.excluded.rows), mask)
    lists = Explorer(0.15, popularity, 0).insert_samples(lists, mask, lists.rows, 10)
    samples = lists.cols[lists.entry_values["source"] == EXPLORATION]
    assert abs(len(samples) / len(lists.cols) - 0.15) < 0.005
    assert 0.87 < (samples < 60).mean() < 0.94
