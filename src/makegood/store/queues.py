"""Finding work by index: the jobs that are due, and those that wait for a worker.

A job that is returned is locked. `unserved` is the lanes that the asking process cannot run.
"""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from makegood.model.job import AT_ONCE, QUEUES, Lock
from makegood.store.driver import Driver
from makegood.store.jobs import DAMAGED
from makegood.timing.instants import MINUTE, Instant

PAGE = 2000
FORESIGHT = MINUTE

Place = tuple[Instant, int]
"""A schedule's `wake_at`, and the id of its job."""

# Each lock that is held, with how many hold it and the lowest limit among those that hold it or
# wait for it. Those that wait count, since else a job with a lower limit might never get its turn.
_HELD = (
    "SELECT h.lock, sum(h.runs) AS runs, min(h.lock_limit) AS holders_limit, "
    "(SELECT min(w.lock_limit) FROM schedules w WHERE w.queue IS NOT NULL AND w.lock = h.lock) "
    "AS waiters_limit FROM ("
    "SELECT e.lock, 1 AS runs, "
    "(SELECT o.lock_limit FROM schedules o WHERE o.id = e.schedule_id) AS lock_limit "
    "FROM entries e WHERE e.outcome = 'running' AND e.lock IS NOT NULL AND NOT (e.id {in_ints}) "
    "UNION ALL SELECT l.lock, l.lingering, l.lock_limit FROM schedules l WHERE l.lingering > 0"
    ") h WHERE h.lock IS NOT NULL GROUP BY h.lock"
)
_WAITERS = "waits w CROSS JOIN schedules s"
_FIRED = f"w.fired = 1 AND s.id = w.schedule_id AND (s.marks & {DAMAGED}) <> {DAMAGED}"


class NextWork(NamedTuple):
    """The earliest `wake_at`, and the queues from the first to the last that is not empty.

    The defaults stand for not knowing, and so assume the most work.
    """

    wake_at: Instant | None = AT_ONCE
    queues: Sequence[int] = QUEUES
    woken: bool = True
    """Whether a job has been woken by one that it needs. If so, `wake_at` is `AT_ONCE`."""


