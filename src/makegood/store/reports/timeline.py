"""The ledger summed up for the timeline and the metrics. Nothing here writes.

A timeline is cut into columns, and an entry is filed in that of its last slot. As in `counts`,
plain entries are counted on the index of slots and notable ones on their own, so few rows are read.
Here a success that had to wait is plain too: it is drawn alike, and in a pipeline most steps wait.
"""

from collections import Counter
from collections.abc import Collection, Iterator
from typing import NamedTuple

from makegood.model.ledger import CLOSED, Entry
from makegood.store.driver import Driver, Row
from makegood.store.entries import COLUMNS, IS_FINAL_RANGE, entry_of
from makegood.store.reports.counts import FACTS, NOTABLE
from makegood.timing.instants import Duration, Instant

MAX_READ = 2000
"""With more entries than this in the span, a schedule's rows are not read one by one."""


class Group(NamedTuple):
    """Entries that say the same."""

    summed: Entry
    """From their first slot to their last, with all their slots counted, and the id of one."""
    entries: int


_COLUMN_OF_F = "f.slot - (f.slot - ?) % ?"
_IS_PLAIN = (
    "(e.outcome = 'succeeded' AND e.count = 1 AND e.trigger = 'schedule' "
    "AND e.void = 0 AND e.sent = 0)"
)
_NOTABLE = f"{NOTABLE} AND NOT {_IS_PLAIN}"
_PLAIN = f"FROM entries e WHERE e.stage + 0 = 0 AND {_IS_PLAIN} AND e.schedule_id ="
# It hops along the index from the first plain entry in one column to the first in the next.
_PLAIN_COLUMNS = (
    "WITH RECURSIVE found (id) AS ("
    f"SELECT (SELECT e.id {_PLAIN} s.id AND e.slot >= ? AND e.slot < ? ORDER BY e.slot LIMIT 1) "
    "FROM schedules s WHERE s.id {in_ints} UNION ALL "
    f"SELECT (SELECT e.id {_PLAIN} f.schedule_id AND e.slot >= {_COLUMN_OF_F} + ? AND e.slot < ? "
    "ORDER BY e.slot LIMIT 1) FROM found JOIN entries f ON f.id = found.id) "
    "SELECT f.id, f.schedule_id, f.reason, f.slot, "
    f"(SELECT e.slot {_PLAIN} f.schedule_id AND e.slot < {_COLUMN_OF_F} + ? "
    "ORDER BY e.slot DESC LIMIT 1), "
    "(SELECT count(*) FROM entries e WHERE e.schedule_id = f.schedule_id "
    f"AND e.slot >= {_COLUMN_OF_F} AND e.slot < {_COLUMN_OF_F} + ?) "
    "FROM found JOIN entries f ON f.id = found.id"
)
_CROSSES = "first_slot < slot - (slot - ?) % ?"
_NOTABLE_COLUMNS = (
    f"SELECT e.schedule_id, (e.slot - ?) / ?, CASE WHEN e.void > 0 OR {_CROSSES} THEN NULL "
    "WHEN e.trigger = 'catchup' AND e.outcome <> 'succeeded' THEN 'schedule' ELSE e.trigger END, "
    f"min(e.id), min(e.first_slot), max(e.slot), sum(e.count), count(*), {FACTS} FROM entries e "
    "WHERE e.schedule_id {in_ints} AND "
)
_BY_SLOT = f"e.slot >= ? AND e.slot < ? AND CASE WHEN {_NOTABLE} THEN 1 END = 1"
_BY_NOTABLE = f"e.slot + 0 >= ? AND e.slot + 0 < ? AND {_NOTABLE}"


def _notable(
    driver: Driver, schedule_ids: Collection[int], start: Instant, end: Instant, column: Duration
) -> Iterator[Row]:
    """Their own index is not in order of time, so it pays only where a span has many entries."""
    busy = driver.column(
        "SELECT s.id FROM schedules s WHERE s.id {in_ints} AND (SELECT e.slot FROM entries e "
        "WHERE e.schedule_id = s.id AND e.slot >= ? AND e.slot < ? "
        "ORDER BY e.slot LIMIT 1 OFFSET ?) IS NOT NULL",
        (schedule_ids, start, end, MAX_READ),
    )
    for ids, within in ((busy, _BY_NOTABLE), ({*schedule_ids} - {*busy}, _BY_SLOT)):
        if ids:
            sql = f"{_NOTABLE_COLUMNS}{within} GROUP BY 1, 2, 3, {FACTS}"
            yield from driver.rows(sql, (start, column, start, column, ids, start, end))


