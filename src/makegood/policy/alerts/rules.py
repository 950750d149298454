"""When a schedule raises an alert.

`review` sees each schedule as it is about to be saved, before its entries are joined. What must be
looked at again at a certain time brings the schedule's `wake_at` forward.

A schedule that needs a person raises one alert, about the worst thing that holds, and then one a
day until it is well. Only something worse, of which nobody has heard, does not wait for that day.
"""

import re
from collections import Counter
from collections.abc import Callable, Sequence

from msgspec import Struct
from msgspec.structs import replace

from makegood.model.alert import AlertState, Kind, LastAlert, Trend
from makegood.model.clock import Clock, TimeContext
from makegood.model.job import Job, Schedule
from makegood.model.ledger import SENT_NOTE, Entry, Outage
from makegood.model.waiting import reason_in_short, wait_in_short
from makegood.policy import expectations
from makegood.policy.attempts import MAX_INTERRUPTIONS, failure_in_words
from makegood.policy.clock.rules import doubt_in_words
from makegood.policy.slots import FOREVER
from makegood.policy.states import is_blocked_for_good, listed_open_slots
from makegood.text import counted, quoted
from makegood.timing.durations import format_duration
from makegood.timing.instants import DAY, HOUR, MINUTE, SECOND, Duration, Instant, format_local

REMIND_AFTER = DAY
REPEAT_AFTER = HOUR
"""The least time between two alerts of a kind: for misses, and for trouble that comes and goes."""
RISES = 3
"""How often a backlog must have grown, for an hour or `stuck_after`, before it "keeps growing"."""
DEFINED_WITHIN = 10 * MINUTE
"""An application may define a job a while after one that needs it."""

Outages = Callable[[Instant, Instant], Sequence[Outage]]
"""Finds the outages that touch a span. It is called only for a run that looks stuck."""
IsWanted = Callable[[str], bool]
"""Whether any schedule waits for a lock. It is called only for a slow run that holds it."""

_BY_REQUEST = frozenset({"paused", "removed", "held"})
_AFTER_REMOVAL = frozenset({"stuck", "open_slots"})


class Raised(Struct, gc=False):
    """An alert about one schedule, before it is grouped and addressed."""

    kind: Kind
    text: str
    count: int = 1
    desktop: bool = True
    """Whether it is worth a desktop notice."""
    slots: tuple[Instant, ...] = ()
    """The first and the last slot, if it is about slots that a backfill can run."""


def review(
    job: Job, schedule: Schedule, ctx: TimeContext, outages: Outages, is_wanted: IsWanted
) -> Sequence[Raised]:
    state = schedule.state
    stuck = None
    if schedule.open:
        stuck = _stuck(job, schedule, ctx, outages, is_wanted)
    else:
        state.waiting_since = None
    overdue = None if schedule.spec.expect_success is None else _overdue(schedule, ctx)
    is_listed = state.open_slots or state.blocked_slots or state.unknown_need
    if not (state.trouble or stuck or overdue or state.paused or state.growing or is_listed):
        for entry in schedule.closed:
            if entry.outcome == "failed" or entry.outcome == "interrupted":
                break
        else:
            # A fast path for the two commonest cases: all is well, or slots were missed.
            if not schedule.closed or (missed := _missed(schedule)) is None:
                return ()
            state.trouble = AlertState(last_alerts={"missed": LastAlert(ctx.now)})
            return (missed,)
    trouble = state.trouble or AlertState()
    raised = _review(job, schedule, trouble, stuck, overdue, ctx)
    state.trouble = None if trouble == AlertState() else trouble
    return raised


