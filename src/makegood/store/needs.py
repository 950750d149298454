"""Pipelines in the store: which jobs need which, who waits, and the reading of upstream ledgers.

Invariant: no wake-up is lost, and none waits for a lock. A transaction reads an upstream job, and
asks to be woken by it, only while it holds that job's lock, which it tries and never waits for. The
transaction that changes the job therefore sees every wait. It marks those that are over as `fired`,
and writes nothing of the jobs that wait: an engine claims those as it claims any that are due.
"""

from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any

from msgspec.structs import astuple

from makegood.model.job import Job
from makegood.model.ledger import Entry
from makegood.model.needs import Wait
from makegood.store.driver import Driver, Table
from makegood.store.entries import (
    COLUMNS,
    IS_BLOCKED,
    IS_COVERABLE,
    IS_OWN,
    IS_UNSETTLED,
    Entries,
    entry_of,
)
from makegood.store.jobs import Jobs
from makegood.timing.instants import Instant

NEEDS = Table("needs", ("name", "job_id"), key=2, fixed=2)
WAITS = Table("waits", (*Wait.__struct_fields__, "fired"), key=6, fixed=6)

_WAIT_COLUMNS = ", ".join(Wait.__struct_fields__)
_UNSUCCESSFUL = ("failed", "interrupted", "cancelled", "merged", "missed", "skipped")
_UNUSUAL = "e.stage = 0 AND e.outcome <> 'succeeded'"
"""Word for word the condition of the index `entries_unusual`."""
_PASSED_OVER = "e.outcome = 'skipped' AND e.reason IN ('gate', 'excluded') AND e.follow_up IS NULL"
_NOT_NEEDED = (
    f"(coalesce(e.follow_up, '') IN ('dropped', 'resolved_drop', 'not_needed') OR ({_PASSED_OVER}))"
)
_DROPPED_WHILE_BLOCKED = (
    "e.outcome = 'skipped' AND e.reason = 'needs' AND e.follow_up = 'resolved_drop'"
)


class Needs:
    def __init__(self, driver: Driver) -> None:
        self._driver = driver

    def replace(self, needed: dict[int, list[str]]) -> None:
        """Record, for each job's id, the names of the jobs that it needs."""
        self._driver.rows("DELETE FROM needs WHERE job_id {in_ints}", (needed,))
        self._driver.insert(NEEDS, [(name, key) for key, names in needed.items() for name in names])

    def direct(self, names: Collection[str]) -> list[tuple[str, str, int]]:
        """For each job that needs one of these: the name that it needs, its own, and its id."""
        return self._driver.rows(
            "SELECT n.name, j.name, j.id FROM needs n JOIN jobs j ON j.id = n.job_id "
            "WHERE n.name {in_texts}",
            (names,),
        )

    def downstream(self, names: Collection[str]) -> dict[str, int]:
        """The names and ids of the jobs that need one of these, or need one that does."""
        found: dict[str, int] = {}
        while names:
            names = {name: id_ for _, name, id_ in sorted(self.direct(names)) if name not in found}
            found |= names
        return found

    def add_waits(self, waits: Iterable[Wait]) -> None:
        self._driver.upsert(WAITS, [(*astuple(wait), 0) for wait in waits])

    def fire_waiting(
        self, upstream_id: int, before: Instant, is_over: Callable[[Wait], bool]
    ) -> bool:
        """Fire those waits for slots before that one that are over. Returns whether any were."""
        rows = self._driver.rows(
            f"SELECT {_WAIT_COLUMNS} FROM waits "
            "WHERE upstream_id = ? AND blocked = 0 AND first_slot < ? AND fired = 0",
            (upstream_id, before),
        )
        over = [(*row, 1) for row in rows if is_over(Wait(*row))]
        self._driver.update(WAITS, over)
        return bool(over)

    def fire_blocked(self, upstream_id: int, first: Instant, last: Instant, *, past: bool) -> bool:
        """Fire the blocked waits whose windows reach into the span. Returns whether there were any.

        Few waits lie after a run that is on time, and few before one that repairs the `past`, as
        repairs go in order. So the search starts from that side.
        """
        span = "last_slot + 0 >= ? AND since < ?" if past else "last_slot >= ? AND since + 0 < ?"
        where = f"WHERE upstream_id = ? AND blocked = 1 AND {span} AND fired = 0"
        values = (upstream_id, first, last)
        if found := bool(self._driver.rows(f"SELECT 1 FROM waits {where} LIMIT 1", values)):
            self._driver.rows(f"UPDATE waits SET fired = 1 {where}", values)
        return found

    def take_fired(self, schedule_ids: Collection[int]) -> list[tuple[int, Instant, Instant]]:
        """Drop the fired waits of locked schedules. Returns each one's schedule and slots."""
        where = "FROM waits WHERE fired = 1 AND schedule_id {in_ints}"
        rows = self._driver.rows(f"SELECT {_WAIT_COLUMNS} {where}", (schedule_ids,))
        # One that was fired since then stays, and wakes its schedule again.
        self._driver.update(WAITS, [(*row, 2) for row in rows])
        self._driver.rows(
            "DELETE FROM waits WHERE fired = 2 AND schedule_id {in_ints}", (schedule_ids,)
        )
        waits = (Wait(*row) for row in rows)
        return [(wait.schedule_id, wait.first_slot, wait.last_slot) for wait in waits]


