"""From the cursor to now: every slot that came due gets an entry, and `missed` is applied."""

from collections.abc import Iterator

from makegood.model.clock import TimeContext
from makegood.model.job import Schedule, Span
from makegood.model.ledger import Entry, Outcome, Timing
from makegood.policy import ranges
from makegood.policy.slots import (
    find_next_slot,
    next_listed,
    skipped_spans,
    slots_for,
    slots_of,
    stretches,
)
from makegood.timing.instants import SECOND, Instant
from makegood.timing.slots import Slots

REMOVAL_GRACE = 5 * SECOND
"""How long nothing of a removed job is written off, so that a half-saved file costs nothing."""

_WAITED = {
    "window": "window",
    "condition": "wait_for",
    "needs": "needs",
    "broker": "broker",
    "resources": "resources",
}


def removal_grace_until(schedule: Schedule, now: Instant) -> Instant | None:
    removed_at = schedule.state.removed_at
    if removed_at is not None and removed_at <= now < removed_at + REMOVAL_GRACE:
        return removed_at + REMOVAL_GRACE
    return None


def account(schedule: Schedule, ctx: TimeContext) -> None:
    """Enter the slots that are due, move the cursor past them, and close those not to be run."""
    state = schedule.state
    if state.removed_at is not None and removal_grace_until(schedule, ctx.now) is not None:
        return
    enter_until(schedule, ctx.horizon - state.offset, ctx)
    if schedule.open:
        apply_missed(schedule, ctx)


def enter_until(schedule: Schedule, horizon: Instant, ctx: TimeContext) -> None:
    state = schedule.state
    if state.next_slot is not None and state.next_slot <= horizon:
        _enter(schedule, _due(schedule, state.next_slot, horizon, ctx), ctx)
        state.cursor = max(state.cursor, horizon)


def _due(schedule: Schedule, first: Instant, horizon: Instant, ctx: TimeContext) -> list[Entry]:
    state, spec = schedule.state, schedule.spec
    span = state.spans[-1]
    if state.armed is None and span.after < first:
        following = next_listed(state, first)
        if following is None or following > horizon:
            state.next_slot = following
            return [_single(schedule, span.revision, first, ctx)]
    found: list[Entry] = []
    for held, slots, after, until in stretches(state, state.cursor, horizon):
        for low, high in skipped_spans(spec, held.timing, state.zone, after, until):
            found += _by_cause(schedule, held.revision, slots, after, low, ctx)
            if entry := ranges.entry_for(schedule, held.revision, slots, low, high):
                entry.reason = "excluded"
                found.append(entry)
            after = high
        found += _by_cause(schedule, held.revision, slots, after, until, ctx)
    if state.armed is not None and state.armed <= horizon:
        armed, state.armed = state.armed, None
        if not any(entry.first_slot <= armed <= entry.slot for entry in found):
            revision = span.revision if slots_of(span.timing) is None else 0
            found.append(_single(schedule, revision, armed, ctx))
            if span.timing.kind != "at" and state.last_slot is not None:
                found[-1].detail.previous = state.last_slot
            found.sort(key=lambda entry: entry.slot)
    state.cursor = max(state.cursor, horizon)
    find_next_slot(state)
    return found


def _single(schedule: Schedule, revision: int, slot: Instant, ctx: TimeContext) -> Entry:
    spec, state = schedule.spec, schedule.state
    entry = Entry(0, schedule.id, revision, slot, slot)
    if (spec.exclude or spec.holidays) and any(
        skipped_spans(spec, state.spans[-1].timing, state.zone, slot - 1, slot)
    ):
        entry.reason = "excluded"
    elif not _on_time(schedule, slot, ctx):
        entry.reason = _cause(schedule, slot, ctx)[0]
    else:
        entry.reason = "busy"
    return entry


