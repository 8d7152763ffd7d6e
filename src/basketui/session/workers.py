"""Background threads whose results are delivered on the UI thread, unless their job was cancelled meanwhile."""

import os
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, NamedTuple

from basketui.errors import BasketuiError, CancelledError, OverBudgetError
from basketui.job import Job, Progress

type Callback[Value] = Callable[[Value], object]

_PROGRESS_INTERVAL_SECONDS = 0.1
_LOW_PRIORITY_NICENESS = 10
_NO_KEY = sentinel("_NO_KEY")


class WorkerContext(NamedTuple):
    """The callbacks that connect workers to the UI thread. Only `call_soon` is called from other threads."""

    call_soon: Callback[Callable[[], object]]
    on_change: Callable[[], object]
    notify_user: Callback[str]
    on_error: Callback[BasketuiError]
    on_crash: Callback[BaseException]
    create_job: Callable[[], Job]


class WorkerStatus(NamedTuple):
    is_busy: bool = False
    progress: Progress | None = None  # None during the first `_PROGRESS_INTERVAL_SECONDS` of a job


class Worker:
    """One thread that runs jobs. A new job cancels the previous one, unless the worker `is_queued`."""

    def __init__(self, context: WorkerContext, is_queued: bool, is_low_priority: bool) -> None:
        self.status = WorkerStatus()
        self.is_closed = False
        self._context = context
        self._is_queued = is_queued
        self._active_jobs: list[Job] = []
        can_be_niced = is_low_priority and sys.platform == "linux"  # elsewhere, it would affect the whole process
        initializer = partial(os.nice, _LOW_PRIORITY_NICENESS) if can_be_niced else None
        self._executor = ThreadPoolExecutor(max_workers=1, initializer=initializer)

    def submit[Result](
        self,
        work: Callable[[Job], Result],
        on_result: Callback[Result] = lambda _: None,
        *,
        on_error: Callback[BasketuiError] | None = None,
        on_partial: Callback[Any] | None = None,
    ) -> None:
        """Run `work` on the worker's thread, and the callbacks on the UI thread. A closed worker ignores the call."""
        if self.is_closed:
            return
        if not self._is_queued:
            self.cancel()
        job = self._context.create_job()
        on_error = on_error or self._context.on_error
        reported_at = time.monotonic()

        def report_progress(progress: Progress) -> None:
            nonlocal reported_at
            if time.monotonic() - reported_at >= _PROGRESS_INTERVAL_SECONDS:
                reported_at = time.monotonic()
                self._post_value(job, self._update_status, progress, is_final=False)

        def run_job() -> None:
            try:
                job.raise_if_cancelled()
                self._post_value(job, on_result, work(job))
            except CancelledError:
                pass
            except BasketuiError as error:
                self._post_value(job, on_error, error.with_traceback(None))  # a traceback keeps arrays alive
            except MemoryError:
                self._post_value(job, on_error, OverBudgetError("The machine ran out of memory."))
            except BaseException as error:  # a polars panic is not an Exception
                self._post_value(job, self._context.on_crash, error)

        job.on_progress = report_progress
        if on_partial:
            job.on_partial = lambda value: self._post_value(job, on_partial, value, is_final=False)
        self._active_jobs.append(job)
        self._update_status(self.status.progress)
        self._executor.submit(run_job)

    def cancel(self) -> None:
        """Cancel every active job, and drop whatever it still delivers."""
        while self._active_jobs:
            self._active_jobs.pop().cancel()
        self._update_status(None)

    def close(self) -> None:
        """Stop the thread. Only a queued worker is waited for, because its jobs are writes that must not be lost."""
        self.is_closed = True
        self._executor.shutdown(wait=self._is_queued)
        self.cancel()

    def _update_status(self, progress: Progress | None) -> None:
        status = WorkerStatus(bool(self._active_jobs), progress)
        if status != self.status:
            self.status = status
            self._context.on_change()

    def _post_value[Value](self, job: Job, callback: Callback[Value], value: Value, is_final: bool = True) -> None:
        def deliver_value() -> None:
            if job not in self._active_jobs:
                return
            if is_final:
                self._active_jobs.remove(job)
                self._update_status(None)
            try:
                callback(value)
            except BasketuiError as error:
                self._context.on_error(error)
            self._context.on_change()

        self._context.call_soon(deliver_value)


class BackgroundLookup[Key, Value]:
    """A value that is computed from a key in the background, such as the receipt of the basket under the cursor."""

    def __init__(self, worker: Worker, compute: Callable[[Key, Job], Value], on_update: Callable[[], object]) -> None:
        self.worker = worker
        self._key: object = _NO_KEY
        self.value: Value | None = None  # the final or partial value for the key that was requested last
        self.latest_value: Value | None = None  # belongs to an earlier key while `value` is None
        self.error: BasketuiError | None = None
        self._compute = compute
        self._on_update = on_update

    @property
    def is_pending(self) -> bool:
        return self.worker.status.is_busy and self.value is None

    def get_value(self, key: object) -> Value | None:
        return self.value if key == self._key else None

    def request(self, key: Key) -> None:
        """Start computing the value for `key`, unless that is the key that was requested last."""
        if key != self._key:
            self._key = key
            self.value = self.error = None
            work, on_error = partial(self._compute, key), partial(self._set_value, None)
            self.worker.submit(work, self._set_value, on_partial=self._set_value, on_error=on_error)

    def _set_value(self, value: Value | None, error: BasketuiError | None = None) -> None:
        self.value = self.latest_value = value
        self.error = error
        self._on_update()


class WorkerGroup:
    """Workers that are closed together, such as those of one screen. They also belong to the `parent` group."""

    def __init__(self, context: WorkerContext, parent: WorkerGroup | None = None) -> None:
        self.context = context
        self._parent = parent
        self._workers: list[Worker] = []

    @property
    def is_busy(self) -> bool:
        return any(worker.status.is_busy for worker in self._workers)

    @property
    def progress(self) -> Progress | None:
        return next((worker.status.progress for worker in self._workers if worker.status.progress), None)

    def create_worker(self, is_queued: bool = False, is_low_priority: bool = False) -> Worker:
        if self._parent:
            worker = self._parent.create_worker(is_queued, is_low_priority)
        else:
            worker = Worker(self.context, is_queued, is_low_priority)
        self._workers = [*(existing for existing in self._workers if not existing.is_closed), worker]
        return worker

    def create_lookup[Key, Value](
        self, compute: Callable[[Key, Job], Value], on_update: Callable[[], object] = lambda: None
    ) -> BackgroundLookup[Key, Value]:
        return BackgroundLookup(self.create_worker(), compute, on_update)

    def close(self) -> None:
        for worker in self._workers:
            worker.close()


class Component[State]:
    """A part of a session. Its public state is one immutable value, and assigning a different one reports a change."""

    def __init__(self, workers: WorkerGroup, state: State) -> None:
        self._state = state
        self._context = workers.context

    @property
    def state(self) -> State:
        return self._state

    @state.setter
    def state(self, state: State) -> None:
        if state != self._state:
            self._state = state
            self._context.on_change()
