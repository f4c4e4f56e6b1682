"""A catalog table whose rows a command replaces with its main result."""

from __future__ import annotations

import re
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from pyspark.errors import AnalysisException, ParseException
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from recsys_spark import run_log
from recsys_spark.errors import StorageError, format_flag
from recsys_spark.files import TABLE_PREFIX, Path
from recsys_spark.runtime.spark import SparkRuntime

NAME_PART = r"(?:\w+|`(?:[^`]|``)+`)"
TABLE_NAME = re.compile(rf"(?:(?P<namespace>{NAME_PART}(?:\.{NAME_PART})*)\.)?{NAME_PART}")
TRANSACTIONAL_FORMATS = ("delta", "iceberg")
NUMBER_COLUMNS = ("score", "similarity")  # An integer type would truncate them.
FRACTIONAL_TYPE = re.compile(r"double|float|decimal\(\d+,[1-9]\d*\)|string")


@dataclass(frozen=True)
class CatalogTable:
    runtime: SparkRuntime
    name: str  # a valid SQL identifier
    namespace: str | None

    @classmethod
    def from_name(cls, runtime: SparkRuntime, name: str) -> CatalogTable:
        match = TABLE_NAME.fullmatch(name.removeprefix(TABLE_PREFIX))
        if not match:
            raise StorageError(
                f"{format_flag('out_table', name)} is not a table name. Write [catalog.][database.]table, with "
                "backticks around a part that has other characters than letters, digits and underscores.",
                name,
            )
        return cls(runtime, match[0], match["namespace"])

    def check_columns(self, columns: Sequence[str]) -> None:
        """Raise StorageError unless the table has exactly `columns`, or can be created."""
        spark = self.runtime.spark
        with self._translate_errors():
            if not spark.catalog.tableExists(self.name):
                if self.namespace and not spark.catalog.databaseExists(self.namespace):
                    raise self._create_error(f"the database {self.namespace} does not exist")
                return
            if spark.catalog.getTable(self.name).tableType in ("VIEW", "TEMPORARY"):
                raise self._create_error("it is a view")
            types = {name.lower(): data_type for name, data_type in spark.table(self.name).dtypes}
        if types.keys() != set(columns):
            raise self._create_error(f"it has the columns {', '.join(types)}, and the result has {', '.join(columns)}")
        for name in types.keys() & NUMBER_COLUMNS:
            if not FRACTIONAL_TYPE.fullmatch(types[name]):
                raise self._create_error(f"its column {name} has the type {types[name]}, which cannot hold fractions")

    def replace_rows(self, directory: Path) -> None:
        """Replace the rows with the Parquet table in `directory`. If that fails, the table keeps its rows."""
        spark = self.runtime.spark
        rows = self.runtime.read_result(directory)
        self.check_columns(rows.columns)
        with run_log.log_stage(f"Write the table {self.name}"), self._translate_errors():
            if not spark.catalog.tableExists(self.name):
                rows.write.saveAsTable(self.name)
                return
            rows = self._cast_rows(rows)
            if self._get_format() in TRANSACTIONAL_FORMATS:
                rows.writeTo(self.name).overwrite(F.lit(True))
            else:
                self._overwrite_with_backup(rows)

    def _cast_rows(self, rows: DataFrame) -> DataFrame:
        """Return `rows` with the table's column order and types. Raise StorageError if an id would change."""
        fields = self.runtime.spark.table(self.name).schema.fields
        for field in fields:
            name = field.name.lower()
            type_name = field.dataType.simpleString()
            if name not in NUMBER_COLUMNS and field.dataType != rows.schema[name].dataType:
                is_preserved = F.expr(f"try_cast(try_cast(`{name}` AS {type_name}) AS string)").eqNullSafe(
                    F.col(name).cast("string")
                )
                if changed := rows.where(~is_preserved).select(name).take(1):
                    raise self._create_error(
                        f"its column {name} has the type {type_name}, which cannot hold {changed[0][0]!r}"
                    )
        return rows.select([F.col(field.name.lower()).cast(field.dataType).alias(field.name) for field in fields])

    def _get_format(self) -> str:
        description = self.runtime.spark.sql(f"DESCRIBE TABLE EXTENDED {self.name}").collect()
        return next((row[1].lower() for row in description if row[0] == "Provider"), "")

    def _overwrite_with_backup(self, rows: DataFrame) -> None:
        """Overwrite a table without transactions, for which Spark deletes the old files before it writes."""
        spark = self.runtime.spark
        backup = ".".join(filter(None, [self.namespace, f"recsys_backup_{uuid.uuid4().hex}"]))
        spark.table(self.name).write.saveAsTable(backup)
        run_log.log.info("Until %s is written, its previous rows are in %s", self.name, backup)

        def write_rows(frame: DataFrame) -> None:
            frame.write.option("partitionOverwriteMode", "static").insertInto(self.name, overwrite=True)

        try:
            write_rows(rows)
        except BaseException:
            write_rows(spark.table(backup))
            spark.sql(f"DROP TABLE {backup}")
            raise
        spark.sql(f"DROP TABLE {backup}")

    def _create_error(self, cause: str) -> StorageError:
        return StorageError(
            f"The table {self.name} was not modified: {cause}. "
            f"Change it, or choose another {format_flag('out_table')}.",
            self.name,
        )

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except (AnalysisException, ParseException) as error:
            raise self._create_error(str(error).strip().splitlines()[0].rstrip(".")) from error
