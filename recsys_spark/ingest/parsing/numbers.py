"""Numbers as people write them: with a decimal point or comma, thousands separators, currency signs or parentheses."""

from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from recsys_spark.dataset.attributes import fold_texts
from recsys_spark.ingest.parsing.distinct import keep_matches, map_distinct

MAX_MAGNITUDE = 1e18  # Its square still fits a float32.
FLOAT = r"^-?(\d+\.?\d*|\.\d+)(e[-+]?\d{1,3})?$"
AMBIGUOUS_NUMBER = r"-?[1-9]\d{0,2}[.,]\d{3}"  # The mark may precede decimals or thousands.
TRUE_WORDS = ("1", "1.0", "true", "yes", "y", "t")
FALSE_WORDS = ("0", "0.0", "-1", "false", "no", "n", "f")


def parse_numbers(values: pa.Array, decimal_mark: str | None) -> pa.Array:
    """Return `values` as float64, with null for each that is no finite number.

    If `decimal_mark` is None, a text that matches `AMBIGUOUS_NUMBER` is null too.
    """
    if pa.types.is_string(values.type):
        return map_distinct(partial(_parse_texts, decimal_mark), values)
    if pa.types.is_temporal(values.type) or pa.types.is_binary(values.type):
        return pa.nulls(len(values), pa.float64())
    return _drop_extremes(values.cast(pa.float64(), safe=False))


def parse_flags(values: pa.Array) -> pa.Array:
    """Return 1 for each of `TRUE_WORDS`, 0 for each of `FALSE_WORDS`, and null for other values."""

    def parse_words(distinct_values: pa.Array) -> pa.Array:
        indices = pc.index_in(fold_texts(distinct_values.cast(pa.string())), pa.array([*TRUE_WORDS, *FALSE_WORDS]))
        return pc.less(indices, len(TRUE_WORDS)).cast(pa.float64())

    return map_distinct(parse_words, values)


def normalize_number_texts(texts: pa.Array) -> pa.Array:
    """Return `texts` with ASCII digits, a leading minus sign, no currency sign, and spaces for apostrophes."""
    if not pc.all(pc.match_substring_regex(texts, r"^-?[\d.,]+$")).as_py():
        texts = pc.replace_substring(fold_texts(texts), "\u2212", "-")
        texts = pc.replace_substring_regex(texts, r"^\+|\s*[$€£¥]\s*", "")
        texts = pc.replace_substring_regex(texts, r"['’]", " ")
        texts = pc.replace_substring_regex(texts, r"^\(([\d., ]+)\)$|^([\d., ]+)-$", r"-\1\2")  # as in accounting
    return texts


def _parse_texts(decimal_mark: str | None, texts: pa.Array) -> pa.Array:
    texts = normalize_number_texts(texts)
    group_marks = {".": ", ", ",": ". ", None: " "}[decimal_mark]
    is_grouped = pc.match_substring_regex(
        texts, rf"^-?[1-9]\d{{0,2}}([{group_marks}]\d{{3}})+([^\d{group_marks}]\d+)?$"
    )
    digits = pc.if_else(is_grouped, pc.replace_substring_regex(texts, f"[{group_marks}]", ""), texts)
    if decimal_mark is None:
        digits = pc.if_else(pc.match_substring_regex(texts, f"^{AMBIGUOUS_NUMBER}$"), None, digits)
    return _drop_extremes(keep_matches(pc.replace_substring(digits, ",", "."), FLOAT).cast(pa.float64()))


def _drop_extremes(numbers: pa.Array) -> pa.Array:
    is_valid = pc.less_equal(pc.abs(numbers), MAX_MAGNITUDE)
    return numbers if pc.all(is_valid).as_py() else pc.if_else(is_valid, numbers, None)
