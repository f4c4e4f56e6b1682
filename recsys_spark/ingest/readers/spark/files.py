"""Scanning Parquet, JSON and CSV files with Spark. Files that it cannot read are read on the driver."""

from __future__ import annotations

import codecs
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial, reduce
from operator import and_

import pyarrow as pa
from pyspark.errors import AnalysisException
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import StringType, StructField, StructType

from recsys_spark.engine.frame_engine import FrameEngine, iter_indices, to_spark_schema
from recsys_spark.engine.memory import MemoryEngine
from recsys_spark.files import URI
from recsys_spark.ingest.readers.arrow import ArrowTable, conform_batch
from recsys_spark.ingest.readers.csv_file import ESCAPED_QUOTE, MAX_ESCAPED_LINES, CsvFile, find_escaped_lines
from recsys_spark.ingest.readers.csv_format import MAX_FIELD_LENGTH, CsvFormat, Row
from recsys_spark.ingest.readers.decoding import is_utf8
from recsys_spark.ingest.readers.file_set import CSV, FileSet
from recsys_spark.ingest.readers.input_file import InputFile, PartitionLayout
from recsys_spark.ingest.readers.listing import Listing
from recsys_spark.ingest.readers.spark.columns import get_column
from recsys_spark.ingest.readers.spark.table import SparkTable
from recsys_spark.ingest.table import OVERFLOW


def open_files(engine: FrameEngine, file_set: FileSet) -> SparkTable:
    """Return the rows of `file_set`, with its partition values as text columns."""
    if file_set.format.name == CSV:
        csv_files = file_set.inspect_csv_files(partial(_find_escaped_lines, engine))
        driver_table = ArrowTable.from_files(file_set, MemoryEngine(), csv_files)
        frame = _scan_csv_files(engine, file_set, csv_files).select(*map(get_column, driver_table.source_schema.names))
        table = SparkTable.from_frame(
            frame, file_set.name, file_set.spec, engine, frame.columns, driver_table.read_sample
        )
    else:
        try:
            frames = _scan_typed_files(engine, file_set)
            frame = _union_by_name(_cast_to_string(frame, file_set.partition_columns) for frame in frames)
        except AnalysisException as error:
            if "TIMESTAMP(NANOS" not in str(error):  # Spark needs a session setting for these timestamps.
                raise
            frame = _read_with_arrow(engine, file_set)
        table = SparkTable.from_frame(frame, file_set.name, file_set.spec, engine, file_set.partition_columns)
    return replace(table, partition_columns=file_set.partition_columns)


def _find_escaped_lines(engine: FrameEngine, file: InputFile) -> list[str]:
    if not file.is_spark_readable:
        return find_escaped_lines(file)
    lines = engine.create_reader().text(file.path.uri)
    return [row[0] for row in lines.where(lines["value"].contains(ESCAPED_QUOTE)).take(MAX_ESCAPED_LINES)]


def _read_on_driver(
    engine: FrameEngine, file_set: FileSet, files: list[InputFile], csv_files: list[CsvFile] | None = None
) -> DataFrame:
    table = ArrowTable.from_files(replace(file_set, listing=Listing(files)), MemoryEngine(), csv_files)
    return engine.create_frame(table.to_arrow())


