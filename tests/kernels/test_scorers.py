import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from recsys_spark.engine.join import search_symmetric_top_k
from recsys_spark.engine.layout import Layout
from recsys_spark.engine.memory import MemoryEngine
from recsys_spark.kernels import dot_scan, scorers, sparse
from recsys_spark.kernels.block import Block
from recsys_spark.kernels.mask import Mask
from recsys_spark.kernels.scorers import SparseScorer
from recsys_spark.kernels.top_k import build_ranked_lists, create_buffers, select_top_k
from tests.helpers import generate_sparse_matrix, select_best_columns, to_block, to_matrix

KINDS = [sparse.SUM, sparse.CORRELATION, sparse.LEFT_WEIGHTS, sparse.RIGHT_WEIGHTS]


def compute_dense_scores(left, right, scorer):
    x, y, in_x, in_y = np.nan_to_num(left), np.nan_to_num(right), 1.0 * ~np.isnan(left), 1.0 * ~np.isnan(right)
    count = in_x @ in_y.T
    divisor = {
        sparse.SUM: 1,
        sparse.CORRELATION: np.sqrt((x**2 @ in_y.T) * (in_x @ y.T**2)),
        sparse.LEFT_WEIGHTS: abs(x) @ in_y.T + scorer.damping,
        sparse.RIGHT_WEIGHTS: in_x @ abs(y).T + scorer.damping,
    }[scorer.kind]
    with np.errstate(all="ignore"):
        return np.where(count >= scorer.min_overlap, x @ y.T / divisor * count / (count + scorer.shrinkage), np.nan)


def scan_top_k(scorer, left, right, k, mask=None):
    buffers = create_buffers(len(left), k)
    scorer.scan_top_k(left, right, (mask or Mask.allow_all(left)).arrays, buffers)
    return build_ranked_lists(buffers, left.rows)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("density", [0.01, 0.5], ids=["very sparse", "dense"])
def test_scan_pairs_and_terms_equal_dense_numpy(kind, density, monkeypatch):
    monkeypatch.setattr(scorers, "TILE", 64)
    left, right = generate_sparse_matrix(1, 20, 90, density), generate_sparse_matrix(2, 300, 90, density)
    scorer = SparseScorer(kind, shrinkage=2, damping=0.5)
    expected = compute_dense_scores(left, right, scorer)
    scanned = to_matrix(scan_top_k(scorer, to_block(left), to_block(right), 300), 300)
    assert_allclose(scanned, expected, atol=2e-5)

    listed = np.empty(20 * 300, np.float32)
    scorer.score_pairs(to_block(left), to_block(right), to_block(np.zeros((20, 300))), listed)
    assert_array_equal(listed.reshape(20, 300), scanned)

    u, v = np.argwhere(~np.isnan(expected)).T
    shares = scorer.compute_contributions(to_block(left[u]), to_block(right), v)
    assert_allclose(shares.sum_by_row(shares.entry_values["value"]), expected[u, v], atol=1e-5)


@pytest.mark.parametrize("density", [0.05, 0.6], ids=["inverted index", "dense columns"])
def test_a_single_request_gets_the_scores_of_a_batch(density):
    left, right = (np.sign(generate_sparse_matrix(seed, 200, 90 - seed, density)) for seed in (1, 9))  # Sums cancel.
    expected = compute_dense_scores(left[:2, :81], right, SparseScorer())
    request, items, listed = to_block(left[:2]), to_block(right), np.empty(400, np.float32)
    assert (expected == 0).any()
    assert_array_equal(to_matrix(scan_top_k(SparseScorer(), request, items, 200), 200), expected)
    SparseScorer().score_pairs(request, items, to_block(np.zeros((2, 200))), listed)
    assert_array_equal(listed.reshape(2, 200), expected)


def test_a_short_row_is_looked_up_in_a_long_one():
    left, right = generate_sparse_matrix(1, 9, 400, 0.01), generate_sparse_matrix(2, 5, 400, 0.9)
    listed = np.empty(45, np.float32)
    SparseScorer().score_pairs(to_block(left), to_block(right), to_block(np.zeros((9, 5))), listed)
    assert_allclose(listed.reshape(9, 5), compute_dense_scores(left, right, SparseScorer()), atol=1e-5)


@pytest.mark.parametrize("cuts", [[0, 200], [0, 37, 120, 200]])
def test_scoring_each_pair_once_finds_the_same_neighbors(cuts, monkeypatch):
    monkeypatch.setattr(scorers, "TILE", 40)
    matrix = to_block(np.sign(generate_sparse_matrix(3, 200, 12, 0.4)))  # full of ties
    scorer = SparseScorer(sparse.CORRELATION, shrinkage=1, min_score=0)
    blocks, actual = [matrix.slice_rows(a, b) for a, b in itertools.pairwise(cuts)], []
    for left in blocks:
        buffers, rules = create_buffers(len(left), 5), Mask.allow_all(left).with_excluded_columns(left.rows).arrays
        actual += [lists for right in blocks for lists in scorer.scan_symmetric(left, right, rules, buffers)]
        actual.append(build_ranked_lists(buffers, left.rows))
    halved = select_top_k(Block.merge_entries(matrix.rows, actual), 5)
    full = scan_top_k(scorer, matrix, matrix, 5, Mask.allow_all(matrix).with_excluded_columns(matrix.rows))
    assert_array_equal(halved.cols, full.cols)
    assert_array_equal(halved.entry_values["value"], full.entry_values["value"])


