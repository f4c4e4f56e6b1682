import io
import pickle

import numpy as np
import pyarrow as pa
import pytest

from recsys_spark.dataset.ids import Index
from recsys_spark.dataset.items import Labels
from recsys_spark.dataset.statistics import Statistics
from recsys_spark.kernels.block import Block
from recsys_spark.kernels.scorers import SparseScorer

COUNTS = np.array([2, 3])


@pytest.mark.parametrize(
    ("value", "get_value", "expected"),
    [
        (Block.from_single_row(COUNTS), lambda block: block.width, 4),
        (SparseScorer(shrinkage=10.0), lambda scorer: scorer.formula[1], 10),
        (Statistics(*[COUNTS] * 4, 0.0, COUNTS, COUNTS), lambda stats: stats.pair_count, 5),
        (
            Labels(Index(pa.array(["a|b", "c"])), COUNTS),
            lambda labels: labels.category_indices.lengths.tolist(),
            [2, 1],
        ),
    ],
)
def test_a_cached_value_can_be_computed_during_pickling(value, get_value, expected):
    first_field = next(iter(vars(value)))

    class InterruptedPickler(pickle.Pickler):
        def persistent_id(self, part):
            if isinstance(part, str) and part == first_field:  # where another thread may get its turn
                get_value(value)

    InterruptedPickler(stream := io.BytesIO()).dump(value)
    assert get_value(pickle.loads(stream.getvalue())) == expected


def test_a_cached_value_is_reused_but_not_pickled():
    block = Block.from_single_row(COUNTS)
    assert [block.cached_values.get_or_compute("index", lambda value=value: value) for value in "ab"] == ["a", "a"]
    assert pickle.loads(pickle.dumps(block)).cached_values.get_or_compute("index", lambda: "recomputed") == "recomputed"
