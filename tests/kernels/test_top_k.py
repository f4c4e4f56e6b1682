import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from recsys_spark.kernels.block import Block
from recsys_spark.kernels.mask import Mask
from recsys_spark.kernels.top_k import select_top_k

SPECIAL_SCORES = np.array([0.0, -0.0, np.nan, np.inf, -1e-40, 1e-40, -3e38], np.float32)


@given(st.integers(0, 999), st.sampled_from([1, 7, 64, 65, 300, 2000]), st.sampled_from([0, 1, 6]))
def test_lists_equal_a_full_sort(seed, k, decimals):
    random = np.random.default_rng(seed)
    scores = random.normal(size=1500).round(decimals).astype(np.float32)
    scores[:70] = random.choice(SPECIAL_SCORES, 70)
    cols = random.integers(0, 1000, 1500).astype(np.int32)  # with duplicates
    lists = select_top_k(Block.from_single_row(cols).to_vectors(scores), k)
    expected = sorted((-score, col) for score, col in zip(scores, cols, strict=True) if not np.isnan(score))[:k]
    assert list(zip(-lists.entry_values["value"], lists.cols, strict=True)) == expected


@given(st.integers(0, 999))
def test_a_boost_lifts_scores_from_below_the_threshold(seed):
    random = np.random.default_rng(seed)
    scores = random.normal(seed % 7 - 4, size=(1, 900)).astype(np.float32)
    boost = random.choice(np.array([0.2, 1, 1, 5], np.float32), 900)
    block = Block.from_dense(np.zeros(1, np.int32), scores)
    lists = select_top_k(block, 10, Mask(Block.of_rows(block.rows), boost=boost))
    boosted = np.where(scores > 0, scores * boost, scores / boost)[0]
    assert lists.cols.tolist() == np.argsort(-boosted, kind="stable")[:10].tolist()
