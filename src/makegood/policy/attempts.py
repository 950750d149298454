"""The start and the end of an attempt, and what follows for its run and its schedule."""

from collections.abc import Iterable
from hashlib import blake2b

from msgspec.structs import replace

from makegood.model.attempt import Launch, Result
from makegood.model.clock import TimeContext
from makegood.model.job import Job, Lingering, Pause, Schedule
from makegood.model.ledger import OWN, Attempt, Entry, Outcome
from makegood.policy import arming, ranges, retention, states
from makegood.policy.accounting import is_one_shot, owed_entries, wait_reason
from makegood.policy.expectations import usual_after
from makegood.policy.readiness import wait
from makegood.policy.slots import FOREVER, is_history, last_listed, previous_of, slots_for
from makegood.timing.instants import SECOND, Duration, Instant

OVERRUN_REST = 2 * SECOND
BROKER_DELAY = 3 * SECOND
RESOURCES_DELAY = 2 * SECOND
MAX_INTERRUPTIONS = 3
MAX_DEFERRALS = 100
ATTEMPTS_KEPT = 20
_OUTCOME_IF_VOID: dict[str, Outcome] = {"failed": "failed", "interrupted": "interrupted"}


def run_key(store_id: str, entry: Entry) -> str:
    """The same for every attempt of a run. A slot that comes due again after a correction of the
    clock has a new entry, and so is a new run."""
    text = f"{store_id}:{entry.id}:{entry.slot}"
    return blake2b(text.encode(), digest_size=16).hexdigest()


def _has_own_window(schedule: Schedule) -> bool:
    """Whether a run's window never takes in that of a failed slot, whose needs may not be met."""
    return bool(schedule.spec.needs) and schedule.spec.missed == "all"


def _may_leave_gap(schedule: Schedule, entry: Entry) -> bool:
    if entry.repair:
        return schedule.spec.missed == "all"
    return _has_own_window(schedule) and entry.trigger != "manual"


def since_of(schedule: Schedule, entry: Entry, previous: Instant | None) -> Instant | None:
    if schedule.cleared and _has_own_window(schedule) and (cleared := schedule.cleared_for(entry)):
        return cleared.since
    if entry.trigger == "backfill":
        return previous
    state = schedule.state
    if state.succeeded is not None and state.succeeded < entry.slot:
        return state.succeeded
    if state.origin is not None and state.origin < entry.slot:
        return state.origin
    # The first slot of `after` or `boot` has no previous one, and failed runs cover nothing.
    return None if state.origin is None and entry.trigger in OWN else previous


def since_of_first_repair(schedule: Schedule, slot: Instant, own: Instant | None) -> Instant | None:
    """The `since` of a repair with no success before it. `own` would give just its slot's window.

    Unless `missed = "all"`, its success counts for the earlier slots, so it must read theirs too.
    """
    state = schedule.state
    if is_history(state, slot) or _has_own_window(schedule):
        return own
    if schedule.spec.missed != "all":
        return state.origin
    # Just after an edit, the old timing's last slot may be earlier than `previous`.
    return own and min(own, max(last_listed(state, -FOREVER, slot - 1), default=own))


def since_among(schedule: Schedule, entry: Entry, near: Iterable[Entry]) -> Instant | None:
    """The `since` of a repair, or of a run that a repair or a later run may have overtaken.

    `near` includes the nearest scheduled run or repair that succeeded on each side of its slot.
    The windows of those runs tile time, so a repair gets only what none of them was given. Nor does
    a scheduled run get what a repair of a later slot has read meanwhile.
    """
    windows = [(run.since or -FOREVER, run.slot, run.repair) for run in near if _tiles(run)]
    recurs = entry.own and not is_one_shot(schedule, entry)
    for since, end, by_repair in windows:
        if since < entry.slot <= end and (entry.repair or (by_repair and recurs)):
            return entry.slot
    latest = max((end for since, end, _ in windows if since < end < entry.slot), default=None)
    if latest is None and entry.repair:
        return since_of_first_repair(schedule, entry.slot, entry.since)
    if latest is None:
        return entry.since
    if _has_own_window(schedule):  # A repair under a later timing may have read some of it.
        return entry.since and max(entry.since, latest)
    if entry.repair and schedule.spec.missed == "all":  # Each owed slot will read its own window.
        owed = (e.slot for e in schedule.open if e.own and e.required and e.slot < entry.slot)
        latest = max([latest, *owed])
    # The time before the schedule's first slot is not owed, so its own slots leave that out.
    state = schedule.state
    is_backfilled = any(by_repair for _, end, by_repair in windows if end == latest)
    crosses = is_backfilled and is_history(state, latest) and not is_history(state, entry.slot)
    return state.origin if crosses else latest