def _by_cause(
    schedule: Schedule,
    revision: int,
    slots: Slots,
    after: Instant,
    until: Instant,
    ctx: TimeContext,
) -> Iterator[Entry]:
    """Entries for (`after`, `until`], one for each cause of lateness."""
    last: Entry | None = None
    while (first := slots.next(after)) is not None and first <= until:
        cause, holds_until = _cause(schedule, first, ctx)
        high = until if holds_until is None else min(until, holds_until)
        if entry := ranges.entry_for(schedule, revision, slots, after, high):
            entry.reason = cause
            if last is not None and last.reason == cause:
                ranges.join(schedule, last, entry)
            else:
                last = entry
                yield entry
        after = high


def _cause(schedule: Schedule, slot: Instant, ctx: TimeContext) -> tuple[str, Instant | None]:
    """Why nobody was there for the slot, and the last slot for which that is sure to hold."""
    state = schedule.state
    due = slot + state.offset
    known_from = state.created_at
    if state.revised_at is not None and state.spans[-1].timing.kind == "at":
        known_from = state.revised_at
    if due < known_from:
        return "history", known_from - 1 - state.offset
    ends = [outage.started_at - 1 for outage in ctx.outages if outage.started_at > due]
    cause = "down" if due < ctx.joined_at else "busy"
    if due < ctx.joined_at:
        ends.append(ctx.joined_at - 1)
    for outage in ctx.outages:
        if outage.started_at <= due <= outage.ended_at:
            cause = outage.cause
            ends.append(outage.ended_at)
    return cause, min(ends) - state.offset if ends else None


def _on_time(schedule: Schedule, slot: Instant, ctx: TimeContext) -> bool:
    """A slot is noticed when it comes due if an engine is watching, however much else is due."""
    state = schedule.state
    noticed = max(ctx.watching_since, state.revised_at or state.created_at)
    return min(noticed, ctx.now) - slot - state.offset <= schedule.spec.grace


def _fell_in_sleep(due: Instant, ctx: TimeContext) -> bool:
    """An outage that is put down to the clock may hide a sleep."""
    sleeps = (outage for outage in ctx.outages if outage.cause in ("asleep", "clock"))
    return any(outage.started_at <= due <= outage.ended_at for outage in sleeps)


def _enter(schedule: Schedule, found: list[Entry], ctx: TimeContext) -> None:
    state = schedule.state
    newest = None
    for entry in found:
        state.tally += entry.count
        if entry.reason != "excluded":
            entry.trigger = "catchup"
            newest = entry
    if found and state.tally == sum(entry.count for entry in found):
        slots = (
            slots_for(schedule, found[0]) if found[0].revision else slots_of(state.spans[0].timing)
        )
        state.origin = None if slots is None else slots.previous(found[0].first_slot)
    if newest is not None:
        state.arrived = newest.slot
        if schedule.halted is None and _on_time(schedule, newest.slot, ctx):
            if earlier := ranges.split(schedule, newest, newest.slot - 1):
                found.insert(found.index(newest), earlier)
            if schedule.spec.missed == "once" and ctx.outages:
                newest.detail.makes_up = _fell_in_sleep(newest.slot + state.offset, ctx)
            newest.trigger, newest.reason = "schedule", None
            newest.detail.unseen = not ctx.attended
    for entry in found:
        _add(schedule, entry, ctx)
        if state.last_slot is None or entry.slot > state.last_slot:
            state.last_slot = entry.slot
    if schedule.spec.missed == "all":
        owed = sum(entry.count for entry in schedule.open if entry.own)
        state.growing = 0 < state.backlog <= owed and owed > 1
        state.backlog = owed if owed > 1 else 0


