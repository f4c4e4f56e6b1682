"""The verdict of an evaluation: the best model, its significance and the sample size."""

import pandas as pd

from recsys_spark.evaluation.evaluate import Experiment
from recsys_spark.evaluation.evaluate import evaluate as evaluate_models
from recsys_spark.models.config import Config
from recsys_spark.runtime.local import LocalRuntime
from recsys_spark.samples.shop import generate_shop
from tests.evaluation.helpers import PAIR, make_log_without_repeats


def test_verdict_states_scored_and_total_test_users():
    test = pd.DataFrame({"user": [0, 1, 2, 100, 101], "item": "new"})
    training = make_log_without_repeats().astype({"item": str})
    result = evaluate_models(LocalRuntime(), ["popular"], Experiment(Config.from_layers({}), training, test=test))
    assert "3 of 5 test users" in result.verdict


def test_verdict_states_that_no_repeat_was_tested():
    result = evaluate_models(
        LocalRuntime(), ["popular"], Experiment(Config.from_layers({"seen": []}), make_log_without_repeats()[PAIR])
    )
    assert "No relevant test item is a repeat" in result.verdict


def test_external_oracle_lists_win_in_the_output_and_report(cli, tmp_path):
    log = generate_shop(users=200).log
    log = log.assign(user=log["user"].map("customer-{}".format))
    log.to_parquet(tmp_path / "log")
    test_pairs = log[log["timestamp"] >= "2026-03-10"].drop_duplicates(["user", "item"])
    test_pairs.assign(rank=test_pairs.groupby("user").cumcount() + 1).to_parquet(tmp_path / "oracle")
    flags = ["--model", "user-knn", "--cut", "2026-03-10", "--lists", f"oracle={tmp_path / 'oracle'}"]
    flags += ["--set", "seen=[]", "--set", "event_column=none"]

    status, output = cli("evaluate", "--ratings", tmp_path / "log", *flags, "--out", tmp_path / "evaluation")
    assert status == 0, output
    assert "oracle is best, with nDCG 1.0000" in output
    assert "is beyond chance" in output
    assert "nDCG, new users" in output

    assert cli("report", tmp_path / "evaluation", "--out", tmp_path / "report")[0] == 0
    page = (tmp_path / "report/report.html").read_text()
    assert "Test rows: 2026-03-10 to" in page
    assert "really chose" in page
    assert "customer-" not in page
    assert "customer-" not in (tmp_path / "evaluation/portrait.json").read_text()
