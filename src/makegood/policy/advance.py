"""One look at a schedule: everything that the passing of time has made true of it."""

from msgspec.structs import replace

from makegood.model.clock import TimeContext
from makegood.model.job import Job, Pause, Schedule
from makegood.policy import accounting, arming, attempts, control, definitions


def to_now(job: Job, schedule: Schedule, ctx: TimeContext, *, keep_zone: bool = False) -> None:
    """Account for the schedule's slots up to now."""
    state = schedule.state
    if state.trouble is not None and ctx.attended:
        state.trouble.unserved = ""
    if state.paused is not None:
        _end_pause_if_over(job, schedule, state.paused, ctx)
    if schedule.open or (state.next_slot is not None and state.next_slot <= ctx.now):
        accounting.account(schedule, ctx)
    if schedule.closed:
        conclude(job, schedule, ctx)
    if not keep_zone:
        definitions.follow_zone(job, schedule, ctx)
    if schedule.spec.kind == "boot" and ctx.attended:
        arming.note_boot(schedule, ctx)
    if state.armed is not None and state.armed + state.offset <= ctx.now:
        accounting.account(schedule, ctx)
        conclude(job, schedule, ctx)
    if state.voided:
        state.voided = tuple(voided for voided in state.voided if voided.until > state.cursor)
    if state.void_extras and state.void_extras[1] < ctx.now:
        state.void_extras = None


def _end_pause_if_over(job: Job, schedule: Schedule, pause: Pause, ctx: TimeContext) -> None:
    """The slots up to its end are entered as paused, however much later this is noticed."""
    if pause.until is not None and pause.until <= ctx.horizon:
        accounting.account(schedule, replace(ctx, until=pause.until - 1))
        conclude(job, schedule, ctx)
        control.resume(schedule)


def conclude(job: Job, schedule: Schedule, ctx: TimeContext) -> None:
    """Draw the consequences of the entries that have just become final."""
    if schedule.counted < len(schedule.closed):
        attempts.count_failures(job, schedule, ctx)
        if schedule.state.paused is not None:
            accounting.apply_missed(schedule, ctx)
        arming.rearm(schedule, ctx)
