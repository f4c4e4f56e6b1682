"""Detection of the columns that change what a row means: labels, row types and the markers of returns."""

from collections.abc import Mapping

import pyarrow as pa

from recsys_spark.dataset.feedback.event_kinds import find_event_kind
from recsys_spark.errors import DataError, format_setting
from recsys_spark.ingest.parsing.fields import find_return_markers
from recsys_spark.ingest.parsing.numbers import FALSE_WORDS, TRUE_WORDS
from recsys_spark.ingest.schema import names
from recsys_spark.ingest.schema.columns import find_column, find_named_column
from recsys_spark.ingest.schema.names import get_rating_kind, matches_name
from recsys_spark.ingest.table import Table
from recsys_spark.settings import InputSettings

MIN_KNOWN_EVENT_SHARE = 0.5  # of the rows, for a column such as `type` to hold event types


def list_unread_columns(table: Table, columns: Mapping[str, str], *patterns: str) -> list[str]:
    """Return the primitive top-level columns that have no role in `columns`, and whose names match `patterns`."""
    return [
        name
        for name in table.columns
        if name not in columns.values()
        and matches_name(table.get_short_name(name), *patterns)
        and not table.is_struct_field(name)
        and not pa.types.is_nested(table.get_type(name))
        and not pa.types.is_binary(table.get_type(name))
    ]


def has_flags(table: Table, column: str) -> bool:
    """Return whether `column` has values in the sample, and all are words such as 0, 1, true or no."""
    words = {text.lower() for text in table.get_sample_texts(column)}
    return bool(words) and words <= {*TRUE_WORDS, *FALSE_WORDS}


def find_event_column(table: Table, columns: Mapping[str, str]) -> str | None:
    """Return a column with a vague name, such as `type`, whose values are mostly known event types."""
    for name in list_unread_columns(table, columns, names.ROW_TYPE):
        texts = table.get_sample_texts(name)
        if texts and sum(find_event_kind(text) is not None for text in texts) > MIN_KNOWN_EVENT_SHARE * len(texts):
            return name
    return None


def find_label_column(table: Table, columns: Mapping[str, str]) -> str | None:
    """Return the 0/1 column, such as `clicked`, that says which rows are positive.

    Raises:
        DataError: If there are several, or if `columns` has a rating or an event too.
    """
    labels = [name for name in list_unread_columns(table, columns, names.LABEL) if has_flags(table, name)]
    rivals = [columns[role] for role in ("rating", "event") if role in columns]
    if labels and len(labels + rivals) > 1:
        ignore_events = f" and {format_setting('event_column', 'none')}" if "event" in columns else ""
        raise DataError(
            f"{table.name} has the 0/1 column {labels[0]}, and also {', '.join(labels[1:] + rivals)}. Each could say "
            f"which rows are positive. To read the first, use {format_setting('rating_column', labels[0])}"
            f"{ignore_events}. To ignore it, use {format_setting('rating_column', columns.get('rating', 'none'))}.",
            table.name,
        )
    return labels[0] if labels else None


def find_status_columns(table: Table, columns: Mapping[str, str], settings: InputSettings) -> dict[str, bool]:
    """Return the columns that mark some rows as returns, and for each whether it is a flag rather than a word.

    Raises:
        DataError: If there is one, but the rows have ratings or counts, which a return cannot cancel.
    """
    explicit_name = settings.status_column
    if explicit_name is None:
        candidates = list_unread_columns(table, columns, names.STATUS, names.ROW_TYPE, names.RETURN_FLAG)
    elif explicit_name != "none" and (table.spec.is_training_log or find_column(table, explicit_name, table.columns)):
        candidates = [find_named_column(table, explicit_name, "status_column")]
    else:
        candidates = []
    status_columns = {}
    for name in candidates:
        is_flag = bool(explicit_name or matches_name(table.get_short_name(name), names.RETURN_FLAG)) and has_flags(
            table, name
        )
        if (is_flag or pa.types.is_string(table.get_type(name))) and _has_returns(table, name, is_flag):
            status_columns[name] = is_flag
    has_quantities = "rating" not in columns or get_rating_kind(columns["rating"]) == "quantities"
    if status_columns and not (
        has_quantities or "event" in columns or getattr(settings, "feedback", "") == "quantities"
    ):
        raise DataError(
            f"{table.name}: column {min(status_columns)} marks returns, but {columns['rating']} does not look like a "
            f"quantity. If it is one, use {format_setting('feedback', 'quantities')}. To ignore the returns, use "
            f"{format_setting('status_column', 'none')}.",
            table.name,
        )
    return status_columns


def _has_returns(table: Table, column: str, is_flag: bool) -> bool:
    def has_marker(batch: pa.Table) -> bool:
        return bool(find_return_markers(batch[column].combine_chunks(), is_flag).any())

    return has_marker(table.sample) or any(table.collect_batches([column], has_marker))
