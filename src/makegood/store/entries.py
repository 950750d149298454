"""The ledger's rows and their output."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from operator import itemgetter
from typing import Any, Literal

from msgspec import DecodeError, json
from msgspec.structs import astuple

from makegood.errors import DamagedJobError
from makegood.model.attempt import Output
from makegood.model.job import Schedule
from makegood.model.ledger import CLOSED, Detail, Entry
from makegood.store import outputs
from makegood.store.driver import Driver, Row, Table
from makegood.timing.instants import Instant

ENTRIES = Table("entries", Entry.__struct_fields__, fixed=2)
COLUMNS = ", ".join(f"e.{column}" for column in ENTRIES.columns)
IS_OWN = "e.void = 0 AND (e.trigger = 'schedule' OR e.trigger = 'catchup')"

IS_RUNNING = "e.stage > 0 AND e.outcome = 'running'"
IS_FINAL_RANGE = "count > 1 AND stage < 1"
"""They repeat the conditions of `entries_open` and `entries_ranges`, to admit those indexes."""
IS_NEEDED = "e.follow_up = 'needed' AND e.void = 0"
IS_BLOCKED = "e.follow_up = 'blocked' AND e.void = 0"
IS_UNSETTLED = "coalesce(e.follow_up, 'needed') IN ('needed', 'blocked')"
"""No repair, `resolve` or other decision has closed its slots."""
IS_COVERABLE = f"e.stage = 0 AND e.outcome <> 'succeeded' AND e.required = 0 AND {IS_UNSETTLED}"
"""It is final and unsettled, and a later success would make up for it."""
_HAS_FOLLOW_UP = {"needed": IS_NEEDED, "blocked": IS_BLOCKED}
_TILES = (
    "e.outcome = 'succeeded' AND e.void = 0 AND (e.since IS NULL OR e.since < e.slot) "
    "AND (e.trigger = 'schedule' OR e.trigger = 'catchup' OR e.repair = 1)"
)
_ID = itemgetter(0)
_SELECT = f"SELECT {COLUMNS} FROM entries e "
_WITH_JOB = "SELECT s.job_id, e.id FROM entries e JOIN schedules s ON s.id = e.schedule_id"
_decode = json.Decoder(Detail).decode
_encode = json.Encoder().encode


def entry_of(row: Row, *, to_show: bool = False) -> Entry:
    """Damaged details are lost, unless the entry is yet to run: they say how it is to run.

    Even such an entry can be read `to_show`.
    """
    entry = Entry(*row)
    try:
        entry.detail = _decode(row[-1])
    except DecodeError as error:
        if entry.outcome == "pending" and entry.stage != CLOSED and not to_show:
            raise DamagedJobError(f"the store is damaged: entry {entry.id}: {error}") from error
        entry.detail = Detail(summary="the store's details of this entry are damaged")
    return entry


def _row(entry: Entry) -> Row:
    return astuple(entry)[:-1] + (_encode(entry.detail).decode(),)  # noqa: RUF005 - it is quicker


class Entries:
    def __init__(self, driver: Driver) -> None:
        self._driver = driver
        self._stored: dict[int, Row] = {}

    def select(self, clauses: str, parameters: Sequence[Any]) -> list[Entry]:
        """The entries `e` that the clauses pick. For the store's own modules."""
        return [entry_of(row) for row in self._driver.rows(_SELECT + clauses, parameters)]

    def open_rows(self, schedule_ids: Collection[int]) -> list[Row]:
        """The rows of the open entries, of which `save` will write only what has changed."""
        sql = _SELECT + "WHERE e.schedule_id {in_ints} AND e.stage > 0 AND e.stage = 1"
        rows = self._driver.rows(sql, (schedule_ids,))
        self._stored.update(zip(map(_ID, rows), rows, strict=True))
        return rows

    def open_of(self, schedule_ids: Collection[int]) -> list[Entry]:
        return [entry_of(row) for row in self.open_rows(schedule_ids)]

    def get(self, entry_id: int) -> Entry | None:
        return next(iter(self.select("WHERE e.id = ?", (entry_id,))), None)

    def all(self) -> list[Entry]:
        """The whole ledger, oldest slot first, for a store that is known to be small."""
        return self.select("ORDER BY e.slot, e.id", ())

    def queued(self, schedule_id: int, limit: int) -> list[Entry]:
        clauses = "WHERE e.schedule_id = ? AND e.stage > 0 AND e.stage = 2 ORDER BY e.id LIMIT ?"
        return self.select(clauses, (schedule_id, limit))

    def running(self, owners: Collection[str]) -> list[tuple[int, Entry]]:
        """What those nodes are running, each with its job's id."""
        rows = self._driver.rows(
            f"SELECT (SELECT job_id FROM schedules WHERE id = e.schedule_id), {COLUMNS} "
            "FROM entries e "
            f"WHERE {IS_RUNNING} AND e.owner {{in_texts}}",
            (owners,),
        )
        return [(row[0], entry_of(row[1:])) for row in rows]

    def running_among(self, ids: Collection[int]) -> list[Entry]:
        return self.select("WHERE e.id {in_ints} AND e.outcome = 'running'", (ids,))

    def release_lock(self, entry_id: int, owner: str) -> None:
        """For an attempt that has ended, while its end cannot be recorded."""
        sql = "UPDATE entries SET lock = NULL WHERE id = ? AND owner = ? AND lock IS NOT NULL"
        self._driver.rows(sql, (entry_id, owner))

    def latest_final(self, schedule_ids: Collection[int]) -> dict[int, Entry]:
        """For each schedule, its own final entry with the latest slot."""
        found = self.select(
            "WHERE e.id IN (SELECT (SELECT e.id FROM entries e WHERE e.schedule_id = s.id "
            f"AND e.stage = 0 AND {IS_OWN} ORDER BY e.slot DESC LIMIT 1) "
            "FROM schedules s WHERE s.id {in_ints})",
            (schedule_ids,),
        )
        return {entry.schedule_id: entry for entry in found}

    def _before(self, schedule_id: int, slot: Instant, which: str) -> Entry | None:
        clauses = f"WHERE e.schedule_id = ? AND e.slot < ? AND {which} ORDER BY e.slot DESC LIMIT 1"
        return next(iter(self.select(clauses, (schedule_id, slot))), None)

    def own_before(self, schedule_id: int, slot: Instant) -> Entry | None:
        """The latest own entry that ends before the slot."""
        return self._before(schedule_id, slot, IS_OWN)

    def failure_before(self, schedule_id: int, slot: Instant) -> Entry | None:
        return self._before(schedule_id, slot, f"{IS_OWN} AND e.outcome = 'failed'")

    def success_before(self, schedule_id: int, slot: Instant) -> Entry | None:
        return self._before(schedule_id, slot, f"{IS_OWN} AND e.outcome = 'succeeded'")

    def last_ended(self, schedule_id: int, before: Instant) -> Entry | None:
        """The latest own entry that is final, and neither merged nor excluded."""
        which = "e.stage = 0 AND e.outcome <> 'merged' AND coalesce(e.reason, '') <> 'excluded'"
        return self._before(schedule_id, before, f"{IS_OWN} AND {which}")

    def window_before(self, schedule_id: int, slot: Instant) -> Entry | None:
        """The latest scheduled run or repair before the slot that succeeded with a window."""
        return self._before(schedule_id, slot, _TILES)

    def window_from(self, schedule_id: int, slot: Instant) -> Entry | None:
        """The first such run at the slot or after it."""
        clauses = f"WHERE e.schedule_id = ? AND e.slot >= ? AND {_TILES} ORDER BY e.slot LIMIT 1"
        return next(iter(self.select(clauses, (schedule_id, slot))), None)

    def has_succeeded(self, schedule_id: int, slot: Instant) -> bool:
        """Whether the slot's own run or a backfill of it has."""
        own = self.own_from(schedule_id, slot, 1)
        clauses = (
            "WHERE e.schedule_id = ? AND e.slot = ? AND e.void = 0 AND e.trigger = 'backfill' "
            "AND e.outcome = 'succeeded' LIMIT 1"
        )
        return any(e.outcome == "succeeded" and e.first_slot <= slot for e in own) or bool(
            self.select(clauses, (schedule_id, slot))
        )

    def needing_a_person(self, schedule_id: int, *, coverable_until: Instant) -> list[Entry]:
        """Those with the follow-up `needed` or `blocked` that a later success makes up for."""
        clauses = "WHERE e.schedule_id = ? AND {} AND e.required = 0 AND e.slot <= ?"
        which = (clauses.format(each) for each in _HAS_FOLLOW_UP.values())
        return [
            entry for each in which for entry in self.select(each, (schedule_id, coverable_until))
        ]

    def count_with(self, schedule_id: int, follow_up: Literal["needed", "blocked"]) -> int:
        sql = (
            f"SELECT e.count FROM entries e WHERE e.schedule_id = ? AND {_HAS_FOLLOW_UP[follow_up]}"
        )
        return sum(self._driver.column(sql, (schedule_id,)))

    def undone(
        self, schedule_id: int, first: Instant, last: Instant, covered: Instant
    ) -> list[Entry]:
        """The final own entries that reach into the span and may hold open slots."""
        return self.select(
            f"WHERE e.schedule_id = ? AND e.stage = 0 AND e.outcome <> 'succeeded' AND {IS_OWN} "
            "AND e.slot >= ? AND e.first_slot <= ? AND (e.required = 1 OR e.slot > ?) "
            f"AND {IS_UNSETTLED} ORDER BY e.slot + 0",
            (schedule_id, first, last, covered),
        )

    def coverable(self, schedule_id: int, after: Instant, until: Instant) -> list[Entry]:
        """The own entries that are `IS_COVERABLE` and reach into (`after`, `until`]."""
        return self.select(
            f"WHERE e.schedule_id = ? AND e.slot > ? AND e.first_slot <= ? AND {IS_OWN} "
            f"AND {IS_COVERABLE}",
            (schedule_id, after, until),
        )

    def with_backfills(self, schedule_ids: Collection[int]) -> set[int]:
        """Those of the schedules that have a backfill waiting or running."""
        sql = (
            "SELECT DISTINCT schedule_id FROM entries "
            "WHERE schedule_id {in_ints} AND stage > 0 AND trigger = 'backfill'"
        )
        return set(self._driver.column(sql, (schedule_ids,)))

    def own_from(self, schedule_id: int, slot: Instant, limit: int) -> list[Entry]:
        """The own entries that end at the slot or later, in order."""
        return self.select(
            f"WHERE e.schedule_id = ? AND e.slot >= ? AND {IS_OWN} ORDER BY e.slot LIMIT ?",
            (schedule_id, slot, limit),
        )

    def own_between(self, schedule_id: int, first: Instant, last: Instant) -> list[Entry]:
        return self.select(
            f"WHERE e.schedule_id = ? AND e.slot >= ? AND e.slot <= ? AND {IS_OWN} ORDER BY e.slot",
            (schedule_id, first, last),
        )

    def after(self, schedule_id: int, slot: Instant) -> list[Entry]:
        """Every entry, void or not, that ends after the slot and is not open."""
        clauses = "WHERE e.schedule_id = ? AND e.slot > ? AND e.stage <> 1 ORDER BY e.slot"
        return self.select(clauses, (schedule_id, slot))

    def oldest_age(self) -> Instant | None:
        sql = "SELECT min(aged_from) FROM entries WHERE aged_from IS NOT NULL"
        oldest: Instant | None = self._driver.column(sql)[0]
        return oldest

    def next_expiry(self, after: Instant) -> Instant | None:
        sql = "SELECT min(kept_until) FROM entries WHERE kept_until > ?"
        first: Instant | None = self._driver.column(sql, (after,))[0]
        return first

    def aged(
        self,
        column: Literal["aged_from", "kept_until"],
        until: Instant,
        limit: int,
        without_mark: int,
    ) -> list[tuple[int, int]]:
        """The first entries up to `until` in one of retention's queues, as (job id, entry id)."""
        # Written with `= 0`, PostgreSQL takes the test of the mark to pass few rows, and scans.
        return self._driver.rows(
            f"{_WITH_JOB} WHERE e.{column} <= ? AND (s.marks & ?) <> ? ORDER BY e.{column} LIMIT ?",
            (until, without_mark, without_mark, limit),
        )

    def spared(self, instant: Instant, limit: int, without_mark: int) -> list[tuple[int, int]]:
        """As `aged`, for entries that are kept until just that instant."""
        return self._driver.rows(
            f"{_WITH_JOB} WHERE e.kept_until = ? AND (s.marks & ?) <> ? LIMIT ?",
            (instant, without_mark, without_mark, limit),
        )

    def kept_until(self, instant: Instant, schedule_ids: Collection[int]) -> list[Entry]:
        clauses = "WHERE e.kept_until = ? AND e.schedule_id {in_ints}"
        return self.select(clauses, (instant, schedule_ids))

    def from_slot(self, schedule_id: int, slot: Instant, limit: int) -> list[Entry]:
        """Entries of every kind that end at the slot or later, in order."""
        clauses = "WHERE e.schedule_id = ? AND e.slot >= ? ORDER BY e.slot LIMIT ?"
        return self.select(clauses, (schedule_id, slot, limit))

    def last_runs(self, schedule_id: int, count: int) -> set[int]:
        """The ids of the finished runs with the latest slots."""
        sql = (
            "SELECT id FROM entries WHERE schedule_id = ? AND attempts > 0 AND stage + 0 = 0 "
            "AND void = 0 ORDER BY slot DESC, id + 0 DESC LIMIT ?"
        )
        return set(self._driver.column(sql, (schedule_id, count)))

    def unsuccessful(self, schedule_ids: Collection[int]) -> list[Entry]:
        """The final own entries that did not succeed, of schedules that have few."""
        return self.select(
            "WHERE e.schedule_id {in_ints} AND e.stage = 0 AND e.outcome <> 'succeeded' "
            f"AND {IS_OWN}",
            (schedule_ids,),
        )

    def by_ids(self, ids: Collection[int]) -> list[Entry]:
        return self.select("WHERE e.id {in_ints}", (ids,))

    def with_young(self, schedule_ids: Collection[int]) -> set[int]:
        """Those of the schedules that have an entry which is yet to be cleaned up."""
        rows = self._driver.rows(
            "SELECT DISTINCT schedule_id FROM entries "
            "WHERE schedule_id {in_ints} AND coalesce(aged_from, kept_until) IS NOT NULL",
            (schedule_ids,),
        )
        return {schedule_id for (schedule_id,) in rows}

    def output(self, entry_id: int, attempt: int, size: int = outputs.ENDS) -> Output | None:
        """The start and the end of what the attempt printed, `size` bytes in all."""
        return outputs.read(self._driver, entry_id, attempt, size)

    def drop_outputs(self, entry_ids: Collection[int]) -> None:
        outputs.drop(self._driver, entry_ids)

    def drop_attempts_output(self, last: dict[int, int]) -> None:
        """Of each entry's attempts up to that number, and note it there. Lock their jobs first."""
        outputs.drop_attempts(self._driver, last)
        changes: list[tuple[Row | None, Row]] = []
        for row in self._driver.rows(_SELECT + "WHERE e.id {in_ints}", (last.keys(),)):
            with suppress(DamagedJobError):
                entry = entry_of(row)
                entry.detail.dropped = max(entry.detail.dropped, last[entry.id])
                changes.append((row, _row(entry)))
        self._driver.update_changed(ENTRIES, changes)

    def save(self, schedules: Sequence[Schedule]) -> set[int]:
        """Write what differs, and give new entries their ids. Returns the schedules written to."""
        driver, stored = self._driver, self._stored
        new: list[Entry] = []
        voided: list[tuple[Row | None, Row]] = []
        changed: list[tuple[Row | None, Row]] = []
        dropped: list[int] = []
        printed: list[tuple[Entry, int, Output]] = []
        written: set[int] = set()
        for schedule in schedules:
            entries = schedule.closed + schedule.open
            if schedule.amended:
                entries = list({id(e): e for e in schedule.amended + entries}.values())
            dropped += schedule.dropped
            printed += schedule.outputs
            for entry in entries:
                entry.schedule_id = schedule.id
                if not entry.id:
                    new.append(entry)
                elif (row := _row(entry)) != (before := stored.get(entry.id)):
                    (voided if entry.void else changed).append((before, row))
                    stored[entry.id] = row
                else:
                    continue
                written.add(schedule.id)
        if dropped:
            driver.rows("DELETE FROM entries WHERE id {in_ints}", (dropped,))
        # An entry that becomes void must let go of its slot before another takes it.
        for changes in filter(None, (voided, changed)):
            driver.update_changed(ENTRIES, changes)
        if new:
            for entry, entry_id in zip(new, driver.new_ids(ENTRIES, len(new)), strict=True):
                entry.id = entry_id
            rows = list(map(_row, new))
            stored.update(zip(map(_ID, rows), rows, strict=True))
            driver.insert(ENTRIES, rows)
        if printed:
            outputs.save(driver, ((entry.id, number, output) for entry, number, output in printed))
        return written
