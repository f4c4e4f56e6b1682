import signal
import threading
import time

import pytest

from recsys_spark import run_log
from recsys_spark.caching import Cache
from recsys_spark.engine.concurrency import check_cancelled
from recsys_spark.engine.memory import MemoryEngine
from recsys_spark.engine.spark.blocks import SparkEngine


def test_concurrent_calls_inherit_the_job_group_and_run_record(spark):
    barrier = threading.Barrier(3, timeout=30)
    context = spark.sparkContext

    def record_job_group(index):
        barrier.wait()
        run_log.record_fact("calls", str(index), context.getLocalProperty("spark.jobGroup.id"))
        return index * 2

    context.setLocalProperty("spark.jobGroup.id", "caller-group")
    try:
        with run_log.record_run() as record:
            assert SparkEngine(spark).map_in_parallel(record_job_group, range(3)) == [0, 2, 4]
    finally:
        context.setLocalProperty("spark.jobGroup.id", None)
    assert record.facts["calls"] == dict.fromkeys("012", "caller-group")


def raise_error():
    raise ZeroDivisionError


def send_interrupt():
    signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)


@pytest.mark.parametrize(
    ("trigger_failure", "error_type"), [(raise_error, ZeroDivisionError), (send_interrupt, KeyboardInterrupt)]
)
def test_failure_cancels_the_other_calls_before_it_is_raised(spark, trigger_failure, error_type):
    barrier = threading.Barrier(3, timeout=30)
    running_names = set()

    def loop_until_cancelled(name):
        running_names.add(name)
        barrier.wait()
        try:
            while True:
                time.sleep(0.05)
                check_cancelled()
        finally:
            running_names.remove(name)

    def fail_after_barrier():
        barrier.wait()
        time.sleep(0.2)
        trigger_failure()

    with pytest.raises(error_type):
        SparkEngine(spark).run_in_parallel(
            lambda: MemoryEngine(2).map_in_parallel(loop_until_cancelled, "ab"), fail_after_barrier
        )
    assert not running_names


def test_cached_value_is_computed_once_for_all_threads():
    cache = Cache()
    call_count = 0

    def compute_value():
        nonlocal call_count
        time.sleep(0.05)
        call_count += 1
        return call_count

    assert MemoryEngine(4).map_in_parallel(lambda _: cache.get_or_compute("key", compute_value), range(4)) == [1] * 4
