"""Lakehouse tables given as paths are rejected."""

import pandas as pd
import pytest

from recsys_spark import InputError, Popular


@pytest.mark.parametrize("marker", ["_delta_log/0.json", ".hoodie/hoodie.properties", "metadata/v1.metadata.json"])
@pytest.mark.parametrize("subpath", ["", "data", "data/*.parquet"])
def test_lakehouse_table_is_not_read_as_plain_parquet(tmp_path, marker, subpath):
    for path in (tmp_path / marker, tmp_path / "data/part.parquet"):
        path.parent.mkdir()
        pd.DataFrame({"user": [1, 2], "item": [1, 2]}).to_parquet(path)
    with pytest.raises(InputError, match=r"deleted rows back\. Give it as table:"):
        Popular().fit_local(tmp_path / subpath)
