"""What `needs` does to a schedule's pending entries: they may start, wait, or are skipped.

Invariant: after a look, the first entry that has to wait has asked to be woken.
"""

from msgspec.structs import replace

from makegood.model.clock import TimeContext
from makegood.model.job import AT_ONCE, Job, Schedule
from makegood.model.ledger import PASSED_OVER, Entry
from makegood.model.needs import Blocker, Cleared
from makegood.model.waiting import reason_in_short
from makegood.policy import accounting, ranges, readiness, states
from makegood.policy.attempts import failure_in_words
from makegood.policy.needs.graph import job_of
from makegood.policy.needs.upstream import Ledger, Upstream
from makegood.policy.needs.verdict import Verdict, judge, since_for
from makegood.timing.instants import MILLISECOND, Instant, earliest

MAX_VERDICTS = 200
"""For one schedule in one step."""
CONTENDED_RETRY = 20 * MILLISECOND


def review(job: Job, schedule: Schedule, ledger: Ledger, ctx: TimeContext) -> Instant | None:
    """Fill `schedule.cleared`. Returns when to look again, if nothing else would wake it."""
    own = None if schedule.halted else _review_own(job, schedule, ledger, ctx)
    return earliest(own, review_backfill(job, schedule, ledger, ctx))


def _review_own(job: Job, schedule: Schedule, ledger: Ledger, ctx: TimeContext) -> Instant | None:
    """Under `all` the oldest slot goes first. Otherwise the newest that is ready does."""
    in_order, reached = schedule.spec.missed == "all", AT_ONCE
    for _ in range(MAX_VERDICTS):
        owed = accounting.owed_entries(schedule)
        later = [entry for entry in owed if entry.first_slot > reached]
        if not later:
            return None
        entry = later[0]
        since = since_for(schedule, entry, ledger)
        verdict = judge(schedule, entry, since, ledger, ahead=not in_order)
        if verdict.answer == "wait":
            if not readiness.expire(schedule, entry, ctx):
                return _wait(schedule, later, verdict, ledger, ctx)
            continue
        schedule.state.unknown_need = None  # It may have been one whose rows were damaged.
        if verdict.answer != "go":
            _skip(job, schedule, entry, verdict, ctx)
        elif in_order:
            schedule.cleared = (Cleared(entry.first_slot, True, since),)
            return None
        else:
            entry = ranges.take(schedule, entry, verdict.through)
            earlier = [each for each in owed if each.slot <= reached]
            earlier += [ranges.take(schedule, entry, entry.slot - 1)] if entry.count > 1 else []
            accounting.supersede(schedule, earlier, entry, ctx)
            schedule.cleared, reached = (Cleared(entry.slot, True, since),), entry.slot
    return AT_ONCE


def review_backfill(
    job: Job, schedule: Schedule, ledger: Ledger, ctx: TimeContext
) -> Instant | None:
    for _ in range(MAX_VERDICTS):
        entry = readiness.next_backfill(schedule.open)
        if entry is None or entry.outcome != "pending":
            return None
        since = since_for(schedule, entry, ledger)
        verdict = judge(schedule, entry, since, ledger)
        if verdict.answer == "wait":
            return _wait(schedule, [entry], verdict, ledger, ctx)
        if verdict.answer == "go":
            schedule.cleared += (Cleared(entry.first_slot, False, since),)
            return None
        _skip(job, schedule, entry, verdict, ctx)
    if (entry := readiness.next_backfill(schedule.open)) is not None:
        readiness.wait(entry, "needs", ctx.now + MILLISECOND)
    return AT_ONCE


def _wait(
    schedule: Schedule, entries: list[Entry], verdict: Verdict, ledger: Ledger, ctx: TimeContext
) -> Instant | None:
    first, max_age = entries[0], schedule.spec.max_age
    retry_at = retry_for(verdict, ledger, ctx)
    if verdict.window is None and retry_at is None:
        schedule.state.unknown_need = verdict.need
    for entry in entries:
        readiness.wait(entry, "needs", retry_at, verdict.need)
    if max_age is not None and first.own and retry_at is None:
        first.detail.waiting_until = first.first_slot + schedule.state.offset + max_age + 1
    schedule.waits += verdict.wait(schedule, first.first_slot)
    return retry_at


def retry_for(verdict: Verdict, ledger: Ledger, ctx: TimeContext) -> Instant | None:
    """When to ask again, if another transaction had the job that is waited for."""
    return ctx.now + CONTENDED_RETRY if job_of(verdict.need) in ledger.busy else None


def _skip(job: Job, schedule: Schedule, entry: Entry, verdict: Verdict, ctx: TimeContext) -> None:
    entry, cause = ranges.take(schedule, entry, verdict.through), verdict.cause
    reason = "needs"
    if verdict.answer == "blocked":
        note_blocked(job, schedule, verdict, entry.slot)
    elif not entry.attempts:
        entry.follow_up = "not_needed"
        if cause is not None and cause.outcome == "skipped" and cause.reason in PASSED_OVER:
            reason = cause.reason
    if verdict.window is not None and not entry.attempts:
        entry.detail.summary = verdict.window.upstream.name
    ranges.give_up(schedule, entry, "skipped", reason, ctx)


def note_blocked(job: Job, schedule: Schedule, verdict: Verdict, last: Instant) -> None:
    """Ask to be woken when the cause is mended, and remember it for alerts."""
    schedule.waits += verdict.wait(schedule, last)
    if verdict.window is not None and verdict.cause is not None:
        state = schedule.state
        old = state.blocker if state.blocked_slots else None
        new = _blocker(job, verdict.window.upstream, verdict.upstream_slot, verdict.cause)
        # A cause that passes by itself must not hide an earlier one that needs a person.
        if old is not None and old.lasting and not new.lasting:
            new = replace(old, told=old.told and new.told)
        state.blocker = new


def _blocker(job: Job, upstream: Upstream, slot: Instant, cause: Entry) -> Blocker:
    state, shares_receivers = (
        upstream.schedule.state,
        {*job.spec.notify} <= {*upstream.job.spec.notify},
    )
    if cause.follow_up == "blocked" and state.blocker is not None:
        needs_a_person = states.is_blocked_for_good(upstream.schedule)
        return replace(state.blocker, told=shares_receivers and needs_a_person)
    lasting = bool(cause.required or cause.sent or upstream.schedule.halted)
    is_alerting = state.trouble is not None and bool(state.trouble.holding)
    return Blocker(
        upstream.name, slot, fault_in_words(cause), lasting, shares_receivers and is_alerting
    )


def fault_in_words(cause: Entry) -> str:
    """It follows the slot."""
    if cause.sent:
        return "was only sent, as a task whose result is not kept"
    if cause.outcome == "failed":
        return f"failed ({failure_in_words(cause)})"
    return f"was {cause.outcome}" + (f" ({reason_in_short(cause.reason)})" if cause.reason else "")
