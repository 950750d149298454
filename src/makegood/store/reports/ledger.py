"""Reading the ledger for people. Nothing here writes.

A term such as `e.slot + 0` keeps the database from an index that would make it read more.
"""

from collections.abc import Collection, Iterator, Sequence
from heapq import merge
from itertools import islice
from operator import attrgetter
from typing import NamedTuple

from makegood.model.ledger import Entry
from makegood.store.driver import Driver
from makegood.store.entries import COLUMNS, IS_FINAL_RANGE, IS_OWN, entry_of
from makegood.timing.instants import Instant

Key = tuple[Instant, int]
"""An entry's place in the ledger's order: a slot and its id. See `Entry.place`."""

_NEWEST_FIRST = "ORDER BY e.slot DESC, e.id + 0 DESC"
_PAGE = 10_000
_RANGES = (
    f"SELECT id FROM (SELECT id, schedule_id, slot, first_slot FROM entries WHERE {IS_FINAL_RANGE} "
    "UNION ALL SELECT id, schedule_id, slot + 0, first_slot FROM entries "
    "WHERE stage > 0 AND count + 0 > 1) ranges WHERE slot >= ? AND first_slot <= ?"
)
_WHILE_REMOVED = "(e.count + 0 > 1 AND coalesce(e.reason, '') = 'removed')"


class Selection(NamedTuple):
    """The entries that have a slot from `since` to `until`. An empty filter lets all through."""

    since: Instant
    until: Instant
    outcomes: Sequence[str] = ()
    triggers: Sequence[str] = ()
    schedule_ids: Sequence[int] = ()


class Stretch(NamedTuple):
    """Just enough of an entry to tell which slots have been run."""

    first_slot: Instant
    slot: Instant
    started: Instant | None
    outcome: str
    id: int


class Timed(NamedTuple):
    trigger: str
    started: Instant
    finished: Instant


def _select(driver: Driver, clauses: str, *parameters: object) -> list[Entry]:
    rows = driver.rows(f"SELECT {COLUMNS} FROM entries e WHERE {clauses}", parameters)
    return [entry_of(row, to_show=True) for row in rows]


def _first(driver: Driver, clauses: str, *parameters: object) -> Entry | None:
    return next(iter(_select(driver, clauses + " LIMIT 1", *parameters)), None)


def page(
    driver: Driver,
    schedule_id: int | None,
    wanted: Selection,
    beyond: Key,
    limit: int,
    *,
    descending: bool,
) -> list[Entry]:
    """The entries that follow `beyond` in that direction, of one schedule or of all."""
    asked = (driver, schedule_id, wanted, beyond, limit, descending)
    found = merge(
        _by_last_slot(*asked), _by_first_slot(*asked), key=attrgetter("place"), reverse=descending
    )
    return list(islice(found, limit))


def _filters(wanted: Selection) -> tuple[str, list[object]]:
    terms = {
        "e.outcome {in_texts}": wanted.outcomes,
        "e.trigger {in_texts}": wanted.triggers,
        "e.schedule_id + 0 {in_ints}": wanted.schedule_ids,
    }
    used = {term: allowed for term, allowed in terms.items() if allowed}
    return "".join(f" AND {term}" for term in used), list(used.values())


def _by_first_slot(
    driver: Driver,
    schedule_id: int | None,
    wanted: Selection,
    beyond: Key,
    limit: int,
    descending: bool,
) -> list[Entry]:
    past, way = ("<", "DESC") if descending else (">", "ASC")
    filters, values = _filters(wanted)
    if schedule_id is None:
        which = "e.count + 0 > 1 AND e.reason = 'removed' AND e.slot + 0 >= ? AND e.first_slot <= ?"
    else:
        which = f"e.id IN ({_RANGES} AND schedule_id = ?) AND {_WHILE_REMOVED}"
    ids = () if schedule_id is None else (schedule_id,)
    return _select(
        driver,
        f"{which} AND (e.first_slot, e.id + 0) {past} (?, ?){filters} "
        f"ORDER BY e.first_slot {way}, e.id + 0 {way} LIMIT ?",
        *(wanted.since, wanted.until, *ids, *beyond, *values, limit),
    )


