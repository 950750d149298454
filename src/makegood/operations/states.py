"""Reading the states of slots, and closing open ones by hand. The rules are in `policy.states`."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Literal

from makegood.errors import InputError
from makegood.model.alert import AlertState
from makegood.model.job import Job, Schedule
from makegood.model.ledger import Entry, FollowUp, State
from makegood.operations.changes import checked_note, of_command
from makegood.operations.results import Slot, build
from makegood.operations.session import (
    Session,
    job_named,
    load_jobs,
    schedules_named,
    split_target,
    up_to_date,
)
from makegood.policy import ranges, states
from makegood.policy.alerts.rules import clear_failures
from makegood.policy.slots import FOREVER
from makegood.policy.states import SlotStates
from makegood.store.deadlocks import retry_deadlocks
from makegood.store.reports import jobs as job_reports
from makegood.store.store import Transaction
from makegood.timing.instants import Instant


@dataclass(frozen=True, slots=True)
class ScheduleRange:
    """Neighbouring slots of one schedule."""

    schedule: str
    first_slot: Slot
    slot: Slot
    count: int


@dataclass(frozen=True, slots=True)
class Resolved:
    """The open slots that were closed."""

    job: str
    count: int
    ranges: tuple[ScheduleRange, ...]
    failures: int
    """Failed runs in a row that no longer make the job "failing"."""


def slot_states(tx: Transaction, jobs: Iterable[Job]) -> dict[int, SlotStates]:
    """For each schedule of the jobs, which may have been projected, by its id."""
    found = {}
    for job in jobs:
        for schedule in job.schedules:
            waiting = schedule.state.queued_backfills
            queued = tx.entries.queued(schedule.id, waiting) if waiting else []
            merging = states.merging_spans(job, schedule, partial(_last_ended, tx, schedule))
            found[schedule.id] = SlotStates(schedule, queued, merging)
    return found


def _last_ended(tx: Transaction, schedule: Schedule, before: Instant) -> Instant:
    fresh = (e for e in schedule.closed if e.own and e.reason != "excluded" and e.slot < before)
    ended = [entry for entry in fresh if entry.outcome != "merged"]
    ended += filter(None, [tx.entries.last_ended(schedule.id, before)])
    return max((entry.slot for entry in ended), default=-FOREVER)


def with_states(
    tx: Transaction, entries: Sequence[Entry], first: Instant = -FOREVER, last: Instant = FOREVER
) -> list[list[tuple[Entry, State | None]]]:
    """For each stored entry, its parts from `first` to `last` that differ in state.

    Extra runs, void entries and what cannot be told of a damaged job have no state.
    """
    unsure = {
        entry.schedule_id
        for entry in entries
        if entry.first_slot < first or entry.slot > last or states.own_category(entry) is None
    }
    unsure |= tx.entries.with_backfills({entry.schedule_id for entry in entries})
    known = slot_states(tx, load_jobs(tx, job_reports.jobs_of(tx.driver, unsure)))

    def parts(entry: Entry) -> list[tuple[Entry, State | None]]:
        found: list[tuple[Entry, State | None]]
        if (sorter := known.get(entry.schedule_id)) is None:
            category = states.own_category(entry) if entry.own else None
            return [(entry, category and states.state_of(category))]
        if entry.own:
            found = [(p, states.state_of(c)) for p, c in sorter.parts(entry, (first - 1, last))]
        else:
            found = [(part, None) for part in ranges.cut(sorter.schedule, entry, (first - 1, last))]
        for part, _ in found:
            part.id = entry.id
        return [pair for pair in found if first <= pair[0].slot and pair[0].first_slot <= last]

    return [parts(entry) for entry in entries]


@retry_deadlocks
def resolve(
    session: Session,
    target: str,
    how: Literal["done", "drop"],
    first: Instant = -FOREVER,
    last: Instant = FOREVER,
    note: str | None = None,
) -> Resolved:
    """Close the open slots from `first` to `last`: as done by other means, or as not wanted."""
    if how not in ("done", "drop"):
        raise InputError(f"{how!r} is neither 'done' nor 'drop'")
    if first > last:
        raise InputError("the start of the span is later than its end; swap them")
    from makegood.engine.save import save

    note = checked_note(note)
    name, wanted = split_target(target)
    found: list[ScheduleRange] = []
    cleared = 0
    with session.write() as (tx, ctx):
        save(tx, up_to_date(tx, ctx, [job_named(tx, name)]), ctx)
        job = job_named(tx, name)
        known = slot_states(tx, [job])
        for schedule in schedules_named(job, wanted):
            sorter = known[schedule.id]
            entries = tx.entries.undone(schedule.id, first, last, sorter.covered)
            follow_up: FollowUp = "resolved_done" if how == "done" else "resolved_drop"
            parts = list(states.resolve(sorter, entries, first, last, follow_up))
            trouble = schedule.state.trouble or AlertState()
            if parts or (trouble.failures and first <= (trouble.failed_slot or -FOREVER) <= last):
                cleared += trouble.failures
                clear_failures(trouble)
                found += [build(ScheduleRange, part, schedule=schedule.spec.name) for part in parts]
                record = of_command(ctx, job, schedule, "resolved", parts, option=how, note=note)
                tx.changes.add([record])
        save(tx, [job], ctx)
    return Resolved(name, sum(each.count for each in found), tuple(found), cleared)
