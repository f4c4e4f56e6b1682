import gc
import pickle
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from recsys_spark.engine.layout import Layout
from recsys_spark.engine.spark.blocks import SparkEngine
from recsys_spark.engine.spark.mapped_files import MIN_MAPPED_BYTES, MappedFiles
from tests.helpers import wait_until

LENGTH = MIN_MAPPED_BYTES // 8


def test_a_large_value_unpickles_from_its_file_with_writable_arrays(tmp_path):
    files = MappedFiles(tmp_path / "value", 100)
    value = {
        "odd": np.arange(7, dtype=np.int8),
        "matrix": np.eye(50),
        "strided": np.arange(9)[::2],
        "empty": np.ones(0),
    }
    content = pickle.dumps(files.store_value(value))
    assert len(content) < 1000
    pickle.loads(content)["matrix"][:] = 5
    for name, array in pickle.loads(content).items():
        assert_array_equal(array, value[name], strict=True)


def test_a_small_value_has_no_file(tmp_path):
    files, value = MappedFiles(tmp_path / "value", 100), np.ones(3)
    assert files.store_value(value) is value and not files.list_paths()


@pytest.mark.parametrize("operation", ["cache", "checkpoint"])
def test_files_are_deleted_with_their_blocks(spark, operation):
    directory = Path(spark.sparkContext._temp_dir)
    earlier_paths = set(directory.iterdir())
    blocks = SparkEngine(spark).generate_blocks(lambda index: np.full(LENGTH, index + 1), Layout.create_rowless(2))
    blocks = getattr(blocks, operation)()
    paths = set(directory.iterdir()) - earlier_paths
    assert len(paths) == 2 and blocks.reduce(np.sum) == 3 * LENGTH
    del blocks
    gc.collect()
    wait_until(lambda: not any(path.exists() for path in paths))
