import queue
import threading
from types import SimpleNamespace

import pytest

from basketui.errors import InputError, OverBudgetError
from basketui.job import Job, Progress
from basketui.session import workers
from basketui.session.workers import WorkerContext, WorkerGroup

THREAD_TIMEOUT_SECONDS = 60


def create_group(call_soon):
    received = SimpleNamespace(errors=[], crashes=[])
    context = WorkerContext(call_soon, lambda: None, print, received.errors.append, received.crashes.append, Job)
    return WorkerGroup(context), received


@pytest.fixture
def group_and_log(scheduler):
    return create_group(scheduler.callbacks.append)


@pytest.fixture
def group(group_and_log):
    return group_and_log[0]


def create_failing_job(error):
    def raise_error(*_):
        raise error

    return raise_error


def test_a_result_is_delivered_only_through_call_soon(scheduler, group):
    worker, results = group.create_worker(), []
    worker.submit(lambda _: 7, results.append)
    scheduler.run_jobs()
    assert worker.status.is_busy and results == []
    scheduler.run_until_idle()
    assert not worker.status.is_busy and results == [7]


def test_a_new_job_drops_the_finished_but_undelivered_result_of_the_previous_one(scheduler, group):
    worker, results = group.create_worker(), []
    worker.submit(lambda _: "old", results.append)
    scheduler.run_jobs()
    worker.submit(lambda _: "new", results.append)
    scheduler.run_until_idle()
    assert results == ["new"]


def test_a_job_that_is_cancelled_before_it_starts_never_runs(scheduler, group):
    worker, calls = group.create_worker(), []
    worker.submit(calls.append)
    worker.cancel()
    scheduler.run_until_idle()
    assert calls == [] and not worker.status.is_busy


def test_a_queued_worker_runs_every_job_in_order(scheduler, group):
    worker, results = group.create_worker(is_queued=True), []
    for number in range(3):
        worker.submit(lambda _, number=number: number, results.append)
    scheduler.run_until_idle()
    assert results == [0, 1, 2]


def test_errors_and_crashes_go_to_their_own_callbacks(scheduler, group_and_log):
    group, received = group_and_log
    panic, handled_errors = BaseException("panic"), []
    group.create_worker().submit(create_failing_job(InputError("default")))
    group.create_worker().submit(create_failing_job(InputError("handled")), on_error=handled_errors.append)
    group.create_worker().submit(create_failing_job(MemoryError()))
    group.create_worker().submit(create_failing_job(panic))
    group.create_worker().submit(lambda _: None, create_failing_job(InputError("in the callback")))
    scheduler.run_until_idle()
    assert [type(error) for error in received.errors] == [InputError, OverBudgetError, InputError]
    assert [str(error) for error in handled_errors] == ["handled"] and handled_errors[0].__traceback__ is None
    assert received.crashes == [panic] and not group.is_busy


@pytest.mark.parametrize(("interval", "expected"), [(0, Progress("Mining", 0.5)), (3600, None)])
def test_progress_is_shown_only_after_an_interval(scheduler, group, monkeypatch, interval, expected):
    monkeypatch.setattr(workers, "_PROGRESS_INTERVAL_SECONDS", interval)
    WorkerGroup(group.context, group).create_worker().submit(lambda job: job.report_progress("Mining", 0.5))
    scheduler.run_jobs()
    scheduler.run_step()
    assert group.progress == expected
    scheduler.run_until_idle()
    assert group.progress is None


def test_a_lookup_computes_each_new_key_once_and_keeps_the_latest_value(scheduler, group):
    keys = []
    lookup = group.create_lookup(lambda key, _: keys.append(key) or key * 2)
    lookup.request(1)
    lookup.request(1)
    assert lookup.is_pending
    scheduler.run_until_idle()
    lookup.request(1)
    assert (lookup.value, lookup.is_pending) == (2, False)
    lookup.request(5)
    assert (lookup.value, lookup.latest_value) == (None, 2)
    scheduler.run_until_idle()
    assert lookup.value == 10 and keys == [1, 5]


def test_a_lookup_shows_a_partial_value_and_clears_it_on_an_error(scheduler, group):
    def compute_value(_, job):
        job.publish_partial(lambda: "partial")
        raise InputError("failed")

    lookup = group.create_lookup(compute_value)
    lookup.request(None)
    scheduler.run_until(lambda: lookup.value == "partial")
    assert not lookup.is_pending
    scheduler.run_until_idle()
    assert (lookup.value, lookup.latest_value, str(lookup.error)) == (None, None, "failed")


def test_closing_a_nested_group_cancels_only_its_jobs_and_ignores_later_ones(scheduler, group):
    nested_group, results = WorkerGroup(group.context, group), []
    nested_worker = nested_group.create_worker()
    nested_worker.submit(lambda _: "nested", results.append)
    assert group.is_busy
    group.create_worker().submit(lambda _: "outer", results.append)
    nested_group.close()
    nested_worker.submit(lambda _: "late", results.append)
    scheduler.run_until_idle()
    assert results == ["outer"] and not group.is_busy


def test_closing_real_threads_waits_for_queued_writes_but_not_for_a_running_job():
    group, _ = create_group(queue.SimpleQueue().put)
    started, released, finished = threading.Event(), threading.Event(), threading.Event()
    jobs, writes = [], []

    def block_thread(job):
        jobs.append(job)
        started.set()
        released.wait(THREAD_TIMEOUT_SECONDS)
        finished.set()

    group.create_worker(is_low_priority=True).submit(block_thread)
    assert started.wait(THREAD_TIMEOUT_SECONDS)
    store_worker = group.create_worker(is_queued=True)
    for number in range(100):
        store_worker.submit(lambda _, number=number: writes.append(number))
    group.close()
    assert writes == list(range(100)) and jobs[0].cancel_flag[0] and not finished.is_set()
    released.set()