def _review(
    job: Job,
    schedule: Schedule,
    trouble: AlertState,
    stuck: str | None,
    overdue: str | None,
    ctx: TimeContext,
) -> list[Raised]:
    closed = [entry for entry in schedule.closed if not entry.void]
    failures, trouble.stuck = trouble.failures, stuck is not None
    failed = _failing(job, schedule, trouble, closed)
    found = (
        _paused(schedule, trouble),
        _unserved(schedule, trouble, ctx.now),
        Raised("stuck", stuck) if stuck else None,
        _still_failing(job, schedule, trouble),
        _growing(job, schedule, trouble, ctx),
        Raised("overdue", overdue) if overdue else None,
        _open_slots(job, schedule),
        _unknown_need(schedule, trouble, ctx) or _blocked(schedule),
    )
    removed = schedule.state.removed_at is not None
    holding = [each for each in found if each and (not removed or each.kind in _AFTER_REMOVAL)]
    trouble.holding = tuple(alert.kind for alert in holding)
    news = [_news(trouble, holding, failed, ctx.now), _missed(schedule)]
    raised = [alert for alert in news if alert and _is_due(trouble, alert, ctx.now)]
    trouble.awaits_recovery |= any(alert.kind != "missed" for alert in raised)
    # Blocked slots are undone work, also while they raise no alert of their own.
    if not (holding or trouble.failures or removed or schedule.state.blocked_slots):
        raised += _recovery(schedule, trouble, closed, failures)
    # Trouble that is not listed now is not over until there has been a recovery.
    raised += _repeats(schedule, trouble, any(found) or bool(trouble.known), ctx.now)
    if holding and _is_reminder_due(schedule, trouble, ctx):
        raised.append(_summary(holding))
        trouble.last_alerts.setdefault(holding[0].kind, LastAlert(ctx.now))
    if (holding or trouble.known) and any(alert.kind != "missed" for alert in raised):
        trouble.awaits_recovery = True
    return raised


def _summary(holding: Sequence[Raised]) -> Raised:
    """The worst, with the work that is left undone."""
    worst, *others = holding
    undone = [alert.text for alert in others if alert.kind in ("overdue", "open_slots")]
    return replace(worst, text="; ".join([worst.text, *undone]))


def _news(
    trouble: AlertState, holding: list[Raised], failed: Raised | None, now: Instant
) -> Raised | None:
    """The alert that is not to wait for the next reminder. `failed` may be over already."""
    known = trouble.known
    if failed is not None and "failing" not in trouble.holding:
        holding = [*holding, failed]
    trouble.known = tuple(dict.fromkeys([*known, *(alert.kind for alert in holding)]))
    if not holding or holding[0].kind in known:
        return None
    if holding[0].kind == "failing" and "paused" in known:
        return None  # The pause told of these failures, and `resume` does not clear them.
    trouble.alerted_at = now
    return _summary(holding)


def _is_reminder_due(schedule: Schedule, trouble: AlertState, ctx: TimeContext) -> bool:
    """Record a reminder if it is time for one, and have the schedule woken for the next."""
    trouble.alerted_at = min(trouble.alerted_at or ctx.now, ctx.now)
    due = trouble.alerted_at + REMIND_AFTER <= ctx.now
    if due and not _can_judge(schedule, ctx, 0):
        return False
    if due:
        trouble.alerted_at = ctx.now
    _wake_by(schedule, trouble.alerted_at + REMIND_AFTER)
    return due


def _can_judge(schedule: Schedule, ctx: TimeContext, grace: Duration) -> bool:
    """Only an engine judges, and a machine that has just woken gets a chance to do what it owes.

    If not, the schedule is woken for another look.
    """
    judge_at = ctx.settled_at + grace
    if ctx.now < judge_at or not ctx.attended or ctx.meta.clock.implausible:
        # Not at once: a `run` that waits and a daemon would wake each other without end.
        _wake_by(schedule, judge_at if ctx.attended else ctx.now + SECOND)
        return False
    return True


def _wake_by(schedule: Schedule, at: Instant) -> None:
    if schedule.wake_at is None or at < schedule.wake_at:
        schedule.wake_at = at


def _slot(schedule: Schedule, slot: Instant) -> str:
    return format_local(slot, schedule.state.zone)