class Queues:
    def __init__(self, driver: Driver) -> None:
        self._driver = driver

    def _served(self, unserved: Collection[str]) -> tuple[str, tuple[object, ...]]:
        if not unserved:
            return "", ()
        return "AND NOT (s.lane {in_texts}) ", (unserved,)

    def due(
        self, after: Instant, until: Instant, limit: int, unserved: Collection[str]
    ) -> list[int]:
        served, lanes = self._served(unserved)
        rows = self._driver.rows(
            "SELECT s.job_id FROM schedules s {claim_join} WHERE s.wake_at >= ? AND s.wake_at <= ? "
            + served
            + "ORDER BY s.wake_at LIMIT ? {claimed}",
            (after, until, *lanes, limit),
        )
        return [job_id for (job_id,) in rows]

    def due_in(
        self, lanes: Collection[str], now: Instant, after: Place | None, limit: int
    ) -> tuple[list[int], Place | None]:
        """Some jobs in those lanes that are due or queued, not locked, and where to go on."""
        wake_at, job_id = after or (AT_ONCE, 0)
        due = self._driver.rows(
            "SELECT wake_at, job_id FROM schedules WHERE wake_at BETWEEN ? AND ? "
            "AND (wake_at > ? OR job_id > ?) AND lane {in_texts} ORDER BY wake_at, job_id LIMIT ?",
            (wake_at, now, wake_at, job_id, lanes, limit),
        )
        sql = "SELECT job_id FROM schedules WHERE queue IS NOT NULL AND lane {in_texts} LIMIT ?"
        ids = [job_id for _, job_id in due] + self._driver.column(sql, (lanes, limit))
        return ids, (due[-1][0], due[-1][1]) if len(due) == limit else None

    def ready(
        self,
        queue: int,
        limit: int,
        unserved: Collection[str],
        ending: Collection[int],
        reserved: Collection[str] = (),
    ) -> list[int]:
        """The longest waiting whose lock is not `reserved`, nor full without `ending` entries."""
        served, lanes = self._served(unserved)
        rows = self._driver.rows(
            "SELECT s.job_id FROM schedules s {claim_join} WHERE s.queue = ? "
            + served
            + f"AND (s.lock IS NULL OR s.lock NOT IN (SELECT held.lock FROM ({_HELD}) held "
            "WHERE held.runs >= held.holders_limit OR held.runs >= held.waiters_limit)) "
            "AND (s.lock IS NULL OR NOT (s.lock {in_texts})) "
            "ORDER BY s.queued_at LIMIT ? {claimed}",
            (queue, *lanes, ending, reserved, limit),
        )
        return [job_id for (job_id,) in rows]

    def woken(self, limit: int, unserved: Collection[str]) -> list[int]:
        """Jobs that have a fired wait: see `store/needs.py`."""
        served, lanes = self._served(unserved)
        sql = (
            f"SELECT s.job_id FROM {_WAITERS} {{claim_join}} WHERE {_FIRED} {served}"
            "LIMIT ? {claimed}"
        )
        return self._driver.column(sql, (*lanes, limit))

    def next_work(
        self, unserved: Collection[str], now: Instant, *, with_waits: bool = False
    ) -> NextWork:
        """Passing over other lanes' schedules takes time, so then it looks `FORESIGHT` ahead."""
        served, lanes = self._served(unserved)
        queue = (
            f"SELECT s.queue FROM schedules s WHERE s.queue IS NOT NULL {served}ORDER BY s.queue"
        )
        woken = f"(SELECT 1 FROM {_WAITERS} WHERE {_FIRED} {served}LIMIT 1)" if with_waits else "0"
        [(wake_at, first, last, is_woken)] = self._driver.rows(
            f"SELECT (SELECT s.wake_at FROM schedules s WHERE s.wake_at <= ? {served}"
            f"ORDER BY s.wake_at LIMIT 1), ({queue} LIMIT 1), ({queue} DESC LIMIT 1), {woken}",
            (now + FORESIGHT if unserved else -AT_ONCE, *lanes * (3 + with_waits)),
        )
        queues = () if first is None else range(first, last + 1)
        return NextWork(AT_ONCE if is_woken else wake_at, queues, bool(is_woken))

    def taken_locks(self, names: Collection[str], ending: Collection[int]) -> dict[str, Lock]:
        """The locks that are held. One that another transaction is handing out counts as full."""
        mine = self._driver.try_locks(names)
        locks = {
            name: Lock(min(holders, waiters or holders), int(runs))
            for name, runs, holders, waiters in self._driver.rows(_HELD, (ending,))
        }
        return locks | {name: Lock(0) for name in names if name not in mine}

    def is_wanted(self, lock: str) -> bool:
        """Whether a schedule that needs the lock is waiting for its turn."""
        sql = "SELECT 1 FROM schedules WHERE queue IS NOT NULL AND lock = ? LIMIT 1"
        return bool(self._driver.rows(sql, (lock,)))

    def wake_all(self) -> None:
        """A page at a time, since a statement's time is bounded."""
        sql, after = "SELECT id FROM jobs WHERE id > ? ORDER BY id LIMIT ? {locked}", 0
        while ids := [job_id for (job_id,) in self._driver.rows(sql, (after, PAGE))]:
            update = "UPDATE schedules SET wake_at = ? WHERE job_id {in_ints}"
            self._driver.rows(update, (AT_ONCE, ids))
            after = ids[-1]

    def wake_marked(self, mark: int) -> None:
        marked = "schedules WHERE marks > 0 AND (marks & ?) > 0"
        lock = f"SELECT id FROM jobs WHERE id IN (SELECT job_id FROM {marked}) ORDER BY id"
        self._driver.rows(lock + " {locked}", (mark,))
        self._driver.rows(
            "UPDATE schedules SET wake_at = ? WHERE marks > 0 AND (marks & ?) > 0", (AT_ONCE, mark)
        )
