"""The opening of every writing transaction: read the clock and apply the clock rules.

Commands do this as engines do, so whoever sees a step of the clock first deals with it, once.
"""

from collections.abc import Callable, Sequence

from msgspec.structs import replace

from makegood.engine.clock_reading import read_clocks
from makegood.engine.save import alert_everyone, note_backfilled, note_covered, save
from makegood.host.protocol import Host
from makegood.model.attempt import Reading
from makegood.model.clock import Clock, ClockSample, Meta, TimeContext
from makegood.model.job import Schedule
from makegood.model.ledger import Entry
from makegood.policy.alerts import rules as alert_rules
from makegood.policy.check_ins import HEARTBEAT
from makegood.policy.clock import corrections, undo
from makegood.policy.clock import rules as clock_rules
from makegood.policy.clock.rules import ClockObservation
from makegood.policy.slots import FOREVER
from makegood.store.jobs import VOIDED, batches
from makegood.store.store import Transaction
from makegood.timing.instants import Duration


def observe(
    tx: Transaction,
    host: Host,
    own: ClockSample | None,
    node: str,
    *,
    watching: bool,
    accepted: bool = False,
) -> tuple[TimeContext, ClockObservation]:
    """Returns the time as a command sees it, with nobody known to have been watching.

    `own` is this process's last sample. Keep the new one only once the transaction commits.
    """

    def read(*, lock: bool) -> tuple[Meta, Reading, ClockObservation]:
        meta = tx.meta.read(lock=lock)
        reading = read_clocks(tx, host, meta.clock)
        last = clock_rules.latest_sample(meta.clock, own, reading)
        seen = clock_rules.observe(meta.clock, last, reading, watching=watching, accepted=accepted)
        return meta, reading, seen

    meta, reading, seen = read(lock=False)
    was = meta.clock
    if seen.must_store or reading.wall - was.high >= HEARTBEAT:
        meta, reading, seen = read(lock=True)
        was = meta.clock
        clock = replace(seen.clock, high=max(seen.clock.high, reading.wall), sample=seen.sample)
        meta = replace(meta, clock=clock)
        tx.meta.write(meta)
        if was.held_from is not None and clock.held_from is None:
            tx.queues.wake_all()
    now = meta.clock.high if meta.clock.implausible else reading.wall
    ctx = TimeContext(now, meta, reading, node, now, now, now, False)
    if was is not meta.clock:
        _alert(tx, was, ctx)
    # A live engine would have recorded it, had it looked first. With none, `join` records "down".
    if seen.outage is not None and (watching or tx.nodes.alive()):
        if seen.outage.cause == "asleep":
            tx.nodes.record_host_outage(replace(seen.outage, node=node))
        else:
            tx.nodes.record_outage(seen.outage)
    if seen.back:
        _correct(tx, seen.back, ctx)
    elif seen.forward:
        ctx = _undo(tx, seen.forward, ctx)
    return ctx, seen


def _alert(tx: Transaction, before: Clock, ctx: TimeContext) -> None:
    """Raise the alert, if any, that a change of the stored clock calls for."""
    raised = alert_rules.of_clock(before, ctx.meta.clock, ctx.reading.wall)
    if raised is not None:
        alert_everyone(tx, "", raised, ctx)


def _correct(tx: Transaction, back: Duration, ctx: TimeContext) -> None:
    def correct(schedule: Schedule) -> None:
        later = [entry for entry in tx.entries.after(schedule.id, ctx.now) if not entry.void]
        corrections.correct(schedule, later, back, ctx)

    tx.nodes.cut_outages(ctx.now)
    _rewrite(tx, tx.jobs.written_after(ctx.now), correct, ctx)


def _undo(tx: Transaction, forward: Duration, ctx: TimeContext) -> TimeContext:
    high = ctx.meta.clock.high

    def restore(schedule: Schedule) -> None:
        nonlocal high
        state = schedule.state
        starts = [voided.after for voided in state.voided] + list(state.void_extras or ())[:1]
        if starts:
            entries = tx.entries.after(schedule.id, min(starts))
            void, live = [e for e in entries if e.void], [e for e in entries if e.own]
            if state.voided:
                undo.restore(schedule, void, live, forward, ctx)
            undo.restore_extras(schedule, void, forward, ctx)
            high = max(high, state.cursor)

    _rewrite(tx, sorted(tx.jobs.marked(VOIDED)), restore, ctx)
    if high > ctx.meta.clock.high:
        # Cursors are ahead of the clock again. A further step back is measured from them, or it
        # could stall them for longer than any one step may.
        ctx = replace(ctx, meta=replace(ctx.meta, clock=replace(ctx.meta.clock, high=high)))
        tx.meta.write(ctx.meta)
    return ctx


def _rewrite(
    tx: Transaction, job_ids: Sequence[int], change: Callable[[Schedule], None], ctx: TimeContext
) -> None:
    """Change which of the jobs' entries count, and then what each schedule remembers of them."""
    revived: dict[int, list[Entry]] = {}

    def refresh(schedule: Schedule) -> None:
        latest = tx.entries.own_before(schedule.id, FOREVER)
        success = tx.entries.window_before(schedule.id, FOREVER)
        schedule.state.open_slots = tx.entries.count_with(schedule.id, "needed")
        schedule.state.blocked_slots = tx.entries.count_with(schedule.id, "blocked")
        corrections.refresh_latest(schedule, latest, success)
        for run in revived.pop(schedule.id):  # It may have succeeded while it was void.
            note_backfilled(tx, schedule, run)
        note_covered(tx, schedule)

    for ids in batches(job_ids):
        jobs = tx.jobs.change_each(tx.jobs.load(ids), change)
        revived |= {s.id: undo.revived_backfills(s) for job in jobs for s in job.schedules}
        save(tx, jobs, ctx)
        jobs = tx.jobs.load([job.id for job in jobs], locked=True)
        save(tx, tx.jobs.change_each(jobs, refresh), ctx)