def is_failure(schedule: Schedule, entry: Entry) -> bool:
    """Whether the run failed. An interrupted one that gave way to a newer slot did not."""
    return entry.outcome == "failed" or (
        entry.outcome == "interrupted"
        and (not schedule.spec.rerun_interrupted or entry.detail.interruptions >= MAX_INTERRUPTIONS)
    )


def _failing(
    job: Job, schedule: Schedule, trouble: AlertState, closed: list[Entry]
) -> Raised | None:
    raised = None
    if trouble.failures and any(map(_has_succeeded_by_hand, job.schedules)):
        clear_failures(trouble)
    for entry in closed:
        if entry.outcome == "succeeded":
            # A backfill of an earlier slot says nothing of the runs that have failed since.
            if entry.trigger != "backfill" or entry.slot >= (trouble.failed_slot or entry.slot):
                clear_failures(trouble)
        elif is_failure(schedule, entry):
            trouble.failures += 1
            if entry.trigger != "manual":
                trouble.failed_slot = max(entry.slot, trouble.failed_slot or entry.slot)
            if trouble.failures >= job.spec.notify_after:
                how = f"failed ({failure_in_words(entry)})"
                how = how if entry.outcome == "failed" else "was interrupted"
                row = f", {trouble.failures:,} in a row" if trouble.failures > 1 else ""
                text = f"the run for {_slot(schedule, entry.slot)} {how}{row}"
                trouble.failure, trouble.by_hand = text, entry.trigger == "manual"
                raised = Raised("failing", text, desktop=not trouble.by_hand)
    return raised


def _has_succeeded_by_hand(schedule: Schedule) -> bool:
    """A manual run is the job's, though it stands in the ledger of only one schedule."""
    runs = (entry for entry in schedule.closed if entry.trigger == "manual" and not entry.void)
    return any(run.outcome == "succeeded" for run in runs)


def _still_failing(job: Job, schedule: Schedule, trouble: AlertState) -> Raised | None:
    if trouble.failures < job.spec.notify_after or schedule.halted:
        return None
    text = trouble.failure or f"{counted(trouble.failures, 'run')} in a row failed"
    return Raised("failing", text, desktop=not trouble.by_hand)


def clear_failures(trouble: AlertState | None) -> None:
    """After a success, or when a person has dealt with them."""
    if trouble is not None:
        trouble.failures, trouble.failure, trouble.by_hand = 0, "", False
        trouble.failed_slot = None


def _unserved(schedule: Schedule, trouble: AlertState, now: Instant) -> Raised | None:
    """With no engine for the schedule, a pause that has run out is still stored."""
    is_halted = schedule.halted and now < (schedule.resumes_at or FOREVER)
    return Raised("unserved", trouble.unserved) if trouble.unserved and not is_halted else None


def _paused(schedule: Schedule, trouble: AlertState) -> Raised | None:
    pause = schedule.state.paused
    if pause is None or pause.failed_slot is None:
        trouble.paused_at = None
        return None
    if trouble.paused_at != pause.at:  # Whoever resumed it must hear that it is paused again.
        trouble.known = tuple(kind for kind in trouble.known if kind != "paused")
    trouble.paused_at = pause.at
    runs = counted(schedule.state.failures, "failed run")
    return Raised("paused", f"paused after {runs} ({pause.error})")


def open_slots_in_words(count: int) -> str:
    return f"{counted(count, 'slot')} {'is' if count == 1 else 'are'} open"


def _open_slots(job: Job, schedule: Schedule) -> Raised | None:
    count = listed_open_slots(job, schedule)
    return Raised("open_slots", open_slots_in_words(count)) if count else None


