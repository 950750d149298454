"""Creating, editing and removing jobs. A change of timing holds from the moment it is loaded."""

import shlex
from collections.abc import Sequence
from hashlib import blake2b

from msgspec.structs import replace

from makegood.errors import InputError
from makegood.model.clock import TimeContext
from makegood.model.job import AT_ONCE, Job, Schedule, ScheduleState, Span, target_of
from makegood.model.ledger import Timing
from makegood.model.node import lane_of
from makegood.model.spec import JobSpec, Missed, ScheduleSpec
from makegood.policy import accounting, arming, retention, timings
from makegood.policy.slots import FOREVER, clip, find_next_slot, next_listed, slots_of
from makegood.timing.calendar import Calendar
from makegood.timing.dialects import draws
from makegood.timing.instants import (
    MILLISECOND,
    MINUTE,
    SECOND,
    Duration,
    Instant,
    parse_instant,
    to_datetime,
    utc_offset,
)

SLOW_START = 10 * MINUTE


def define(job: Job, spec: JobSpec, ctx: TimeContext) -> None:
    """Make `spec` the job's definition. Its slots up to now must have been accounted for."""
    wanted = {schedule.name: schedule for schedule in spec.schedules}
    before, job.spec = job.spec, spec
    for schedule in job.schedules:
        if spec.keep != before.keep:
            retention.ask_for_review(schedule)
        new = wanted.pop(schedule.spec.name, None)
        if new is None:
            _retire(schedule, ctx)
            schedule.state.retired = schedule.spec
        else:
            _edit(job, schedule, new, ctx)
        schedule.lane, schedule.wake_at = lane_of(spec, schedule.spec), AT_ONCE
    for new in wanted.values():
        job.schedules.append(_create(spec, new, ctx))


def remove(job: Job, ctx: TimeContext) -> None:
    for schedule in job.schedules:
        _retire(schedule, ctx)
        schedule.wake_at = AT_ONCE
        if job.spec.transient:
            retention.ask_for_review(schedule)


def _retire(schedule: Schedule, ctx: TimeContext) -> None:
    if schedule.state.removed_at is None:
        schedule.state.removed_at = ctx.now


def zone_for(spec: ScheduleSpec, ctx: TimeContext) -> str:
    """The pinned zone in which the schedule is to be read now."""
    name = spec.timezone or ctx.meta.host_zone
    return ctx.meta.zones.get(name, name)


def _hash(ctx: TimeContext, job: str, schedule: str) -> int:
    text = "\0".join((ctx.meta.store_id, job, schedule))
    return int.from_bytes(blake2b(text.encode(), digest_size=7).digest())


def _offset(job: str, spec: ScheduleSpec, ctx: TimeContext) -> Duration:
    if not spec.jitter:
        return spec.delay
    share = _hash(ctx, job, spec.name) % spec.jitter
    return spec.delay + share - share % MILLISECOND


def _timing(job: str, spec: ScheduleSpec, zone: str, ctx: TimeContext) -> Timing:
    kind = spec.kind
    seed = _hash(ctx, job, spec.name) if kind == "cron" and draws(kind, spec.expression) else 0
    return timings.timing_of(spec, zone, ctx.now, ctx.meta.holidays, seed)


def _create(job: JobSpec, spec: ScheduleSpec, ctx: TimeContext) -> Schedule:
    now, zone = ctx.now, zone_for(spec, ctx)
    timing = _timing(job.name, spec, zone, ctx)
    cursor = now if timing.start is None else min(now, timing.start - 1)
    state = ScheduleState(
        created_at=now, zone=zone, spans=(Span(1, timing, cursor),), cursor=cursor
    )
    state.offset = _offset(job.name, spec, ctx)
    schedule = Schedule(0, spec, state, lane_of(job, spec))
    if spec.kind == "at":
        arming.arm(schedule, timing.anchor)
    elif spec.kind == "after":
        arming.arm(schedule, now - now % MILLISECOND if timing.start is None else timing.start)
    else:
        find_next_slot(state)
    schedule.wake_at = None if state.next_slot is None else state.next_slot + state.offset
    if spec.kind == "boot":
        schedule.wake_at = AT_ONCE
        if timing.start is None:
            _pass_this_boot(schedule, ctx)
    return schedule


def _pass_this_boot(schedule: Schedule, ctx: TimeContext) -> None:
    schedule.state.boots = {ctx.node if schedule.spec.node else "": ctx.reading.boot_id}


def _edit(job: Job, schedule: Schedule, spec: ScheduleSpec, ctx: TimeContext) -> None:
    state, old = schedule.state, schedule.spec
    state.removed_at = state.retired = None
    schedule.spec, state.effective = spec, None
    if spec.kind == "needs":
        inherit(schedule, spec, [old])  # Until it is linked, later in this transaction.
    _change_missed(schedule, old)
    if (spec.delay, spec.jitter) != (old.delay, old.jitter):
        state.offset = _offset(job.spec.name, spec, ctx)
    if spec.kind != "needs":
        _revise(job, schedule, old, ctx)


