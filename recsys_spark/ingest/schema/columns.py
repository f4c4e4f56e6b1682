"""Which column of a table has which role, by the names of the columns and by their values."""

from collections.abc import Collection, Mapping
from dataclasses import replace

import numpy as np
import pyarrow as pa

from recsys_spark.errors import DataError, format_flag, format_setting, suggest_alternative
from recsys_spark.ingest.nesting import is_list_type
from recsys_spark.ingest.parsing.fields import drop_blanks
from recsys_spark.ingest.schema import names
from recsys_spark.ingest.schema.formats import has_timestamps
from recsys_spark.ingest.schema.names import ROLE_PATTERNS, matches_name, normalize_name
from recsys_spark.ingest.table import Table
from recsys_spark.settings import InputSettings

# A candidate column gives way to a less certain one if its share of that one's values is below this.
MIN_FILL_RATIO = 0.5
MIN_FILL_RATIO_BEFORE_SESSION = 0.05  # A log with many guests still has better user ids than its order ids.
MIN_RATING_FILL_RATIO = 1e-9  # Few events have a rating, so only an empty column gives way.
NESTED_ROLES = ("user", "item", "event", "timestamp")  # the roles that are searched in structs


def find_named_column(table: Table, name: str, setting: str) -> str:
    """Return the column that `setting` calls `name`, in any letter case. Raise `DataError` if there is none."""
    if column := find_column(table, name, table.columns):
        return column
    raise DataError(
        f"{table.name} has no column '{name}', which {setting} names. {suggest_alternative(name, table.columns)}",
        table.name,
    )


def find_column(table: Table, name: str, columns: Collection[str]) -> str | None:
    """Return the one of `columns` that is called `name`, with or without the names of its structs."""
    if name in columns:
        return name
    spellings = [(column, column) for column in columns] + [
        (table.get_short_name(column), column) for column in columns
    ]
    return next((column for spelling, column in spellings if normalize_name(spelling) == normalize_name(name)), None)


def explode_item_array(table: Table, settings: InputSettings) -> Table:
    """Return `table` with a row for each item if its items are in an array, as in Google Analytics 4."""
    list_columns = [field.name for field in table.source_schema if is_list_type(field.type)]
    if not list_columns or table.exploded_column or table.spec.has_features or "item" not in table.spec.required_roles:
        return table

    def find_item_columns(candidate: Table) -> list[str]:
        columns = [name for name in candidate.columns if not is_list_type(candidate.get_type(name))]
        if settings.item_column and (column := find_column(candidate, settings.item_column, columns)):
            return [column]
        must_be_named = settings.item_column and table.spec.is_training_log
        return (
            [] if must_be_named else [name for group in rank_candidates(candidate, "item", columns) for name in group]
        )

    candidates = [table, *(replace(table, exploded_column=name) for name in list_columns)]
    return next((candidate for candidate in candidates if find_item_columns(candidate)), table)


def match_columns(table: Table, settings: InputSettings, preferred: Mapping[str, str]) -> dict[str, str]:
    """Return the column of each role that `table` has. `preferred` has the names to look for first, by role.

    Raises:
        DataError: If a required role has no column, or a role has several.
    """
    spec = table.spec
    roles = (*spec.required_roles, *spec.optional_roles)
    columns: dict[str, str] = {}
    problems = {}
    # Columns that a setting names are assigned first, so that no other role takes them.
    for role in sorted(roles, key=lambda role: getattr(settings, f"{role}_column", None) is None):
        candidates = find_role_columns(table, role, settings, set(columns.values()), preferred.get(role))
        if len(candidates) > 1:
            problems[role] = f"has a {role} column that could be {' or '.join(candidates)}"
        elif candidates:
            columns[role] = candidates[0]
        elif role in spec.required_roles:
            problems[role] = f"has no {role} column"
    if problems:
        lists_users = spec.purpose == "exclude" and "user" in columns and "item" not in columns
        hint = f" To exclude users, give them as {format_flag('exclude_users')}." if lists_users else ""
        raise DataError(
            f"{table.name} {', and '.join(problems.values())}. Its columns are: {', '.join(table.columns)}. "
            f"Choose with {' '.join(format_setting(f'{role}_column', 'NAME') for role in problems)}.{hint}",
            table.name,
        )
    for role, name in columns.items():
        if pa.types.is_nested(table.get_type(name)):
            raise DataError(
                f"{table.name}: column '{name}' holds {table.get_type(name)}. Give one {role} a row.", table.name
            )
    return {role: columns[role] for role in roles if role in columns}


