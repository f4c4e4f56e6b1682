"""From a planned table to validated `Rows`: the pass that parses an input, and the handling of its invalid rows."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recsys_spark import run_log
from recsys_spark.dataset.chunks import ROW_ERRORS, SKIPPED_ROWS, Chunk, TableStats
from recsys_spark.dataset.guests import find_guest_markers
from recsys_spark.dataset.id_matching import check_excluded_users
from recsys_spark.dataset.ids import Index, reject_rounded_ids
from recsys_spark.dataset.input_format import InputFormat
from recsys_spark.dataset.rows import Rows
from recsys_spark.errors import DataError, format_setting
from recsys_spark.ingest.parsing.fields import to_text
from recsys_spark.ingest.parsing.plan import ERROR_CODES, ID_ROLES, ParsedBatch
from recsys_spark.ingest.schema.formats import has_timestamps, infer_decimal_mark
from recsys_spark.ingest.schema.inference import PlannedTable
from recsys_spark.ingest.schema.names import get_rating_kind
from recsys_spark.settings import InputSettings

MAX_GUEST_SHARE = 0.95  # of the rows of the training log
EXAMPLE_COUNT = 3
MAX_EXAMPLE_LENGTH = 40
MAX_LISTED_COLUMNS = 30


def read_rows(planned: PlannedTable, settings: InputSettings, trained: InputFormat | None = None) -> Rows:
    """Parse and validate a table, and log what it holds. `trained` is as in `infer_plan`."""
    table = planned.table
    table.check_cardinality([name for role, name in planned.plan.columns.items() if role in ID_ROLES])
    _log_plan(planned, settings)
    rows = parse_rows(planned)
    if revised := _revise_decimal_marks(planned, rows.stats):
        planned = revised
        rows = parse_rows(planned)
    if "user" in rows.stats.value_counts and table.spec.allows_guests:
        markers = find_guest_markers(rows.stats.value_counts["user"], includes_zero=trained is None)
        guest_ids = sorted({*markers, *(trained.guest_ids if trained else [])})
        rows = replace(rows, input_format=replace(rows.input_format, guest_ids=guest_ids))
    accept_rows(planned, rows, settings)
    return rows


def parse_rows(
    planned: PlannedTable,
    convert: Callable[[ParsedBatch], Chunk] = lambda batch: Chunk.from_arrow(batch.values),
    other_columns: Sequence[str] = (),
) -> Rows:
    """Return `convert(batch)` for each parsed batch, whose source also has `other_columns`."""
    table = planned.table
    plan = planned.plan
    with table.translate_errors():
        chunks = table.map_batches(
            [*plan.source_columns, *other_columns], lambda batch: convert(plan.parse_batch(batch))
        )
        stats = chunks.reduce(lambda chunk: chunk.stats) or TableStats.create_empty()
    columns = dict(plan.columns)
    rating_kind = get_rating_kind(columns.get("rating", ""))
    if plan.status_columns and "event" not in columns:
        columns.setdefault("rating", min(plan.status_columns))
        rating_kind = "quantities"
    return Rows(
        name=table.name,
        columns=columns,
        chunks=chunks,
        stats=stats,
        untyped=plan.untyped_roles,
        timestamp_ambiguity=plan.timestamp_ambiguity,
        rating_kind=rating_kind,
        guests_allowed=table.spec.allows_guests,
        has_baskets=plan.basket_column is not None,
        input_format=InputFormat(plan.columns, time_format=plan.time_format),
    )


def exclude_users(planned: PlannedTable, excluded: Rows, settings: InputSettings) -> PlannedTable:
    """Return a plan that drops the rows of the users in `excluded`, so that not even the invalid rows hold them."""
    users = parse_rows(planned, lambda batch: Chunk.from_arrow(batch.values.select(["user"])))
    if not users.stats.row_count:
        return planned
    check_excluded_users(excluded.name, excluded.ids["user"], Index(users.ids["user"]), settings)
    raw_ids = users.select_raw_ids("user", Index(excluded.ids["user"]))
    table = planned.table
    run_log.log.info("%s: %s users are left out, as %s lists them", table.name, f"{len(raw_ids):,}", excluded.name)
    description = f"{table.filter_description} apart from those of the users in {excluded.name}"
    return PlannedTable(replace(table, filter_description=description), replace(planned.plan, excluded_users=raw_ids))


def accept_rows(planned: PlannedTable, rows: Rows, settings: InputSettings) -> None:
    """Raise `DataError` if `rows` cannot be used. Otherwise set the invalid rows aside, and record the counts."""
    spec = planned.table.spec
    stats = rows.stats
    if not stats.row_count and not spec.may_be_empty:
        raise DataError(
            f"{rows.name} has no rows{planned.table.filter_description}. Give a table with at least one.", rows.name
        )
    if error_counts := check_invalid_rows(planned, stats, settings.bad_rows):
        run_log.log.warning(
            "%s: set aside %s of %s rows: %s",
            rows.name,
            f"{sum(error_counts.values()):,}",
            f"{stats.row_count:,}",
            _describe_errors(error_counts),
        )
        run_log.record_fact("set_aside", spec.purpose, error_counts)
        run_log.record_rejected_rows(spec.purpose, _collect_invalid_rows(planned))
    for role in stats.value_counts.keys() & ID_ROLES:
        values = stats.value_counts[role].values
        if role in rows.untyped or not pa.types.is_string(values.type):
            reject_rounded_ids(values, rows.name)

    facts = {"source": rows.name, "columns": rows.columns, "rows": stats.row_count}
    facts |= {f"{side}s": len(ids) for side, ids in rows.ids.items()}
    skipped_counts = {ROW_ERRORS[name]: int(stats.error_counts[ERROR_CODES[name]]) for name in SKIPPED_ROWS}
    if skipped_counts := {description: count for description, count in skipped_counts.items() if count}:
        facts["skipped_rows"] = skipped_counts
        run_log.log.info(
            "%s: skipped %s",
            rows.name,
            ", ".join(f"{count:,} rows of {text}" for text, count in skipped_counts.items()),
        )
        if not stats.valid_row_count and not spec.may_be_empty:
            raise DataError(f"{rows.name} has no row with an item. Check item_column.", rows.name)
    if rows.guest_row_count:
        facts["guest_rows"] = rows.guest_row_count
        _accept_guests(rows, spec.is_training_log)
    if outlier_count := stats.timeline.outlier_count:
        last_time, last_valid_time = (
            np.datetime64(int(time), "s") for time in (stats.timeline.day_end_times[-1], stats.timeline.last_valid_time)
        )
        run_log.log.warning(
            f"{rows.name}: {outlier_count:,} of the rows, dated up to {last_time}, lie far after all others, which end "
            f"at {last_valid_time}. They count as of the middle of the log."
        )
    run_log.record_fact("inputs", spec.purpose, facts)


def check_invalid_rows(planned: PlannedTable, stats: TableStats, max_share: float | None) -> dict[str, int]:
    """Return the count of each error in `stats`, by its description.

    Raises:
        DataError: If the share of invalid rows exceeds `max_share`. With None, no setting can allow any.
    """
    counts = zip(ROW_ERRORS.items(), stats.error_counts.tolist(), strict=True)
    error_counts = {description: count for (name, description), count in counts if count and name not in SKIPPED_ROWS}
    invalid_count = sum(error_counts.values())
    if not invalid_count or (invalid_count <= (max_share or 0) * stats.row_count and stats.valid_row_count):
        return error_counts
    examples = "; ".join(
        ", ".join(f"{name}={(row[role] or '')[:MAX_EXAMPLE_LENGTH]!r}" for role, name in planned.plan.columns.items())
        for row in _collect_invalid_rows(planned, EXAMPLE_COUNT).to_pylist()
    )
    remedy = "Correct them."
    if max_share is not None:
        remedy = (
            f"Correct them, or allow a share of such rows to be set aside, such as {format_setting('bad_rows', 0.01)}."
        )
        if not stats.valid_row_count:
            remedy += " A column without any values is ignored with rating_column=none, or the like."
    name = planned.table.name
    raise DataError(
        f"{name}: {invalid_count:,} of {stats.row_count:,} rows cannot be used: {_describe_errors(error_counts)}. "
        f"For example: {examples}. {remedy}",
        name,
    )


def _describe_errors(error_counts: dict[str, int]) -> str:
    return ", ".join(f"{count:,} with {description}" for description, count in error_counts.items())


def _collect_invalid_rows(planned: PlannedTable, max_count: int | None = None) -> pa.Table:
    """Return the source text of each role, and the description of the `problem`, for up to `max_count` rows."""
    plan = planned.plan
    descriptions = pa.array([None if name in SKIPPED_ROWS else text for name, text in ROW_ERRORS.items()])

    def select_invalid_rows(batch: pa.Table) -> pa.Table:
        values, source = plan.parse_batch(batch)
        problems = descriptions.take(values["problem"].combine_chunks())
        indices = pc.indices_nonzero(problems.is_valid())[:max_count]
        texts = {role: to_text(source[name].take(indices).combine_chunks()) for role, name in plan.columns.items()}
        return pa.table(texts | {"problem": problems.take(indices)})

    return pa.concat_tables(planned.table.collect_batches(plan.source_columns, select_invalid_rows))[:max_count]


def _revise_decimal_marks(planned: PlannedTable, stats: TableStats) -> PlannedTable | None:
    """Return a plan with the decimal marks of whole columns, if the sample had none and a later number failed."""
    table = planned.table
    plan = planned.plan
    marks = {
        role: infer_decimal_mark(table, plan.columns[role], table.collect_distinct(plan.columns[role]).to_pylist())
        for role, mark in plan.decimal_marks.items()
        if mark is None
        and stats.error_counts[ERROR_CODES[role]]
        and pa.types.is_string(table.get_type(plan.columns[role]))
    }
    return PlannedTable(table, replace(plan, decimal_marks=plan.decimal_marks | marks)) if any(marks.values()) else None


def _accept_guests(rows: Rows, is_training_log: bool) -> None:
    if is_training_log and rows.guest_row_count > MAX_GUEST_SHARE * rows.stats.valid_row_count:
        raise DataError(
            f"{rows.name}: {rows.guest_row_count:,} of {rows.stats.valid_row_count:,} rows have no user in column "
            f"{rows.columns['user']}. Name a column that nearly all rows have, such as the session or the order, "
            f"with {format_setting('user_column', 'NAME')}.",
            rows.name,
        )
    markers = "".join(f", including those of the user {marker!r}" for marker in rows.input_format.guest_ids)
    run_log.log.info(
        f"{rows.name}: {rows.guest_row_count:,} rows are guests'{markers}. They count toward popularity alone"
    )


def _log_plan(planned: PlannedTable, settings: InputSettings) -> None:
    """Log the decisions that the names of the role columns do not show."""
    table = planned.table
    plan = planned.plan
    if plan.status_columns:
        run_log.log.info("%s: returns are marked in %s", table.name, ", ".join(plan.status_columns))
    if plan.order_values is not None:
        order_column, *names = plan.order_values.column_names
        run_log.log.info(
            "%s: each order in %s has one %s for all its lines", table.name, order_column, ", ".join(names)
        )
    if not plan.time_format.has_dates:
        run_log.log.info("%s: the numbers in %s give the order of events", table.name, plan.columns["timestamp"])
    read_columns = {*plan.columns.values(), *plan.status_columns, *plan.feature_columns}
    if unread_columns := [name for name in table.columns if name not in read_columns]:
        more = ", ..." if len(unread_columns) > MAX_LISTED_COLUMNS else ""
        run_log.log.info("%s: not read: %s%s", table.name, ", ".join(unread_columns[:MAX_LISTED_COLUMNS]), more)
    lacks_dates = table.spec.has_events and not ("timestamp" in plan.columns and plan.time_format.has_dates)
    if (
        lacks_dates
        and settings.timestamp_column is None
        and (dated := [name for name in unread_columns if has_timestamps(table, name)])
    ):
        run_log.log.warning(
            "%s: the dates in %s are not read. If they say when a row happened, set timestamp_column.",
            table.name,
            ", ".join(dated),
        )
