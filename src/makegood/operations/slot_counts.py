"""Counting the slots of a span by category, while reading as few entries as possible.

The entries are held against the timing. A slot that should have one and has none is a hole: nobody
knows that its work was done, so it counts as open.
"""

from collections.abc import Iterator, Sequence
from heapq import merge
from operator import attrgetter
from typing import get_args

from msgspec.structs import replace

from makegood.model.job import Job, Schedule
from makegood.model.ledger import CLOSED, Entry
from makegood.operations.audit import own_entries
from makegood.operations.backfill_slots import without
from makegood.operations.states import slot_states
from makegood.policy import audit, ranges
from makegood.policy.slots import count_listed, slots_of, stretches
from makegood.policy.states import Category, SlotStates
from makegood.store.reports import counts
from makegood.store.store import Transaction
from makegood.timing.instants import Instant

_CATEGORIES: tuple[Category, ...] = get_args(Category)
_SLOT, _IS_OWN = attrgetter("slot"), attrgetter("own")


class SlotCount:
    """The slots of one projected schedule from `first` to `last`."""

    def __init__(self, sorter: SlotStates, first: Instant, last: Instant) -> None:
        self.sorter, self.first, self.last = sorter, first, last
        self.of = dict.fromkeys(_CATEGORIES, 0)
        self.holes: list[audit.Finding] = []
        self.sent = 0
        """How many of those done rest on a task that was only sent."""
        self.blocked = 0
        self.estimated = False
        self.entries: list[Entry] = []
        """The stored entries that have to be sorted one by one."""
        self._open: list[Entry] = []

    @property
    def due(self) -> int:
        return sum(self.of.values())

    def add(self, entry: Entry) -> None:
        first, last = self.first, self.last
        for part, category in self.sorter.parts(entry, (first - 1, last)):
            if part.slot < first or last < part.first_slot:
                continue
            is_partly_outside = part.first_slot < first or last < part.slot
            self.estimated |= is_partly_outside
            if category == "open":
                self._open.append(part)  # Whole, so that no estimate can hide an open slot.
            elif is_partly_outside:
                part.count = _evenly_until(part, last) - _evenly_until(part, first - 1)
            self.take(category, part)

    def take(self, category: Category, entry: Entry) -> None:
        self.of[category] += entry.count
        self.sent += entry.count if entry.sent and category != "owed" else 0
        self.blocked += entry.count if category == "open" and entry.follow_up == "blocked" else 0

    def open_ranges(self) -> list[Entry]:
        """In order, with neighbours joined. Call it once."""
        schedule, found = self.sorter.schedule, list[Entry]()
        for entry in sorted(self._open, key=_SLOT):
            if found and ranges.adjoins(schedule, found[-1], entry):
                ranges.join(schedule, found[-1], entry)
            else:
                found.append(entry)
        return found


def _evenly_until(entry: Entry, until: Instant) -> int:
    """How many of a range's slots are at most `until`, if they are evenly spaced.

    Retention keeps only the first and last instant of slots that no timing lists.
    """
    steps = (until - entry.first_slot) * (entry.count - 1) // (entry.slot - entry.first_slot)
    return min(entry.count, max(0, steps + 1))


def count_slots(
    tx: Transaction, jobs: Sequence[Job], first: Instant, last: Instant
) -> dict[int, SlotCount]:
    """For each schedule of the projected jobs. A job that breaks the count is noted as damaged."""
    found = {key: SlotCount(sorter, first, last) for key, sorter in slot_states(tx, jobs).items()}
    summary = counts.summary(tx.driver, list(found), first, last)
    for key, plain in summary.plain.items():
        _count_plain(tx, found[key], plain)
    _count_notable(tx, found, summary.groups, first, last)
    unlisted = [key for key, count in found.items() if _has_unlisted(count.sorter.schedule)]
    totals = counts.totals(tx.driver, unlisted)

    def finish(schedule: Schedule) -> None:
        count, state = found[schedule.id], schedule.state
        unsaved = sorted(filter(_IS_OWN, schedule.open + schedule.closed), key=_SLOT)
        for entry in (*count.entries, *map(replace, unsaved)):
            count.add(entry)
        if schedule.id in totals:
            balances = totals[schedule.id] + sum(entry.count for entry in unsaved) == state.tally
        else:
            balances = count.due == count_listed(state, first - 1, min(last, state.cursor))
        if not balances:
            final = (entry for entry in own_entries(tx, schedule) if entry.stage == CLOSED)
            findings = audit.audit(state, merge(final, unsaved, key=_SLOT)).findings
            count.holes = list(_holes_within(schedule, findings, first, last))
            count.of["open"] += sum(hole.count for hole in count.holes)

    tx.jobs.change_each(jobs, finish)
    return found


def _has_unlisted(schedule: Schedule) -> bool:
    return any(slots_of(span.timing) is None for span in schedule.state.spans)


def _count_plain(tx: Transaction, count: SlotCount, plain: int) -> None:
    key, on_time = count.sorter.schedule.id, plain
    if backfills := count.sorter.backfills:  # A slot that is to run again is owed again.
        rest = without([(count.first, count.last)], backfills)
        on_time = sum(counts.summary(tx.driver, [key], *span).plain[key] for span in rest)
    count.of["on_time"] += on_time
    count.of["owed"] += plain - on_time


def _count_notable(
    tx: Transaction, found: dict[int, SlotCount], groups: list[Entry], first: Instant, last: Instant
) -> None:
    """Count the groups whose slots share a category, and fetch the entries of the others."""
    mixed = []
    for group in groups:
        count = found[group.schedule_id]
        if (category := count.sorter.shared_category(group)) is None:
            mixed.append(group)
        else:
            count.take(category, group)
    crossing = counts.crossing(tx.driver, list(found), first, last)
    for entry in (*crossing, *counts.members(tx.driver, mixed, first, last)):
        found[entry.schedule_id].entries.append(entry)


def _holes_within(
    schedule: Schedule, findings: Sequence[audit.Finding], first: Instant, last: Instant
) -> Iterator[audit.Finding]:
    """A hole whose time is not known may lie in any span."""
    for hole in (finding for finding in findings if finding.kind == "hole"):
        if hole.first_slot is None or hole.slot is None:
            yield hole
            continue
        bounds = max(first, hole.first_slot) - 1, min(last, hole.slot)
        for span, slots, after, until in stretches(schedule.state, *bounds):
            if part := ranges.entry_for(schedule, span.revision, slots, after, until):
                yield audit.Finding("hole", min(hole.count, part.count), part.first_slot, part.slot)
