"""Order exports, in which only the first line of an order names its customer, date and status."""

import re
from collections.abc import Mapping, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from recsys_spark.ingest.parsing.fields import drop_blanks
from recsys_spark.ingest.schema import names
from recsys_spark.ingest.schema.meaning import list_unread_columns
from recsys_spark.ingest.table import Table

ORDER_NAME = re.compile(r"#?[A-Za-z-]{0,6}\d+\S{0,6}")  # Shopify's column `Name`, such as #1001


def find_order_column(table: Table, columns: Mapping[str, str]) -> str | None:
    """Return the fullest column of order ids that has no role in `columns`."""
    candidates = list_unread_columns(table, columns, names.ORDER_ID, "order-?name")
    for name in list_unread_columns(table, columns, "name"):
        if all(map(ORDER_NAME.fullmatch, table.get_sample_texts(name))):
            candidates.append(name)
    value_counts = {name: len(table.get_sample_texts(name)) for name in candidates}
    return max(filter(value_counts.get, candidates), key=value_counts.__getitem__, default=None)


def collect_order_values(table: Table, order_column: str, columns: Sequence[str]) -> pa.Table | None:
    """Return each order's id and its value in those `columns` that some lines of an order leave empty, or None."""

    def group_by_order(batch: pa.Table, names: Sequence[str], *aggregations: str) -> pa.Table:
        rows = pa.table({name: drop_blanks(batch[name]) for name in (order_column, *names)})
        rows = rows.filter(pc.is_valid(rows[order_column]))
        requests = [(name, aggregation) for name in names for aggregation in aggregations]
        return rows.group_by(order_column, use_threads=False).aggregate([*requests, ([], "count_all")])

    def select_values(batch: pa.Table) -> pa.Table:
        groups = group_by_order(batch, partial_columns, "min")
        return pa.table(
            {order_column: groups[order_column]} | {name: groups[f"{name}_min"] for name in partial_columns}
        )

    counts = group_by_order(table.sample, columns, "count")
    partial_columns = [
        name
        for name in columns
        if pc.any(
            pc.and_(pc.greater(counts[f"{name}_count"], 0), pc.less(counts[f"{name}_count"], counts["count_all"]))
        ).as_py()
    ]
    if not partial_columns:
        return None
    return select_values(pa.concat_tables(table.collect_batches([order_column, *partial_columns], select_values)))
