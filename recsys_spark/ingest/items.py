"""Reading an item table: its text, vectors, numbers, categories and titles."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recsys_spark import run_log
from recsys_spark.dataset.chunks import Chunk
from recsys_spark.dataset.corpus import TextColumnOptions, TextTable
from recsys_spark.dataset.items import ItemFeatures, ItemTable
from recsys_spark.dataset.rows import Rows
from recsys_spark.errors import DataError
from recsys_spark.ingest.attributes import get_stored_kinds, infer_column_kind, log_column_kinds, read_attributes
from recsys_spark.ingest.catalog_columns import add_catalog_columns
from recsys_spark.ingest.encoder import encode_texts, load_encoder
from recsys_spark.ingest.parsing.distinct import keep_matches
from recsys_spark.ingest.parsing.fields import to_text
from recsys_spark.ingest.parsing.plan import ParsedBatch
from recsys_spark.ingest.parsing.vectors import parse_vectors
from recsys_spark.ingest.readers.arrow import ArrowTable
from recsys_spark.ingest.rows import accept_rows, parse_rows
from recsys_spark.ingest.schema.columns import find_named_column, find_role_columns
from recsys_spark.ingest.schema.inference import PlannedTable
from recsys_spark.ingest.text.analysis import LIST_SEPARATOR, TextAnalyzer, count_terms, find_display_words
from recsys_spark.ingest.text.columns import adapt_text_options, choose_text_options
from recsys_spark.ingest.text.languages import get_stop_words
from recsys_spark.kernels.factors import normalize_dense_rows
from recsys_spark.settings import Settings

MAX_TITLE_LENGTH = 200


def read_items(
    planned: PlannedTable, settings: Settings, feature_kinds: Collection[str], stored: ItemFeatures | None = None
) -> ItemTable:
    """Read the `feature_kinds` among "text", "vectors" and "attributes", or the columns that a model has `stored`."""
    table = planned.table
    columns = [name for name in table.columns if name != planned.plan.columns["item"]]
    if stored is None:
        kinds = {name: kind for name in columns if feature_kinds and (kind := infer_column_kind(table, name))}
        uses_encoder = "vectors" in feature_kinds
        text_options = {}
        if "text" in feature_kinds or (settings.encoder and uses_encoder):
            text_options = choose_text_options(planned, settings, [name for name in kinds if kinds[name] != "category"])
        kinds = {
            name: kind
            for name, kind in kinds.items()
            if ("vectors" if kind == "vector" else "attributes") in feature_kinds
        }
    else:
        uses_encoder = stored.vectors is not None
        text_options = adapt_text_options(stored.corpus.plan if stored.corpus else {}, table)
        kinds = get_stored_kinds(stored.attributes)
        kinds |= {find_named_column(table, name, "the model"): "vector" for name in stored.vector_columns}
    log_column_kinds(table, columns, dict.fromkeys(text_options, "text") | kinds)
    if settings.encoder and not uses_encoder:
        run_log.log.warning("This model reads no vectors, so the encoder is not run")

    text = _read_text(planned, text_options, settings)
    vector_columns = [name for name, kind in kinds.items() if kind == "vector"]
    item_table = ItemTable(
        text=text,
        titles=_read_labels(planned, "title", settings),
        categories=_read_labels(planned, "category", settings),
        attributes=read_attributes(planned, kinds, settings) if len(kinds) > len(vector_columns) else None,
        vectors=_read_vectors(planned, vector_columns, list(text_options), settings.encoder if uses_encoder else None),
        vector_columns=vector_columns,
    )
    return add_catalog_columns(item_table, planned, settings, (stored or ItemFeatures()).columns)


def _read_text(planned: PlannedTable, options: TextColumnOptions, settings: Settings) -> TextTable:
    analyzers = [TextAnalyzer(**entry, stop_words=get_stop_words(entry["language"])) for entry in options.values()]

    def count_batch_terms(batch: ParsedBatch) -> Chunk:
        texts = [to_text(batch.source[name].combine_chunks(), LIST_SEPARATOR) for name in options]
        return count_terms(batch.values, analyzers, texts)

    rows = parse_rows(planned, count_batch_terms, list(options))
    accept_rows(planned, rows, settings)
    return TextTable(rows, options, *find_display_words(rows.stats.value_counts["spelling"]))


def _read_labels(planned: PlannedTable, role: str, settings: Settings) -> Rows | None:
    """Return the `role` of each item, which is "title" or "category", if the table has it."""
    columns = find_role_columns(planned.table, role, settings, planned.plan.columns.values())
    if not columns:
        return None

    def select_labels(batch: ParsedBatch) -> Chunk:
        labels = keep_matches(to_text(batch.source[columns[0]].combine_chunks()), r"\S")
        if role == "title":
            labels = pc.utf8_slice_codeunits(labels, 0, MAX_TITLE_LENGTH)
        rows = pa.table({"item": batch.values["item"], role: labels})
        return Chunk.from_arrow(rows.filter(pc.and_(batch.values["problem"].is_null(), labels.is_valid())))

    rows = parse_rows(planned, select_labels, columns)
    return rows if rows.stats.row_count else None


def _read_vectors(
    planned: PlannedTable, columns: list[str], text_columns: list[str], encoder: str | None
) -> Rows | None:
    """Return the vector `columns` and the `encoder`'s embedding, concatenated, for the items that have them all."""
    table = planned.table
    thread_count = None if isinstance(table, ArrowTable) else 1  # A Spark task has one core.
    if encoder:
        if not text_columns:
            raise DataError(f"{table.name} has no text for the encoder. Name a column with text_columns.", table.name)
        load_encoder(encoder, None)  # A wrong name fails here, before any task starts.
        planned = replace(planned, table=table.rebalance())
    elif not columns:
        return None

    def parse_batch_vectors(batch: ParsedBatch) -> Chunk:
        values, source = (part.filter(batch.values["problem"].is_null()) for part in batch)
        vectors = {name: parse_vectors(source[name].combine_chunks()) for name in columns}
        if encoder:
            fields = zip(
                *(to_text(source[name].combine_chunks(), ", ").to_pylist() for name in text_columns), strict=True
            )
            vectors["encoder"] = encode_texts(
                encoder, [". ".join(filter(None, texts)) for texts in fields], thread_count
            )
        return _concatenate_vectors(values["item"], vectors, table_name)

    table_name = table.name
    rows = parse_rows(planned, parse_batch_vectors, [*columns, *(text_columns if encoder else [])])
    shapes = ["+".join(map(str, shape)) for shape in sorted(rows.stats.vector_shapes)]
    if len(shapes) > 1:
        raise DataError(
            f"{table.name} has vectors of unequal length, such as {shapes[0]} and {shapes[1]}. Make them all alike.",
            table.name,
        )
    return rows if rows.stats.row_count else None


