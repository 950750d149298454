"""What a backfill is to run: for one schedule, and for the schedules that need its slots."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Literal

from msgspec import Struct

from makegood.model.job import Job, Schedule
from makegood.model.ledger import Entry
from makegood.operations import backfill_slots, pipelines
from makegood.operations.backfill_slots import KnownSlots, Span, not_owed, without
from makegood.operations.snapshot import Snapshot
from makegood.policy import ranges
from makegood.policy.absence import Absence
from makegood.policy.needs.graph import job_of, named_by
from makegood.policy.needs.upstream import Upstream
from makegood.policy.slots import FOREVER, clip, is_history, slots_of
from makegood.store.store import Transaction
from makegood.timing.instants import Instant

Only = Literal["missing", "failed"]


class Plan(Struct):
    """The runs for one projected schedule."""

    job: Job
    schedule: Schedule
    slots: KnownSlots
    chosen: list[Span]
    entries: list[Entry]
    """For the chosen slots, less those that are owed already."""
    wanted: int
    """How many slots were chosen."""
    passed_over: int
    absence: Absence | None

    @property
    def count(self) -> int:
        return _count(self.entries)

    @property
    def spans(self) -> list[Span]:
        return [(entry.first_slot, entry.slot) for entry in self.entries]


def _count(entries: list[Entry]) -> int:
    return sum(entry.count for entry in entries)


def plan_for(
    snapshot: Snapshot,
    job: Job,
    schedule: Schedule,
    spans: Sequence[Span],
    only: Only | None = None,
) -> Plan:
    """The spans are in order, and there is at least one."""
    tx, due = snapshot.tx, snapshot.now - schedule.state.offset
    slots = KnownSlots(tx, schedule, (spans[0][0], min(spans[-1][1], due)))
    chosen = spans = [(first, min(last, due)) for first, last in spans if first <= due]
    if only is not None:
        choose = backfill_slots.missing if only == "missing" else backfill_slots.failed
        chosen = [part for span in spans for part in choose(tx, schedule, span)]
    free = list(not_owed(tx, schedule, chosen))
    entries = slots.entries(free)
    wanted = _count(entries) + _count(slots.entries(without(chosen, free)))
    passed_over = 0 if only is None else _count(slots.entries(spans)) - wanted
    absence = snapshot.absence(schedule.lane)
    return Plan(job, schedule, slots, chosen, entries, wanted, passed_over, absence)


def plans_after(snapshot: Snapshot, plans: list[Plan], *, blocked_only: bool) -> list[Plan]:
    """The plans for the other schedules' slots that need those of these plans, near or far."""
    found = with_downstream(snapshot, plans, blocked_only=blocked_only)
    given = {plan.schedule.id for plan in plans}
    return [plan for plan in found if plan.schedule.id not in given]


def with_downstream(
    snapshot: Snapshot, plans: list[Plan], *, blocked_only: bool = False
) -> list[Plan]:
    """The plans, with the slots that need theirs. Each comes after those that it needs."""
    tx, jobs = snapshot.tx, {plan.job.spec.name: plan.job for plan in plans}
    needed = [name for name, job in jobs.items() if any(s.state.needed for s in job.schedules)]
    others = snapshot.project(
        pipelines.jobs_named(tx, tx.needs.downstream(needed).keys() - jobs.keys())
    )
    given = {plan.schedule.id: plan for plan in plans}
    found: dict[str, list[Plan]] = {}
    ordered = []
    for job, schedule in pipelines.in_order([*jobs.values(), *others]):
        plan = given.get(schedule.id)
        spans = [] if schedule.state.removed_at else _needing(tx, job, schedule, found)
        spans = list(_blocked_within(tx, schedule, spans)) if blocked_only else spans
        if spans:
            plan = plan_for(
                snapshot, job, schedule, list(_joined(spans + (plan.chosen if plan else [])))
            )
        if plan is not None and (plan.wanted or schedule.id in given):
            found.setdefault(job.spec.name, []).append(plan)
            ordered.append(plan)
    return ordered


def _needing(
    tx: Transaction, job: Job, schedule: Schedule, plans: dict[str, list[Plan]]
) -> list[Span]:
    """Where the schedule's slots lie that need a slot of the plans, which are by job's name."""
    mine, spans = Upstream(job, schedule, tx.ledger), []
    for need in schedule.spec.needs:
        for plan in plans.get(job_of(need), ()):
            if any(spec.name == plan.schedule.spec.name for spec in named_by(need, plan.job.spec)):
                theirs = Upstream(plan.job, plan.schedule, tx.ledger)
                # Only a backfill of history takes it back to before its own first slot.
                of_history = plan.spans and is_history(plan.schedule.state, plan.spans[0][0])
                low = -FOREVER if of_history else mine.following(-FOREVER)
                # Up to the slot that closes the window, or all that a slower job's slot serves.
                spans += [
                    (max(first, low), until)
                    for first, last in plan.spans
                    if low <= (until := max(_next(mine, last - 1), _next(theirs, last) - 1))
                ]
    end = schedule.state.spans[-1].timing.end or FOREVER
    return [(first, min(last, end)) for first, last in _joined(spans) if first <= end]


def _next(view: Upstream, after: Instant) -> Instant:
    """Before its first slot too, where a backfill may go."""
    first = view.schedule.state.spans[0]
    slots = slots_of(first.timing)
    if slots is not None and after < clip(first, -FOREVER, FOREVER)[0]:
        return slots.next(after) or FOREVER
    return view.following(after)


def _joined(spans: Iterable[Span]) -> Iterator[Span]:
    """In order, with those that overlap made one."""
    held: Span | None = None
    for first, last in sorted(spans):
        if held is not None and first > held[1]:
            yield held
            held = None
        held = (first, last) if held is None else (held[0], max(held[1], last))
    if held is not None:
        yield held


def _blocked_within(tx: Transaction, schedule: Schedule, spans: Iterable[Span]) -> Iterator[Span]:
    """The schedule's blocked slots in the spans."""
    for first, last in spans:
        slot = first
        while (entry := tx.ledger.first_blocked(schedule.id, slot)) and entry.first_slot <= last:
            slot = entry.slot + 1
            parts = ranges.cut(schedule, entry, (first - 1, last))
            yield from ((p.first_slot, p.slot) for p in parts if first <= p.first_slot <= last)