def blocked_in_words(schedule: Schedule) -> str | None:
    """None unless it has blocked slots that need a person."""
    count, blocker = schedule.state.blocked_slots, schedule.state.blocker
    if blocker is None or not is_blocked_for_good(schedule):
        return None
    slots = f"{counted(count, 'slot')} {'is' if count == 1 else 'are'} blocked by {blocker.name}"
    return f"{slots}, whose slot of {_slot(schedule, blocker.slot)} {blocker.fault}"


def _blocked(schedule: Schedule) -> Raised | None:
    """The alert about the cause is enough, if all who would get this one have had that."""
    text, blocker = blocked_in_words(schedule), schedule.state.blocker
    return Raised("blocked", text) if text and blocker and not blocker.told else None


def unknown_need_in_words(need: str) -> str:
    return f"it needs {quoted(need)}, which is not defined or has no slots"


def _unknown_need(schedule: Schedule, trouble: AlertState, ctx: TimeContext) -> Raised | None:
    """With no timing of its own it has no slot that could get stuck, so nothing else would tell."""
    if (need := schedule.state.unknown_need) is None:
        trouble.lacks_since = None
        return None
    trouble.lacks_since = min(trouble.lacks_since or ctx.now, ctx.now)
    if ctx.now < (due_at := trouble.lacks_since + DEFINED_WITHIN):
        _wake_by(schedule, due_at)
        return None
    return Raised("blocked", unknown_need_in_words(need))


def _overdue(schedule: Schedule, ctx: TimeContext) -> str | None:
    """In words, if it has had no success for `expect_success`."""
    due_at, limit = expectations.success_due_at(schedule), schedule.spec.expect_success
    if due_at is None or limit is None:
        return None
    if ctx.now < due_at:
        _wake_by(schedule, due_at)
        return None
    trouble = schedule.state.trouble
    if trouble is None or "overdue" not in trouble.holding:
        if not _can_judge(schedule, ctx, min(limit, MINUTE) if schedule.open else 0):
            return None
        # After an outage the catch-up goes first, but it does not get longer than any other run.
        if ctx.now < ctx.watching_since + limit and expectations.is_under_way(schedule):
            _wake_by(schedule, ctx.watching_since + limit)
            return None
    return expectations.overdue_in_words(schedule, ctx.now)


def _missed(schedule: Schedule) -> Raised | None:
    missed = [entry for entry in schedule.closed if entry.outcome == "missed" and not entry.void]
    if not missed:
        return None
    count = sum(entry.count for entry in missed)
    causes = {reason_in_short(entry.reason) or "busy": entry.slot for entry in missed}
    span = (min(entry.first_slot for entry in missed), max(entry.slot for entry in missed))
    latest = _slot(schedule, max(causes.values()))
    slots = f"{count:,} slots up to {latest}" if count > 1 else f"the slot at {latest}"
    text = f"missed {slots} ({', '.join(causes)})"
    return Raised("missed", text, count, _minds_misses(schedule), slots=span)


def _minds_misses(schedule: Schedule) -> bool:
    """Whoever chose `skip` expects misses, and a laptop has them every night."""
    return schedule.spec.missed != "skip"


def _stuck(
    job: Job, schedule: Schedule, ctx: TimeContext, outages: Outages, is_wanted: IsWanted
) -> str | None:
    """In words, what has lasted `stuck_after`, or is slow and holds back slots."""
    now, limit, state = ctx.now, job.spec.stuck_after, schedule.state
    entry, since = _oldest(schedule, now)
    if state.removed_at is not None:
        return _owed_since_removal(job, schedule, state.removed_at, now)
    if entry is None:
        return None
    known = state.trouble is not None and state.trouble.stuck
    usual = state.usual if entry.outcome == "running" else None
    holds = usual is not None and (known or expectations.holds_back_slots(job, schedule, entry))
    if usual is not None and (holds or entry.lock is not None):
        limit = min(limit, expectations.slow_after(usual))
    if entry.outcome == "running" and since + limit <= now:
        if entry.owner in ctx.dead:
            return None
        since += _time_in_outages(outages(since, now), entry, since, now)
    if now < since + limit:
        _wake_by(schedule, since + limit)
        return None
    if not holds and now < since + job.spec.stuck_after and not is_wanted(entry.lock or ""):
        _wake_by(schedule, now + MINUTE)  # A job that comes to wait for the lock does not wake it.
        return None
    if not (known or _can_judge(schedule, ctx, min(limit, MINUTE))):
        return None
    return _stuck_in_words(schedule, entry, now - since)


