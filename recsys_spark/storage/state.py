"""Serialization of dataclass fields by type: large values as Parquet files, and small ones in a JSON description."""

from __future__ import annotations

import io
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from recsys_spark.dataset.dataset import Dataset
from recsys_spark.dataset.ids import Index
from recsys_spark.engine.blocks import Blocks, Engine
from recsys_spark.engine.layout import Layout
from recsys_spark.engine.memory import MemoryEngine
from recsys_spark.files import Path
from recsys_spark.models.base import FitContext, FittedModel
from recsys_spark.models.registry import get_model_class
from recsys_spark.models.singles import MEMBER_MODELS
from recsys_spark.settings import Side
from recsys_spark.storage.format import RECORD_TYPES, get_stored_fields

T = TypeVar("T")

Description = dict[str, Any]


@dataclass(frozen=True)
class StateWriter:
    """Writes values below `directory`, in parallel on `engine`, and returns their JSON descriptions."""

    directory: Path
    engine: Engine

    def write_record(self, record: Any, relative_path: str) -> Description:
        """Write the stored fields of the dataclass `record` below `relative_path`. Describe them by stored name."""
        stored_fields = get_stored_fields(type(record))
        return self.write_values(
            {stored: getattr(record, name) for stored, name in stored_fields.items()}, relative_path
        )

    def write_values(self, values: Mapping[Any, Any], relative_path: str) -> Description:
        """Write each of `values` to `relative_path`/KEY, and return their descriptions by key."""
        descriptions = self.engine.map_in_parallel(
            lambda name: self.write_value(values[name], f"{relative_path}/{name}".lstrip("/")), values
        )
        return dict(zip(values, descriptions, strict=True))

    def write_value(self, value: Any, relative_path: str) -> Description:
        """Return the description of `value`, and write its data to `relative_path` unless it is stored as JSON."""
        if isinstance(value, Blocks):
            value.write(self.directory / relative_path)
            return {"type": "blocks", "folder": relative_path, "side": value.layout.side}
        if isinstance(value, Index):
            return {"type": "index", "file": self._write_column(value.ids, relative_path)}
        if isinstance(value, np.ndarray):
            return {
                "type": "array",
                "file": self._write_column(pa.array(value.ravel()), relative_path),
                "shape": value.shape,
            }
        if isinstance(value, FittedModel):
            model_identity = {
                "model": value.name,
                "objective": value.objective,
                "settings": value.settings.model_dump(mode="json"),
            }
            return {"type": "fit", **model_identity, "fields": self.write_record(value, relative_path)}
        if isinstance(value, dict) and any(isinstance(member, FittedModel) for member in value.values()):
            return {"type": "fits", "fields": self.write_values(value, relative_path)}
        if isinstance(value, list) and any(
            isinstance(element, (np.ndarray, *RECORD_TYPES.values())) for element in value
        ):
            return {"type": "list", "fields": self.write_values(dict(enumerate(value)), relative_path)}
        for name, record_class in RECORD_TYPES.items():
            if isinstance(value, record_class):
                return {"type": name, "fields": self.write_record(value, relative_path)}
        return {"type": "json", "value": value}

    def _write_column(self, values: pa.Array, relative_path: str) -> str:
        content = io.BytesIO()
        pq.write_table(pa.table({"value": values}), content, use_dictionary=False, write_page_checksum=True)
        (self.directory / f"{relative_path}.parquet").write(content.getvalue())
        return f"{relative_path}.parquet"


@dataclass(frozen=True)
class StateReader:
    """Reads what `StateWriter` wrote. Blocks require `engine` and `layouts`; fitted models require `data`."""

    directory: Path
    engine: Engine = field(default_factory=MemoryEngine)
    layouts: Mapping[Side, Layout] = field(default_factory=dict)
    data: Dataset | None = None

    def read_values(self, descriptions: Description) -> dict[Any, Any]:
        """Return the value of each entry in `descriptions`, by key."""
        return {name: self.read_value(entry) for name, entry in descriptions.items()}

    def read_record(self, record_class: type[T], description: Description, **transient_fields: Any) -> T:
        """Return an instance of `record_class` from the stored fields in `description`."""
        field_names = get_stored_fields(record_class)
        values = {field_names[stored]: value for stored, value in self.read_values(description).items()}
        return record_class(**transient_fields, **values)

    def read_value(self, entry: Description) -> Any:
        """Return the value that `entry` describes."""
        match entry["type"]:
            case "blocks":
                files = [
                    file
                    for file in (self.directory / entry["folder"]).list_children()
                    if file.name.endswith(".parquet")
                ]
                return self.engine.read_blocks(files, self.layouts[entry["side"]])
            case "index":
                return Index(self._read_column(entry["file"]))
            case "array":
                return np.array(self._read_column(entry["file"])).reshape(entry["shape"])
            case "fit":
                assert self.data is not None
                model_class = MEMBER_MODELS.get(entry["model"]) or get_model_class(entry["model"])
                objective = entry["objective"]
                settings = model_class.Settings(**entry["settings"])
                context = FitContext(self.data, settings, objective, objective == "rating")
                return self.read_record(model_class, entry["fields"], task=context)
            case "fits":
                return self.read_values(entry["fields"])
            case "list":
                return list(self.read_values(entry["fields"]).values())
            case "json":
                return entry["value"]
        return self.read_record(RECORD_TYPES[entry["type"]], entry["fields"])

    def _read_column(self, name: str) -> pa.Array:
        content = pa.BufferReader((self.directory / name).read())
        table = pq.ParquetFile(content, page_checksum_verification=True).read(use_threads=False)
        return table["value"].combine_chunks()
