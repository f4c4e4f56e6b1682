"""Stop words, from bm25s or else from stop-words, and language detection by them."""

from collections import Counter
from functools import cache
from itertools import chain

import stop_words

from recsys_spark.ingest.text.words import split_into_words

DETECTED_LANGUAGES = (
    "danish dutch english finnish french german hungarian italian norwegian portuguese russian spanish swedish turkish"
).split()
MIN_STOP_WORD_SHARE = 0.15  # of the words; prose has twice as many, and titles or keywords far fewer
MAX_FOREIGN_SHARE = 0.15  # of the texts; with more, a column mixes languages
MAX_TEXT_LENGTH = 1000


@cache
def get_stop_words(language: str) -> frozenset[str]:
    if language == "none":
        return frozenset()
    from bm25s import stopwords  # Only text needs it.

    # The English list of stop-words has over 1,300 words, among them "computer", "fire" and "shell".
    entries = getattr(stopwords, f"STOPWORDS_{'EN_PLUS' if language == 'english' else language.upper()}", None)
    return frozenset(
        word for entry in entries or stop_words.safe_get_stop_words(language) for word in split_into_words(entry)
    )


def detect_language(texts: list[str]) -> str:
    """Return the language whose stop words are clearly frequent in `texts`, or "none"."""
    lists = {language: get_stop_words(language) for language in DETECTED_LANGUAGES}
    words_by_text = [split_into_words(text[:MAX_TEXT_LENGTH]) for text in texts]
    hits_by_text = [
        {language: sum(map(entries.__contains__, words)) for language, entries in lists.items()}
        for words in words_by_text
    ]
    totals = sum(map(Counter, hits_by_text), Counter[str]())
    if not totals:
        return "none"
    language, hit_count = totals.most_common(1)[0]
    foreign_count = sum(max(hits.values()) > hits[language] + 1 for hits in hits_by_text)
    is_frequent = hit_count >= MIN_STOP_WORD_SHARE * sum(map(len, words_by_text))
    is_varied = len(lists[language].intersection(chain.from_iterable(words_by_text))) > 1  # `sea` alone is not Spanish.
    return language if is_frequent and is_varied and foreign_count <= MAX_FOREIGN_SHARE * len(texts) else "none"
