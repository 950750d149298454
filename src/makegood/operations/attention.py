"""What needs a person, found without reading every schedule."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Literal

from msgspec.structs import replace

from makegood.model.alert import AlertState
from makegood.model.job import Job, Schedule, target_of
from makegood.model.ledger import Entry
from makegood.operations import pipelines
from makegood.operations.alerts import Undelivered
from makegood.operations.backlog import pending
from makegood.operations.listing import JobFilter, matching
from makegood.operations.pipelines import Cause
from makegood.operations.results import Slot, datetime_of
from makegood.operations.session import load_jobs
from makegood.operations.snapshot import Snapshot
from makegood.operations.wording import command, elapsed, failure
from makegood.policy import control, expectations, states
from makegood.policy.alerts.rules import (
    RISES,
    blocked_in_words,
    open_slots_in_words,
    unknown_need_in_words,
)
from makegood.policy.slots import FOREVER
from makegood.store.jobs import DAMAGED, batches
from makegood.store.reports import jobs as job_reports
from makegood.store.reports import ledger as ledger_reports
from makegood.store.reports import open_slots
from makegood.store.reports.open_slots import Repair
from makegood.store.store import Transaction
from makegood.text import counted, printable
from makegood.timing.instants import Instant, format_instant

MAX_SUSPECTS = 100
"""How many jobs are looked at for each kind of trouble."""
MAX_REPAIRS = 5
"""How many backfills a suggested command is made of."""
MAX_STEPS = 10
"""How far up a pipeline the cause of a blocked slot is sought. `why` goes all the way."""

Kind = Literal[
    "implausible_clock",
    "held",
    "clock_behind",
    "no_daemon",
    "not_scheduling",
    "new_store",
    "reload_refused",
    "damaged",
    "node_down",
    "no_code",
    "paused_by_failures",
    "failing",
    "stuck",
    "overdue",
    "open_slots",
    "unknown_need",
    "blocked",
    "growing",
    "removed_owing",
    "undelivered",
]


@dataclass(frozen=True, slots=True)
class Attention:
    """Something that needs a person."""

    kind: Kind
    text: str
    """One clause that is safe for a terminal. It does not repeat the job's name."""
    command: str | None = None
    job: str | None = None
    """None if it concerns the whole store."""
    schedule: str | None = None
    """None if it concerns a whole job."""
    slot: Slot | None = None
    """The slot that shows the trouble, if one does: the one that failed, or that is stuck."""
    entry_id: int | None = None
    """The entry of the run that failed, which may be a manual run or a backfill."""


def suspects(snapshot: Snapshot, wanted: JobFilter, most: int) -> tuple[set[int], bool]:
    """The ids of the jobs that may need a person, and whether there may be more of them."""
    driver, now, most = snapshot.tx.driver, snapshot.now, max(most, MAX_SUSPECTS)
    searches = job_reports.troubled, job_reports.removed_owing, job_reports.set_aside
    if wanted:  # The troubles of other jobs must not crowd out those that were asked about.
        groups = [_admitted(snapshot, search(driver, 2**62), wanted, most) for search in searches]
    else:
        groups = [search(driver, most) for search in searches]
    if snapshot.daemons and (lanes := [n for n in snapshot.tx.meta.lanes() if snapshot.absence(n)]):
        groups.append(job_reports.in_lanes(driver, lanes, most))
    due = [] if snapshot.daemons else job_reports.with_work_due(driver, now, MAX_SUSPECTS)
    if wanted and len(due) >= MAX_SUSPECTS:
        due += [job_id for job_id, _ in matching(snapshot.tx, wanted, "", most)]
    return set(due).union(*groups), any(len(group) >= most for group in groups)


def _admitted(snapshot: Snapshot, ids: list[int], wanted: JobFilter, most: int) -> list[int]:
    jobs = (job for some in batches(ids) for job in load_jobs(snapshot.tx, some))
    return list(islice((job.id for job in jobs if wanted.admits(job.spec)), most))


def failures(schedule: Schedule) -> int:
    """Failed runs in a row."""
    return schedule.state.trouble.failures if schedule.state.trouble else 0


def is_due(snapshot: Snapshot, schedule: Schedule) -> bool:
    """Whether a projected schedule has, or has just lost, work for which it needs a daemon."""
    if schedule.state.removed_at is not None:
        return False
    work = [entry for entry in pending(schedule) if not snapshot.is_awaited_by_command(entry)]
    work += [entry for entry in schedule.open if snapshot.is_orphan(entry)]
    work += [entry for entry in schedule.closed if entry.reason != "excluded"]
    return any(not (entry.own and schedule.halted) for entry in work)


def of_damage(snapshot: Snapshot, ids: Collection[int], program: Sequence[str]) -> list[Attention]:
    """For those of the jobs that could not be loaded here, or that an engine has set aside."""
    tx = snapshot.tx
    damaged = {*tx.jobs.damaged, *tx.jobs.marked(DAMAGED, ids)}
    names = {schedule.job for schedule in job_reports.schedules_of(tx.driver, damaged)}
    text = "it is damaged in the store, and does not run; restore a backup, or drop it for good"
    return [Attention("damaged", text, command(program, "remove", n, "--forget"), n) for n in names]


