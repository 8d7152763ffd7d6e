"""Connecting to a Dask cluster or starting a local one, and running a job's tasks on it.

Run as a program, this module is one worker of the local cluster.
"""

import asyncio
import atexit
import logging
import os
import pickle
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from importlib import import_module
from typing import Any, ClassVar, Final

from basketui.errors import CancelledError, InputError, OverBudgetError
from basketui.job import Job
from basketui.mining.thresholds import cancel_when
from basketui.version import __version__

try:
    import cryptography  # noqa: F401 (Dask generates the local cluster's key with it)
    import dask
    import distributed
except ImportError as error:
    raise InputError("--cluster needs Dask. Install it with: pip install 'basketui[cluster]'") from error

type Future = Any

_HOST = "127.0.0.1"
_LOCAL_WORKER_COUNT = 2
_CONNECT_TIMEOUT_SECONDS = 5
_WORKER_TIMEOUT_SECONDS = 30
_POLL_SECONDS = 0.1
_DASK_CONFIG: Final = {
    "distributed.scheduler.http.routes": [],
    "distributed.worker.http.routes": [],
    "distributed.worker.profile.enabled": False,
    "distributed.admin.large-graph-warning-threshold": "1TB",
}


class ClusterClient:
    """A connection to the scheduler at an address, or to a "local" one that it starts."""

    _connections: ClassVar[dict[str, ClusterClient]] = {}
    _lock: ClassVar = threading.RLock()

    @classmethod
    def connect_shared(cls, address: str, job: Job) -> ClusterClient:
        """Return this process's connection to `address`, which stays open until the process exits."""
        job.report_progress("Connecting to the cluster")
        with cls._lock:
            if address not in cls._connections or cls._connections[address].dask_client.status != "running":
                cls._connections[address] = cls(address)
            return cls._connections[address]

    def __init__(self, address: str) -> None:
        logging.getLogger("distributed").handlers = [logging.NullHandler()]  # failures are raised as InputError
        dask.config.set(_DASK_CONFIG)
        self.address = address
        self.local_workers: list[subprocess.Popen[bytes]] = []
        self._local_cluster = _start_local_scheduler() if address == "local" else None
        try:
            scheduler = self._local_cluster or address
            self.dask_client = distributed.Client(scheduler, timeout=_CONNECT_TIMEOUT_SECONDS, set_as_default=False)
            versions = set(self.dask_client.run(lambda: import_module("basketui").__version__).values())
        except ImportError:
            versions = {None}
        except (OSError, ValueError, TypeError, RuntimeError) as error:
            raise InputError(f'No Dask scheduler answers at "{address}". Give tcp://HOST:PORT, or local.') from error
        atexit.register(self.close)
        if versions - {__version__}:
            self.close()
            raise InputError(f"Not every worker of {address} has basketui {__version__}. Install it on each.")

    def close(self) -> None:
        for process in self.local_workers:
            process.kill()
            process.communicate()
        self.dask_client.close()
        if self._local_cluster:
            self._local_cluster.close()

    def wait_for_workers(self, job: Job) -> int:
        """Return the number of workers, once there are any. A local worker that has exited is replaced."""
        with self._lock:
            self.local_workers = [process for process in self.local_workers if process.poll() is None]
            while self._local_cluster and len(self.local_workers) < _LOCAL_WORKER_COUNT:
                self.local_workers.append(_start_local_worker(self._local_cluster))
        deadline = time.monotonic() + _WORKER_TIMEOUT_SECONDS
        while True:
            with self._translate_errors():
                worker_count = len(self.dask_client.nthreads())
            if worker_count >= max(1, sum(process.poll() is None for process in self.local_workers)):
                return worker_count
            if time.monotonic() > deadline:
                raise InputError(f"The cluster {self.address} has no workers. Start some, and try again.")
            job.report_progress("Waiting for workers")
            time.sleep(_POLL_SECONDS / 2)

    def submit_task(self, function: Callable[..., object], *arguments: object, job: Job) -> Future:
        """Start `function(*arguments, worker_job)` on a worker. Dask reruns it if its result is lost with a worker."""
        limits = (job.memory, job.threads)
        if self._local_cluster:
            limits = (job.memory_budget // _LOCAL_WORKER_COUNT, max(1, job.thread_count // _LOCAL_WORKER_COUNT))
        with self._translate_errors():
            return self.dask_client.submit(partial(_run_task, function, limits), *arguments, pure=False)

    def iter_results(self, futures: Sequence[Future], description: str, job: Job) -> Iterator[Any]:
        """Fetch the results in order, one at a time. Tasks that remain when the caller stops are cancelled."""
        job.report_progress(description, 0)
        try:
            with self._translate_errors():
                for future in futures:
                    while not _poll_future(future):
                        job.report_progress(description, sum(other.done() for other in futures) / len(futures))
                        self.wait_for_workers(job)
                    yield future.result()
        finally:
            for future in futures:
                future.release()

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except CancelledError:
            raise
        except MemoryError as error:
            raise OverBudgetError(f"On a worker: {error}") from error
        except distributed.KilledWorker as error:
            raise InputError("Workers keep dying, most likely for lack of memory. Add more of them.") from error
        except Exception as error:
            is_connection_error = isinstance(error, (OSError, distributed.client.FutureCancelledError))
            if is_connection_error or self.dask_client.status != "running":
                raise InputError(f"The cluster {self.address} was lost. Open the source again.") from error
            raise


def _poll_future(future: Future) -> bool:
    """Wait briefly for `future`, and return whether it is done."""
    with suppress(TimeoutError):
        future.exception(timeout=_POLL_SECONDS)
    return bool(future.done())


def _run_task(function: Callable[..., object], limits: tuple[int | None, int | None], *arguments: object) -> object:
    """Run on a worker. Dask cannot stop a running task, so its cancellation is forwarded to the job."""
    worker = distributed.get_worker()
    task = worker.state.tasks[worker.get_current_task()]
    try:
        with cancel_when(lambda: task.state == "cancelled", Job(*limits)) as job:
            return function(*arguments, job)
        raise distributed.Reschedule  # in case Dask needs the result again by now
    except OverBudgetError as error:
        message = str(error)
    raise MemoryError(message)  # Dask cannot transfer a subclass of it, even as the cause


def _start_local_scheduler() -> Any:
    """Whoever can connect to Dask can run code as this user, so even on loopback it requires a private TLS key."""
    cluster = distributed.LocalCluster(
        n_workers=0,
        host=_HOST,
        security=True,
        dashboard_address=None,
        silence_logs=False,
        scheduler_kwargs={"dashboard_address": f"{_HOST}:0"},
    )
    cluster.loop.add_callback(cluster.scheduler.http_server.stop)
    return cluster


def _start_local_worker(cluster: Any) -> subprocess.Popen[bytes]:
    """Start a worker without multiprocessing, which would run the user's script again in each."""
    process = subprocess.Popen(
        [sys.executable, "-P", "-m", __name__],
        bufsize=0,
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )
    assert process.stdin
    pickle.dump((cluster.scheduler_address, cluster.security), process.stdin)
    return process


async def _serve_as_worker() -> None:
    """Read the scheduler's address and key from standard input, and exit as soon as that closes."""
    address, security = pickle.load(sys.stdin.buffer)
    worker = await distributed.Worker(
        address, host=_HOST, security=security, nthreads=1, memory_limit=0, death_timeout=_WORKER_TIMEOUT_SECONDS
    )
    worker.http_server.stop()
    asyncio.get_running_loop().add_reader(sys.stdin, os._exit, 0)
    await worker.finished()
    os._exit(0)  # without waiting for a running task


if __name__ == "__main__":
    dask.config.set(_DASK_CONFIG)
    asyncio.run(_serve_as_worker())
