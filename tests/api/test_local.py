"""Training and batch commands without Spark or Java."""

import subprocess
import sys

import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from recsys_spark import BuyAgain, InputError, ItemKNN, open_model
from recsys_spark.runtime import local
from recsys_spark.samples.shop import generate_shop
from tests.helpers import to_sorted_pandas

CONVERTERS = {"pandas": pd.DataFrame, "polars": pl.from_pandas, "arrow": pa.Table.from_pandas}


@pytest.fixture(scope="module")
def expected(films):
    return ItemKNN().fit_local(*films).recommend_all(3)


@pytest.mark.parametrize("library", CONVERTERS)
def test_fit_local_takes_any_frame(films, expected, library):
    pd.testing.assert_frame_equal(ItemKNN().fit_local(*map(CONVERTERS[library], films)).recommend_all(3), expected)


@pytest.mark.parametrize("library", ["polars", "arrow"])
def test_fit_takes_any_frame(spark, films, expected, library):
    actual = to_sorted_pandas(ItemKNN().fit(*map(CONVERTERS[library], films)).recommend(3))
    pd.testing.assert_frame_equal(actual, expected, check_dtype=False)


def test_a_saved_local_model_gives_the_same_lists(films, expected, tmp_path):
    ItemKNN().fit_local(*films).save(tmp_path / "model")
    pd.testing.assert_frame_equal(open_model(tmp_path / "model").recommend_all(3), expected)
    assert list(expected.columns) == ["user", "item", "rank", "score", "source"]


def test_recommend_all_omits_the_excluded_users_of_open_model(films, tmp_path):
    ItemKNN().fit_local(films[0]).save(tmp_path / "model")
    assert 1 not in set(open_model(tmp_path / "model", exclude_users=[1]).recommend_all(1)["user"])


def test_fit_local_rejects_what_needs_spark(films):
    with pytest.raises(InputError, match="needs Spark, because `where`"):
        ItemKNN(where="rating > 1").fit_local(films[0])


@pytest.mark.xdist_group("jvm")
def test_a_command_moves_to_spark_if_the_data_exceeds_the_memory(cli, films, expected, tmp_path, monkeypatch):
    monkeypatch.setattr(local, "PEAK_FACTOR", 10**9)
    films[0].to_csv(tmp_path / "ratings.csv", index=False)
    _, output = cli(
        "run", "--ratings", tmp_path / "ratings.csv", "--model", "item-knn", "--n", 3, "--out", tmp_path / "out"
    )
    assert "Engine: spark" in output
    assert to_sorted_pandas(pd.read_parquet(tmp_path / "out/recommendations"))["item"].equals(expected["item"])


@pytest.mark.parametrize("argument", ["recent", "history"])
def test_later_inputs_read_dates_in_the_order_of_training(argument):
    log = pd.DataFrame({"user": 1, "item": ["a", "b"], "date": ["01/13/2026", "01/14/2026"]})
    model = BuyAgain(seen=[]).fit_local(log)
    written, iso = (
        [{"user": 1, "item": "a", "timestamp": date}, {"user": 1, "item": "b", "timestamp": "1/14/26"}]
        for date in ("02/03/2026", "2026-02-03")
    )
    assert model.recommend(1, **{argument: written}) == model.recommend(1, **{argument: iso})
    assert model.recommend_all(**{argument: pd.DataFrame(written)}).equals(
        model.recommend_all(**{argument: pd.DataFrame(iso)})
    )


COMMANDS = """
run --ratings log.csv --model item-knn --out run
train --ratings log.csv --items items.csv --model tfidf --out model
recommend run --recent log.csv --out recommend
audience run --for items.csv --n 2 --out audience
similar run --of items --out similar
explain model --user 1 --n 1 --history log.csv
train --ratings stars.csv --model popular --out stars
predict stars --pairs stars.csv --out predict
evaluate --ratings log.csv --model popular --out evaluate
tune --ratings log.csv --model item-knn --set time_budget=0.1 --out tune
report evaluate --out report
"""


def test_no_command_imports_spark_for_local_files(films, tmp_path):
    shop = generate_shop(users=100)
    for name, table in {"log": shop.log, "items": shop.items, "stars": films[0]}.items():
        table.to_csv(tmp_path / f"{name}.csv", index=False)
    nightly = f"--ratings log.csv --model popular --until {shop.log['timestamp'].max():%Y-%m-%d} --out nightly"
    commands = COMMANDS.strip().splitlines()
    commands += [f"nightly {step} {nightly}" for step in ("check", "evaluate", "run", "similar", "publish")]
    script = (
        "import sys; from recsys_spark.cli.app import main\n"
        f"for command in {commands!r}: main(command.split())\n"
        "print([name for name in sys.modules if name.startswith(('pyspark', 'py4j'))])"
    )
    process = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, env={"PATH": ""}, capture_output=True, text=True
    )
    assert process.stdout.endswith("[]\n"), process.stderr