def of_messages(undelivered: Sequence[Undelivered], program: Sequence[str]) -> Iterator[Attention]:
    for queue in undelivered:
        messages = counted(queue.waiting + queue.lost, "message")
        text = printable(f"{messages} did not reach {queue.receiver}: {queue.error}")
        yield Attention("undelivered", text, command(program, "notify --test"))


def of_schedules(
    snapshot: Snapshot, pairs: Sequence[tuple[Job, Schedule]], program: Sequence[str]
) -> dict[int, tuple[Attention, ...]]:
    """What needs a person about each of the projected schedules, by its id."""
    driver = snapshot.tx.driver
    failing = [s.id for _, s in pairs if failures(s)]
    failed = ledger_reports.latest(driver, failing, ["failed", "interrupted"])
    return {
        s.id: tuple(
            Attention(
                kind, printable(text), fix, job.spec.name, s.spec.name, *_place(kind, s, failed)
            )
            for kind, text, fix in _troubles(snapshot, job, s, failed.get(s.id), program)
        )
        for job, s in pairs
    }


def _place(
    kind: Kind, schedule: Schedule, failed: Mapping[int, Entry]
) -> tuple[Slot | None, int | None]:
    """The slot and the entry that show a trouble, as far as they are known."""
    if kind == "paused_by_failures" and schedule.state.paused is not None:
        return datetime_of(schedule.state.paused.failed_slot), None
    if kind == "failing":
        run, latest = failed.get(schedule.id), schedule.state.last_failure
        if run is not None and _is_among_failures(schedule, run):
            return datetime_of(run.slot), run.id
        return None, None if latest is None else latest[0]
    if kind in ("stuck", "growing") and schedule.open:
        return datetime_of(_front(schedule).first_slot), None
    return None, None


def _is_among_failures(schedule: Schedule, run: Entry) -> bool:
    """Whether it is one of the failed runs in a row, which a backfill's success may not end."""
    state = schedule.state
    is_latest = state.trouble is not None and run.slot == state.trouble.failed_slot
    return is_latest or (run.finished or 0) >= (state.succeeded_at or 0)


def _front(schedule: Schedule) -> Entry:
    return min(schedule.open, key=lambda e: (e.outcome != "running", e.first_slot))


def _troubles(
    snapshot: Snapshot, job: Job, schedule: Schedule, failed: Entry | None, program: Sequence[str]
) -> Iterator[tuple[Kind, str, str | None]]:
    """What is wrong with a schedule. The alert rules decide what counts as failing or stuck."""
    state, target = schedule.state, target_of(job, schedule)
    if state.removed_at is not None:
        if owed := sum(entry.count for entry in pending(schedule)):
            text = f"removed while it owes {counted(owed, 'run')}; define it again, or drop"
            what, fix = _how_to_drop(job, schedule, program)
            yield "removed_owing", f"{text} {what}", fix
        elif count := states.listed_open_slots(job, schedule):
            text = f"removed while {open_slots_in_words(count)}; define it again, or `resolve`"
            yield "removed_owing", text, command(program, "resolve", target, "--drop")
        return
    absence, trouble = snapshot.absence(schedule.lane), state.trouble or AlertState()
    has_work = is_due(snapshot, schedule) or (state.next_slot is not None and not schedule.halted)
    if absence is not None and absence.kind != "no_daemon" and has_work:
        yield absence.kind, absence.text, None
    if state.paused is not None and state.paused.failed_slot is not None:
        text = f"paused after {counted(state.failures, 'failed run')}: {state.paused.error}"
        yield "paused_by_failures", text, command(program, "resume", target)
    elif trouble.failures >= max(job.spec.notify_after, 1) and not schedule.halted:
        text = f"{counted(trouble.failures, 'run')} in a row failed"
        if failed is None or not _is_among_failures(schedule, failed):
            yield "failing", text, command(program, "history", target)
        else:
            text = f"{text}; the last" if trouble.failures > 1 else "its last run"
            fix = command(program, "why", target, "--at", format_instant(failed.slot))
            yield "failing", f"{text} {failure(failed)}", fix
    if trouble.stuck and schedule.open:
        text, slot = _stuck(schedule, snapshot.now)
        yield "stuck", text, command(program, "why", target, "--at", format_instant(slot))
    due_at = expectations.success_due_at(schedule)
    # An engine lets a catch-up go first. With none, there is no catch-up to wait for.
    if due_at is not None and due_at <= snapshot.now and (absence or "overdue" in trouble.holding):
        text = expectations.overdue_in_words(schedule, snapshot.now)
        yield "overdue", text, command(program, "why", target)
    if state.open_slots:
        yield "open_slots", *_how_to_repair(snapshot, schedule, target, program)
    if state.unknown_need is not None:
        yield "unknown_need", unknown_need_in_words(state.unknown_need), None
    if blocked := blocked_in_words(schedule):
        yield "blocked", *_how_to_unblock(snapshot, schedule, target, blocked, program)
    trend = trouble.trend
    if trend is not None and (trend.raised or trend.rises >= RISES) and absence is None:
        text = f"its backlog keeps growing, and is now {counted(control.owed(schedule), 'run')}"
        yield "growing", text, command(program, "why", target)


