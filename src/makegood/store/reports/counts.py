"""Counting the final entries of many schedules in a span. Nothing here writes.

Most entries are *plain*: one slot whose own run succeeded on time. They are counted on the index of
slots, and never read. The others are *notable*, and have an index that holds all that is needed.
The term `e.slot + 0` keeps the database to that one.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable
from typing import Any, NamedTuple

from makegood.model.ledger import CLOSED, Entry
from makegood.store.driver import Driver
from makegood.store.entries import COLUMNS, IS_FINAL_RANGE, IS_OWN, entry_of
from makegood.timing.instants import Instant

NOTABLE = (
    "e.stage = 0 AND (e.outcome <> 'succeeded' OR e.reason IS NOT NULL OR e.count > 1 "
    "OR e.trigger <> 'schedule' OR e.void > 0 OR e.sent > 0)"
)
"""Word for word the condition of the index `entries_notable`, or SQLite would not use it."""
FACTS = "e.revision, e.outcome, e.reason, e.required, e.follow_up, e.sent"
_IS_WITHIN = f"e.first_slot >= ? AND {IS_OWN}"
_ENDING = (
    f"FROM entries e WHERE e.schedule_id {{in_ints}} AND e.slot + 0 BETWEEN ? AND ? AND {NOTABLE}"
)


class Summary(NamedTuple):
    plain: dict[int, int]
    """How many plain entries each schedule has."""
    groups: list[Entry]
    """The notable own entries that lie wholly in the span, those that say the same summed up.

    A group is given as one entry from the start of the span to no earlier than its last slot.
    """


def summary(
    driver: Driver, schedule_ids: Collection[int], first: Instant, last: Instant
) -> Summary:
    """The plain entries are all that end in the span, less the unfinished and the notable."""
    count = "SELECT count(*) FROM entries e WHERE e.schedule_id = s.id"
    every = f"{count} AND e.slot BETWEEN ? AND ?"
    unfinished = f"{count} AND e.slot + 0 BETWEEN ? AND ? AND e.stage > 0"
    sql = f"SELECT s.id, ({every}) - ({unfinished}) FROM schedules s WHERE s.id {{in_ints}}"
    found = Summary(dict(driver.rows(sql, (first, last, first, last, schedule_ids))), [])
    for entries, *row in driver.rows(
        "SELECT count(*), e.schedule_id, max(e.slot), "
        f"sum(CASE WHEN {_IS_WITHIN} THEN e.count END), {FACTS} {_ENDING} "
        f"GROUP BY e.schedule_id, {FACTS}",
        (first, schedule_ids, first, last),
    ):
        group = _sketch(first, *row)
        found.plain[group.schedule_id] -= entries
        if group.count:
            found.groups.append(group)
    return found


def members(driver: Driver, summed: Iterable[Entry], first: Instant, last: Instant) -> list[Entry]:
    """The entries of those groups."""
    schedules_with = defaultdict(list)
    for group in summed:
        schedules_with[_facts_of(group)].append(group.schedule_id)
    sql = (
        f"SELECT e.first_slot, e.schedule_id, e.slot, e.count, {FACTS} {_ENDING} AND {_IS_WITHIN} "
        "AND e.revision = ? AND e.outcome = ? AND coalesce(e.reason, '') = ? "
        "AND e.required = ? AND coalesce(e.follow_up, '') = ? AND e.sent + 0 = ?"
    )
    return [
        _sketch(*row)
        for facts, ids in schedules_with.items()
        for row in driver.rows(sql, (ids, first, last, first, *facts))
    ]


def _facts_of(entry: Entry) -> tuple[int, str, str, int, str, int]:
    reason, follow_up = entry.reason or "", entry.follow_up or ""
    return entry.revision, entry.outcome, reason, entry.required, follow_up, entry.sent


def _sketch(*row: Any) -> Entry:
    first, schedule_id, last, count, revision, outcome, reason, required, follow_up, sent = row
    entry = Entry(0, schedule_id, revision, first, last, count, outcome, reason, stage=CLOSED)
    entry.required, entry.follow_up, entry.sent = required, follow_up, sent
    return entry


def crossing(
    driver: Driver, schedule_ids: Collection[int], first: Instant, last: Instant
) -> list[Entry]:
    """The final own ranges that lie partly in the span and partly outside it."""
    rows = driver.rows(
        f"SELECT {COLUMNS} FROM entries e WHERE e.id IN (SELECT id FROM entries "
        f"WHERE schedule_id {{in_ints}} AND {IS_FINAL_RANGE} AND slot >= ? AND first_slot <= ? "
        f"AND (first_slot < ? OR slot > ?)) AND {IS_OWN}",
        (schedule_ids, first, last, first, last),
    )
    return list(map(entry_of, rows))


def totals(driver: Driver, schedule_ids: Collection[int]) -> dict[int, int]:
    """How many slots each schedule's final own entries stand for, at any time."""
    rows = driver.rows(
        "SELECT s.id, (SELECT coalesce(sum(e.count), 0) FROM entries e WHERE e.schedule_id = s.id "
        f"AND e.stage = 0 AND {IS_OWN}) FROM schedules s WHERE s.id {{in_ints}}",
        (schedule_ids,),
    )
    return dict(rows)