def _tiles(run: Entry) -> bool:
    return run.outcome == "succeeded" and not run.void and (run.own or bool(run.repair))


def launch_of(job: Job, schedule: Schedule, entry: Entry, store_id: str) -> Launch:
    """The entry's running attempt, or the one that would come next. The entry must be saved."""
    previous = previous_of(schedule, entry)
    running = entry.outcome == "running"
    return Launch(
        entry.id,
        entry.attempts if running else entry.attempts + 1,
        job.spec,
        schedule.spec.name,
        schedule.spec.user,
        schedule.state.zone,
        entry.slot,
        previous,
        entry.since if running else since_of(schedule, entry, previous),
        entry.trigger,
        run_key(store_id, entry),
        schedule.state.saved,
        entry.owner or "",
    )


def begin(
    job: Job, schedule: Schedule, entry: Entry, owner: str, user: str, ctx: TimeContext
) -> None:
    """Record the start of an attempt at a single slot."""
    now, detail, state = ctx.now, entry.detail, schedule.state
    if entry.attempts:
        detail.began, entry.reason = now, detail.late
    else:
        entry.started = now
        if entry.trigger == "schedule" and now - entry.slot - state.offset > schedule.spec.grace:
            entry.reason = wait_reason(entry)
    usual = entry.trigger != "backfill" and (state.succeeded or entry.slot) < entry.slot
    entry.since = since_of(schedule, entry, None if usual else previous_of(schedule, entry))
    detail.may_leave_gap = _may_leave_gap(schedule, entry)
    entry.outcome, entry.owner, entry.node = "running", owner, ctx.node
    entry.attempts += 1
    entry.finished = entry.exit_code = detail.summary = detail.usage = None
    entry.lock = job.spec.lock
    detail.user = schedule.spec.user or user
    ranges.stop_waiting(entry)
    if job.spec.merge_schedules and entry.trigger in OWN:
        _stand_in_for_others(job, schedule, ctx)


def _stand_in_for_others(job: Job, schedule: Schedule, ctx: TimeContext) -> None:
    for other in job.schedules:
        if other is schedule or other.spec.missed == "all" or other.halted:
            continue
        for entry in owed_entries(other):
            # A run that starts before a slot's needs are met cannot do that slot's work.
            if not entry.attempts and (not other.spec.needs or other.cleared_for(entry)):
                entry.detail.summary = f"a run of the schedule {schedule.spec.name}"
                ranges.close(other, entry, "merged", entry.reason or "busy", ctx)
        if other.spec.kind == "after" and other.state.armed is not None:
            other.state.final_at = ctx.now
            arming.arm(other, arming.period_after(other, ctx.now))


def accepts(entry: Entry, result: Result, owner: str) -> bool:
    """The fence: only the owner of the latest attempt may say how it ended.

    An owner that was taken for dead may still do so while no successor has started.
    """
    if entry.owner != owner or entry.attempts != result.attempt:
        return False
    if entry.outcome == "running":
        return True
    earlier = entry.detail.earlier
    return (
        result.ending in ("succeeded", "failed")
        and bool(earlier)
        and (earlier[-1].number, earlier[-1].ending) == (result.attempt, "interrupted")
    )


def finish(
    job: Job,
    schedule: Schedule,
    entry: Entry,
    result: Result,
    ended_at: Instant,
    lasted: Duration | None,
    ctx: TimeContext,
) -> None:
    """Record how an attempt ended. `lasted` is its awake time, where that is known."""
    detail = entry.detail
    if entry.outcome != "running":
        detail.interruptions -= _counts(detail.earlier[-1].reason)
        detail.earlier, entry.reason = detail.earlier[:-1], detail.late
    cancel, detail.cancel, detail.process, entry.lock = detail.cancel, None, None, None
    if result.ending == "unstarted":
        _unstart(schedule, entry, result, cancel, ctx)
        return
    if result.lingers:
        schedule.state.lingering += (
            Lingering(entry.id, result.attempt, entry.owner or "", entry.trigger in OWN),
        )
    result = _limit_deferrals(schedule, entry, result)
    entry.finished, entry.exit_code, detail.summary = ended_at, result.exit_code, result.summary
    detail.usage = result.usage
    if result.output is not None and result.output.total:
        schedule.outputs.append((entry, result.attempt, result.output))
    if lasted is not None:
        _rest(job, schedule, entry, ended_at, lasted)
    if result.ending == "succeeded":
        _succeed(job, schedule, entry, result, ctx)
        if lasted is not None:
            schedule.state.usual = usual_after(schedule.state.usual, lasted)
    elif result.ending == "cancelled" or cancel is not None:
        ranges.close(schedule, entry, "cancelled", cancel or result.reason, ctx)
    elif entry.void:
        outcome = _OUTCOME_IF_VOID.get(result.ending, "cancelled")
        ranges.close(schedule, entry, outcome, result.reason, ctx)
    elif result.ending == "deferred":
        _defer(job, entry, result, ended_at)
    elif result.ending == "failed":
        _fail(job, schedule, entry, result, ended_at, ctx)
    else:
        _interrupt(schedule, entry, result, ctx)
    if cancel is None and (result.ending == "failed" or entry.outcome == "interrupted"):
        schedule.failed.append((entry, result))
        schedule.state.last_failure = (entry.id, result.attempt)
    if entry.outcome == "pending" and _was_moved(schedule, entry):
        ranges.close(schedule, entry, "cancelled", "replaced", ctx)


