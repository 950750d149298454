"""Where a transaction meets `needs`: judging the slots of its jobs, and waking those that wait.

The rules are in `policy.needs`, and the locking in `store/needs.py`.
"""

from collections.abc import Collection, Container, Iterator, Sequence
from functools import partial

from msgspec.structs import replace

from makegood.model.clock import TimeContext
from makegood.model.job import AT_ONCE, Job, Schedule
from makegood.model.ledger import Entry
from makegood.policy import arming
from makegood.policy.alerts.rules import Raised
from makegood.policy.needs import following, healing, waiting, waking
from makegood.policy.slots import FOREVER
from makegood.store.needs import StoredLedger
from makegood.store.store import Transaction
from makegood.text import counted, listed
from makegood.timing.instants import Instant, earliest

NAMES_SHOWN = 3


def take_wake_ups(tx: Transaction, jobs: Sequence[Job], woken: Collection[int]) -> None:
    """`woken` is the ids of those of the locked jobs that have fired waits."""
    schedules = {s.id: s for job in jobs if job.id in woken for s in job.schedules}
    for schedule_id, first, last in tx.needs.take_fired(schedules) if schedules else ():
        healing.ask_for_healing(schedules[schedule_id], first, last)
        schedules[schedule_id].wake_at = AT_ONCE  # It may be one that only another node can run.


def judge(
    job: Job, schedule: Schedule, ledger: StoredLedger, served: Container[str], ctx: TimeContext
) -> Instant | None:
    """Apply `needs` to a schedule that is up to date. Returns when to do so again, if it must."""
    ledger.on_load = partial(_foresee_boot, served=served, ctx=ctx)
    has_needs = bool(schedule.spec.needs)
    return earliest(
        following.enter_unlisted(job, schedule, ledger, ctx) if has_needs else None,
        healing.heal(job, schedule, ledger, ctx),
        waiting.review(job, schedule, ledger, ctx) if has_needs else None,
    )


def _foresee_boot(upstream: Job, served: Container[str], ctx: TimeContext) -> None:
    """An engine that has just started has yet to store the slot of this boot, which may be past."""
    for schedule in upstream.schedules:
        is_next = schedule.wake_at == AT_ONCE and schedule.lane in served and ctx.attended
        if is_next and schedule.spec.kind == "boot":
            arming.note_boot(schedule, ctx)


def note_unrepaired(tx: Transaction, schedule: Schedule, run: Entry) -> None:
    def blocked(ledger: StoredLedger, slot: Instant) -> Iterator[Entry]:
        while (entry := ledger.first_blocked(schedule.id, slot)) and entry.first_slot <= run.slot:
            slot = entry.slot + 1
            yield entry

    if schedule.state.blocked_slots:
        healing.note_unrepaired(schedule, run, blocked(tx.ledger, run.first_slot))
    if run.repair and run.follow_up == "not_needed":
        stored = tx.entries.undone(schedule.id, run.first_slot, run.slot, -FOREVER)
        healing.note_needless(schedule, run, stored)


def note_amended(tx: Transaction, schedule: Schedule) -> None:
    """Have the next blocked slot judged again. Its window may now begin at a slot that has
    changed, and so leave out the cause."""
    if slots := [entry.slot for entry in schedule.amended if entry.own]:
        blocked = tx.ledger.first_blocked(schedule.id, max(slots) + 1)
        last = max(slots) if blocked is None else blocked.first_slot
        if min(slots) < last:
            healing.ask_for_healing(schedule, min(slots) + 1, last)
            schedule.wake_at = AT_ONCE


def exchange_waits(tx: Transaction, jobs: Sequence[Job]) -> None:
    """Store the waits that the jobs ask for, and then fire those that their changes have ended."""
    if waits := [wait for job in jobs for each in job.schedules for wait in each.waits]:
        tx.needs.add_waits(waits)
    needed = {job.spec.name: job for job in jobs for each in job.schedules if each.state.needed}
    if needed and sum(_wake_downstream(tx, job) for job in needed.values()):
        tx.announce()


def _wake_downstream(tx: Transaction, job: Job) -> bool:
    """Returns whether any wait was fired."""
    fired = False
    for schedule in job.schedules if waking.has_changed(job) else ():
        before = FOREVER if schedule.state.next_slot is None else schedule.state.next_slot
        fired |= tx.needs.fire_waiting(schedule.id, before, partial(waking.is_over, schedule))
        if span := waking.mended(job, schedule):
            past = any(entry.trigger == "backfill" for entry in schedule.closed)
            fired |= tx.needs.fire_blocked(schedule.id, *span, past=past)
    return fired


def with_what_it_blocks(tx: Transaction, job: Job, alert: Raised) -> Raised:
    """The jobs after it raise no alert of their own, so this one counts them."""
    if alert.kind == "recovered":
        return alert
    names = [name for name in tx.needs.downstream([job.spec.name]) if name != job.spec.name]
    if not names:
        return alert
    more = len(names) - NAMES_SHOWN
    shown = names if more <= 1 else [*names[:NAMES_SHOWN], f"{more:,} more"]
    return replace(
        alert, text=f"{alert.text}; it blocks {counted(len(names), 'job')}: {listed(shown)}"
    )
