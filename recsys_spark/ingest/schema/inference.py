"""From a table and the settings to the plan that the parser applies."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from recsys_spark.dataset.input_format import InputFormat
from recsys_spark.errors import DataError
from recsys_spark.ingest.parsing.dates import convert_datetime
from recsys_spark.ingest.parsing.plan import ID_ROLES, NUMBER_ROLES, Plan
from recsys_spark.ingest.schema import meaning, names
from recsys_spark.ingest.schema.columns import explode_item_array, match_columns
from recsys_spark.ingest.schema.formats import infer_counter_format, infer_decimal_mark, infer_time_format
from recsys_spark.ingest.schema.names import matches_name
from recsys_spark.ingest.schema.orders import collect_order_values, find_order_column
from recsys_spark.ingest.table import Table
from recsys_spark.settings import InputSettings

MIN_CODED_ID_SHARE = 0.7  # of the sampled ids, which have a digit


@dataclass(frozen=True)
class PlannedTable:
    table: Table
    plan: Plan


def infer_plan(
    table: Table, settings: InputSettings, trained: InputFormat | None = None, item_column: str | None = None
) -> PlannedTable:
    """Decide how to read `table`, mostly from its sample.

    Args:
        table: The input.
        settings: The user's choices, which take precedence.
        trained: The format of the training log, if `table` is a later input.
        item_column: The name of the item column to prefer.

    Raises:
        DataError: If a role has no column or several, or a format is ambiguous.
    """
    table = explode_item_array(table, settings)
    preferred = (trained.columns if trained else {}) | ({"item": item_column} if item_column else {})
    columns = match_columns(table, settings, preferred)
    plan = Plan(table.spec, columns, is_exploded=table.exploded_column is not None)
    if table.spec.has_events:
        plan = _plan_feedback(table, plan, settings)
        plan = _plan_timestamps(table, plan, settings, trained)
        plan = _plan_orders(table, plan)
    plan = replace(
        plan,
        untyped_roles=frozenset(role for role, name in plan.columns.items() if name in table.untyped_columns),
        decimal_marks={
            role: settings.decimal or infer_decimal_mark(table, name)
            for role, name in plan.columns.items()
            if role in NUMBER_ROLES
        },
        scale=getattr(settings, "scale", None),
    )
    if table.is_csv:
        plan = replace(plan, first_csv_column=table.columns[0], coded_roles=_find_coded_roles(table, plan.columns))
    if plan.period:
        table = table.restrict_period(plan.columns["timestamp"], *plan.period)
        table = replace(table, filter_description=" between since and until")
    return PlannedTable(table, plan)


def _plan_feedback(table: Table, plan: Plan, settings: InputSettings) -> Plan:
    columns = dict(plan.columns)
    if (
        "event" not in columns
        and settings.event_column is None
        and (event_column := meaning.find_event_column(table, columns))
    ):
        columns["event"] = event_column
    if settings.rating_column is None and (label_column := meaning.find_label_column(table, columns)):
        columns["rating"] = label_column
    has_label = (
        "rating" in columns
        and matches_name(columns["rating"], names.LABEL)
        and meaning.has_flags(table, columns["rating"])
    )
    status_columns = meaning.find_status_columns(table, columns, settings)
    return replace(plan, columns=columns, has_label=has_label, status_columns=status_columns)


def _plan_timestamps(table: Table, plan: Plan, settings: InputSettings, trained: InputFormat | None) -> Plan:
    if "timestamp" in plan.columns:
        trained_format = trained.time_format if trained and "timestamp" in trained.columns else None
        time_format, ambiguity = infer_time_format(table, plan.columns["timestamp"], settings, trained_format)
        plan = replace(plan, time_format=time_format, timestamp_ambiguity=ambiguity)
    elif table.spec.is_training_log and settings.timestamp_column is None:
        plan = _plan_counter(table, plan)
    if not (settings.since or settings.until):
        return plan
    if "timestamp" not in plan.columns or not plan.time_format.has_dates:
        raise DataError(
            f"{table.name} has no timestamp column, which since and until need. Set timestamp_column=NAME.", table.name
        )
    if plan.timestamp_ambiguity:
        raise DataError(plan.timestamp_ambiguity, table.name)
    start, end = (
        convert_datetime(bound, plan.time_format.time_zone) if bound else None
        for bound in (settings.since, settings.until)
    )
    return replace(plan, period=(-np.inf if start is None else start, np.inf if end is None else end))


def _plan_counter(table: Table, plan: Plan) -> Plan:
    """Use a day, order or week number as the timestamp, if there is one."""
    is_calendar_day = bool(meaning.list_unread_columns(table, plan.columns, "month|year"))
    patterns = (
        (names.ORDER_NUMBER, names.ORDER_ID)
        if is_calendar_day
        else (names.DAY_NUMBER, names.ORDER_NUMBER, names.WEEK_NUMBER, names.ORDER_ID)
    )
    for pattern in patterns:
        for name in meaning.list_unread_columns(table, plan.columns, pattern):
            if time_format := infer_counter_format(table, name):
                return replace(plan, columns=plan.columns | {"timestamp": name}, time_format=time_format)
    return plan


def _plan_orders(table: Table, plan: Plan) -> Plan:
    is_counter = not plan.time_format.has_durations
    order_column = plan.columns["timestamp"] if is_counter else find_order_column(table, plan.columns)
    if order_column is None:
        return plan
    order_roles = ["user"] if is_counter else ["user", "timestamp"]
    shared_columns = [*(plan.columns[role] for role in order_roles if role in plan.columns), *plan.status_columns]
    needs_baskets = table.spec.is_training_log and "timestamp" not in plan.columns
    return replace(
        plan,
        order_values=collect_order_values(
            table, order_column, [name for name in shared_columns if _is_order_level(plan, name)]
        ),
        basket_column=order_column if needs_baskets else None,
    )


def _is_order_level(plan: Plan, column: str) -> bool:
    """Return False for a return marker that may apply to single lines, where the others are rightly empty."""
    return column not in plan.status_columns or matches_name(column, r"(order|financial|payment)-?status")


def _find_coded_roles(table: Table, columns: Mapping[str, str]) -> frozenset[str]:
    texts_by_role = {role: table.get_sample_texts(name) for role, name in columns.items() if role in ID_ROLES}
    return frozenset(
        role
        for role, texts in texts_by_role.items()
        if sum(bool(re.search(r"\d", text)) for text in texts) >= MIN_CODED_ID_SHARE * len(texts)
    )