def _read_with_arrow(engine: FrameEngine, file_set: FileSet) -> DataFrame:
    """Return the rows of `file_set`, of which each task reads some files with pyarrow."""
    schema = ArrowTable.from_files(file_set, MemoryEngine()).source_schema

    def read_files(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for index in iter_indices(batches):
            table = ArrowTable.from_files(replace(file_set, listing=Listing([file_set.files[index]])), MemoryEngine())
            for batch in table.read_batches(table.source_schema.names):
                yield from conform_batch(batch, schema, {}).to_batches()

    return engine.spark.range(len(file_set.files)).mapInArrow(read_files, to_spark_schema(schema))


def _scan_typed_files(engine: FrameEngine, file_set: FileSet) -> list[DataFrame]:
    """Read Parquet or JSON files, in one scan for each partition layout."""
    file_format = file_set.format
    if not is_utf8(file_format.encoding) or not all(file.is_spark_readable for file in file_set.files):
        return [_read_on_driver(engine, file_set, file_set.files)]

    def scan_paths(
        files: Iterable[InputFile], layout: PartitionLayout, schema: StructType | None = None, uses_roots: bool = False
    ) -> DataFrame:
        options = layout.reader_options | {"mergeSchema": "true", "multiLine": str(file_format.is_array)}
        paths = (file.root if uses_roots else file.path for file in files)
        uris = list(dict.fromkeys(path.text if URI.match(path.text) else path.uri for path in paths))
        load = partial(engine.create_reader().load, uris, file_format.name.lower(), **options)
        if not layout.columns:
            return load(schema=schema)
        return load(schema=_add_text_fields(schema or load().schema, layout.columns))

    if file_set.listing.matches_spark_discovery:
        return [scan_paths(file_set.files, file_set.files[0].layout, uses_roots=True)]
    files_by_layout = defaultdict(list)
    for file in file_set.files:
        files_by_layout[file.layout].append(file)
    all_rows = scan_paths(file_set.files, PartitionLayout())
    if list(files_by_layout) == [PartitionLayout()]:
        return [all_rows]
    frames = []
    for layout, files in files_by_layout.items():
        schema = StructType([field for field in all_rows.schema if field.name not in layout.columns])
        frames.append(_add_constants(scan_paths(files, layout, schema), dict(layout.constants)))
    return frames


def _scan_csv_files(engine: FrameEngine, file_set: FileSet, csv_files: list[CsvFile]) -> DataFrame:
    groups = defaultdict(list)
    driver_files = []
    for csv_file in csv_files:
        line_end = _choose_multiline_end(csv_file, file_set.spec.has_features)
        if _needs_driver(csv_file, bool(line_end)):
            driver_files.append(csv_file)
        else:
            groups[csv_file.format, line_end, csv_file.file.layout].append(csv_file.file)
    frames = [
        _scan_csv_group(engine, files, csv_format, line_end) for (csv_format, line_end, _), files in groups.items()
    ]
    if driver_files:
        frames.append(_read_on_driver(engine, file_set, [csv_file.file for csv_file in driver_files], driver_files))
    return _union_by_name(frames)


def _choose_multiline_end(csv_file: CsvFile, has_features: bool) -> str:
    """Return the line end if fields may hold line breaks, and else "". One task then reads the whole file."""
    cells = (cell for row in csv_file.format.sample_rows for cell in row if not cell[:1].isdigit())
    has_free_text = has_features or ('"' in csv_file.head and any(" " in cell or "\n" in cell for cell in cells))
    if not (csv_file.format.dialect.escape and has_free_text):
        return ""
    return "\n" if "\n" in csv_file.head else "\r"


def _needs_driver(csv_file: CsvFile, is_multiline: bool) -> bool:
    file = csv_file.file
    if csv_file.is_workbook or csv_file.is_aligned or not is_utf8(csv_file.encoding) or not file.is_spark_readable:
        return True
    return is_multiline and file.read_head(len(codecs.BOM_UTF8)) == codecs.BOM_UTF8


def _scan_csv_group(engine: FrameEngine, files: list[InputFile], csv_format: CsvFormat, line_end: str) -> DataFrame:
    layout = files[0].layout
    options = {
        "sep": csv_format.dialect.separator,
        "quote": '"' if csv_format.dialect.escape else "",
        "escape": csv_format.dialect.escape,
        "multiLine": str(bool(line_end)),
        "maxCharsPerColumn": str(MAX_FIELD_LENGTH),
        "ignoreLeadingWhiteSpace": "true",
        "ignoreTrailingWhiteSpace": "true",
        **layout.reader_options,
    }
    if line_end:  # Spark would use the first line end that it finds. A CR before LF is trimmed.
        options["lineSep"] = line_end
    schema = _add_text_fields(StructType(), (*csv_format.names, OVERFLOW, *layout.columns))
    frame = engine.create_reader().schema(schema).options(**options).csv([file.path.uri for file in files])
    for row in {*csv_format.skipped_rows, ()}:
        frame = frame.where(~_equals_row(csv_format.names, row))
    return _add_constants(frame, dict(layout.constants))


def _add_text_fields(schema: StructType, names: Sequence[str]) -> StructType:
    """Return `schema` with `names` as text. Spark would infer that the partition `item=007` is item 7."""
    text_fields = [StructField(name, StringType()) for name in dict.fromkeys(names)]
    return StructType([*(field for field in schema if field.name not in names), *text_fields])


def _equals_row(names: Row, row: Row) -> Column:
    """Return whether the columns `names` equal `row`, which is padded with empty cells."""
    cells = zip(names, (*row, *[""] * len(names)), strict=False)
    return reduce(and_, (F.trim(F.coalesce(get_column(name), F.lit(""))) == cell for name, cell in cells))


def _add_constants(frame: DataFrame, values: Mapping[str, str | None]) -> DataFrame:
    """Add a constant text column for each of `values` that `frame` lacks."""
    constants = {name: F.lit(value).cast("string") for name, value in values.items() if name not in frame.columns}
    return frame.withColumns(constants) if constants else frame


def _cast_to_string(frame: DataFrame, names: list[str]) -> DataFrame:
    """Give a column that is a partition for some files the same type in the files that store it."""
    casts = {
        name: get_column(name).cast("string") for name, dtype in frame.dtypes if name in names and dtype != "string"
    }
    return frame.withColumns(casts) if casts else frame


def _union_by_name(frames: Iterable[DataFrame]) -> DataFrame:
    return reduce(lambda left, right: left.unionByName(right, allowMissingColumns=True), frames)
