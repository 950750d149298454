"""The middle of a step: apply reports to the loaded jobs, and choose what to start."""

import logging
from collections.abc import Container, Sequence

from msgspec.structs import replace

from makegood.engine import pipelines
from makegood.engine.in_flight import Finished, PendingWrites
from makegood.engine.rechecks import KEPT_FOR
from makegood.model.clock import TimeContext
from makegood.model.events import Closed, Ended, Event, Notice
from makegood.model.job import AT_ONCE, Job, Schedule
from makegood.model.ledger import Entry
from makegood.policy import admission, advance, attempts, readiness
from makegood.policy.admission import Admission, Capacity, Claimant
from makegood.policy.needs.waiting import review_backfill
from makegood.policy.ranges import tail_of
from makegood.policy.readiness import Candidate
from makegood.store.store import Transaction
from makegood.timing.instants import Instant, earliest

Found = tuple[Job, Schedule, Entry]


def _find(job: Job | None, entry_id: int) -> Found | None:
    if job is not None:
        for schedule in job.schedules:
            for entry in schedule.open:
                if entry.id == entry_id:
                    return job, schedule, entry
    return None


def record_reports(
    loaded: Sequence[Job], writes: PendingWrites, who: Claimant, ctx: TimeContext
) -> tuple[list[tuple[Job, Ended]], list[Finished]]:
    """Returns the attempts that ended, and the results that the fence refused."""
    jobs = {job.id: job for job in loaded}
    ended, refused = [], []
    if who.recheck_at:
        for schedule in (schedule for job in loaded for schedule in job.schedules):
            admission.take_from_memory(schedule, who)
    for job_id, progress in writes.progress.values():
        found = _find(jobs.get(job_id), progress.entry_id)
        if found and (found[2].owner, found[2].attempts) == (who.owner, progress.attempt):
            _, schedule, entry = found
            entry.detail.process = progress.process or entry.detail.process
            if progress.output is not None and progress.output.total:
                schedule.outputs.append((entry, progress.attempt, progress.output))
    for finished in writes.results:
        job, result = jobs.get(finished.job_id), finished.result
        if job is not None and attempts.release(job, result, finished.owner):
            for schedule in job.schedules:
                schedule.wake_at = AT_ONCE
            continue
        found = _find(job, result.entry_id)
        if found is None or not attempts.accepts(found[2], result, finished.owner):
            refused.append(finished)
        else:
            ended.append((found[0], _finish(*found, finished, ctx)))
    for job_id, check in writes.checks:
        if found := _find(jobs.get(job_id), check.entry_id):
            admission.apply_check(*found, check, who, ctx)
    return ended, refused


def _finish(
    job: Job, schedule: Schedule, entry: Entry, finished: Finished, ctx: TimeContext
) -> Ended:
    launch = finished.launch or attempts.launch_of(job, schedule, entry, ctx.meta.store_id)
    ended_at = ctx.now
    if not ctx.meta.clock.implausible:
        ended_at -= ctx.reading.uptime - finished.uptime
    attempts.finish(job, schedule, entry, finished.result, ended_at, finished.lasted, ctx)
    if entry.outcome == "pending":  # It may start its next attempt in this same step.
        entry = replace(entry, detail=replace(entry.detail))
    return Ended(job.spec.name, schedule.spec.name, entry, launch, finished.result.called)


def leave_to_others(jobs: Sequence[Job], ctx: TimeContext) -> None:
    """After results that this process will not follow up, have an engine look at the jobs."""
    for job in jobs:
        for schedule in job.schedules:
            advance.conclude(job, schedule, ctx)
            if schedule.closed or any(entry.outcome == "pending" for entry in schedule.open):
                schedule.wake_at = AT_ONCE