class StoredLedger:
    """What `policy.needs.upstream.Ledger` asks. Spans are (`after`, `until`]."""

    def __init__(self, driver: Driver, *, lock: bool) -> None:
        """With `lock`, no job that it gives can change before the transaction ends."""
        self._driver, self._lock = driver, lock
        self._entries = Entries(driver)
        self._loader = Jobs(driver, self._entries, write=False)
        self._jobs: dict[str, Job | None] = {}
        self.busy: set[str] = set()
        self.on_load: Callable[[Job], None] = lambda _: None
        """May add to a job what is certain, and is not stored yet. That is never saved."""

    def job(self, name: str) -> Job | None:
        if name not in self._jobs:
            sql = "SELECT claimed.id FROM jobs claimed WHERE claimed.name = ?"
            ids = self._driver.column(sql + (" {claimed}" if self._lock else ""), (name,))
            if not ids and self._driver.column(sql, (name,)):
                self.busy.add(name)
            self._jobs[name] = job = next(iter(self._loader.load(ids)), None)
            if job is not None:
                self.on_load(job)
        return self._jobs[name]

    def _one(self, clauses: str, *values: Any) -> Entry | None:
        found = self._entries.select(f"WHERE e.schedule_id = ? AND {clauses} LIMIT 1", values)
        return found[0] if found else None

    def at_or_after(self, schedule_id: int, slot: Instant) -> Entry | None:
        """The entry that holds the slot, or else the next."""
        return self._one(f"e.slot >= ? AND {IS_OWN} ORDER BY e.slot", schedule_id, slot)

    def before(self, schedule_id: int, slot: Instant) -> Entry | None:
        return self._entries.own_before(schedule_id, slot)

    def first_wanted(self, schedule_id: int, after: Instant, until: Instant) -> Entry | None:
        """The first entry that reaches into the span, less those that are not needed."""
        which = f"e.slot > ? AND {IS_OWN} AND (e.slot >= ? OR NOT {_NOT_NEEDED}) ORDER BY e.slot"
        entry = self._one(which, schedule_id, after, until)
        return entry if entry is not None and entry.first_slot <= until else None

    def last_wanted(self, schedule_id: int, before: Instant) -> Entry | None:
        """The latest entry that ends a window: see `policy.needs.verdict`."""
        wanted = f"(NOT ({_NOT_NEEDED} OR ({IS_COVERABLE})) OR ({_DROPPED_WHILE_BLOCKED}))"
        which = f"e.slot < ? AND {IS_OWN} AND {wanted} ORDER BY e.slot DESC"
        return self._one(which, schedule_id, before)

    def last_window(self, schedule_id: int, before: Instant) -> Entry | None:
        return self._entries.window_before(schedule_id, before)

    def _first_unsuccessful(self, which: str, values: Sequence[Any]) -> Entry | None:
        """Asked for each outcome in turn, the index gives the first at once."""
        each = (
            f"SELECT * FROM (SELECT {COLUMNS} FROM entries e WHERE e.schedule_id = ? "
            f"AND {_UNUSUAL} AND e.outcome = '{outcome}' AND {which} "
            f"ORDER BY e.slot LIMIT 1) {outcome}"
            for outcome in _UNSUCCESSFUL
        )
        rows = self._driver.rows(" UNION ALL ".join(each), tuple(values) * len(_UNSUCCESSFUL))
        return min(map(entry_of, rows), key=lambda entry: entry.slot, default=None)

    def first_undone(
        self, schedule_id: int, after: Instant, until: Instant, covered: Instant
    ) -> Entry | None:
        """The first final entry that ends in the span, and whose last slot nothing has closed."""
        which = (
            f"e.slot > ? AND e.slot <= ? AND {IS_OWN} AND (e.required = 1 OR e.slot + 0 > ?) "
            f"AND {IS_UNSETTLED} AND NOT ({_PASSED_OVER})"
        )
        return self._first_unsuccessful(which, (schedule_id, after, until, covered))

    def first_merged(self, schedule_id: int, after: Instant, stand_in: Instant) -> Entry | None:
        """The first of the merged entries that are left to the run of the slot `stand_in`."""
        if ended := self._entries.last_ended(schedule_id, stand_in):
            after = max(after, ended.slot)
        which = f"{_UNUSUAL} AND e.outcome = 'merged' AND e.slot > ? AND e.slot < ? AND {IS_OWN}"
        return self._one(
            f"{which} AND e.follow_up IS NULL ORDER BY e.slot", schedule_id, after, stand_in
        )

    def first_sent(self, schedule_id: int, after: Instant, until: Instant) -> Entry | None:
        """The first entry whose task was only sent, unless a backfill has since seen it through."""
        seen = _has_backfill("b.sent = 0 AND e.count = 1")
        which = f"e.slot > ? AND {IS_OWN} AND (e.slot >= ? OR (e.sent = 1 AND NOT {seen}))"
        entry = self._one(f"{which} ORDER BY e.slot", schedule_id, after, until)
        if entry is None or not entry.sent or entry.first_slot > until:
            return None
        return self._one(f"e.slot = ? AND {IS_OWN} AND NOT {seen}", schedule_id, entry.slot)

    def first_blocked(self, schedule_id: int, slot: Instant) -> Entry | None:
        """The first blocked entry that ends at the slot or later."""
        which = f"{IS_BLOCKED} AND e.slot >= ? ORDER BY e.slot"
        return self._one(which, schedule_id, slot)

    def first_queued(self, schedule_id: int, after: Instant) -> Entry | None:
        """Of the queued backfills that end after that, the one that begins first."""
        which = "e.stage > 0 AND e.stage = 2 AND e.slot + 0 > ? ORDER BY e.first_slot"
        return self._one(which, schedule_id, after)

    def failed_rerun(
        self, schedule_id: int, after: Instant, until: Instant, after_id: int
    ) -> Entry | None:
        """A backfill in the span, newer than that id, that neither succeeded nor was made good."""
        which = (
            "e.slot > ? AND e.first_slot <= ? AND e.trigger = 'backfill' AND e.void = 0 "
            f"AND e.id + 0 > ? AND NOT {_NOT_NEEDED} AND NOT {_has_backfill('b.id + 0 > e.id')}"
        )
        return self._first_unsuccessful(which, (schedule_id, after, until, after_id))


def _has_backfill(which: str) -> str:
    return (
        "EXISTS (SELECT 1 FROM entries b WHERE b.schedule_id = e.schedule_id AND b.slot = e.slot "
        f"AND b.trigger = 'backfill' AND b.outcome = 'succeeded' AND b.void = 0 AND {which})"
    )
