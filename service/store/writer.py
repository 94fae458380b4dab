"""The one thread that talks to the database."""

import asyncio
import logging
import queue
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any, Concatenate, ParamSpec, TypeVar

import sqlalchemy as sa

from ...models.errors import AcclimateError
from .schema import lock_for_one_server, open_database

P = ParamSpec("P")
T = TypeVar("T")

GATHER_SECONDS = 0.25

logger = logging.getLogger("acclimate.store")


@dataclass
class _Job:
    work: Callable[[sa.Connection], Any]
    awaited: bool
    done: Future[Any] = field(default_factory=Future)


class Store:
    """Runs jobs in the order given, many to a transaction. So a read sees every earlier write.

    A job is a function of a connection. It may refuse with an `AcclimateError` before it writes.
    """

    def __init__(self, url: str) -> None:
        self._database = open_database(url)
        self._lock = lock_for_one_server(self._database)
        self._jobs: queue.SimpleQueue[_Job | None] = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._work, name="store", daemon=True)
        self._thread.start()

    def submit(self, work: Callable[[sa.Connection], T], awaited: bool = False) -> Future[T]:
        """The future ends once the job is committed: at once if it is `awaited`, or else soon."""
        job = _Job(work, awaited)
        job.done.set_running_or_notify_cancel()  # a job in line cannot be withdrawn
        self._jobs.put(job)
        return job.done

    async def run(self, work: Callable[Concatenate[sa.Connection, P], T], *args: P.args, **kwargs: P.kwargs) -> T:
        return await asyncio.wrap_future(self.submit(lambda db: work(db, *args, **kwargs), awaited=True))

    def close(self) -> None:
        """Commits what is waiting."""
        self._jobs.put(None)
        self._thread.join()
        self._database.dispose()
        self._lock.release()

    def _work(self) -> None:
        while True:
            jobs = [self._jobs.get()]
            deadline = time.monotonic() + GATHER_SECONDS
            hurried = False
            while (last := jobs[-1]) and (left := deadline - time.monotonic()) > 0:
                hurried = hurried or last.awaited
                try:
                    jobs.append(self._jobs.get(block=not hurried, timeout=left))
                except queue.Empty:
                    break
            self._commit([job for job in jobs if job])
            if jobs[-1] is None:
                return

    def _commit(self, jobs: list[_Job]) -> None:
        try:
            with self._database.begin() as db:
                outcomes = [_attempt(job, db) for job in jobs]
        except Exception as error:
            cause = getattr(error, "orig", error)
            logger.error("The store failed: %s", cause)
            outcomes = [AcclimateError(f"The store failed: {cause}. Try again.", "unavailable") for _ in jobs]
        for job, outcome in zip(jobs, outcomes, strict=True):
            if isinstance(outcome, AcclimateError):
                job.done.set_exception(outcome)
            else:
                job.done.set_result(outcome)


def _attempt(job: _Job, db: sa.Connection) -> Any:
    try:
        return job.work(db)
    except AcclimateError as refusal:
        return refusal