def schedule_runs(
    tx: Transaction,
    jobs: Sequence[Job],
    served: Container[str],
    capacity: Capacity,
    who: Claimant,
    ending: set[int],
    ctx: TimeContext,
) -> Admission:
    """Account for the jobs' slots, start what can start, and plan the next look at each."""
    candidates: list[Candidate] = []
    mine: list[tuple[Job, Schedule]] = []
    judge_at: list[tuple[Schedule, Instant | None]] = []
    for job in jobs:
        first = len(mine)
        for schedule in job.schedules:
            if schedule.lane in served:
                advance.to_now(job, schedule, ctx)
                mine.append((job, schedule))
            elif schedule.open or schedule.closed:
                _pass_on(job, schedule, ctx)
        for _, schedule in mine[first:]:
            if schedule.spec.needs or schedule.state.to_heal:
                judge_at.append((schedule, pipelines.judge(job, schedule, tx.ledger, served, ctx)))
            if schedule.open:
                candidates += readiness.candidates_of(job, schedule, ctx)
    admitted = _admit(tx, candidates, capacity, who, ending, ctx)
    waiting: dict[int, list[Candidate]] = {}
    for candidate in admitted.waiting:
        waiting.setdefault(candidate.schedule.id, []).append(candidate)
    for job, schedule in mine:
        if schedule.counted < len(schedule.closed):
            advance.conclude(job, schedule, ctx)
        if who.to_keep and admission.leave_to_memory(job, schedule, who):
            judge_at.append((schedule, ctx.now + KEPT_FOR))
        readiness.plan_wake(schedule, waiting.get(schedule.id, []), ctx)
    for schedule, at in judge_at:
        schedule.wake_at = earliest(schedule.wake_at, at)
    for schedule in admitted.again:
        schedule.wake_at = AT_ONCE
    return admitted


def _pass_on(job: Job, schedule: Schedule, ctx: TimeContext) -> None:
    """Wake a schedule that only another node can run, if what it waited for may have ended."""
    advance.conclude(job, schedule, ctx)
    if schedule.closed or readiness.may_be_unblocked(job, schedule):
        schedule.wake_at = AT_ONCE


def start_one(
    tx: Transaction, jobs: Sequence[Job], entry_id: int, who: Claimant, ctx: TimeContext
) -> Admission:
    """Start one extra run if it can start, and move no cursor."""
    found = next(filter(None, (_find(job, entry_id) for job in jobs)), None)
    if found is None:
        return Admission()
    job, schedule, _ = found
    if schedule.spec.node and ctx.node not in schedule.spec.node:
        return Admission()  # An edit has given it to another node while it waited.
    if schedule.spec.needs:
        review_backfill(job, schedule, tx.ledger, ctx)
    candidates = readiness.candidates_of(job, schedule, ctx, only=entry_id)
    return _admit(tx, candidates, Capacity(1, 1, 1), who, set(), ctx)


def _admit(
    tx: Transaction,
    candidates: list[Candidate],
    capacity: Capacity,
    who: Claimant,
    ending: set[int],
    ctx: TimeContext,
) -> Admission:
    names = {
        candidate.job.spec.lock for candidate in candidates if candidate.job.spec.lock is not None
    }
    taken = tx.queues.taken_locks(names, ending) if names else {}
    admitted = admission.admit(candidates, capacity, taken, who, ctx)
    for candidate in admitted.started:
        _correct_since(tx, candidate.schedule, candidate.entry)
    return admitted


def _correct_since(tx: Transaction, schedule: Schedule, entry: Entry) -> None:
    """A schedule remembers only its latest success, which may be later than this slot."""
    slot, succeeded = entry.slot, schedule.state.succeeded
    if entry.repair and tx.entries.has_succeeded(schedule.id, slot):
        entry.repair = 0
    overtaken = entry.trigger != "backfill" and succeeded is not None and succeeded >= slot
    # It does not remember a repair of history, which an edit may have put in its first window.
    may_follow_history = entry.own and succeeded is None and schedule.state.covered is not None
    if entry.repair or overtaken or may_follow_history:
        near = [
            tx.entries.window_before(schedule.id, slot),
            tx.entries.window_from(schedule.id, slot),
        ]
        entry.since = attempts.since_among(schedule, entry, [*filter(None, near), *schedule.closed])


def events_of(
    jobs: Sequence[Job], ended: Sequence[Ended], refused: Sequence[Finished]
) -> list[Event]:
    """What to tell observers. Call it before the jobs are saved, which joins entries."""
    events: list[Event] = list(ended)
    told = {each.entry.id for each in ended if each.entry.outcome != "pending"}
    for job in jobs:
        for schedule in job.schedules:
            for entry in schedule.closed:
                if entry.id not in told:
                    again = tail_of(entry) == schedule.state.tail
                    events.append(Closed(job.spec.name, schedule.spec.name, replace(entry), again))
    for finished in refused:
        if finished.lasted is not None and not (finished.repeated or finished.releases):
            text = f"the result of entry {finished.result.entry_id} came too late and was refused"
            events.append(Notice(logging.WARNING, "refused", text))
    return events