def _concatenate_vectors(item_ids: pa.ChunkedArray, vectors: dict[str, pa.Array], table_name: str) -> Chunk:
    """Return one vector for each item that has all `vectors`, with each part scaled to unit length."""
    is_complete = np.all(
        [np.asarray(pc.list_value_length(lists).fill_null(0)) > 0 for lists in vectors.values()], axis=0
    )
    parts = []
    for name, all_lists in vectors.items():
        lists = all_lists.filter(is_complete)
        lengths = np.unique(np.asarray(pc.list_value_length(lists)))
        components = np.asarray(pc.list_flatten(lists), np.float32)
        if len(lengths) > 1:
            raise DataError(
                f"{table_name} has vectors of unequal length in {name}, such as {lengths[0]} and {lengths[-1]}. "
                "Make them all alike.",
                table_name,
            )
        if not np.isfinite(components).all():
            raise DataError(
                f"{table_name} has a vector with NaN or infinity in {name}. "
                "Correct it, or leave that item's vector empty.",
                table_name,
            )
        parts.append(normalize_dense_rows(components.reshape(len(lists), lengths.max(initial=0))))
    chunk = Chunk.from_arrow(pa.table({"item": item_ids}).filter(is_complete))
    stats = replace(chunk.stats, vector_shapes=frozenset([tuple(part.shape[1] for part in parts)]))
    return replace(chunk, stats=stats, columns=chunk.columns | {"vector": np.hstack(parts)})
