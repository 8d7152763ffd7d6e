"""`Job`: the cancellation flag, progress callbacks and resource limits of one long-running operation."""

import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple
lazy from concurrent.futures import Future, ThreadPoolExecutor, wait

lazy import psutil

from basketui.errors import CancelledError, OverBudgetError
from basketui.formatting import format_bytes

_CGROUP_MEMORY_LIMIT_PATHS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")
_DEFAULT_BUDGET_FRACTION = 1 / 2
_MIN_FREE_ADDRESS_SPACE_FRACTION = 1 / 8  # Much of the mapped address space is only reserved.


class Progress(NamedTuple):
    description: str
    fraction: float | None = None  # How much of the described step is complete, if known.


@dataclass(eq=False)
class Job:
    """The context that is passed to every long-running function."""

    memory: int | None = None  # In bytes. Read `memory_budget`, which applies the default.
    threads: int | None = None  # Read `thread_count`, which applies the default.
    on_progress: Callable[[Progress], None] | None = None
    on_partial: Callable[[object], None] | None = None
    cancel_flag: bytearray = field(default_factory=lambda: bytearray(1))
    """One byte that `cancel` sets to 1. Copies of the job share it, and kernels read it through `numpy.frombuffer`."""

    @cached_property
    def memory_budget(self) -> int:
        return self.memory or int(measure_available_memory() * _DEFAULT_BUDGET_FRACTION)

    @cached_property
    def thread_count(self) -> int:
        return self.threads or os.process_cpu_count() or 1

    def cancel(self) -> None:
        self.cancel_flag[0] = 1

    def raise_if_cancelled(self) -> None:
        if self.cancel_flag[0]:
            raise CancelledError

    def report_progress(self, description: str, fraction: float | None = None) -> None:
        self.raise_if_cancelled()
        if self.on_progress:
            self.on_progress(Progress(description, fraction))

    def publish_partial(self, build_result: Callable[[], object]) -> None:
        """Pass an incomplete result to `on_partial`. Without that callback, `build_result` is not called."""
        self.raise_if_cancelled()
        if self.on_partial:
            self.on_partial(build_result())

    def with_partial_callback(self, on_partial: Callable[[Any], None] | None) -> Job:
        return replace(self, on_partial=on_partial)

    def check_memory(self, byte_count: float, subject: str) -> None:
        """Raise OverBudgetError if `byte_count` exceeds the budget. `subject` begins the error message."""
        if byte_count > self.memory_budget:
            message = f"{subject} would not fit in the memory budget of {format_bytes(self.memory_budget)}."
            raise OverBudgetError(f"{message} Try a higher minimum support, or more --memory.")

    def map[Part, Result](
        self, function: Callable[[Part], Result], parts: Iterable[Part], use_calling_thread: bool = False
    ) -> list[Result]:
        """Apply `function` to each of `parts` on up to `thread_count` threads, and return the results in order.

        After an exception no further part starts. The calling thread only waits, so that Ctrl+C interrupts it at once,
        unless `use_calling_thread` makes it one of the workers, which is faster if the parts take milliseconds.
        """
        pending_parts = list(parts)
        results: dict[int, Result] = {}
        shared_iterator = enumerate(pending_parts)

        # One task per thread, since a future per part would add 15 to 30 µs to each part.
        def run_pending_parts() -> None:
            try:
                for index, part in shared_iterator:
                    self.raise_if_cancelled()
                    results[index] = function(part)
            finally:
                pending_parts.clear()  # After an exception, this ends the loop in the other threads.

        try:
            _run_in_threads(run_pending_parts, min(self.thread_count, len(pending_parts)), use_calling_thread)
        except KeyboardInterrupt:
            self.cancel()
            raise
        self.raise_if_cancelled()
        return [results[index] for index in range(len(results))]


def _run_in_threads(task: Callable[[], None], thread_count: int, use_calling_thread: bool) -> None:
    """Call `task` once in each of `thread_count` threads, wait for all, and raise the first exception."""
    pool_size = thread_count - 1 if use_calling_thread else thread_count
    futures: list[Future[None]] = []
    if pool_size > 0:
        # Each call has its own pool, so nested calls cannot deadlock, and the threads inherit the caller's priority.
        with suppress(RuntimeError):  # A pool accepts no task once the main thread has exited.
            executor = ThreadPoolExecutor(pool_size)
            futures.extend(executor.submit(task) for _ in range(pool_size))
            executor.shutdown(wait=False)
    try:
        if use_calling_thread or not futures:
            task()
        while futures:
            futures.pop().result()  # A future that stayed in this frame would form a cycle with its exception.
    except Exception:  # Not KeyboardInterrupt, which must not wait.
        wait(futures)
        raise


def measure_available_memory() -> int:
    """Return the number of bytes that this process can still allocate, within cgroup and address space limits."""
    limits = [psutil.virtual_memory().available]
    for path in _CGROUP_MEMORY_LIMIT_PATHS:
        with suppress(OSError, ValueError):  # The controller is absent, or its limit is "max".
            limits.append(int(Path(path).read_text()))
    if psutil.LINUX or psutil.FREEBSD:
        process = psutil.Process()
        address_space_limit, _ = process.rlimit(psutil.RLIMIT_AS)
        if address_space_limit != psutil.RLIM_INFINITY:
            unmapped_bytes = address_space_limit - process.memory_info().vms
            limits.append(max(unmapped_bytes, address_space_limit * _MIN_FREE_ADDRESS_SPACE_FRACTION))
    return int(min(limits))
