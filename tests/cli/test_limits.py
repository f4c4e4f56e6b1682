"""Resource limits: cgroups, out-of-memory errors, and extreme inputs."""

import numpy as np
import pandas as pd
import pytest

from recsys_spark import InputError, ItemKNN, Popular
from recsys_spark.dataset import chunks
from recsys_spark.engine import machine
from tests.helpers import to_sorted_pandas


@pytest.mark.parametrize(
    ("membership", "limit_file"),
    [("0::/pod/job", "pod/memory.max"), ("4:memory:/job", "memory/job/memory.limit_in_bytes")],
)
def test_cgroup_memory_limit_caps_the_memory(tmp_path, monkeypatch, membership, limit_file):
    (tmp_path / limit_file).parent.mkdir(parents=True)
    for name, text in {"cgroup": membership, limit_file: "12345\n", "memory.max": "max\n"}.items():
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(machine, "CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(machine, "CGROUP_MEMBERSHIP_FILE", tmp_path / "cgroup")
    assert machine.get_memory_limit() == 12345


def test_task_memory_error_is_reported_without_traceback(cli, films, tmp_path, monkeypatch):
    films[0].to_parquet(tmp_path / "ratings")
    monkeypatch.setattr(
        "recsys_spark.models.collaborative.search.NeighborSearch.find_all_neighbors",
        lambda self: self.vectors.reduce(lambda _: np.ones(2**50)),
    )
    status, output = cli(
        "run",
        "--ratings",
        tmp_path / "ratings",
        "--model",
        "item-knn",
        "--set",
        "engine=spark",
        "--out",
        tmp_path / "out",
    )
    assert status == 1
    assert "Lower memory_budget" in output
    assert "Traceback" not in output


def test_too_many_ids_are_rejected_before_they_are_collected(spark, monkeypatch):
    monkeypatch.setattr(chunks, "MAX_DISTINCT_VALUES", 1000)
    monkeypatch.setattr("recsys_spark.ingest.rows.parse_rows", lambda *_: pytest.fail("the ids were read"))
    with pytest.raises(InputError, match="over 1,000 distinct"):
        Popular().fit(spark.range(5000).selectExpr("id AS user", "1 AS item"))


@pytest.fixture(scope="module")
def model_with_bot(films):
    """Return a model in whose data the first user has interacted with every item from 200 to 19,999."""
    ratings, _ = films
    bot_interactions = pd.DataFrame({"user": -7, "item": np.arange(200, 20_000)})
    return ItemKNN().fit_local(pd.concat([ratings[["user", "item"]], bot_interactions])).batch


def test_long_history_is_subsampled_for_training(model_with_bot):
    sampled_histories = model_with_bot.bundle.data.sample_long_histories().collect()
    assert 2000 < sampled_histories.lengths[0] < 3000


def test_seen_filter_uses_the_full_history(model_with_bot):
    assert to_sorted_pandas(model_with_bot.recommend(users=[-7]))["item"].max() < 200


@pytest.mark.parametrize(
    ("membership", "contents", "expected"),
    [
        ("0::/pod/job", {"pod/cpu.max": "250000 100000", "pod/job/cpu.max": "max 100000"}, 3),
        ("0::/", {"cpu.max": "10000 100000"}, 1),
        ("0::/", {"cpu.max": "6400000 100000"}, 16),
        ("3:cpu,cpuacct:/job", {"cpu/job/cpu.cfs_quota_us": "100000", "cpu/job/cpu.cfs_period_us": "50000"}, 2),
        ("3:cpu,cpuacct:/job", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 16),
    ],
)
def test_cgroup_cpu_quota_limits_the_core_count(tmp_path, monkeypatch, membership, contents, expected):
    for name, text in (contents | {"cgroup": membership}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    monkeypatch.setattr(machine, "CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(machine, "CGROUP_MEMBERSHIP_FILE", tmp_path / "cgroup")
    monkeypatch.setattr("os.sched_getaffinity", lambda _: set(range(16)), raising=False)
    assert machine.get_core_count() == expected