def by_column(
    driver: Driver, schedule_ids: Collection[int], start: Instant, end: Instant, column: Duration
) -> Iterator[Group]:
    """The final entries that lie within one column each, less the void ones."""
    unfinished = "SELECT schedule_id, slot FROM entries WHERE schedule_id {in_ints} AND stage > 0"
    not_plain = Counter(
        (key, (slot - start) // column) for key, slot in driver.rows(unfinished, (schedule_ids,))
    )
    for row in _notable(driver, schedule_ids, start, end, column):
        key, place, trigger, entry_id, first, last, count, entries, revision, *facts = row
        not_plain[key, place] += entries
        if trigger is not None:
            summed = Entry(entry_id, key, revision, first, last, count, stage=CLOSED)
            summed.outcome, summed.reason, summed.required, summed.follow_up, summed.sent = facts
            summed.trigger = trigger
            yield Group(summed, entries)
    grid = start, column
    values = (start, end, schedule_ids, *grid, column, end, *grid, column, *grid, *grid, column)
    for entry_id, key, reason, first, last, every in driver.rows(_PLAIN_COLUMNS, values):
        count = every - not_plain.get((key, (first - start) // column), 0)
        summed = Entry(entry_id, key, 0, first, last, count, "succeeded", stage=CLOSED)
        summed.reason = reason if count == 1 else None  # Only the first one's is read.
        yield Group(summed, count)


def across_columns(
    driver: Driver, schedule_ids: Collection[int], start: Instant, end: Instant, column: Duration
) -> list[Entry]:
    """The final ranges that reach into the span and that `by_column` leaves out."""
    rows = driver.rows(
        f"SELECT {COLUMNS} FROM entries e WHERE e.id IN (SELECT id FROM entries "
        f"WHERE schedule_id {{in_ints}} AND {IS_FINAL_RANGE} AND slot >= ? AND first_slot < ? "
        f"AND (slot >= ? OR {_CROSSES})) AND e.void = 0",
        (schedule_ids, start, end, end, start, column),
    )
    return list(map(entry_of, rows))


def caught_up(driver: Driver, schedule_id: int, before: Instant, depth: int) -> int:
    """How many of the `depth` entries before that slot are catch-up since the last on time.

    None of them counts if they were all over before that slot came: that was another backlog.
    """
    [(count, finished)] = driver.rows(
        "WITH r AS (SELECT e.slot, e.trigger, e.stage, e.finished FROM entries e "
        "WHERE e.schedule_id = ? AND e.slot < ? ORDER BY e.slot DESC LIMIT ?) "
        "SELECT count(r.finished), max(r.finished) FROM r "
        "WHERE r.trigger = 'catchup' AND r.stage = 0 "
        "AND r.slot > coalesce((SELECT max(slot) FROM r WHERE trigger = 'schedule'), ?)",
        (schedule_id, before, depth, -(2**62)),
    )
    return int(count) if count and finished >= before else 0


def lately_final(driver: Driver, since: Instant, limit: int) -> dict[str, int]:
    """Slots by outcome, of the last entries to become final. `since` is on retention's clock."""
    rows = driver.rows(
        "SELECT r.outcome, sum(r.count) FROM (SELECT outcome, count, void FROM entries "
        "WHERE aged_from >= ? ORDER BY aged_from DESC LIMIT ?) r "
        "WHERE r.void = 0 GROUP BY r.outcome",
        (since, limit),
    )
    return dict(rows)


def from_files(driver: Driver, limit: int) -> list[int]:
    """Some of the jobs that came from a file: the same ones each time."""
    sql = "SELECT id FROM jobs WHERE source <> '' ORDER BY source, id LIMIT ?"
    return driver.column(sql, (limit,))