def _by_last_slot(
    driver: Driver,
    schedule_id: int | None,
    wanted: Selection,
    beyond: Key,
    limit: int,
    descending: bool,
) -> list[Entry]:
    past, way = ("<", "DESC") if descending else (">", "ASC")
    filters, values = _filters(wanted)
    filters += f" AND NOT {_WHILE_REMOVED}"
    ids = () if schedule_id is None else (schedule_id,)
    # The first is always true, and admits the index of the whole ledger's order.
    mine = " AND revision >= 0" if schedule_id is None else " AND schedule_id = ?"
    # For one schedule, its own index must win over that of the whole ledger's order.
    tie = "e.id" if schedule_id is None else "e.id + 0"
    ranges_of = _RANGES.replace("slot >=", "slot + 0 >=") if schedule_id is None else _RANGES + mine
    slot, entry_id = beyond
    low, high = wanted.since, wanted.until
    found = []
    if low <= slot <= high:
        clauses = f"e.slot = ? AND {tie} {past} ?{mine}{filters} ORDER BY {tie} {way} LIMIT ?"
        found += _select(driver, clauses, slot, entry_id, *ids, *values, limit)
    low, high = (low, min(high, slot - 1)) if descending else (max(low, slot + 1), high)
    found += _select(
        driver,
        f"e.slot >= ? AND e.slot <= ?{mine}{filters} ORDER BY e.slot {way}, {tie} {way} LIMIT ?",
        *(low, high, *ids, *values, limit - len(found)),
    )
    if slot > wanted.until if descending else len(found) < limit:
        # A range is filed under its last slot, which may lie past `until`.
        ranges = _select(
            driver,
            f"e.id IN ({ranges_of}) AND (e.slot + 0, e.id + 0) {past} (?, ?){filters} "
            f"ORDER BY e.slot + 0 {way}, e.id {way} LIMIT ?",
            *(wanted.until + 1, wanted.until, *ids, slot, entry_id, *values, limit),
        )
        found = ranges + found if descending else found + ranges
    return found[:limit]


def around(driver: Driver, schedule_id: int, first: Instant, last: Instant) -> list[Entry]:
    """Every entry, void and extra ones too, that reaches into a short span."""
    return _reaching(driver, schedule_id, first, last)


def _reaching(
    driver: Driver, schedule_id: int, first: Instant, last: Instant, only: str = "", *values: object
) -> list[Entry]:
    """The entries that end in the span, and then the ranges that reach past its end."""
    ending = f"e.schedule_id = ? AND e.slot >= ? AND e.slot <= ? {only} ORDER BY e.slot"
    ranges = f"e.id IN ({_RANGES} AND schedule_id = ?) {only}"
    return [
        *_select(driver, ending, schedule_id, first, last, *values),
        *_select(driver, ranges, last + 1, last, schedule_id, *values),
    ]


def latest(
    driver: Driver, schedule_ids: Collection[int], outcomes: Collection[str] = ()
) -> dict[int, Entry]:
    """For each schedule, the final entry with the latest slot, of those outcomes if any."""
    only = "e.void = 0" + (" AND e.outcome {in_texts}" if outcomes else "")
    found = _select(
        driver,
        "e.id IN (SELECT (SELECT e.id FROM entries e WHERE e.schedule_id = s.id AND e.stage = 0 "
        f"AND {only} {_NEWEST_FIRST} LIMIT 1) FROM schedules s "
        "WHERE s.id {in_ints})",
        *([outcomes] if outcomes else []),
        schedule_ids,
    )
    return {entry.schedule_id: entry for entry in found}


def last_entry(driver: Driver, schedule_id: int, until: Instant) -> Entry | None:
    """The entry, own or manual, that ends latest and not after `until`."""
    clauses = "e.schedule_id = ? AND e.slot <= ? AND e.void = 0 AND e.trigger <> 'backfill'"
    return _first(driver, f"{clauses} {_NEWEST_FIRST}", schedule_id, until)


def last_run(driver: Driver, schedule_id: int, until: Instant) -> Entry | None:
    """The entry with an attempt that ends latest and not after `until`."""
    clauses = f"e.schedule_id = ? AND e.slot <= ? AND e.attempts > 0 {_NEWEST_FIRST}"
    return _first(driver, clauses, schedule_id, until)


def just_run(driver: Driver, schedule_ids: Collection[int], among: int) -> Entry | None:
    """The schedules' last run, whatever its slot, if it is among the store's last to end."""
    return _first(
        driver,
        "e.id IN (SELECT id FROM entries WHERE aged_from IS NOT NULL ORDER BY aged_from DESC "
        "LIMIT ?) AND e.schedule_id + 0 {in_ints} AND e.attempts > 0 ORDER BY e.started DESC",
        *(among, schedule_ids),
    )


def next_own(
    driver: Driver, schedule_id: int, slot: Instant, outcomes: Collection[str]
) -> Entry | None:
    """The first own entry after the slot with one of those outcomes, excluded days aside."""
    return _first(
        driver,
        f"e.schedule_id = ? AND e.slot > ? AND {IS_OWN} AND e.outcome {{in_texts}} "
        "AND coalesce(e.reason, '') <> 'excluded' ORDER BY e.slot",
        *(schedule_id, slot, outcomes),
    )


def lock_holder(driver: Driver, lock: str) -> Entry | None:
    return _first(driver, "e.outcome = 'running' AND e.lock = ?", lock)


def queued_slots(driver: Driver, schedule_ids: Collection[int]) -> dict[int, int]:
    """How many slots each schedule has in backfills whose turn has not come."""
    rows = driver.rows(
        "SELECT schedule_id, sum(count) FROM entries "
        "WHERE schedule_id {in_ints} AND stage > 0 AND stage = 2 GROUP BY schedule_id",
        (schedule_ids,),
    )
    return dict(rows)


