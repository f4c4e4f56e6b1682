"""Logging, and the record of a run's stage durations and metadata for its manifest."""

from __future__ import annotations

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from recsys_spark.errors import escape_control_characters

if TYPE_CHECKING:
    import pyarrow as pa


def _escape_log_record(record: logging.LogRecord) -> bool:
    record.msg = escape_control_characters(record.getMessage())
    record.args = None
    return True


log = logging.getLogger("recsys_spark")
log.addFilter(_escape_log_record)


def create_stream_handler() -> logging.Handler:
    """Return a handler that writes plain lines to standard error."""
    handler = logging.StreamHandler()
    handler.setLevel(logging.INFO)
    handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s", "%Y-%m-%d %H:%M:%S"))
    return handler


@dataclass
class RunRecord:
    """The `seconds` of each stage, the manifest metadata (`facts`) by section, and the rejected rows of a run."""

    seconds: dict[str, float] = field(default_factory=dict)
    facts: dict[str, dict[str, Any]] = field(default_factory=dict)
    rejected_rows: dict[str, pa.Table] = field(default_factory=dict)  # invalid rows, by input name

    def merge_from(self, other: RunRecord) -> None:
        """Add the entries of `other`, overwriting those with the same key."""
        self.seconds |= other.seconds
        self.facts |= other.facts
        self.rejected_rows |= other.rejected_rows


_active_records: ContextVar[tuple[RunRecord, ...]] = ContextVar("active_records", default=())


@contextmanager
def record_run() -> Iterator[RunRecord]:
    """Yield a new record of everything recorded in this context. Enclosing records receive the same entries."""
    record = RunRecord()
    token = _active_records.set((*_active_records.get(), record))
    try:
        yield record
    finally:
        _active_records.reset(token)


@contextmanager
def suspend_recording() -> Iterator[None]:
    """Disable all active records in this context. Status messages then appear only on the progress line."""
    token = _active_records.set(())
    try:
        yield
    finally:
        _active_records.reset(token)


@contextmanager
def log_stage(name: str) -> Iterator[None]:
    """Log the duration of this context as the stage `name`, and add it to the active records."""
    start_time = time.perf_counter()
    log.debug(name, extra={"stage": name})
    yield
    seconds = time.perf_counter() - start_time
    for record in _active_records.get():
        record.seconds[name] = round(record.seconds.get(name, 0) + seconds, 2)
    log.info("%s: %.1f s", name, seconds, extra={"stage": name})


def log_status(text: str, persistent: bool = False) -> None:
    """Show `text`, such as the loss of a step, on the progress line.

    If `lasting` is true and a run is being recorded, use level INFO, so that it is logged without a progress line too.
    """
    level = logging.INFO if persistent and _active_records.get() else logging.DEBUG
    log.log(level, text, extra={"status": text})


def record_fact(section: str, name: str, value: Any) -> None:
    """Store `value` under `section` and `name` in the active records."""
    for record in _active_records.get():
        record.facts.setdefault(section, {})[name] = value


def record_rejected_rows(name: str, rows: pa.Table) -> None:
    """Store the invalid `rows` of the input `name` in the active records."""
    for record in _active_records.get():
        record.rejected_rows[name] = rows
