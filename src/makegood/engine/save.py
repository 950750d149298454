"""Writing back the jobs that a transaction has changed, with the messages that follow from that."""

from collections.abc import Iterable, Sequence
from operator import attrgetter

from makegood.engine import pipelines
from makegood.model.alert import Alert, AlertLine, Message
from makegood.model.clock import TimeContext
from makegood.model.job import AT_ONCE, Job, Schedule
from makegood.model.ledger import OPEN, Entry
from makegood.policy import advance, control, ranges, retention, states
from makegood.policy.alerts import messages as alert_messages
from makegood.policy.alerts import rules as alert_rules
from makegood.policy.alerts.rules import Raised
from makegood.store.store import Transaction

_CLOSED = attrgetter("closed")
MAX_RECEIVERS = 100
"""Where every job has a URL of its own, they belong to customers, who cannot mend the store."""


def save(tx: Transaction, jobs: Sequence[Job], ctx: TimeContext) -> None:
    closing: list[Schedule] = []
    raised: list[tuple[Job, Schedule, Raised]] = []
    outages = tx.nodes.outages
    for job in jobs:
        if changed := list(filter(_CLOSED, job.schedules)):
            closing += changed
            _conclude(tx, job, changed, ctx)
        for schedule in job.schedules:
            if schedule.state.queued_backfills and not control.has_open_backfill(schedule):
                _open_next_backfill(tx, schedule)
            if schedule.state.blocked_slots:
                pipelines.note_amended(tx, schedule)
            for alert in alert_rules.review(job, schedule, ctx, outages, tx.queues.is_wanted):
                if schedule.state.needed:
                    alert = pipelines.with_what_it_blocks(tx, job, alert)
                raised.append((job, schedule, alert))
    # Not only with `meta.has_needs`: the first pipeline may have been defined since that was read.
    pipelines.exchange_waits(tx, jobs)
    extending = [schedule.id for schedule in closing if ranges.may_extend(schedule)]
    latest = tx.entries.latest_final(extending) if extending else {}
    for schedule in closing:
        ranges.compact(schedule, latest.get(schedule.id))
    tx.jobs.save(jobs, ctx.now)
    tx.jobs.set_aside(tx.jobs.damaged, ctx.now)
    _post(tx, jobs, alert_messages.of_alerts(raised, tx.entries.output, ctx) if raised else [], ctx)


def _conclude(tx: Transaction, job: Job, changed: list[Schedule], ctx: TimeContext) -> None:
    """Draw the consequences of the entries that have become final, for earlier slots too."""
    succeeded = False
    for schedule in changed:
        advance.conclude(job, schedule, ctx)
        for after, until in schedule.unread:
            stored = tx.entries.coverable(schedule.id, after, until)
            states.note_unread(schedule, after, until, stored)
        states.note_closed(job, schedule)
        retention.note_closed(job, schedule)
        for run in schedule.closed:
            if run.outcome == "succeeded" and not run.void:
                succeeded = True
                if run.trigger == "backfill":
                    note_backfilled(tx, schedule, run)
            elif run.trigger == "backfill" and not run.void:
                pipelines.note_unrepaired(tx, schedule, run)
    for schedule in job.schedules if succeeded else ():
        note_covered(tx, schedule)


def note_covered(tx: Transaction, schedule: Schedule) -> None:
    if schedule.state.open_slots or schedule.state.blocked_slots:
        until = states.covered_until(schedule.state)
        stored = tx.entries.needing_a_person(schedule.id, coverable_until=until)
        states.note_covered(schedule, stored)


def note_backfilled(tx: Transaction, schedule: Schedule, run: Entry) -> None:
    slot = run.slot
    for own in ranges.working_parts(schedule, tx.entries.own_from(schedule.id, slot, 1)):
        if own.first_slot <= slot <= own.slot and states.awaits_backfill(own):
            earlier = tx.entries.own_before(schedule.id, slot)
            states.note_backfilled(
                schedule, run, own, earlier and ranges.working_copy(schedule, earlier)
            )


def receivers_among(notified: Iterable[tuple[str, Sequence[str]]]) -> dict[str, str]:
    """For each of the jobs' `notify` URLs, the name of a job that has it."""
    jobs: dict[str, str] = {}
    for job, urls in notified:
        jobs.update({url: job for url in urls if url not in jobs})
        if len(jobs) >= MAX_RECEIVERS:
            break
    return jobs


def alert_everyone(tx: Transaction, subject: str, raised: Raised, ctx: TimeContext) -> None:
    """Post an alert that is about no one job, to the receivers of all."""
    jobs = receivers_among(tx.outbox.notified())
    alert = Alert(raised.kind, (AlertLine(subject, raised.text),))
    tx.outbox.post(alert_messages.addressed(alert, jobs, True, ctx))


def _post(tx: Transaction, jobs: Sequence[Job], messages: list[Message], ctx: TimeContext) -> None:
    for job in jobs:
        if job.spec.ping is not None or job.spec.mail_to:
            for schedule in job.schedules:
                messages += alert_messages.of_runs(job, schedule, ctx)
    if messages:
        tx.outbox.post(messages)


def _open_next_backfill(tx: Transaction, schedule: Schedule) -> None:
    changed = {entry.id for entry in (*schedule.closed, *schedule.amended)}
    for entry in tx.entries.queued(schedule.id, len(changed) + 1):
        if entry.id not in changed:
            entry.stage = OPEN
            schedule.open.append(entry)
            schedule.state.queued_backfills -= 1
            schedule.wake_at = AT_ONCE
            return
