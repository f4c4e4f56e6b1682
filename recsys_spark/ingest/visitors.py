"""Reading a log so that each session of a guest is a user of its own."""

from dataclasses import replace

import numpy as np
import pyarrow.compute as pc

from recsys_spark.dataset.chunks import Chunk
from recsys_spark.dataset.guests import is_guest_id
from recsys_spark.dataset.ids import format_ids
from recsys_spark.dataset.rows import Rows
from recsys_spark.ingest.parsing.fields import drop_blanks, to_plain_array, to_text
from recsys_spark.ingest.parsing.plan import ParsedBatch
from recsys_spark.ingest.rows import parse_rows
from recsys_spark.ingest.schema import names
from recsys_spark.ingest.schema.inference import PlannedTable
from recsys_spark.ingest.schema.meaning import list_unread_columns

SESSION_PREFIX = "\0session "  # No user id starts with it.


def identify_guests_by_session(log: PlannedTable, rows: Rows) -> Rows | None:
    """Return the `rows` of `log` with session ids for its guests, or None if it lacks guests or a session column."""
    columns = list_unread_columns(log.table, log.plan.columns, names.VISIT_ID)
    if not rows.guest_row_count or not columns:
        return None
    markers = rows.input_format.guest_ids

    def assign_ids(batch: ParsedBatch) -> Chunk:
        user_ids = format_ids(to_plain_array(batch.values["user"]))
        is_guest = np.asarray(user_ids.is_null()) | is_guest_id(user_ids.fill_null("0"), markers)
        sessions = to_text(drop_blanks(batch.source[columns[0]]).combine_chunks())
        visitor_ids = pc.if_else(is_guest, pc.binary_join_element_wise(SESSION_PREFIX, sessions, ""), user_ids)
        values = batch.values
        return Chunk.from_arrow(values.set_column(values.column_names.index("user"), "user", visitor_ids))

    parsed = parse_rows(log, assign_ids, columns[:1])
    return replace(rows, chunks=parsed.chunks, stats=parsed.stats)