def _owed_since_removal(
    job: Job, schedule: Schedule, removed_at: Instant, now: Instant
) -> str | None:
    """A job may have left its file by mistake, and then nothing else would tell."""
    owed = [entry for entry in schedule.open if entry.outcome == "pending"]
    if not owed or schedule.spec.missed != "all":  # Else the next engine to look skips them.
        return None
    due_at = max(removed_at, min(entry.first_slot for entry in owed)) + job.spec.stuck_after
    if now < due_at:
        _wake_by(schedule, due_at)
        return None
    return "it was removed, and still owes runs"


def _stuck_in_words(schedule: Schedule, entry: Entry, duration: Duration) -> str:
    lasted, detail, usual = format_duration(duration), entry.detail, schedule.state.usual
    if entry.outcome != "running":
        return f"has waited {lasted} for {wait_in_short(detail.waiting, detail.waiting_for)}"
    usually = "" if usual is None else f"; it usually takes {format_duration(usual)}"
    return f"the run for {_slot(schedule, entry.slot)} has been going for {lasted}{usually}"


def _oldest(schedule: Schedule, now: Instant) -> tuple[Entry | None, Instant]:
    """The run that has been going longest, else the one that waits, and since when."""
    state = schedule.state
    oldest, since = None, now
    for entry in schedule.open:
        if entry.outcome == "running":
            began = entry.detail.began or entry.started or now
            if oldest is None or began < since:
                oldest, since = entry, began
    if oldest is not None or schedule.halted is not None:
        state.waiting_since = None
        return oldest, since
    oldest = min(schedule.open, key=lambda entry: (entry.detail.waiting is None, entry.first_slot))
    if oldest.detail.waiting in _BY_REQUEST:
        state.waiting_since = None
        return None, now
    # A backlog that is being worked off is old, but not stuck.
    if all(entry.outcome in ("merged", "missed") for entry in schedule.closed):
        since = min(state.waiting_since or now, now)
    state.waiting_since = since
    return oldest, min(since, oldest.started or since)


def _time_in_outages(
    outages: Sequence[Outage], entry: Entry, since: Instant, now: Instant
) -> Duration:
    """How long a run has stood still since its start, because its machine did."""
    return sum(
        min(outage.ended_at, now) - max(outage.started_at, since)
        for outage in outages
        if outage.cause not in ("store", "busy") and outage.node in (None, entry.node)
    )


def _growing(job: Job, schedule: Schedule, trouble: AlertState, ctx: TimeContext) -> Raised | None:
    state, trend, now = schedule.state, trouble.trend, ctx.now
    own = [entry for entry in schedule.open if entry.own]
    expected = schedule.halted or any(e.detail.waiting in ("window", "held", "needs") for e in own)
    if expected or not own or not state.backlog:
        trouble.trend = None
        return None
    if trend is None:
        trouble.trend = Trend(now, state.backlog) if state.growing else None
        return None
    change, trend.owed = state.backlog - trend.owed, state.backlog
    trend.rises = min(trend.rises + (change > 0) - (change < 0), 2 * RISES)
    trend.since = min(trend.since, now)
    if trend.rises < 0:
        trouble.trend = None
        return None
    lasted = now - trend.since
    if change > 0 and trend.rises >= RISES and lasted >= min(HOUR, job.spec.stuck_after):
        trend.raised = True
    if not trend.raised:
        return None
    text = f"owes {state.backlog:,} runs, and has been falling behind for {format_duration(lasted)}"
    return Raised("growing", text)