def _change_missed(schedule: Schedule, old: ScheduleSpec) -> None:
    state = schedule.state
    if schedule.spec.missed != "all":
        state.growing, state.backlog = False, 0
        if old.missed == "all" and state.blocked_slots and state.blocker is not None:
            # No coming run makes up for the slots that were blocked under `all`.
            state.blocker = replace(state.blocker, lasting=True)


def inherit(schedule: Schedule, written: ScheduleSpec, upstream: Sequence[ScheduleSpec]) -> None:
    """Complete the definition of a schedule that has `needs` and no timing."""
    spec = replace(written, timezone=upstream[0].timezone)
    if "missed" in spec.inherits:
        # No later slot makes up for that of a one-shot.
        theirs = {"all" if each.kind == "at" else each.missed for each in upstream}
        missed: Missed = "all" if "all" in theirs else "once" if "once" in theirs else "skip"
        drops_runs = "overlap" not in spec.inherits and spec.overlap in ("skip", "replace")
        spec = replace(spec, missed="once" if missed == "all" and drops_runs else missed)
    if "overlap" in spec.inherits:
        spec = replace(spec, overlap="queue" if spec.missed == "all" else "skip")
    if "rerun_interrupted" in spec.inherits:
        spec = replace(spec, rerun_interrupted=spec.missed != "skip")
    if "grace" in spec.inherits and spec.missed == "skip":
        # Else it would miss a slot for which what it needs was still on time.
        spec = replace(spec, grace=max(each.delay + each.jitter + each.grace for each in upstream))
    old, schedule.spec, schedule.state.effective = schedule.spec, spec, spec
    _change_missed(schedule, old)


def follow_zone(job: Job, schedule: Schedule, ctx: TimeContext) -> None:
    """Take up a change of the host's zone, new rules for the schedule's own, or new holidays."""
    spec, state, before = schedule.spec, schedule.state, schedule.state.zone
    if spec.kind == "needs":
        state.zone = zone_for(spec, ctx)  # Its timing changes with that of what it needs.
    elif zone_for(spec, ctx) != before or (spec.roll and _has_old_holidays(state, ctx)):
        _revise(job, schedule, schedule.spec, ctx)
    schedule.changed_zone |= state.zone != before


def _has_old_holidays(state: ScheduleState, ctx: TimeContext) -> bool:
    return not timings.pins_of(state.spans[-1].timing).items() <= ctx.meta.holidays.items()


def _is_now_again(before: Timing, timing: Timing, now: Instant) -> bool:
    """An application that passes `start=now()` at each of its own starts means the first of them.

    It may have read the time a while before it stores the job, or on a clock that is ahead.
    """
    if timing.start is None or not now - SLOW_START <= timing.start <= now + SECOND:
        return False
    return before.start is not None and before.start <= min(now, timing.start)


def _carry_over(
    timing: Timing, schedule: Schedule, old: ScheduleSpec, old_zone: str, now: Instant
) -> Timing:
    """Keep what was fixed when the timing was first read, as far as its text is unchanged."""
    spec, state = schedule.spec, schedule.state
    before = state.spans[-1].timing
    # A start that has no offset and is still to come moves with the zone.
    moves = min(before.start or now, timing.start or now) > now
    moves = moves and timing.start != parse_instant(spec.start or "", old_zone)
    same_text = spec.start == old.start and not moves
    same_start = same_text or timing.start == before.start or _is_now_again(before, timing, now)
    given = timing.start
    if same_start and spec.start is not None:  # Else the earlier start was that of its leader.
        timing = replace(timing, start=before.start)
    if spec.kind != old.kind:
        return timing
    if (spec.roll, spec.exclude, spec.holidays) == (old.roll, old.exclude, old.holidays):
        timing = timings.unless_it_loses_a_slot(state, timing, now)
    if spec.kind == "every" and timings.same_interval(before, timing):
        if timing.interval and (same_start or not spec.start):
            return replace(timing, anchor=before.anchor)
        # A start that is written anew, or read in a zone that is, gives its own local time.
        is_same = same_text or (same_start and timing.start != given)
        if not spec.start or (is_same and spec.timezone == old.timezone):
            return timings.at_local_time_of(before, timing, now)
    if spec.expression == old.expression:
        would_fire = timing.anchor <= now and (
            spec.timezone != old.timezone or timing.roll != before.roll
        )
        if spec.kind == "at" and (state.armed is None or would_fire):
            return replace(timing, anchor=before.anchor)
        return replace(timing, seed=before.seed)
    return timing


def _revise(job: Job, schedule: Schedule, old: ScheduleSpec, ctx: TimeContext) -> None:
    state, spec, now = schedule.state, schedule.spec, ctx.now
    old_zone, state.zone = state.zone, zone_for(spec, ctx)
    timing = _timing(job.spec.name, spec, state.zone, ctx)
    timing = _carry_over(timing, schedule, old, old_zone, now)
    _refuse_start_behind(job, schedule, state.spans[-1].timing, timing, now)
    change_timing(schedule, timing, old, ctx)