def find_role_columns(
    table: Table, role: str, settings: InputSettings, taken: Collection[str], preferred: str | None = None
) -> list[str]:
    """Return the columns, except those `taken`, that suit `role` best."""
    available = [name for name in table.columns if name not in taken]
    explicit_name = getattr(settings, f"{role}_column", None)
    if explicit_name == "none" or explicit_name in available:
        return [explicit_name] if explicit_name in available else []
    if explicit_name and (table.spec.is_training_log or role == "category"):
        is_number = explicit_name.isdigit() and 1 <= int(explicit_name) <= len(table.columns)
        return [
            table.columns[int(explicit_name) - 1]
            if is_number
            else find_named_column(table, explicit_name, f"{role}_column")
        ]
    for name in filter(None, (explicit_name, preferred)):
        if column := find_column(table, name, available):
            return [column]
    groups = rank_candidates(table, role, available, accepts_generic_id=table.spec.has_one_id_column and not taken)
    if role in ("title", "category") or sum(map(len, groups)) < 2:
        return groups[0][:1] if groups else []
    return _select_full_columns(table, role, groups)


def rank_candidates(table: Table, role: str, columns: list[str], accepts_generic_id: bool = False) -> list[list[str]]:
    """Return those of `columns` that may have `role`, in groups from the most to the least certain."""
    patterns = list(ROLE_PATTERNS[role])
    if accepts_generic_id:
        patterns.insert(names.GENERIC_ID_RANK, "id")
    nested = [name for name in columns if table.is_struct_field(name)]
    top_level = [name for name in columns if name not in nested]
    groups = []
    for remaining in (top_level, nested if role in NESTED_ROLES else []):
        for pattern in patterns:
            group = [
                name
                for name in remaining
                if matches_name(name, pattern) or matches_name(table.get_short_name(name), pattern)
            ]
            remaining = [name for name in remaining if name not in group]
            if role == "timestamp" and len(group) > 1:
                group = [name for name in group if has_timestamps(table, name, accepts_numbers=True)]
            groups += [group] if group else []
    if role == "timestamp" and not groups:
        for pattern in (names.LIKELY_TIMESTAMP, names.POSSIBLE_TIMESTAMP):
            accepts_numbers = pattern == names.LIKELY_TIMESTAMP
            if group := [
                name
                for name in top_level
                if matches_name(name, pattern) and has_timestamps(table, name, accepts_numbers)
            ]:
                return [group]
    return groups


def _select_full_columns(table: Table, role: str, groups: list[list[str]]) -> list[str]:
    """Return the members of the most certain group that are not far emptier than another candidate."""
    candidates = [name for group in groups for name in group]

    def count_values(batch: pa.Table) -> list[int]:
        return [len(batch) - drop_blanks(batch[name]).null_count for name in candidates]

    def select_columns(counts: list[int]) -> list[str]:
        min_count = max(count * _get_min_fill_ratio(role, name) for name, count in zip(candidates, counts, strict=True))
        full_groups = ([name for name in group if counts[candidates.index(name)] >= min_count] for group in groups)
        return next(filter(None, full_groups))

    if select_columns(count_values(table.sample)) == groups[0]:
        return groups[0]
    # The first rows may be untypical, as in a file that is sorted by user.
    return select_columns(np.sum(table.collect_batches(candidates, count_values), axis=0).tolist())


def _get_min_fill_ratio(role: str, column: str) -> float:
    if role == "user" and matches_name(column, names.SESSION_ID):
        return MIN_FILL_RATIO_BEFORE_SESSION
    return MIN_RATING_FILL_RATIO if role == "rating" else MIN_FILL_RATIO