def _is_due(trouble: AlertState, alert: Raised, now: Instant) -> bool:
    """Record an alert. False if it is a repeat that has to wait."""
    last = trouble.last_alerts.get(alert.kind)
    if last is not None and (last.held or now < last.at + REPEAT_AFTER):
        last.held, last.text = last.held + alert.count, alert.text
        return False
    trouble.last_alerts[alert.kind] = LastAlert(now)
    return True


def _repeats(
    schedule: Schedule, trouble: AlertState, unhealthy: bool, now: Instant
) -> list[Raised]:
    """The repeats that have waited their hour, each kind as one alert."""
    raised = []
    for kind, last in list(trouble.last_alerts.items()):
        last.at = min(last.at, now)
        if now < last.at + REPEAT_AFTER:
            if last.held:
                _wake_by(schedule, last.at + REPEAT_AFTER)
        elif not last.held:
            del trouble.last_alerts[kind]
        else:
            trouble.last_alerts[kind] = LastAlert(now)
            if unhealthy and kind != "missed":
                trouble.alerted_at = now
                trouble.known = tuple(dict.fromkeys([*trouble.known, kind]))
            more = f"; {last.held:,} since the last alert" if last.held > 1 else ""
            over = "" if unhealthy or kind == "missed" else "; that is over for now"
            desktop = kind != "missed" or _minds_misses(schedule)
            raised.append(Raised(kind, last.text + more + over, last.held, desktop))
    return raised


def _recovery(
    schedule: Schedule, trouble: AlertState, closed: list[Entry], failures: int
) -> list[Raised]:
    """For a schedule of which nothing holds. The end of a pause or a wait is not yet a recovery."""
    known, raised = trouble.known, []
    if trouble.awaits_recovery:
        if success := next((entry for entry in closed if entry.outcome == "succeeded"), None):
            after = f", after {counted(failures, 'failed run')}" if failures else ""
            how = f"was sent{after}; {SENT_NOTE}" if success.sent else f"succeeded{after}"
            text = f"the run for {_slot(schedule, success.slot)} {how}"
            raised.append(Raised("recovered", text, desktop=success.trigger != "manual"))
        elif {"open_slots", "blocked", "overdue"} & {*known} or (
            "failing" in known and "paused" not in known
        ):
            raised.append(Raised("recovered", "it no longer needs a person"))
        else:
            return []
        for kind, last in trouble.last_alerts.items():
            if kind != "missed":
                last.held, last.text = 0, ""
    trouble.awaits_recovery, trouble.known, trouble.alerted_at = False, (), None
    return raised


def of_clock(before: Clock, clock: Clock, wall: Instant) -> Raised | None:
    """The alert for a change in whether the clock is believed."""
    reads = f"the clock reads {format_local(wall, 'UTC')}"
    if clock.implausible and not before.implausible:
        return Raised("clock", f"{reads}, {doubt_in_words(clock, wall)}, so nothing runs")
    if clock.held_from is not None and before.held_from is None:
        outage = format_duration(wall - clock.held_from)
        return Raised("clock", f"{reads}, after an outage of {outage}, so backlogs are held")
    doubted = before.implausible or before.held_from is not None
    if doubted and not clock.implausible and clock.held_from is None:
        return Raised("recovered", f"{reads}, which is believed")
    return None


def of_file(before: Sequence[str], problems: Sequence[str]) -> Raised | None:
    """The alert for a jobs file that has a new problem, or has lost its last."""
    if not problems:
        return Raised("recovered", "it is valid again") if before else None
    # The line numbers and times in a problem move while the problem stays.
    known = Counter(re.sub(r"[\d.]+", "", problem) for problem in before)
    for problem in sorted(problems, key=lambda problem: problem not in before):
        known[gist := re.sub(r"[\d.]+", "", problem)] -= 1
        if known[gist] < 0:
            return Raised("invalid", problem)
    return None
