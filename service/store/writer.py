"""The one thread that talks to the database."""

import asyncio
import logging
import math
import queue
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, InvalidStateError
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from typing import Any, Concatenate, ParamSpec, TypeVar

import sqlalchemy as sa

from ...models.errors import AcclimateError
from ..metrics.server import Metrics
from .database import open_database

P = ParamSpec("P")
T = TypeVar("T")

# All in seconds.
GATHER = 0.25
MAX_LAG = 1.0  # beyond which an answer waits for its commit
PATIENCE = 10.0
REST = 1.0  # after a failure, before the database is tried again
DISTRUST = 60.0  # after a failure, during which answers wait for their commits

MAX_JOBS = 256  # in a transaction

logger = logging.getLogger("acclimate.store")


@dataclass
class _Job:
    work: Callable[[sa.Connection], Any]
    done: Future[Any] = field(default_factory=Future)
    since: float = field(default_factory=time.monotonic)


class Store:
    """Runs jobs in the order given, many to a transaction. So a read sees every earlier write.

    A job is a function of a connection. It may refuse with an `AcclimateError` before it writes.
    """

    def __init__(self, url: str, metrics: Metrics) -> None:
        with ExitStack() as opening:
            self._database = open_database(url, opening)
            self._open = opening.pop_all()
        self._jobs: queue.SimpleQueue[_Job | None] = queue.SimpleQueue()
        self._hurry = threading.Event()
        self._oldest: _Job | None = None
        self._failed_at = -math.inf
        self._metrics = metrics
        metrics.watch("store_lag_seconds", "Age of the store's oldest uncommitted job.", lambda: self.lag)
        metrics.queues.labels("store").set_function(self._jobs.qsize)
        self.thread = threading.Thread(target=self._work, name="store", daemon=True)
        self.thread.start()

    @property
    def lag(self) -> float:
        """The age of the oldest job that is not yet committed."""
        return time.monotonic() - job.since if (job := self._oldest) else 0.0

    @property
    def prompt(self) -> bool:
        """Whether a job given now can be counted on to be committed soon."""
        return self.lag < MAX_LAG and time.monotonic() > self._failed_at + DISTRUST and self.thread.is_alive()

    def check(self) -> None:
        """Refuses at once while the database is down or stuck, so that nothing piles up."""
        if self.lag > PATIENCE or time.monotonic() < self._failed_at + REST or not self.thread.is_alive():
            raise _failure()

    def submit(self, work: Callable[[sa.Connection], T], awaited: bool = False) -> Future[T]:
        """The future ends once the job is committed: at once if it is `awaited`, or else soon."""
        job = _Job(work)
        self._jobs.put(job)
        if awaited:
            self._hurry.set()
        return job.done

    async def run(self, work: Callable[Concatenate[sa.Connection, P], T], *args: P.args, **kwargs: P.kwargs) -> T:
        self.check()
        return await committed(self.submit(lambda db: work(db, *args, **kwargs), awaited=True))

    def close(self) -> None:
        """Commits what is waiting, unless the database is stuck."""
        self._jobs.put(None)
        self._hurry.set()
        while self.thread.is_alive() and self.lag < 3 * PATIENCE:
            self.thread.join(0.1)
        if not self.thread.is_alive():
            self._open.close()

    def _work(self) -> None:
        while True:
            jobs = self._gathered()
            with self._metrics.stages["commit"].time():
                self._commit([job for job in jobs if job])
            self._oldest = None
            if jobs[-1] is None:
                return

    def _gathered(self) -> list[_Job | None]:
        """It sleeps through jobs that nobody waits for, since waking for each would cost more than the job."""
        jobs = [first := self._jobs.get()]
        self._oldest = first
        if first:
            self._hurry.wait(first.since + GATHER - time.monotonic())
        self._hurry.clear()
        while jobs[-1] and len(jobs) < MAX_JOBS and not self._jobs.empty():
            jobs.append(self._jobs.get())
        if len(jobs) == MAX_JOBS:
            self._hurry.set()
        return jobs

    def _commit(self, jobs: list[_Job], forgiving: bool = True) -> None:
        """One job's fault is forgiven the others. A second is taken to be the database's."""
        jobs = [job for job in jobs if not job.done.cancelled()]
        outcomes: list[Any] = []
        at_work = None
        try:
            with self._database.connect() as db:
                for at_work in jobs:
                    outcomes.append(_attempt(at_work, db))
                at_work = None
                # A caller that gave up has said that this was not stored, so it must not be.
                if whole := all(job.done.running() or job.done.set_running_or_notify_cancel() for job in jobs):
                    db.commit()
        except Exception as error:
            self._metrics.store_failures.inc()
            logger.error("The store failed: %s", getattr(error, "orig", None) or repr(error))
            if forgiving and at_work and len(jobs) > 1:
                _end(at_work, _failure())
                return self._commit([job for job in jobs if job is not at_work], forgiving=False)
            self._failed_at = time.monotonic()
            whole, outcomes = True, [_failure() for _ in jobs]
        if not whole:
            return self._commit(jobs, forgiving)
        for job, outcome in zip(jobs, outcomes, strict=True):
            _end(job, outcome)


async def committed(job: Future[T]) -> T:
    """Waits for a job, and withdraws it if that takes too long."""
    try:
        async with asyncio.timeout(PATIENCE):
            return await asyncio.wrap_future(job)
    except TimeoutError:
        raise _failure() from None


def _attempt(job: _Job, db: sa.Connection) -> Any:
    try:
        return job.work(db)
    except AcclimateError as refusal:
        return refusal


def _end(job: _Job, outcome: Any) -> None:
    with suppress(InvalidStateError):  # it was withdrawn
        if isinstance(outcome, AcclimateError):
            job.done.set_exception(outcome)
        else:
            job.done.set_result(outcome)


def _failure() -> AcclimateError:
    return AcclimateError("The store is failing, and the server's log has the cause. Try again.", "unavailable")
