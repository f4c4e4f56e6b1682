"""The columns on which an interaction log and an item table are joined."""

from functools import cache

import numpy as np

from recsys_spark.dataset.ids import Index, normalize_spelling
from recsys_spark.ingest.parsing.fields import to_text
from recsys_spark.ingest.schema import names
from recsys_spark.ingest.schema.columns import find_column, find_role_columns, rank_candidates
from recsys_spark.ingest.schema.names import matches_name
from recsys_spark.ingest.table import Table
from recsys_spark.settings import InputSettings

# A catalog column gives way to a less certain one if it matches less than this share of what that one matches.
MIN_MATCH_RATIO = 0.5
MIN_SHARED_NAME_GAIN = 1.1  # for the log to give up its usual item column for one that the catalog has by name


def choose_join_columns(log: Table, catalog: Table, settings: InputSettings) -> tuple[str, str] | None:
    """Return the item columns of `log` and `catalog` whose values match best, or None if no pair stands out."""
    log_columns = find_role_columns(log, "item", settings, taken=())
    catalog_groups = rank_candidates(catalog, "item", catalog.columns, accepts_generic_id=True)
    catalog_columns = [name for group in catalog_groups for name in group]
    other_log_columns = (
        []
        if settings.item_column
        else [
            name
            for group in rank_candidates(log, "item", log.columns)
            for name in group
            if not matches_name(name, names.ITEM_NAME)
        ]
    )
    shared_pairs = [
        (name, namesake)
        for name in dict.fromkeys(log_columns + other_log_columns)
        if (namesake := find_column(catalog, log.get_short_name(name), catalog.columns))
    ]
    default_pairs = [pair for pair in shared_pairs if pair[0] in log_columns]
    if len(log_columns) == 1:
        default_pairs = list(dict.fromkeys(default_pairs + [(log_columns[0], name) for name in catalog_columns]))
    pairs = list(dict.fromkeys(default_pairs + shared_pairs))
    if len(pairs) < 2:
        return pairs[0] if pairs else None

    @cache
    def measure_match(log_column: str, catalog_column: str) -> float:
        """Return the share of the log's sampled ids that the catalog has, in any spelling."""
        log_ids = normalize_spelling(to_text(log.sample[log_column].combine_chunks().drop_null().unique()))
        catalog_ids = Index(normalize_spelling(to_text(catalog.collect_distinct(catalog_column))))
        return np.count_nonzero(catalog_ids.find_indices(log_ids) >= 0) / max(len(log_ids), 1)

    if measure_match(*pairs[0]) * MIN_SHARED_NAME_GAIN >= 1:
        return pairs[0]
    best_default_match = max((measure_match(*pair) for pair in default_pairs), default=0)
    chosen = next(
        (pair for pair in default_pairs if measure_match(*pair) >= MIN_MATCH_RATIO * best_default_match), pairs[0]
    )
    if chosen in shared_pairs and measure_match(*chosen):
        return chosen
    best_shared = max(shared_pairs, key=lambda pair: measure_match(*pair), default=chosen)
    return best_shared if measure_match(*best_shared) > MIN_SHARED_NAME_GAIN * measure_match(*chosen) else chosen