def release(job: Job, result: Result, owner: str) -> bool:
    """Free what a lingering attempt held. False if the result is not of such an attempt."""
    ended = (result.entry_id, result.attempt, owner)
    for schedule in job.schedules:
        state = schedule.state
        for each in state.lingering:
            if (each.entry_id, each.attempt, each.owner) == ended and not result.lingers:
                state.lingering = tuple(other for other in state.lingering if other is not each)
                if job.spec.transient:  # It may have been kept past `keep` only for this.
                    retention.ask_for_review(schedule)
                return True
    return False


def _was_moved(schedule: Schedule, entry: Entry) -> bool:
    """Whether it is the slot of a one-shot that has been given another since the attempt began."""
    if schedule.spec.kind != "at" or not entry.own or slots_for(schedule, entry) is not None:
        return False
    others = (other for other in schedule.open if other is not entry)
    return schedule.state.armed is not None or any(is_one_shot(schedule, e) for e in others)


def _unstart(
    schedule: Schedule, entry: Entry, result: Result, cancel: str | None, ctx: TimeContext
) -> None:
    entry.outcome, entry.owner = "pending", None
    entry.attempts -= 1
    if not entry.attempts:
        entry.started = entry.since = entry.node = entry.detail.user = None
    elif entry.detail.earlier:
        last = entry.detail.earlier[-1]
        entry.finished, entry.exit_code, entry.node = last.finished, last.exit_code, last.node
        entry.detail.began, entry.detail.summary = last.started, last.summary
        entry.detail.usage = last.usage
    if cancel is not None or entry.void:
        ranges.close(schedule, entry, "cancelled", cancel or "clock", ctx)
    elif result.reason == "broker":
        entry.detail.retry_at, entry.detail.summary = ctx.now + BROKER_DELAY, result.summary
        entry.detail.refused = True
        wait(entry, "broker", entry.detail.retry_at)
    elif result.reason == "resources":
        wait_for_resources(entry, result.summary, ctx)


def wait_for_resources(entry: Entry, lacking: str | None, ctx: TimeContext) -> None:
    """Runs that were refused together come back spread over a second, so that fewer compete."""
    entry.detail.retry_at = ctx.now + RESOURCES_DELAY + entry.id % 8 * SECOND // 8
    entry.detail.refused = True
    wait(entry, "resources", entry.detail.retry_at, lacking)


def _rest(job: Job, schedule: Schedule, entry: Entry, ended_at: Instant, lasted: Duration) -> None:
    state, rest = schedule.state, job.spec.min_gap
    if rest is None and entry.trigger in OWN and schedule.spec.overlap != "allow":
        following = state.next_slot
        if state.last_slot != entry.slot and (slots := slots_for(schedule, entry)) is not None:
            following = slots.next(entry.slot)
        if following is not None and lasted >= following - entry.slot:
            rest = OVERRUN_REST
    if rest:
        state.rest = (ended_at, ended_at + rest)
    elif state.rest is not None and state.rest[1] <= ended_at:
        state.rest = None


def _succeed(job: Job, schedule: Schedule, entry: Entry, result: Result, ctx: TimeContext) -> None:
    state, may_leave_gap = schedule.state, entry.detail.may_leave_gap
    ranges.close(schedule, entry, "succeeded", entry.reason, ctx)
    entry.sent = int(result.sent)
    if entry.void:
        return
    state.succeeded_at, state.only_sent = entry.finished, result.sent
    if result.state is not None:
        state.saved = result.state
    if may_leave_gap and entry.since is not None:
        after = max(states.covered_until(state), state.origin or -FOREVER)
        if after < entry.since:
            schedule.unread += ((after, entry.since),)
    if entry.trigger in OWN or (entry.repair and not is_history(state, entry.slot)):
        state.succeeded = max(state.succeeded or entry.slot, entry.slot)
    if entry.trigger in OWN:
        state.failures, state.backoff_until = 0, None
    elif entry.trigger == "manual":
        _merge_catch_ups(job, entry, ctx)