@given(st.integers(0, 999), st.integers(1, 12), st.integers(1, 4))
def test_buffers_keep_what_a_greedy_pass_keeps(seed, k, per_category):
    random = np.random.default_rng(seed)
    scores, banned = generate_sparse_matrix(seed, 4, 40, 0.8).round(), generate_sparse_matrix(seed + 1, 4, 40, 0.2)
    allowed, category = random.random(40) < 0.8, random.integers(-1, 4, 40).astype(np.int32)
    lists = select_top_k(to_block(scores), k, Mask(to_block(banned), None, allowed, category, per_category))
    for row in range(4):
        expected = []
        for col in select_best_columns(np.where(np.isnan(banned[row]) & allowed, scores[row], np.nan), 40):
            if category[col] < 0 or sum(category[expected] == category[col]) < per_category:
                expected.append(col)
        assert lists.slice_rows(row, row + 1).cols.tolist() == expected[:k]


@pytest.mark.parametrize("above", [-np.inf, 0])
def test_dense_tiles_equal_the_inverted_index(above):
    left, right = generate_sparse_matrix(0, 600, 40, 0.2), generate_sparse_matrix(1, 150, 35, 0.3)
    products = np.nan_to_num(left[:, :35]) @ np.nan_to_num(right).T
    products[(products == 0) | (products <= above)] = np.nan
    buffers, block = create_buffers(600, 5), to_block(left)
    SparseScorer(min_score=above).scan_top_k(block, to_block(right), Mask.allow_all(block).arrays, buffers)
    assert build_ranked_lists(buffers, block.rows).cols.tolist() == [
        col for scores in products for col in select_best_columns(scores, 5)
    ]


def test_pairs_in_a_wide_catalog_whose_columns_collide_in_the_filter():
    left, right = generate_sparse_matrix(1, 9, 40, 0.3), generate_sparse_matrix(2, 5, 40, 0.3)
    far_apart, listed = np.arange(40, dtype=np.int32) * (sparse.BITMAP_SIZE // 4), np.empty(45, np.float32)
    sides = (to_block(side).remap_columns(far_apart) for side in (left, right))
    SparseScorer().score_pairs(*sides, to_block(np.zeros((9, 5))), listed)
    assert_allclose(listed.reshape(9, 5), compute_dense_scores(left, right, SparseScorer()), atol=1e-5)


def generate_long_tailed_matrix(seed, row_count, densities):
    random = np.random.default_rng(seed)
    shape = (row_count, len(densities))
    return np.where(random.random(shape) < densities, random.normal(size=shape), np.nan)


@pytest.mark.parametrize(
    "densities, expected_layout",
    [
        (np.full(300, 0.03), "sparse"),
        (np.append(0.9 / np.arange(1, 300) ** 0.8, 0), "mixed"),
        (np.full(40, 0.5), "dense"),
    ],
    ids=["sparse", "mixed", "dense"],
)
def test_a_large_batch_gets_exactly_the_scores_of_a_small_one(densities, expected_layout, monkeypatch):
    for name in ("MIXED_TILE", "SPARSE_TILE"):
        monkeypatch.setattr(dot_scan, name, 150)
    left, right = generate_long_tailed_matrix(1, 530, densities), generate_long_tailed_matrix(2, 333, densities)
    plan = dot_scan.DotScan.create_plan(to_block(left), to_block(right))
    assert {0: "sparse", plan.width: "dense"}.get(plan.dense_width, "mixed") == expected_layout
    scanned = to_matrix(scan_top_k(SparseScorer(), to_block(left), to_block(right), 333), 333)
    assert_allclose(scanned, compute_dense_scores(left, right, SparseScorer()), atol=2e-5)
    assert_array_equal(
        scanned[:20], to_matrix(scan_top_k(SparseScorer(), to_block(left[:20]), to_block(right), 333), 333)
    )


@pytest.mark.parametrize("kind", [sparse.SUM, sparse.CORRELATION])
def test_the_symmetric_search_lists_only_allowed_rows(kind, monkeypatch):
    monkeypatch.setattr(scorers, "TILE", 150)
    matrix = to_block(np.sign(generate_long_tailed_matrix(3, 1100, 0.9 / np.arange(1, 100))))
    scorer, allowed = SparseScorer(kind, min_score=0), np.arange(1100) % 3 > 0
    actual = search_symmetric_top_k(MemoryEngine().scatter_block(matrix, Layout((0, 540, 1100), 1)), scorer, 5, allowed)
    mask = Mask(Block.of_rows(matrix.rows), allowed=allowed).with_excluded_columns(matrix.rows)
    assert_array_equal(actual.collect().cols, scan_top_k(scorer, matrix, matrix, 5, mask).cols)