def _add(schedule: Schedule, entry: Entry, ctx: TimeContext) -> None:
    entry.required = int(schedule.spec.missed == "all")
    if entry.reason == "excluded":
        ranges.close(schedule, entry, "skipped", "excluded", ctx)
        return
    entry.reason = schedule.halted or entry.reason
    if (schedule.spec.missed == "all" or schedule.spec.needs) and schedule.open:
        # The first owed slot stays apart: its conditions may be being asked, under its id.
        owed = owed_entries(schedule)
        last = owed[-1] if len(owed) > 1 or (owed and owed[0].count > 1) else None
        if (
            last is not None
            and not last.attempts
            and last.trigger == entry.trigger
            and ranges.are_alike(last, entry)
            and ranges.adjoins(schedule, last, entry)
        ):
            ranges.absorb(schedule, last, entry)
    schedule.open.append(entry)


def owed_entries(schedule: Schedule) -> list[Entry]:
    """The schedule's own pending entries, oldest first."""
    owed = [entry for entry in schedule.open if entry.outcome == "pending" and entry.own]
    if len(owed) > 1:
        owed.sort(key=lambda entry: entry.slot)
    return owed


def is_one_shot(schedule: Schedule, entry: Entry) -> bool:
    """Whether it is the slot of the schedule's `at`, for which no later slot can stand in."""
    return schedule.spec.kind == "at" and entry.revision == schedule.state.spans[-1].revision


def drop_if_moved(schedule: Schedule, before: Span, timing: Timing, ctx: TimeContext) -> None:
    """A one-shot that has been given another time no longer owes the slot that it had."""
    if timing.kind == before.timing.kind == "at" and timing.anchor != before.timing.anchor:
        for entry in owed_entries(schedule):
            if entry.revision == before.revision:
                entry.follow_up = "dropped"
                ranges.close(schedule, entry, "cancelled", "replaced", ctx)


def wait_reason(entry: Entry) -> str:
    """Why a slot that was noticed on time did not start on time."""
    return _WAITED.get(entry.detail.waiting or "", "busy")


def apply_missed(schedule: Schedule, ctx: TimeContext) -> None:
    """Under `once` and `skip`, leave at most one slot owed, unless they wait for `needs`."""
    owed = owed_entries(schedule)
    if not owed:
        return
    newest = owed[-1]
    if ctx.attended and newest.detail.unseen:
        newest.detail.unseen = False
        if not _on_time(schedule, newest.slot, ctx):
            newest.trigger, newest.reason = "catchup", _cause(schedule, newest.slot, ctx)[0]
    missed, halted = schedule.spec.missed, schedule.halted
    if missed == "all":
        return
    if halted is not None:
        for entry in owed:
            if halted == "paused" and is_one_shot(schedule, entry):
                entry.reason = entry.reason if entry.attempts else "paused"
            else:
                ranges.give_up(schedule, entry, "skipped", halted, ctx)
        return
    if schedule.spec.needs:
        # A slot gives way only to one that is ready, which `policy.needs.waiting` finds out.
        late = [e for e in owed if e.trigger == "catchup" and missed == "skip" and not e.attempts]
        for entry in late:
            if entry.reason != "paused" or not is_one_shot(schedule, entry):
                ranges.give_up(schedule, entry, "missed", entry.reason, ctx)
        return
    superseded = owed[:-1]
    if newest.attempts:
        if (schedule.state.arrived or newest.slot) > newest.slot:
            superseded.append(newest)
    elif missed == "skip" and newest.trigger == "catchup":
        if newest.reason != "paused" or not is_one_shot(schedule, newest):
            superseded.append(newest)
    elif newest.count > 1:
        superseded.append(ranges.take(schedule, newest, newest.slot - 1))
    if superseded:
        supersede(schedule, superseded, newest, ctx)


def supersede(schedule: Schedule, entries: list[Entry], newest: Entry, ctx: TimeContext) -> None:
    """Close owed entries that give way to the newest."""
    missed = schedule.spec.missed
    outcome: Outcome = "merged" if missed == "once" else "missed"
    for entry in entries:
        if entry is not newest and (entry.trigger == "catchup" or entry.detail.makes_up):
            newest.detail.makes_up = missed == "once"
        ranges.give_up(schedule, entry, outcome, entry.reason or wait_reason(entry), ctx)