def _merge_catch_ups(job: Job, manual: Entry, ctx: TimeContext) -> None:
    for schedule in job.schedules:
        # A manual run ignores `needs`, so it may have started before its input was there.
        if schedule.spec.missed != "once" or schedule.spec.needs:
            continue
        for entry in owed_entries(schedule):
            if entry.trigger == "catchup" and entry.slot <= (manual.started or manual.slot):
                if not entry.attempts:
                    entry.detail.summary = "a manual run"
                ranges.give_up(schedule, entry, "merged", entry.reason, ctx)


def _keep_owed(entry: Entry, result: Result) -> None:
    detail = entry.detail
    attempt = Attempt(
        result.attempt,
        detail.began or entry.started or entry.slot,
        entry.finished,
        result.ending,
        result.reason,
        result.exit_code,
        entry.node,
        result.summary,
        result.usage,
    )
    detail.earlier = (*detail.earlier, attempt)[-ATTEMPTS_KEPT:]
    detail.late, entry.reason, entry.outcome = entry.reason, result.reason, "pending"


def _nth(delays: tuple[Duration, ...], number: int) -> Duration:
    return delays[min(number, len(delays)) - 1] if delays else 0


def _limit_deferrals(schedule: Schedule, entry: Entry, result: Result) -> Result:
    """Turn one `Retry` too many into a failure, or the work could stay undone with nobody told."""
    state, count = schedule.state, entry.detail.deferrals
    if entry.trigger in OWN:
        count, state.deferrals = max(count, state.deferrals), 0
    if result.ending != "deferred":
        return result
    if count >= MAX_DEFERRALS:
        summary = f"asked for more than {MAX_DEFERRALS} retries ({result.summary})"
        return replace(result, ending="failed", reason="error", summary=summary)
    if entry.trigger in OWN:
        state.deferrals = count + 1
    return result


def _defer(job: Job, entry: Entry, result: Result, ended_at: Instant) -> None:
    detail, after = entry.detail, result.retry_after
    detail.deferrals += 1
    _keep_owed(entry, result)
    if after is None:
        after = _nth(job.spec.retry_delay, detail.deferrals)
    detail.retry_at = ended_at + after


def _fail(
    job: Job, schedule: Schedule, entry: Entry, result: Result, ended_at: Instant, ctx: TimeContext
) -> None:
    detail = entry.detail
    if detail.failures < job.spec.retries and entry.trigger != "manual" and not result.final:
        detail.failures += 1
        _keep_owed(entry, result)
        detail.retry_at = ended_at + _nth(job.spec.retry_delay, detail.failures)
    elif entry.trigger in OWN and schedule.spec.missed == "all" and _pauses(job, schedule):
        detail.failures = 0
        _keep_owed(entry, result)
        _count_failure(job, schedule, entry, ctx)
    else:
        ranges.close(schedule, entry, "failed", result.reason, ctx)


def _pauses(job: Job, schedule: Schedule) -> bool:
    """Whether one more failed run pauses the schedule."""
    return job.spec.pause_after is not None and schedule.state.failures + 1 >= job.spec.pause_after


def count_failures(job: Job, schedule: Schedule, ctx: TimeContext) -> None:
    """Apply `backoff` and `pause_after` to the runs that have just failed."""
    fresh, schedule.counted = schedule.closed[schedule.counted :], len(schedule.closed)
    for entry in fresh:
        if entry.outcome == "failed" and entry.own:
            _count_failure(job, schedule, entry, ctx)


def _count_failure(job: Job, schedule: Schedule, entry: Entry, ctx: TimeContext) -> None:
    state = schedule.state
    if _pauses(job, schedule) and state.paused is None:
        state.paused = Pause(ctx.now, entry.slot, failure_in_words(entry))
    state.failures += 1
    if job.spec.backoff:
        ended_at = entry.finished or ctx.now
        state.backoff_until = ended_at + _nth(job.spec.backoff, state.failures)


def failure_in_words(entry: Entry) -> str:
    if entry.reason == "timeout":
        return "timeout"
    if entry.detail.summary:
        return entry.detail.summary
    return (entry.reason or "failed") if entry.exit_code is None else f"exit code {entry.exit_code}"


def _counts(reason: str | None) -> bool:
    """Whether the job may have caused the interruption. The limit is there for a job that takes
    its machine down, and a stop or a store that is out of reach says nothing about that."""
    return reason not in ("stop", "lease")


def _interrupt(schedule: Schedule, entry: Entry, result: Result, ctx: TimeContext) -> None:
    detail = entry.detail
    detail.interruptions += _counts(result.reason)
    if not schedule.spec.rerun_interrupted or detail.interruptions >= MAX_INTERRUPTIONS:
        ranges.close(schedule, entry, "interrupted", result.reason, ctx)
        return
    _keep_owed(entry, result)
    detail.late = detail.late or "down"
    if entry.trigger in OWN:
        entry.trigger = "catchup"
