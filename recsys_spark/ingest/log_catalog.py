"""The catalog that an interaction log carries in its own columns, such as the category, brand, price and title."""

from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from recsys_spark.dataset.ids import MISSING_MARKERS, Index, parse_text_ids
from recsys_spark.engine.memory import MemoryEngine
from recsys_spark.ingest.parsing.fields import drop_blanks, to_plain_array
from recsys_spark.ingest.readers.arrow import ArrowTable
from recsys_spark.ingest.schema import names
from recsys_spark.ingest.schema.inference import PlannedTable
from recsys_spark.ingest.schema.meaning import list_unread_columns
from recsys_spark.ingest.schema.names import matches_name
from recsys_spark.ingest.specs import INPUT_SPECS
from recsys_spark.ingest.table import Table
from recsys_spark.settings import InputSettings

FEATURE_NAMES = (
    names.PRICE,
    rf"title|description|{names.ITEM_NAME}",
    names.TAXONOMY,
    r"((item|product)-?)?brand(-?(id|name))?|vendor|manufacturer",
)
MIN_CONSISTENCY = 0.7  # the share of an item's further rows that repeat its most frequent value
ITEM = "item"


def find_feature_columns(planned: PlannedTable, settings: InputSettings) -> tuple[str, ...]:
    """Return the columns of a log that describe its items. A review's title, which varies by row, is not one."""
    table = planned.table
    item_column = planned.plan.columns["item"]
    named_columns = [settings.category_column, *(getattr(settings, "text_columns", None) or [])]
    named = [name for name in table.columns if name in named_columns and not pa.types.is_nested(table.get_type(name))]

    def describes_items(column: str) -> bool:
        counts = _count_values(table.sample[item_column], table.sample[column])
        if len(pc.unique(counts["value"])) < 2:
            return False
        by_item = counts.group_by(ITEM).aggregate([("count", "max"), ("count", "sum")])
        repeat_count, further_count = (
            pc.sum(by_item[name]).as_py() - len(by_item) for name in ("count_max", "count_sum")
        )
        return (
            matches_name(table.get_short_name(column), names.PRICE) or repeat_count >= MIN_CONSISTENCY * further_count
        )

    detected = filter(describes_items, list_unread_columns(table, planned.plan.columns, *FEATURE_NAMES))
    return tuple(dict.fromkeys([*detected, *(name for name in named if name not in planned.plan.columns.values())]))


def extract_catalog(planned: PlannedTable, items: Index, engine: MemoryEngine) -> Table:
    """Return a table with the most frequent value of each of `items` in each of the plan's `feature_columns`."""
    table = planned.table
    plan = planned.plan
    columns = plan.feature_columns

    def count_batch(batch: pa.Table) -> list[pa.Table]:
        values, source = plan.parse_batch(batch)
        valid_ids = pc.if_else(values["problem"].is_null(), to_plain_array(values["item"]), None)
        return [_count_values(valid_ids, source[name]) for name in columns]

    counts_by_batch = table.collect_batches([*plan.source_columns, *columns], count_batch)
    modes = [_select_modes(counts) for counts in zip(*counts_by_batch, strict=True)]
    item_ids = pc.unique(pa.concat_tables([mode.select([ITEM]) for mode in modes])[ITEM])
    parsed_ids = parse_text_ids(item_ids) if "item" in plan.untyped_roles else item_ids
    item_ids = item_ids.filter(items.find_indices(parsed_ids) >= 0)
    short_names = [table.get_short_name(name) for name in columns]
    features = {
        name: mode["value"].take(pc.index_in(item_ids, mode[ITEM].combine_chunks()))
        for name, mode in zip(short_names, modes, strict=True)
    }
    sources = zip([ITEM, *short_names], [plan.columns["item"], *columns], strict=True)
    untyped_columns = [name for name, source in sources if source in table.untyped_columns]
    catalog = pa.table({ITEM: item_ids} | features)
    return ArrowTable.from_arrow(
        catalog, f"The item columns of {table.name}", INPUT_SPECS["items"], engine, untyped_columns
    )


def _count_values(item_ids: pa.ChunkedArray, values: pa.ChunkedArray) -> pa.Table:
    """Return the `count` of each pair of `item` and `value`, without missing values."""
    pairs = pa.table({ITEM: item_ids, "value": values}).drop_null()
    counts = pairs.group_by([ITEM, "value"], use_threads=False).aggregate([([], "count_all")])
    is_present = drop_blanks(counts["value"]).is_valid()
    if pa.types.is_string(values.type):
        is_marker = pc.is_in(pc.utf8_lower(counts["value"]), pa.array([*MISSING_MARKERS, "(not set)"]))
        is_present = pc.and_not(is_present, is_marker)
    return pa.table({ITEM: counts[ITEM], "value": counts["value"], "count": counts["count_all"]}).filter(is_present)


def _select_modes(counts: Sequence[pa.Table]) -> pa.Table:
    """Return each item's most frequent `value`; of equally frequent ones, the lowest."""
    totals = pa.concat_tables(counts).group_by([ITEM, "value"], use_threads=False).aggregate([("count", "sum")])
    ordered = totals.sort_by([("count_sum", "descending"), ("value", "ascending")])
    return ordered.take(pc.index_in(pc.unique(ordered[ITEM]), ordered[ITEM].combine_chunks()))
