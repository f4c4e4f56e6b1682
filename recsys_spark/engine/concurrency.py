"""Concurrent calls in threads, so that the tasks of one call use the cores while another waits for the driver."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from threading import Event, Lock
from typing import Any, TypeVar

from recsys_spark.caching import Cacheable, cached

T = TypeVar("T")

# One event for each enclosing call of `run_in_threads`.
_cancel_events: ContextVar[tuple[Event, ...]] = ContextVar("cancel_events", default=())
_allows_threads: ContextVar[bool] = ContextVar("allows_threads", default=True)


class BlasThreadLimiter(Cacheable):
    """A reference-counted limit on BLAS threads, which would oversubscribe cores that threads or tasks already use."""

    def __init__(self) -> None:
        self.lock = Lock()
        self.reference_count = 0
        self.active_limit: Any = None

    @property
    @cached
    def controller(self) -> Any:
        """The `ThreadpoolController` of the loaded BLAS libraries."""
        import scipy.linalg  # noqa: F401 - loads SciPy's separate BLAS library
        from threadpoolctl import ThreadpoolController

        return ThreadpoolController()

    @contextmanager
    def limit_to_one_thread(self) -> Iterator[None]:
        """Limit BLAS to one thread until the last concurrent use of this context manager exits."""
        with self.lock:
            if not self.reference_count:
                self.active_limit = self.controller.limit(limits=1, user_api="blas")
            self.reference_count += 1
        try:
            yield
        finally:
            with self.lock:
                self.reference_count -= 1
                if not self.reference_count:
                    self.active_limit.restore_original_limits()


_blas_limiter = BlasThreadLimiter()


def run_in_threads(functions: Sequence[Callable[[], T]], thread_count: int) -> list[T]:
    """Call `functions` in up to `thread_count` threads, and return their results in order.

    After an exception or an interrupt, the other calls stop at their next `check_cancelled`. The first exception is
    raised once all of them have stopped.
    """
    if len(functions) < 2 or thread_count < 2 or not _allows_threads.get():
        return [function() for function in functions]
    cancel_event = Event()
    errors: list[BaseException] = []

    def call_cancellable(function: Callable[[], T]) -> T:
        try:
            _cancel_events.set((*_cancel_events.get(), cancel_event))
            check_cancelled()
            return function()
        except BaseException as error:
            errors.append(error)
            cancel_event.set()
            raise

    with _blas_limiter.limit_to_one_thread(), ThreadPoolExecutor(thread_count) as executor:
        try:
            futures = [executor.submit(copy_context().run, call_cancellable, function) for function in functions]
            if any(future.exception() for future in futures):
                raise errors[0]
        finally:
            cancel_event.set()
    return [future.result() for future in futures]


@contextmanager
def allow_threads(is_allowed: bool) -> Iterator[None]:
    """Unless `is_allowed`, make `run_in_threads` call its functions in the current thread."""
    token = _allows_threads.set(is_allowed)
    try:
        yield
    finally:
        _allows_threads.reset(token)


def check_cancelled() -> None:
    """Raise CancelledError if an enclosing `run_in_threads` was canceled. Call it before starting a job."""
    for event in _cancel_events.get():
        if event.is_set():
            raise CancelledError
