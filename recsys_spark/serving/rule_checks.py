"""Validation of rule inputs, which would silently have no effect if their ids did not match the model's."""

from collections.abc import Mapping
from functools import reduce

from recsys_spark.dataset.dataset import Dataset
from recsys_spark.dataset.id_matching import check_excluded_users, require_any_match, require_same_spelling
from recsys_spark.dataset.ids import Index
from recsys_spark.dataset.rows import Rows
from recsys_spark.errors import DataError, format_flag, format_setting
from recsys_spark.settings import Settings


def check_batch_rules(inputs: Mapping[str, Rows], data: Dataset, settings: Settings) -> None:
    """Raise InputError if the ids of a non-empty rule in `inputs`, for a batch or to be stored, do not match `data`."""
    for purpose in ("candidates", "boost", "for"):
        if rows := inputs.get(purpose):
            rows.require_overlap("item", data.items, settings)
            require_same_spelling(rows.name, "item", rows.ids["item"], data.items, settings)
    if rows := inputs.get("exclude_users"):
        check_excluded_users(rows.name, rows.ids["user"], data.users, settings)
    if rows := inputs.get("exclude"):
        for side in rows.sides:
            # An exclusion may also name the new items, new users or baskets of the other inputs.
            new_ids = [
                other_rows.ids[side]
                for purpose, other_rows in inputs.items()
                if purpose != "exclude" and side in other_rows.ids
            ]
            index = reduce(Index.with_ids, new_ids, data.users if side == "user" else data.items)
            check_exclusions(rows, side, index, settings)


def check_exclusions(rows: Rows, side: str, index: Index, settings: Settings) -> None:
    """Raise InputError if column `side` of `rows` has a misspelled id of `index`, or none of its ids."""
    require_same_spelling(rows.name, side, rows.ids[side], index, settings)
    hint = f" To exclude users, give them as {format_flag('exclude_users')}." if rows.sides == ["item"] else ""
    require_any_match(rows.name, side, rows.ids[side], index, settings, hint)


def require_items_not_users(rows: Rows, data: Dataset, settings: Settings) -> None:
    """Raise DataError if the unlabeled ids in `rows` match at least as many users of `data` as items."""
    user_count = int((data.users.find_indices(rows.ids["item"]) >= 0).sum())
    item_count = int((data.items.find_indices(rows.ids["item"]) >= 0).sum())
    if user_count >= max(item_count, 1) and not settings.allow_unmatched:
        raise DataError(
            f"{rows.name} is read as items, but {user_count:,} of its ids are user ids. To exclude users, give them as "
            f"{format_flag('exclude_users')}. If they are items, give a table with the column `item`, or use "
            f"{format_setting('allow_unmatched', True)}.",
            rows.name,
        )
