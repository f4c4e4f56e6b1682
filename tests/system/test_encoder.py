"""Needs the extra `encoder`, and downloads a small pretrained model."""

import pandas as pd
import pytest

from recsys_spark import Embedding, InputError, open_model

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
ITEMS = pd.DataFrame(
    {"item": range(5), "title": ["espresso maker", "hiking boots", "coffee grinder", "trekking shoes", None]}
)
CLICKS = pd.DataFrame({"user": [1, 2], "item": [0, 1]})


def test_items_without_shared_words_are_similar_and_new_items_are_encoded(spark, tmp_path):
    model = Embedding(encoder=MODEL, engine="spark").fit(CLICKS, ITEMS)
    model.save(tmp_path / "model")
    opened = open_model(tmp_path / "model")
    assert [opened.recommend(user, 1)[0].item for user in (1, 2)] == [2, 3] and opened.similar(0, 1)[0].item == 2
    new = pd.DataFrame({"item": [8, 9], "title": ["cappuccino machine", "mountain footwear"]})
    assert {row["user"]: row["item"] for row in model.recommend(1, items=new, candidates=[8, 9]).collect()} == {
        1: 8,
        2: 9,
    }


def test_a_directory_without_a_model_is_refused(spark, tmp_path):
    with pytest.raises(InputError, match="cannot be opened"):
        Embedding(encoder=str(tmp_path / "missing")).fit(CLICKS, ITEMS)
