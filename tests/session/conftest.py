"""A session whose jobs and callbacks run on the test's own thread, only when the test says so."""

from collections import deque
from contextlib import contextmanager
from functools import partial

import pytest

from basketui.commands.frequent_patterns import RulesCommand
from basketui.commands.registry import EXPLORE_COMMAND
from basketui.session import session as session_module
from basketui.session import workers
from basketui.session.session import Session


class ManualExecutor:
    """Replaces a worker's ThreadPoolExecutor."""

    def __init__(self):
        self.jobs = deque()

    def submit(self, function, *arguments):
        self.jobs.append(partial(function, *arguments))

    def run_jobs(self):
        while self.jobs:
            self.jobs.popleft()()

    def shutdown(self, wait):
        if wait:
            self.run_jobs()


class Scheduler:
    """The executors of all workers, and the callback queue of the UI thread."""

    def __init__(self):
        self.executors = []
        self.callbacks = deque()

    def create_executor(self, *_, **__):
        self.executors.append(ManualExecutor())
        return self.executors[-1]

    @property
    def job_count(self):
        return sum(len(executor.jobs) for executor in self.executors)

    @contextmanager
    def pause_worker(self, worker):
        self.executors.remove(worker._executor)
        yield
        self.executors.append(worker._executor)

    def run_jobs(self):
        """Run every submitted job, and leave its results undelivered."""
        for executor in self.executors:
            executor.run_jobs()

    def run_step(self):
        """Deliver one result if there is one, and otherwise run the submitted jobs."""
        if self.callbacks:
            self.callbacks.popleft()()
        else:
            self.run_jobs()

    def run_until(self, condition):
        while not condition():
            assert self.callbacks or self.job_count, "idle before the condition was met"
            self.run_step()

    def run_until_idle(self):
        self.run_until(lambda: not self.callbacks and not self.job_count)


@pytest.fixture
def scheduler(monkeypatch):
    scheduler = Scheduler()
    monkeypatch.setattr(workers, "ThreadPoolExecutor", scheduler.create_executor)
    monkeypatch.setattr(session_module, "compile_mining_kernels", lambda: None)
    return scheduler


def raise_error(error):
    raise error


@pytest.fixture
def open_session(scheduler):
    """Start a session as `basketui SOURCE --OPTIONS` does. With `wait`, run it until it is idle."""

    def start_session(source, *, baskets=None, wait=True, on_change=lambda: None, **options):
        settings = EXPLORE_COMMAND.create_settings(source and str(source), options)
        session = Session(settings, call_soon=scheduler.callbacks.append, on_change=on_change, on_crash=raise_error)
        session.start(baskets)
        if wait:
            scheduler.run_until_idle()
        return session

    return start_session


@pytest.fixture
def mining_calls(monkeypatch):
    """The settings of each call of the rule miner."""
    calls = []
    mine = RulesCommand.mine_rows

    def record_call(command, baskets, settings, job):
        calls.append(settings)
        return mine(command, baskets, settings, job)

    monkeypatch.setattr(RulesCommand, "mine_rows", record_call)
    return calls


@pytest.fixture
def three_sequences(write_file):
    """An SPMF file of the sequences 1 → 2, 1 → 3 → 2, and 2 → 1."""
    return write_file("1 -1 2 -1 -2\n1 -1 3 -1 2 -1 -2\n2 -1 1 -1 -2\n", "visits.txt")
