"""A correction of the clock: a large step back, which voids the entries that lie ahead of it."""

from msgspec.structs import replace

from makegood.model.clock import TimeContext
from makegood.model.job import AT_ONCE, Schedule, ScheduleState, Span, Voided
from makegood.model.ledger import CLOSED, OPEN, OWN, QUEUED, Entry
from makegood.policy import arming, ranges
from makegood.policy.slots import FOREVER, find_next_slot, is_history
from makegood.timing.instants import Duration, Instant


def correct(schedule: Schedule, later: list[Entry], back: Duration, ctx: TimeContext) -> None:
    """Move the schedule to the new time. `later` is its entries after now that are not open."""
    state, now = schedule.state, ctx.now
    number = ctx.meta.clock.corrections
    schedule.amended += later
    revision = state.spans[-1].revision
    had_slot = any(
        e.own and e.slot > now and e.revision == revision for e in (*schedule.open, *later)
    )
    for entry in [*schedule.open, *later]:
        _move_deadlines(entry, back, now)
        if entry.trigger == "manual" and entry.outcome == "pending" and entry.slot > now:
            entry.first_slot = entry.slot = now
        elif entry.slot > now and not entry.void:
            keep_past_part(schedule, entry, now)
            make_void(schedule, entry, number)
            if entry.trigger not in OWN and entry.outcome != "pending":
                after, until = state.void_extras or (now, now)
                state.void_extras = (min(after, now), max(until, entry.slot))
    for entry in schedule.open:
        _move_start(entry, now)
    was_armed, cursor, spans = state.armed, state.cursor, state.spans
    if ahead := cursor > now or spans[-1].after > now:
        continue_from(state, now, now)
        state.cursor = min(cursor, now)
    _move_armed(schedule, back, had_slot, ctx)
    if ahead:
        spans = cut_spans(spans, now, max(cursor, now + back, spans[-1].after + 1))
        # Up to the cursor, what an earlier correction took back has been made anew.
        older = (replace(voided, after=max(voided.after, cursor)) for voided in state.voided)
        state.voided = (*older, Voided(number, now, cursor, spans, (was_armed, state.armed)))
    _move_marks(state, back, now)
    schedule.queued_at = schedule.queued_at and min(schedule.queued_at, now)
    find_next_slot(state)
    schedule.wake_at = AT_ONCE


def _move_deadlines(entry: Entry, back: Duration, now: Instant) -> None:
    detail = entry.detail
    detail.recheck_at = None
    is_recent = detail.refused or entry.finished is None or entry.finished > now
    if detail.retry_at is not None and is_recent:
        detail.retry_at -= back


def _move_start(entry: Entry, now: Instant) -> None:
    """Left ahead, it would hide that the run hangs, and let it make up for slots yet to come."""
    before = now - 1  # What began at `now` is taken for new, and would be pinged again.
    if entry.outcome == "running" and (entry.detail.began or entry.started or now) > now:
        entry.detail.began = before
    if (entry.started or now) > now and entry.slot <= now:
        entry.started = before


def keep_past_part(schedule: Schedule, entry: Entry, now: Instant) -> Entry | None:
    head = ranges.split(schedule, entry, now)
    if head is not None:
        (schedule.open if head.stage == OPEN else schedule.amended).append(head)
        schedule.state.queued_backfills += head.stage == QUEUED
    return head


def make_void(schedule: Schedule, entry: Entry, number: int) -> None:
    if entry.trigger in OWN:
        schedule.state.tally -= entry.count
    entry.void = number
    if entry.outcome == "pending":
        schedule.state.queued_backfills -= entry.stage == QUEUED
        if entry.stage == OPEN:
            schedule.open = [other for other in schedule.open if other is not entry]
            schedule.amended.append(entry)
        entry.stage = CLOSED
        ranges.stop_waiting(entry)


def _move_armed(schedule: Schedule, back: Duration, had_slot: bool, ctx: TimeContext) -> None:
    """`had_slot` is whether a slot of the timing in force has just become void."""
    state, now = schedule.state, ctx.now
    timing = state.spans[-1].timing
    if state.last_slot is not None and state.last_slot > now:
        state.last_slot = None
    if timing.kind == "at":
        if timing.anchor > now:
            arming.arm(schedule, timing.anchor)
        elif state.armed is not None or had_slot:
            state.armed = min(state.armed or FOREVER, now + 1)
    elif timing.kind == "after":
        _move_period(schedule, back, now)
    elif state.armed is not None and state.armed > now:
        state.armed = max(now + 1, state.armed - back) if timing.kind == "boot" else None


def _move_period(schedule: Schedule, back: Duration, now: Instant) -> None:
    """An `after` schedule waits for as long as it still had to, and never more than one period."""
    state, slot = schedule.state, schedule.state.armed
    if state.final_at is not None and state.final_at > now:
        state.final_at = min(now, state.final_at - back)
        slot = slot and max(now + 1, arming.period_after(schedule, state.final_at))
    if any(entry.own for entry in schedule.open):
        return
    if slot is None:
        state.final_at = now
    arming.arm(schedule, min(slot or FOREVER, arming.period_after(schedule, now)))


def _move_marks(state: ScheduleState, back: Duration, now: Instant) -> None:
    state.created_at = min(state.created_at, now)
    state.revised_at = state.revised_at and min(state.revised_at, now)
    state.removed_at = state.removed_at and min(state.removed_at, now)
    state.succeeded_at = state.succeeded_at and min(state.succeeded_at, now)
    # A run that is void did happen, and so still makes up for the slots before it.
    state.covered = state.covered and min(state.covered, now)
    state.waiting_since = state.waiting_since and min(state.waiting_since, now)
    state.tail = state.arrived = None
    if state.backoff_until is not None:
        state.backoff_until -= back
    if state.rest is not None and state.rest[0] > now:
        state.rest = (min(now, state.rest[0] - back), state.rest[1] - back)


def cut_spans(spans: tuple[Span, ...], after: Instant, until: Instant) -> tuple[Span, ...]:
    """The parts of the spans that lie in (`after`, `until`]."""
    parts = (
        replace(
            s, after=max(s.after, after), until=until if s.until is None else min(s.until, until)
        )
        for s in spans
    )
    return tuple(part for part in parts if part.until is not None and part.after < part.until)


def continue_from(
    state: ScheduleState, until: Instant, after: Instant, between: tuple[Span, ...] = ()
) -> None:
    """Keep the spans up to `until`, then `between`, then the timing in force from `after`.

    Those of an earlier timing stay apart: a one-shot may have had its slot where they meet, and no
    range may be joined across that.
    """
    kept = cut_spans(state.spans, state.spans[0].after, until)
    joined: list[Span] = []
    for span in (*kept, *between, replace(state.spans[-1], after=after, until=None)):
        meets = joined and (joined[-1].revision, joined[-1].until) == (span.revision, span.after)
        if meets and span.revision == state.spans[-1].revision:
            joined[-1] = replace(joined[-1], until=span.until)
        else:
            joined.append(span)
    state.spans = tuple(joined)


def refresh_latest(schedule: Schedule, latest: Entry | None, latest_success: Entry | None) -> None:
    """Set the schedule's latest slot and latest success from the entries that are not void."""
    state = schedule.state
    state.last_slot = None if latest is None else latest.slot
    state.succeeded = None
    if latest_success is not None and (
        latest_success.own or not is_history(state, latest_success.slot)
    ):
        state.succeeded = latest_success.slot
