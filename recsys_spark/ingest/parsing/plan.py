"""The plan of a table, and its application to one Arrow batch."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recsys_spark.dataset.chunks import MAX_ID_LENGTH, ROW_ERRORS
from recsys_spark.dataset.feedback.event_kinds import find_event_kind
from recsys_spark.dataset.input_format import TimeFormat
from recsys_spark.ingest.parsing import fields
from recsys_spark.ingest.parsing.dates import parse_timestamps
from recsys_spark.ingest.parsing.distinct import match_distinct
from recsys_spark.ingest.parsing.numbers import parse_flags, parse_numbers
from recsys_spark.ingest.specs import InputSpec
from recsys_spark.ingest.table import OVERFLOW
from recsys_spark.kernels.block import Array

ID_ROLES = ("user", "item", "neighbor")
NUMBER_ROLES = ("rating", "boost", "rank", "score")
ERROR_CODES = {name: code for code, name in enumerate(ROW_ERRORS)}
TOTAL_LABEL = r"(?i)^\s*((grand |sub-? ?)?totals?|sum|summe|gesamt|totale|összesen)\s*:?\s*$"
PUNCTUATION_ID = r"^[[:punct:]]*$"  # a separator line or a row of units, which would turn all ids into text
UNSET_ITEM = r"^(\(not set\))?$"
ABSENT_RATING = r"(?i)^\s*(nan|null|na)?\s*$"
PAGE_EVENTS = ("page_view", "pageview", "screen_view", "first_visit", "click")  # known names that need no item
RETURN_EVENT = "return"


class ParsedBatch(NamedTuple):
    """The same rows twice."""

    values: pa.Table  # a column for each role, and `problem`: the index in `ROW_ERRORS` of a row's error, or null
    source: pa.Table


@dataclass(frozen=True)
class Plan:
    """The role and the format of each column that is read, and the filters on rows."""

    spec: InputSpec
    columns: dict[str, str]  # the source column of each role
    untyped_roles: frozenset[str] = frozenset()
    decimal_marks: dict[str, str | None] = field(default_factory=dict)  # by role
    has_label: bool = False  # whether the rating is a flag, such as `clicked`
    time_format: TimeFormat = field(default_factory=TimeFormat)
    timestamp_ambiguity: str | None = None  # why the timestamps may be misparsed
    status_columns: dict[str, bool] = field(default_factory=dict)  # those that mark returns, and whether each is a flag
    basket_column: str | None = None  # order ids, if they are the only sign of which rows belong together
    order_values: pa.Table | None = None  # each order's id, then the values that apply to all its lines
    is_exploded: bool = False  # whether the rows are the elements of an array of items
    first_csv_column: str | None = None  # where a total may be labeled; None unless the table is a CSV file
    coded_roles: frozenset[str] = frozenset()  # the roles whose ids have digits, so that `Total` is none of them
    feature_columns: tuple[str, ...] = ()  # the columns of a log that are read as its catalog
    scale: tuple[float, float] | None = None
    period: tuple[float, float] | None = None  # the Unix times of the rows to keep, both included
    excluded_users: pa.Array | None = None  # the ids of the rows to drop, as the table spells them

    @property
    def source_columns(self) -> list[str]:
        """The columns that `parse_batch` needs."""
        names = [*self.columns.values(), *self.status_columns]
        names += [self.basket_column] if self.basket_column else []
        names += [self.first_csv_column, OVERFLOW] if self.first_csv_column else []
        names += self.order_values.column_names if self.order_values is not None else []
        return list(dict.fromkeys(names))

    def parse_batch(self, batch: pa.Table) -> ParsedBatch:
        """Parse and validate the rows of `batch` that pass the filters."""
        batch = self._fill_order_lines(batch)
        values = {role: self._parse_column(role, batch[name].combine_chunks()) for role, name in self.columns.items()}
        if "event" in values and "rating" in values:  # Only some events have a rating.
            values["rating"] = _allow_absent_values(values["rating"], batch[self.columns["rating"]].combine_chunks())
        problems = self._find_problems(batch, values)
        if self.status_columns:
            values |= self._mark_returns(batch, values)
        if self.basket_column:
            values["basket"] = fields.hash_keys(batch[self.basket_column].combine_chunks())
        parsed = ParsedBatch(pa.table(values | {"problem": problems}), batch)
        is_kept = self._apply_filters(values)
        return parsed if is_kept is None else ParsedBatch(*(table.filter(is_kept) for table in parsed))

    def _parse_column(self, role: str, values: pa.Array) -> pa.Array:
        if role == "timestamp":
            return parse_timestamps(values, self.time_format)
        if role == "event":
            return fields.parse_event_types(values)
        if role == "rating" and self.has_label:
            return parse_flags(values)
        if role in NUMBER_ROLES:
            return parse_numbers(values, self.decimal_marks.get(role))
        is_untyped = role in self.untyped_roles
        if self.spec.has_events:
            return fields.parse_ids(values, is_untyped, UNSET_ITEM if role == "item" else None)
        return fields.parse_ids(
            values, is_untyped, PUNCTUATION_ID if is_untyped and self.spec.has_one_id_column else None
        )

    def _fill_order_lines(self, batch: pa.Table) -> pa.Table:
        if self.order_values is None:
            return batch
        order_column, *names = self.order_values.column_names
        order_indices = pc.index_in(batch[order_column], self.order_values[order_column].combine_chunks())
        for name in names:
            line_values = fields.drop_blanks(batch[name])
            filled = pc.coalesce(line_values, self.order_values[name].take(order_indices))
            batch = batch.set_column(batch.column_names.index(name), name, filled)
        return batch

    def _mark_returns(self, batch: pa.Table, values: dict[str, pa.Array]) -> dict[str, pa.Array]:
        """Return the column that makes the marked rows returns: their event type, or else a negative quantity."""
        markers = [
            fields.find_return_markers(batch[name].combine_chunks(), is_flag)
            for name, is_flag in self.status_columns.items()
        ]
        is_return = np.any(markers, axis=0)
        if "event" in values:
            return {"event": pc.if_else(is_return, RETURN_EVENT, values["event"])}
        quantities = values.get("rating", pa.array(np.ones(len(batch))))
        return {"rating": pc.if_else(is_return, pc.negate(pc.abs(quantities)), quantities)}

    def _apply_filters(self, values: dict[str, pa.Array]) -> Array | None:
        """Return the mask of the rows to keep, or None for all. A row with an invalid time is kept, to be reported."""
        masks = []
        if self.period:
            times = np.asarray(values["timestamp"])
            masks.append(~((times < self.period[0]) | (times > self.period[1])))
        if self.excluded_users is not None:
            masks.append(~match_distinct(partial(pc.is_in, value_set=self.excluded_users), values["user"]))
        return np.all(masks, axis=0) if masks else None

    def _find_problems(self, batch: pa.Table, values: dict[str, pa.Array]) -> pa.Array:
        required_roles = [role for role in values if role != "user" or not self.spec.allows_guests]
        masks = {role: np.asarray(values[role].is_null()) for role in required_roles if values[role].null_count}
        if self.first_csv_column and batch[OVERFLOW].null_count < len(batch):
            masks["fields"] = np.asarray(batch[OVERFLOW].is_valid())
        text_ids = [ids for role, ids in values.items() if role in ID_ROLES and pa.types.is_dictionary(ids.type)]
        for name, predicate in (
            ("length", lambda ids: pc.greater(pc.binary_length(ids), MAX_ID_LENGTH)),
            ("letters", partial(pc.match_substring, pattern="\ufffd")),
        ):
            masks[name] = np.any([match_distinct(predicate, ids) for ids in text_ids], axis=0)
        if self.scale and "rating" in values:
            ratings = np.asarray(values["rating"])
            masks["scale"] = (ratings < self.scale[0] - 1e-6) | (ratings > self.scale[1] + 1e-6)

        # A later mask overwrites an earlier one.
        ordered_masks = [(name, masks[name]) for name in reversed(ROW_ERRORS) if name in masks]
        if "item" in masks and self.spec.has_events:
            ordered_masks.append(("itemless", masks["item"] & self._allows_no_item(values)))
        if self.first_csv_column:
            ordered_masks.append(("total", self._find_total_rows(batch, values)))
        codes = np.full(len(batch), -1, np.int8)
        for name, mask in ordered_masks:
            if mask.any():
                codes[mask] = ERROR_CODES[name]
        return pa.array(codes, mask=codes < 0)

    def _allows_no_item(self, values: dict[str, pa.Array]) -> Array | bool:
        """Return whether each row may lack an item: it has an empty array, or an event such as `session_start`."""
        if self.is_exploded or "event" not in values:
            return self.is_exploded
        return match_distinct(
            lambda names: pa.array(
                [name in PAGE_EVENTS or not find_event_kind(name) for name in names.to_pylist()], pa.bool_()
            ),
            values["event"],
        )

    def _find_total_rows(self, batch: pa.Table, values: dict[str, pa.Array]) -> Array:
        is_label = partial(pc.match_substring_regex, pattern=TOTAL_LABEL)
        id_roles = [role for role in ID_ROLES if role in values]
        is_total = np.zeros(len(batch), bool)
        for role in self.coded_roles:
            is_total |= match_distinct(is_label, values[role])
        if any(values[role].null_count for role in id_roles):
            indices = np.flatnonzero(np.any([values[role].is_null() for role in id_roles], axis=0))
            for name in {self.first_csv_column, *(self.columns[role] for role in id_roles)}:
                is_total[indices] |= match_distinct(is_label, batch[name].take(indices).combine_chunks())
        return is_total


def _allow_absent_values(numbers: pa.Array, source: pa.Array) -> pa.Array:
    """Return `numbers` with NaN, which is valid, in place of null where `source` has no value."""
    if not numbers.null_count:
        return numbers
    is_written = match_distinct(
        lambda texts: pc.invert(pc.match_substring_regex(fields.to_text(texts), ABSENT_RATING)), source
    )
    return pc.if_else(is_written, numbers, np.nan)