def runs_before(
    driver: Driver, places: Sequence[tuple[int, Instant]], depth: int
) -> list[list[Timed]]:
    """For each (schedule, slot), the single runs among the `depth` entries before it."""
    found: list[list[Timed]] = [[] for _ in places]
    one = (
        "SELECT CAST(? AS INTEGER), r.* FROM (SELECT e.trigger, e.started, e.finished, e.count "
        "FROM entries e WHERE e.schedule_id = ? AND e.slot < ? ORDER BY e.slot DESC LIMIT ?) r "
        "WHERE r.finished IS NOT NULL AND r.count = 1"
    )
    numbered = [(index, *place, depth) for index, place in enumerate(places)]
    for start in range(0, len(numbered), 200):
        part = numbered[start : start + 200]
        sql = " UNION ALL ".join([one] * len(part))
        for index, trigger, started, finished, _ in driver.rows(sql, [v for p in part for v in p]):
            found[index].append(Timed(trigger, started, finished))
    return found


def stretches(
    driver: Driver, schedule_id: int, first: Instant, last: Instant, outcomes: Collection[str]
) -> Iterator[Stretch]:
    """Own and backfill entries of those outcomes that reach into the span, by their first slot."""
    select = (
        "SELECT first_slot, slot, started, outcome, id FROM entries WHERE void = 0 "
        "AND trigger <> 'manual' AND outcome {in_texts} AND "
    )

    def singles() -> Iterator[Stretch]:
        sql = select + (
            "schedule_id = ? AND count = 1 AND slot >= ? AND slot <= ? AND (slot > ? OR id > ?) "
            "ORDER BY slot, id + 0 LIMIT ?"
        )
        slot, entry_id = first, 0
        while rows := driver.rows(sql, (outcomes, schedule_id, slot, last, slot, entry_id, _PAGE)):
            yield from map(Stretch._make, rows)
            slot, entry_id = rows[-1][1], rows[-1][-1]

    ranges = driver.rows(
        f"{select}id IN ({_RANGES} AND schedule_id = ?) ORDER BY first_slot",
        (outcomes, first, last, schedule_id),
    )
    return merge(map(Stretch._make, ranges), singles(), key=lambda found: found.first_slot)


def resolved(driver: Driver, schedule_id: int, first: Instant, last: Instant) -> list[Entry]:
    """The entries that reach into the span and that a person has resolved, in order."""
    return _select(
        driver,
        "e.schedule_id = ? AND e.stage = 0 AND e.outcome <> 'succeeded' AND e.void = 0 "
        "AND e.follow_up IN ('resolved_done', 'resolved_drop') "
        "AND e.slot >= ? AND e.first_slot <= ? ORDER BY e.slot + 0",
        *(schedule_id, first, last),
    )


def unlisted(
    driver: Driver, schedule_id: int, first: Instant, last: Instant, listed: Collection[int]
) -> list[Entry]:
    """The own entries that reach into the span and belong to none of the `listed` revisions."""
    only = f"AND {IS_OWN} AND NOT (e.revision {{in_ints}})"
    return _reaching(driver, schedule_id, first, last, only, listed)


def newest_id(driver: Driver) -> int:
    return int(driver.rows("SELECT coalesce(max(id), 0) FROM entries")[0][0])


def backfills_since(driver: Driver, schedule_id: int, entry_id: int) -> list[Entry]:
    clauses = "e.id > ? AND e.schedule_id + 0 = ? AND e.trigger = 'backfill'"
    return _select(driver, clauses, entry_id, schedule_id)


def split_off(
    driver: Driver, rest: Entry, first: Instant, count: int, until: Instant
) -> dict[str, int]:
    """The outcomes of the `count` runs that were taken from a backfill's range, leaving `rest`.

    A schedule's backfills run one after another, so these are the newest that began by `until`.
    """
    rows = driver.rows(
        "SELECT outcome, sum(count) FROM (SELECT outcome, count, "
        "sum(count) OVER (ORDER BY id DESC) AS reached FROM ("
        "SELECT CASE WHEN sent = 1 THEN 'sent' WHEN outcome = 'skipped' AND reason = 'needs' "
        "AND follow_up IS NULL THEN 'blocked' ELSE outcome END AS outcome, count, id "
        "FROM entries WHERE schedule_id = ? "
        "AND slot >= ? AND slot < ? AND trigger = 'backfill' AND stage < 2 AND id + 0 > ? "
        "AND (count = 1 OR outcome = 'skipped' OR outcome = 'missed') "
        "AND (started IS NULL OR started <= ?) ORDER BY id + 0 DESC LIMIT ?) newest"
        ") r WHERE reached <= ? GROUP BY outcome",
        (rest.schedule_id, first, rest.first_slot, rest.id, until, count, count),
    )
    return {outcome: int(slots) for outcome, slots in rows}
