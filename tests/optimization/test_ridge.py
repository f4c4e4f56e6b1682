from types import SimpleNamespace

import numpy as np
from numpy.testing import assert_allclose

from recsys_spark.engine.layout import Layout
from recsys_spark.kernels.block import Block
from recsys_spark.optimization import ridge


def test_a_wide_product_is_added_up_in_parts_of_bounded_size(engine, monkeypatch):
    random = np.random.default_rng(0)
    dense = random.random((30, 20)) * (random.random((30, 20)) < 0.3)
    entries = Block.from_entries(np.arange(30), *dense.nonzero(), value=dense[dense > 0].astype(np.float32))
    blocks, sizes = engine.scatter_block(entries, Layout((0, 10, 30), 1)), []
    basis, per_row = random.random((20, 35)), random.random((30, 35))

    def record_and_sum(function):
        sizes.append((total := blocks.reduce_unordered(function)).size)
        return total

    monkeypatch.setattr(ridge, "MAX_VALUES_PER_SUM", 400)
    rows = SimpleNamespace(reduce_unordered=record_and_sum)
    assert_allclose(ridge.multiply_gram(rows, basis), dense.T @ dense @ basis, rtol=1e-5)
    assert_allclose(ridge.multiply_transposed_blocks(rows, per_row, 20), dense.T @ per_row, rtol=1e-5)
    assert max(sizes) <= 400
