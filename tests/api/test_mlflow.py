import pandas as pd
import pytest

from recsys_spark import ItemKNN


@pytest.mark.parametrize("id_type", [int, str])
def test_predict_returns_one_row_for_each_input_row(films, tmp_path, monkeypatch, id_type):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    import mlflow

    from recsys_spark.mlflow import save_model

    model = ItemKNN().fit_local(films[0].astype({"user": id_type, "item": id_type}))
    model.save(tmp_path / "model")
    save_model(tmp_path / "model", tmp_path / "packaged", code_paths=None)
    users = [id_type(user) for user in (8, 7, 99_999, 8)]
    result = mlflow.pyfunc.load_model(tmp_path / "packaged").predict(pd.DataFrame({"user": users}), params={"n": 5})
    assert result["items"].tolist() == [[entry.item for entry in model.recommend(user, 5)] for user in users]
    assert result["scores"][1] == pytest.approx([entry.score for entry in model.recommend(users[1], 5)])
    assert "pyspark" not in (tmp_path / "packaged/requirements.txt").read_text()
