"""Progress reporting on standard error: a progress bar on a terminal, and plain log lines otherwise."""

import logging
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

from recsys_spark.run_log import create_stream_handler, log

POLL_INTERVAL_SECONDS = 0.5


class ProgressBarHandler(logging.Handler):
    """A log handler that shows the most recently started stage and its Spark task progress below the log lines."""

    def __init__(self, console: Console) -> None:
        super().__init__()
        description_column = TextColumn("{task.description}", markup=False)
        self.progress = Progress(
            SpinnerColumn(), description_column, BarColumn(), TimeElapsedColumn(), console=console, transient=True
        )
        self.task_id = self.progress.add_task("", total=None, visible=False)
        self.active_stages: list[str] = []

    def emit(self, record: logging.LogRecord) -> None:
        """Print `record`, and update the progress bar if it carries a status, or the start or end of a stage."""
        if record.levelno >= logging.INFO and not hasattr(record, "status"):
            style = "yellow" if record.levelno > logging.INFO else None
            self.progress.console.print(record.getMessage(), style=style, markup=False, highlight=False)
        if status := getattr(record, "status", None):
            self.progress.update(self.task_id, description=status)
        elif stage := getattr(record, "stage", None):
            is_stage_start = record.levelno < logging.INFO
            if is_stage_start:
                self.active_stages.append(stage)
            else:
                self.active_stages.remove(stage)
            current_stage = "".join(self.active_stages[-1:])
            self.progress.reset(self.task_id, description=current_stage, visible=bool(self.active_stages))

    def poll_task_counts(self, stop_event: threading.Event) -> None:
        """Update the progress bar with Spark's task counts until `stop_event` is set."""
        while not stop_event.wait(POLL_INTERVAL_SECONDS):
            cluster = sys.modules.get("recsys_spark.engine.spark.cluster")  # Some commands do not import Spark.
            if cluster and self.active_stages and self.active_stages[-1] != "Start Spark":
                completed_count, total_count = cluster.get_task_progress()
                self.progress.update(self.task_id, completed=completed_count, total=total_count + 1)


@contextmanager
def report_progress() -> Iterator[None]:
    """Send the package's log to standard error while the context is active."""
    console = Console(stderr=True)
    stop_event = threading.Event()
    handler: logging.Handler
    if console.is_terminal:
        handler = ProgressBarHandler(console)
        handler.progress.start()
        threading.Thread(target=handler.poll_task_counts, args=[stop_event], daemon=True).start()
    else:
        handler = create_stream_handler()
    log.setLevel(logging.DEBUG)
    log.addHandler(handler)
    try:
        yield
    finally:
        stop_event.set()
        log.removeHandler(handler)
        if isinstance(handler, ProgressBarHandler):
            handler.progress.stop()
