import io
from types import SimpleNamespace

from rich.console import Console

from recsys_spark.cli.progress import ProgressBarHandler


def test_polling_updates_the_progress_bar_from_spark():
    handler = ProgressBarHandler(Console(file=io.StringIO()))
    handler.active_stages.append("Recommend")
    stop_signals = iter([False, True])
    handler.poll_task_counts(SimpleNamespace(wait=lambda _: next(stop_signals)))
    [task] = handler.progress.tasks
    assert task.total > task.completed
