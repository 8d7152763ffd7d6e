"""Cancellation, errors and threads in `Job.map`."""

import gc
import os
import signal
import subprocess
import sys
import threading
import time
import weakref
from contextlib import suppress

import pytest

from basketui.errors import CancelledError, OverBudgetError
from basketui.job import Job

with_each_thread_mode = pytest.mark.parametrize("use_calling_thread", [False, True])


@with_each_thread_mode
@pytest.mark.parametrize("thread_count", [1, 3])
@pytest.mark.parametrize("part_count", [0, 1, 50])
def test_map_returns_results_in_order(use_calling_thread, thread_count, part_count):
    results = Job(threads=thread_count).map(str, iter(range(part_count)), use_calling_thread)
    assert results == [str(part) for part in range(part_count)]


@with_each_thread_mode
def test_map_uses_every_thread(use_calling_thread):
    barrier = threading.Barrier(3, timeout=10)

    def get_thread_id(_part):
        barrier.wait()
        return threading.get_ident()

    thread_ids = set(Job(threads=3).map(get_thread_id, range(3), use_calling_thread))
    assert len(thread_ids) == 3
    assert (threading.get_ident() in thread_ids) == use_calling_thread


@with_each_thread_mode
def test_nested_map_does_not_deadlock(use_calling_thread):
    job = Job(threads=2)
    assert job.map(lambda stop: sum(job.map(abs, range(stop))), [3, 4, 5], use_calling_thread) == [3, 6, 10]


@with_each_thread_mode
def test_exception_skips_pending_parts_and_waits_for_running_parts(use_calling_thread):
    barrier = threading.Barrier(2, timeout=10)
    finished_parts = []

    def fail_on_first_part(part):
        barrier.wait()
        if part == 0:
            raise KeyError(part)
        time.sleep(0.2)
        finished_parts.append(part)

    with pytest.raises(KeyError):
        Job(threads=2).map(fail_on_first_part, range(100), use_calling_thread)
    assert finished_parts == [1]


@with_each_thread_mode
def test_failed_parts_are_freed_without_the_garbage_collector(use_calling_thread):
    references = []

    def allocate_and_fail(part):
        workspace = {part}
        references.append(weakref.ref(workspace))
        raise MemoryError

    gc.disable()
    try:
        with suppress(MemoryError):
            Job(threads=2).map(allocate_and_fail, range(4), use_calling_thread)
        assert references
        assert all(reference() is None for reference in references)
    finally:
        gc.enable()


def test_cancelled_job_starts_no_further_part():
    job = Job(threads=1)
    started_parts = []

    def cancel_job(part):
        started_parts.append(part)
        job.cancel()

    with pytest.raises(CancelledError):
        job.map(cancel_job, range(3))
    assert started_parts == [0]


def test_keyboard_interrupt_cancels_the_job_without_waiting():
    job = Job(threads=1)
    released = threading.Event()
    finished = threading.Event()

    def interrupt_and_block(_part):
        time.sleep(0.1)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        released.wait(10)
        finished.set()

    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            job.map(interrupt_and_block, [0])
        assert job.cancel_flag[0] and not finished.is_set()
    finally:
        released.set()
        signal.signal(signal.SIGINT, previous_handler)


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux has a priority per thread.")
def test_threads_inherit_the_priority_of_the_caller():
    job = Job(threads=2)

    def map_at_lower_priority(_part):
        return os.nice(1), job.map(os.nice, [0, 0])

    ((caller_priority, worker_priorities),) = job.map(map_at_lower_priority, [0])
    assert worker_priorities == [caller_priority, caller_priority]
    assert job.map(os.nice, [0]) == [os.nice(0)]


def test_check_memory_names_the_subject_and_the_budget():
    Job(memory=1_000_000).check_memory(1_000_000, "The pairs")
    with pytest.raises(OverBudgetError, match=r"The pairs would not fit in the memory budget of 1 MB\. Try"):
        Job(memory=1_000_000).check_memory(1_000_001, "The pairs")


def test_map_works_in_a_thread_that_outlives_the_main_thread():
    script = """
import threading
from basketui.job import Job

def run_job():
    threading.main_thread().join()
    print(Job(threads=2).map(abs, [-1, -2, -3]))

threading.Thread(target=run_job).start()
"""
    process = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (process.stdout, process.stderr) == ("[1, 2, 3]\n", "")
