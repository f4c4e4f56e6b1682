"""Selection of the users that a request serves."""

from collections.abc import Mapping
from dataclasses import replace
from functools import reduce

import numpy as np
import pyarrow as pa

from recsys_spark import run_log
from recsys_spark.dataset.attributes import AttributeTable
from recsys_spark.dataset.dataset import Dataset
from recsys_spark.dataset.ids import Index
from recsys_spark.dataset.rows import Rows
from recsys_spark.dataset.stored_rules import StoredRule
from recsys_spark.dataset.users import UserBatch
from recsys_spark.errors import DataError

USER_SELECTING_INPUTS = ("users", "history", "pairs", "candidates")  # the inputs that restrict which users are served


def select_users(
    data: Dataset,
    inputs: Mapping[str, Rows],
    single_user: Index | None,
    attributes: AttributeTable | None,
    stored_candidates: StoredRule | None,
) -> UserBatch:
    """Return the users in the intersection of all inputs with a user column, or else all known and new users.

    Args:
        data: The model's dataset.
        inputs: The request's inputs by purpose. The users in `exclude_users` are never served.
        single_user: The user of a single request, which overrides the selection by `inputs`.
        attributes: User attributes that override the stored ones, and may add new users.
        stored_candidates: The stored candidates, which also restrict the users if they are user-item pairs.

    Raises:
        DataError: If no user remains.
    """
    recent = inputs.get("recent")
    new_user_ids = [*([recent.ids["user"]] if recent else []), *([attributes.ids] if attributes else [])]
    users = _build_user_batch(data, inputs, single_user, new_user_ids, stored_candidates)
    users = users.with_recent(recent) if recent else users
    if attributes and data.user_attributes:
        stored_attributes = data.user_attributes.get_rows(users.user_indices)
        users = replace(
            users, attribute_overrides=data.user_attributes.override_rows(stored_attributes, attributes, users.ids)
        )
    return users


def _build_user_batch(
    data: Dataset,
    inputs: Mapping[str, Rows],
    single_user: Index | None,
    new_user_ids: list[pa.Array],
    stored_candidates: StoredRule | None,
) -> UserBatch:
    selecting_inputs = [
        inputs[purpose] for purpose in USER_SELECTING_INPUTS if purpose in inputs and "user" in inputs[purpose].ids
    ]
    stored_users = stored_candidates.users if stored_candidates else None
    if single_user is not None:
        user_index = single_user
    elif selecting_inputs:
        user_index = _keep_users_with_candidates(_intersect_users(data, selecting_inputs), stored_users)
    elif stored_users is not None:
        user_index = Index.from_ids(data.users.cast_ids(stored_users.ids))
    else:
        user_index = reduce(Index.with_ids, new_user_ids, data.users)
    if "exclude_users" in inputs:
        user_index = _drop_excluded_users(user_index, inputs["exclude_users"])
    if user_index is data.users:
        return UserBatch.from_dataset(data)
    history = inputs.get("history")
    pair_counts = sum(
        (rows.count_rows_by_id("user", user_index) for rows in selecting_inputs if rows is not history), 0
    )
    if (
        single_user is None
        and stored_candidates
        and stored_candidates.users is not None
        and stored_candidates.pair_counts is not None
    ):
        pair_counts = (
            pair_counts
            + np.append(stored_candidates.pair_counts, 0)[stored_candidates.users.find_indices(user_index.ids)]
        )
    if history:
        return UserBatch.from_rows(data, user_index, history, pair_counts)
    users = UserBatch.from_ids(data, user_index, pair_counts)
    if "users" in inputs and not new_user_ids and (users.user_indices < 0).all():
        run_log.log.warning(
            "All users in %s are unknown to the model, so they get the popularity fallback", inputs["users"].name
        )
    return users


def _keep_users_with_candidates(users: Index, stored_users: Index | None) -> Index:
    """Return the `users` who have stored candidates, or all of them if none has, as with baskets."""
    if stored_users is None:
        return users
    has_candidates = stored_users.find_indices(users.ids) >= 0
    if has_candidates.all() or not has_candidates.any():
        return users
    dropped_count = int((~has_candidates).sum())
    run_log.log.warning("%s users are not served, because they have no stored candidates", f"{dropped_count:,}")
    run_log.record_fact("users_not_served", "stored candidates", dropped_count)
    return Index(users.ids.filter(has_candidates))


def _drop_excluded_users(users: Index, excluded: Rows) -> Index:
    is_kept = excluded.count_rows_by_id("user", users) == 0
    if not is_kept.any():
        raise DataError(
            f"{excluded.name} excludes every user, so no user would be served. Check that it is the intended list.",
            excluded.name,
        )
    return users if is_kept.all() else Index(users.ids.filter(is_kept))


def _intersect_users(data: Dataset, selecting_inputs: list[Rows]) -> Index:
    """Return the users that occur in all `selecting_inputs`, and log how many each input loses."""
    user_index = Index.from_ids(data.users.cast_ids(selecting_inputs[0].ids["user"]))
    for rows in selecting_inputs[1:]:
        user_index = Index(user_index.ids.filter(rows.count_rows_by_id("user", user_index) > 0))
        if not len(user_index):
            raise DataError(
                f"{rows.name} shares no user with {selecting_inputs[0].name}, so no user would be served.", rows.name
            )
    for rows in selecting_inputs:
        if dropped_count := int((user_index.find_indices(rows.ids["user"]) < 0).sum()):
            run_log.log.warning(
                "%s: %s users are not served, because they are missing from another input",
                rows.name,
                f"{dropped_count:,}",
            )
            run_log.record_fact("users_not_served", rows.name, dropped_count)
    return user_index
