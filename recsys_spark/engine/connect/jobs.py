"""Spark jobs through `mapInArrow`, whose tasks load their code from the work directory and store their values there."""

from __future__ import annotations

import io
import json
import pickle
import re
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from threading import Lock
from typing import Any

import pyarrow as pa
from pyspark import cloudpickle
from pyspark.errors import PySparkException
from pyspark.sql import DataFrame, SparkSession
from pyspark.taskcontext import TaskContext

from recsys_spark import run_log
from recsys_spark.engine.concurrency import check_cancelled
from recsys_spark.engine.connect.work_directory import REMEDY, StoredValues, ValueFile, WorkDirectory, write_values
from recsys_spark.engine.frame_engine import iter_indices
from recsys_spark.engine.workers import reduce_worker_overhead
from recsys_spark.errors import InputError, StorageError
from recsys_spark.files import Path

CODE_FILE = "code"

Task = Callable[[Iterable[pa.RecordBatch]], Iterable[Any]]  # from the rows of a partition to the values to store


class JobRunner:
    def __init__(self, spark: SparkSession) -> None:
        self.spark = spark
        self.work_directory = WorkDirectory()
        self.job_count = 0
        self._byte_counts = {"written": 0, "shuffled": 0}
        self._lock = Lock()

    def run_tasks(self, compute_values: Callable[[int], Iterable[Any]], task_count: int) -> StoredValues:
        """Store `compute_values(index)` for each index in `range(task_count)`."""
        indices = create_index_frame(self.spark, task_count)
        return self.map_partitions(
            indices, lambda batches: (value for index in iter_indices(batches) for value in compute_values(index))
        )

    def map_partitions(self, frame: DataFrame, task: Task) -> StoredValues:
        """Store `task(batches)` for each partition of `frame`. No message holds `task`, so it may be of any size."""
        check_cancelled()
        stored = StoredValues(self.work_directory.create_subdirectory())
        pickler = TaskPickler()
        (stored.directory / CODE_FILE).write(pickler.serialize_task(task))
        try:
            rows = frame.mapInArrow(partial(_execute_task, stored.directory), "partition int, file string").collect()
        except PySparkException as error:
            if match := re.search(r"\.StorageError: (.*)", str(error)):
                raise StorageError(match[1]) from error
            if match := re.search(r"ModuleNotFoundError: (.*)", str(error)):
                raise InputError(
                    f"A task failed on the Spark Connect server: {match[1]}. Install recsys-spark and its dependencies "
                    "in the Python environment of the executors."
                ) from error
            raise
        (stored.directory / CODE_FILE).delete()
        stored.files = [ValueFile(*json.loads(file)) for _, file in sorted(rows)]
        with self._lock:
            self.job_count += 1
        self.record_bytes("written", stored.size)
        return stored

    def record_bytes(self, kind: str, byte_count: int) -> None:
        """Add `byte_count` to the total of `kind` in the manifest."""
        with self._lock:
            self._byte_counts[kind] += byte_count
            run_log.record_fact("work_directory", "bytes", dict(self._byte_counts))


class TaskPickler(cloudpickle.CloudPickler):  # type: ignore[misc,name-defined]
    """Keeps alive the stored values that a task reads, which another thread may drop while the job runs."""

    def __init__(self) -> None:
        self.content = io.BytesIO()
        self.inputs: list[StoredValues] = []
        super().__init__(self.content)

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, StoredValues):
            self.inputs.append(value)
        return super().reducer_override(value)

    def serialize_task(self, task: Task) -> bytes:
        self.dump(task)
        return self.content.getvalue()


def create_index_frame(spark: SparkSession, count: int) -> DataFrame:
    """Return `range(count)`, with one partition for each index."""
    return spark.range(0, count, 1, max(count, 1))


def _execute_task(directory: Path, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    try:
        code = (directory / CODE_FILE).open_file()
    except OSError as error:
        cause = " ".join(str(error).split())
        raise StorageError(
            f"The executors do not share {directory.parent} with the client ({cause}). {REMEDY}"
        ) from None
    with code:
        task = pickle.load(code)
    value_file = write_values(directory, task(batches))
    reduce_worker_overhead()
    context = TaskContext.get()
    assert context is not None
    yield pa.record_batch(
        {"partition": pa.array([context.partitionId()], pa.int32()), "file": [json.dumps(value_file)]}
    )