def _how_to_repair(
    snapshot: Snapshot, schedule: Schedule, target: str, program: Sequence[str]
) -> tuple[str, str]:
    tx, count = snapshot.tx, schedule.state.open_slots
    repairs = list(islice(open_slots.repairs(tx.driver, schedule.id), MAX_REPAIRS))
    lines = [_backfill(target, repair, program) for repair in repairs]
    if repairs:
        root = _open_root(_causes(tx, schedule, repairs[0].first_slot))
        lines[:0] = _repairs_from(tx, root, repairs[-1].slot, program)
    reached, them = sum(repair.slots for repair in repairs), "it" if count == 1 else "them"
    going = ", and a backfill is under way" if control.has_open_backfill(schedule) else ""
    which = them if reached >= count else f"the first {reached:,}"
    text = f"{open_slots_in_words(count)}{going}; `resolve` {them}, or repair {which}"
    return text, " && ".join(lines)


def _how_to_unblock(
    snapshot: Snapshot, schedule: Schedule, target: str, text: str, program: Sequence[str]
) -> tuple[str, str]:
    """`text` tells of the cause as it was when a slot was last blocked, which may be mended now."""
    tx, slots = snapshot.tx, counted(schedule.state.blocked_slots, "slot")
    entry = tx.ledger.first_blocked(schedule.id, -FOREVER)
    if entry is None:
        return text, command(program, "why", target)
    why = command(program, "why", target, "--at", format_instant(entry.first_slot))
    chain = _causes(tx, schedule, entry.first_slot)
    if len(chain) == MAX_STEPS:
        return text, why
    if (root := _open_root(chain)) is None:
        when = "once it is resumed" if schedule.halted else "in turn"
        return f"the cause that blocked {slots} is being mended; healing follows {when}", why
    return text, " && ".join(_repairs_from(tx, root, FOREVER, program)) or why


def _causes(tx: Transaction, schedule: Schedule, slot: Instant) -> list[Cause]:
    """What would hold up the healing or the repair of one of its slots now."""
    if not schedule.spec.needs or (entry := tx.ledger.at_or_after(schedule.id, slot)) is None:
        return []
    if entry.follow_up != "blocked":
        entry = replace(entry, trigger="backfill", repair=1)
    verdict = pipelines.verdict_on(tx, schedule, entry, slot)
    return list(islice(pipelines.causes(tx, verdict), MAX_STEPS))


def _open_root(chain: Sequence[Cause]) -> Cause | None:
    """The last of the causes, unless it is owed or is going to heal."""
    root = chain[-1] if chain and chain[-1].answer == "blocked" else None
    return root if root and root.entry and root.entry.follow_up != "blocked" else None


def _repairs_from(
    tx: Transaction, root: Cause | None, until: Instant, program: Sequence[str]
) -> list[str]:
    """The backfill that repairs a cause, if one can, after those that it would be skipped without.

    A slot that once ran may have open needs by now, as after an edit of `needs`.
    """
    lines: list[str] = []
    while root is not None and len(lines) < MAX_REPAIRS:
        upstream = root.upstream
        if (root.entry and root.entry.sent) or upstream.schedule.state.removed_at is not None:
            break
        lines.insert(0, _backfill(upstream.name, pipelines.repair_of(tx, root, until), program))
        root = _open_root(_causes(tx, upstream.schedule, root.slot))
    return lines


def _backfill(target: str, repair: Repair, program: Sequence[str]) -> str:
    span = "--from", format_instant(repair.first_slot), "--to", format_instant(repair.slot)
    return command(program, "backfill", target, *span, "--only", repair.only)


def _how_to_drop(job: Job, schedule: Schedule, program: Sequence[str]) -> tuple[str, str]:
    if not control.owed(schedule):
        return "them", command(program, "cancel", target_of(job, schedule))
    if job.removed:
        return "it with its history", command(program, "remove", job.spec.name, "--forget")
    return "them", command(program, "resume", target_of(job, schedule), "--skip-owed")


def _stuck(schedule: Schedule, now: Instant) -> tuple[str, Instant]:
    entry = _front(schedule)
    if entry.outcome == "running":
        lasted = elapsed(now - (entry.detail.began or entry.started or now))
        usual = schedule.state.usual
        usually = "" if usual is None else f"; it usually takes {elapsed(usual)}"
        return f"a run has been going for {lasted}{usually}", entry.slot
    lasted = elapsed(now - (schedule.state.waiting_since or entry.first_slot))
    what = f" for {entry.detail.waiting_for}" if entry.detail.waiting_for else ""
    return f"it has been waiting{what} for {lasted}", entry.first_slot
