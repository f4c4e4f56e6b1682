import unicodedata

import pyarrow as pa
import pytest

from recsys_spark.ingest.text.analysis import TextAnalyzer, count_terms
from recsys_spark.ingest.text.languages import detect_language, get_stop_words


def count_text_terms(text, **field_options):
    table = pa.table({"item": [1], "problem": pa.nulls(1, pa.int8())})
    chunk = count_terms(table, [TextAnalyzer(**field_options)], [pa.array([text], pa.string())])
    names = chunk.stats.value_counts["term"].values.take(chunk.columns["term"]).to_pylist()
    return dict(zip(names, chunk.columns["count"].tolist(), strict=True))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Café CAFÉ " + unicodedata.normalize("NFD", "café") + " caf&eacute; ｃａｆé", {"café": 5}),
        ("kor kór kör", {"kor": 1, "kór": 1, "kör": 1}),
        ("Straße STRASSE İzmir izmir soft\u00adware", {"strasse": 2, "izmir": 2, "software": 1}),
        ('<p class="x">one<br/>t<b>w</b>o</p><script>var no</script> a < b', {"one": 1, "two": 1, "a": 1, "b": 1}),
        ("東京タワー。猫 iPhone用", {"東京": 1, "京タ": 1, "タワ": 1, "ワー": 1, "猫": 1, "iphone": 1, "用": 1}),
        ("हिन्दी भाषा", {"हिन्दी": 1, "भाषा": 1}),
        ("... !!", {}),
        (None, {}),
    ],
)
def test_text_is_normalized_and_tokenized(text, expected):
    assert count_text_terms(text) == expected


def test_list_values_are_not_tokenized():
    counts = count_text_terms("Action|Sci-Fi| Film  Noir |", separator="|")
    assert counts == {"action": 1, "sci-fi": 1, "film noir": 1}


@pytest.mark.parametrize(
    ("language", "text", "expected"),
    [
        ("english", "The runner's running runs", {"runner": 1, "run": 2}),
        ("hungarian", "A házak és a házban házat", {"ház": 3}),
    ],
)
def test_words_are_stemmed_and_stop_words_removed(language, text, expected):
    assert count_text_terms(text, language=language, stop_words=get_stop_words(language)) == expected


ENGLISH_TEXT = "The story of a boy and the dog that he lost"
GERMAN_TEXT = "Die Geschichte von einem Jungen und seinem Hund"


@pytest.mark.parametrize(("text", "language"), [(ENGLISH_TEXT, "english"), (GERMAN_TEXT, "german")])
def test_language_is_detected(text, language):
    assert detect_language([text] * 9) == language


@pytest.mark.parametrize(
    "texts",
    [[ENGLISH_TEXT] * 6 + [GERMAN_TEXT] * 3, ["Blue Velvet", "Heat"], ["Sea", "Crime", "Space", "Sea"], []],
    ids=["mixed languages", "titles", "single words", "empty"],
)
def test_no_language_is_detected_in_ambiguous_texts(texts):
    assert detect_language(texts) == "none"
