"""Hyperparameter search."""

import json

import pandas as pd


def test_tune_writes_a_config_that_train_accepts(cli, films, tmp_path):
    films[0].to_parquet(tmp_path / "ratings")
    input_flags = ["--ratings", tmp_path / "ratings"]
    setting_flags = ["--set", "time_budget=5", "--set", "damping=0.5"]
    assert cli("tune", *input_flags, "--model", "item-knn", *setting_flags, "--out", tmp_path / "tuned")[0] == 0
    trials = pd.read_parquet(tmp_path / "tuned/trials").query("objective == 'ranking'")
    assert len(trials) > 1
    assert trials["settings"].iloc[0] == "{}"

    assert cli("train", *input_flags, "--config", tmp_path / "tuned/best.toml", "--out", tmp_path / "model")[0] == 0
    manifest = json.loads((tmp_path / "model/manifest.json").read_text())
    expected_settings = json.loads(trials.loc[trials["value"].idxmax(), "settings"]) | {"damping": 0.5}
    assert manifest["model"] == "item-knn"
    assert expected_settings.items() <= manifest["settings"]["ranking"].items()
