"""Converting the arguments of single requests to `Rows`. Tables and events go through the parser of batch inputs."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from recsys_spark import run_log
from recsys_spark.dataset.attributes import Attributes, AttributeTable, normalize_categories, require_user_attributes
from recsys_spark.dataset.chunks import Chunk
from recsys_spark.dataset.dataset import Dataset
from recsys_spark.dataset.id_matching import require_same_spelling
from recsys_spark.dataset.ids import Index, reject_rounded_ids, to_id_array
from recsys_spark.dataset.rows import Rows
from recsys_spark.engine.memory import MemoryEngine
from recsys_spark.errors import DataError, suggest_alternative
from recsys_spark.ingest.parsing.fields import to_plain_array, to_text
from recsys_spark.ingest.parsing.numbers import parse_numbers
from recsys_spark.ingest.readers.arrow import ArrowTable
from recsys_spark.ingest.readers.frames import convert_frame, convert_records, is_frame, is_spark_frame
from recsys_spark.ingest.rows import check_invalid_rows
from recsys_spark.ingest.schema.inference import infer_plan
from recsys_spark.ingest.specs import EVENT_ROLES, InputSpec
from recsys_spark.settings import InputSettings

History = Iterable[Any]  # ids, oldest first; dictionaries with the columns of ratings; or a DataFrame of ratings
ANONYMOUS_USER_ID = "\0visitor"  # the id of a request without a user


def parse_request_rules(user: Any, data: Dataset, settings: InputSettings, **rules: Any) -> dict[str, Rows]:
    """Convert the `candidates`, `exclude` and `boost` of one request for `user`, leaving out those that are None."""
    inputs = {}
    for purpose, source in rules.items():
        if is_frame(source):
            spec = InputSpec(purpose, ("item", "boost") if purpose == "boost" else ("item",))
            inputs[purpose] = Rows.from_columns(
                purpose, _parse_table(_convert_frame(purpose, source), spec, user, data, settings)
            )
        elif source is not None and purpose == "boost":
            inputs[purpose] = parse_boost(source)
        elif source is not None:
            inputs[purpose] = Rows.from_columns(purpose, {"item": parse_ids(purpose, source)})
    # Empty candidates allow nothing, whereas the other rules have no effect when they are empty.
    return {purpose: rows for purpose, rows in inputs.items() if rows.stats.row_count or purpose == "candidates"}


def parse_items(name: str, items: Iterable[Any], user: Any, data: Dataset, settings: InputSettings) -> pa.Array:
    """Return the item ids of a list or a DataFrame, in their order."""
    if not is_frame(items):
        return parse_ids(name, items)
    return _parse_table(_convert_frame(name, items), InputSpec(name, ("item",)), user, data, settings)["item"]


def parse_ids(name: str, ids: Iterable[Any]) -> pa.Array:
    ids = _unwrap_column(ids)
    if isinstance(ids, str | bytes) or not isinstance(ids, Iterable):
        raise DataError(f"{name} must be a list of item ids, such as [{ids!r}].", name)
    parsed = to_id_array(ids)
    if parsed.null_count or pa.types.is_nested(parsed.type):
        raise DataError(f"{name} has an entry without an item id. Give one id for each.", name)
    if pa.types.is_floating(parsed.type):
        reject_rounded_ids(parsed, name)
    return parsed


def repeat_user(user: Any, count: int) -> pa.Array:
    return to_id_array([ANONYMOUS_USER_ID if user is None else user] * count)


def parse_events(name: str, user: Any, history: History, data: Dataset, settings: InputSettings) -> Rows:
    """Convert `history` to `Rows`. Rows without timestamps are one second apart, after the model's reference time."""
    table = (
        _convert_frame(name, history)
        if is_frame(history)
        else _convert_entries(name, history, data.feedback.default_event)
    )
    if table.column_names == ["item"] and not is_frame(history):
        columns = {"item": table["item"]}
    else:
        columns = _parse_table(table, InputSpec(name, ("item",), EVENT_ROLES), user, data, settings)
    row_count = len(columns["item"])
    if "timestamp" not in columns and data.feedback.reference_time is not None:
        columns["timestamp"] = pa.array(data.feedback.reference_time + 1 + np.arange(row_count))
    return Rows.from_columns(name, {"user": repeat_user(user, row_count)} | columns)