def change_timing(schedule: Schedule, timing: Timing, old: ScheduleSpec, ctx: TimeContext) -> None:
    """Let the timing hold from now on. `old` is the definition before the change."""
    state, spec, now = schedule.state, schedule.spec, ctx.now
    current = state.spans[-1]
    before = current.timing
    if timing == before:
        return
    if state.armed is not None and state.armed <= now:
        # It has come, though its `delay` is not over, and the edit would forget it.
        accounting.enter_until(schedule, state.armed, ctx)
    accounting.drop_if_moved(schedule, current, timing, ctx)
    cut = max(now, state.cursor, *(span.until or now for span in state.spans[-2:-1]))
    if state.needed or spec.kind == "needs":
        # A leader and its followers must change at one instant, though their cursors differ.
        cut = max(cut, ctx.meta.clock.high)
    after, in_gap = _across_zones(before, timing, max(cut, current.after), cut)
    in_gap = in_gap and spec.timezone == old.timezone  # Nothing fires because of an edit.
    if timing.roll != before.roll:
        after = max(after, timings.after_repeats(state, timing, cut))
    ended = replace(current, after=min(current.after, cut), until=cut)
    state.spans = (
        *state.spans[:-1],
        *([ended] if _has_slots(ended) else []),
        Span(_next_revision(state), timing, after),
    )
    if timing.kind == before.kind == "at" and timing.anchor == before.anchor:
        for entry in schedule.open:  # Only the bounds have changed, so it is still the one slot.
            if entry.revision == current.revision:
                entry.revision = state.spans[-1].revision
    state.revised_at = now
    unentered = next_listed(state, state.cursor)
    if unentered is None or unentered > cut:
        state.cursor = max(state.cursor, now - state.offset)
    _rearm_after_edit(schedule, before, _gap_slot(state, cut) if in_gap else None, ctx)


def _gap_slot(state: ScheduleState, cut: Instant) -> Instant:
    """The second in which the zone changed, unless the old one has a slot within that."""
    whole, listed = cut - cut % SECOND, next_listed(state, cut - cut % SECOND)
    taken = (state.last_slot or whole) > whole or (listed is not None and listed <= cut)
    return cut if taken else whole


def _next_revision(state: ScheduleState) -> int:
    spans = (*state.spans, *(span for voided in state.voided for span in voided.spans))
    return max(span.revision for span in spans) + 1


def _has_slots(span: Span) -> bool:
    slots = slots_of(span.timing)
    low, high = clip(span, span.after, FOREVER)
    return slots is not None and (first := slots.next(low)) is not None and first <= high


def _refuse_start_behind(
    job: Job, schedule: Schedule, before: Timing, timing: Timing, now: Instant
) -> None:
    start = timing.start
    if start is None or start == before.start or start >= now - schedule.spec.grace:
        return
    name, first = target_of(job, schedule), to_datetime(start, schedule.state.zone).isoformat()
    raise InputError(
        f"job {name!r}: start: {schedule.spec.start} is behind the schedule's cursor: the slots up "
        "to now are already accounted for. Give a `start` that is still to come, or leave it as it "
        f"was. Past slots are run by `makegood backfill {shlex.quote(name)} "
        f"--from {first} --to now --only missing`"
    )


def _across_zones(
    before: Timing, timing: Timing, reached: Instant, cut: Instant
) -> tuple[Instant, bool]:
    """Treat a change of zone as daylight saving does.

    Returns where the new revision starts, which skips local times that have been passed already,
    and whether a fixed-time slot lies in local time that is jumped over.
    """
    slots = slots_of(timing)
    moved = replace(before, zone=timing.zone, end=timing.end) == timing
    if not moved or not isinstance(slots, Calendar) or not slots.fixed_time:
        return cut, False
    resumes = reached + utc_offset(reached, before.zone) - utc_offset(reached, timing.zone)
    low, high = clip(Span(0, timing, resumes), resumes, cut)
    return max(resumes, cut), low < high and slots.count(low, high) > 0


def _rearm_after_edit(
    schedule: Schedule, before: Timing, gap_slot: Instant | None, ctx: TimeContext
) -> None:
    state, now = schedule.state, ctx.now
    timing = state.spans[-1].timing
    same_kind = timing.kind == before.kind
    if timing.kind == "at":
        changed = not same_kind or timing.anchor != before.anchor
        fresh = changed or state.armed is not None or state.last_slot is None
        # Among slots that still wait out their `delay`, it would come to lie inside their range.
        buried = next_listed(state, max(state.cursor, timing.anchor - 1)) is not None
        arming.arm(
            schedule, (state.spans[-1].after + 1 if buried else timing.anchor) if fresh else None
        )
    elif timing.kind == "after":
        slot: Instant | None = None
        if not any(entry.own for entry in schedule.open):
            slot = arming.period_after(schedule, (same_kind and state.final_at) or now)
            if same_kind and state.final_at is None and timing.start is not None:
                slot = arming.unused(schedule, timing.start)
            slot = slot if slot > now else arming.period_after(schedule, now)
        arming.arm(schedule, slot)
    elif timing.kind == "boot":
        if not same_kind:
            _pass_this_boot(schedule, ctx)
        arming.arm(schedule, state.armed if same_kind else None)
    else:
        arming.arm(schedule, None if gap_slot == state.last_slot else gap_slot)