def parse_attributes(user: Any, values: Mapping[str, Any], stored: Attributes | None) -> AttributeTable:
    """Convert the attribute `values` of `user` to a table with the column names and types of `stored`."""
    stored = require_user_attributes(stored)
    names_by_key = {name.casefold(): name for name in stored.names}
    columns = {}
    for key, value in values.items():
        if (name := names_by_key.get(key.casefold())) is None:
            run_log.log.warning("The model has no attribute %r; it has %s", key, ", ".join(stored.names))
        elif value is not None and name in stored.numbers:
            columns[name] = parse_numbers(to_id_array([value]), ".")
            if columns[name].null_count and value == value:  # NaN is a missing value.
                raise DataError(f"The attribute {name} must be a number, not {value!r}.")
        elif value is not None:
            columns[name] = normalize_categories(to_text(to_id_array([value])))
    return AttributeTable("attributes", repeat_user(user, 1), columns)


def parse_boost(boost: Any) -> Rows:
    """Convert a mapping, or a pandas Series that is indexed by item."""
    if not hasattr(boost, "items"):
        raise DataError(f"boost must map item ids to factors, such as {{31: 1.5}}, not be a {type(boost).__name__}.")
    pairs = list(boost.items())
    try:
        factors = pa.array([float(factor) for _, factor in pairs], pa.float64())
    except (TypeError, ValueError) as error:
        raise DataError(f"boost has a factor that is not a number ({error}). Give positive numbers.") from None
    return Rows.from_columns("boost", {"item": parse_ids("boost", [item for item, _ in pairs]), "boost": factors})


def _convert_frame(name: str, frame: Any) -> pa.Table:
    if is_spark_frame(frame):
        raise DataError(f"{name} cannot be a Spark DataFrame here. Convert it with toPandas().", name)
    return convert_frame(frame)


def _convert_entries(name: str, history: History, default_event: str | None) -> pa.Table:
    """Convert item ids and dictionaries. An entry without an event among others that have one gets `default_event`."""
    history = _unwrap_column(history)
    if isinstance(history, str | bytes | Mapping) or not isinstance(history, Iterable):
        raise DataError(f"{name} must be a list, such as [{history!r}].", name)
    entries = [entry if isinstance(entry, Mapping) else {"item": entry} for entry in history]
    records = [
        {key: value for key, value in entry.items() if value is not None and key not in ("user", "item")}
        for entry in entries
    ]
    table = convert_records(records)
    if unknown := set(table.column_names) - set(EVENT_ROLES):
        raise DataError(
            f"{name} has no column '{min(unknown)}'. {suggest_alternative(min(unknown), ['item', *EVENT_ROLES])}", name
        )
    columns = dict(zip(table.column_names, table.columns, strict=True))
    if "event" in columns and default_event:
        columns["event"] = to_text(columns["event"].combine_chunks()).fill_null(default_event)
    return pa.table({"item": parse_ids(name, [entry.get("item") for entry in entries])} | columns)


def _parse_table(
    table: pa.Table, spec: InputSpec, user: Any, data: Dataset, settings: InputSettings
) -> dict[str, pa.Array]:
    """Return the parsed columns of `table`, by role. If it has a user column, keep only the rows of `user`."""
    spec = replace(spec, optional_roles=("user", *spec.optional_roles))
    planned = infer_plan(ArrowTable.from_arrow(table, spec.purpose, spec, MemoryEngine()), settings, data.input_format)
    if planned.plan.timestamp_ambiguity:
        raise DataError(planned.plan.timestamp_ambiguity, spec.purpose)
    values = pa.concat_tables(
        planned.table.collect_batches(planned.plan.source_columns, lambda batch: planned.plan.parse_batch(batch).values)
    )
    if values["problem"].null_count < len(values):
        check_invalid_rows(planned, Chunk.from_arrow(values).stats, max_share=None)
        values = values.filter(values["problem"].is_null())
    columns = {role: to_plain_array(values[role]) for role in values.column_names if role != "problem"}
    reject_rounded_ids(columns["item"], spec.purpose)
    row_users = columns.pop("user", None)
    if row_users is None:
        return columns
    users = Index.from_ids(row_users)
    if len(users) <= 1 and (user is None or spec.has_events):  # such as the rows of one basket
        return columns
    if user is None:
        raise DataError(f"{spec.purpose} holds several users. Give `user`, or only the rows of one.", spec.purpose)
    requested = Index(to_id_array([user]))
    require_same_spelling(spec.purpose, "user", users.ids, requested, settings)
    is_requested = requested.find_indices(row_users) >= 0
    return {role: column.filter(is_requested) for role, column in columns.items()}


def _unwrap_column(values: Any) -> Any:
    """Return an Arrow array as a list, since iterating over it gives scalars."""
    return values.to_pylist() if isinstance(values, pa.Array | pa.ChunkedArray) else values
