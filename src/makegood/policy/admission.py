"""Handing out workers and locks to the entries that are ready to start.

What cannot start waits in a queue, oldest first. In the order in which they are served:

- STARVED: a catch-up that has waited for `STARVED_AFTER` while none of its like moved.
- ON_TIME: slots that were noticed on time, and manual runs.
- BORROWING: a backlog that is not shrinking, and overdue one-shots. They may use idle workers.
- CATCH_UP: other catch-ups, and backfills.
- OVERLAPPING: a further run of a job that has one going, while only the last workers are free.
- OVERLAPPING_CATCH_UP: the same, if it also needs a worker for catch-ups.

An engine looks into a queue only if it could start what waits there. Else it would move that to
another queue, from which a second engine would move it back.
"""

from collections import deque
from collections.abc import Callable, Container, Mapping

from msgspec import Struct

from makegood.model.attempt import CheckResult, Result
from makegood.model.clock import TimeContext
from makegood.model.job import (
    BORROWING,
    CATCH_UP,
    ON_TIME,
    OVERLAPPING,
    OVERLAPPING_CATCH_UP,
    STARVED,
    Job,
    Lock,
    Schedule,
)
from makegood.model.ledger import Entry
from makegood.model.spec import JobSpec, Settings
from makegood.policy import attempts, ranges, readiness
from makegood.policy.readiness import BEHIND_ITS_JOB, RECHECK, Candidate
from makegood.timing.instants import MINUTE, Duration, Instant, earliest

CATCHUP_WORKERS = 4
STARVED_AFTER = 10 * MINUTE


class Capacity(Struct):
    """The workers that one process has to give. `admit` uses them up."""

    free: int = 0
    free_catch_up: int = 0
    free_starved: int = 0
    """How many more catch-ups may be going, if they are starved."""
    reserve: int = 0
    """The last workers. They are kept for on-time slots of jobs that have no run going."""

    @classmethod
    def of(cls, settings: Settings, busy: int, catching_up: int, stalled: int) -> "Capacity":
        """Of the `busy` workers some are `catching_up`, and of those some have `stalled`.

        A `catchup_workers` that the user set is a firm limit. The default one does not count
        stalled runs, so that a few that hang do not hold back all others.
        """
        workers, usual = settings.workers, settings.catchup_workers or CATCHUP_WORKERS
        reserve = max(1, workers // 4)
        spare = (settings.catchup_workers or max(usual + 1, workers - reserve)) - catching_up
        return cls(workers - busy, min(usual - catching_up + stalled, spare), spare, reserve)

    def places(self, queue: int) -> int:
        """How many may start from the queue."""
        idle = self.free - self.reserve
        if queue == ON_TIME:
            allowed = self.free
        elif queue == CATCH_UP:
            allowed = self.free_catch_up
        elif queue == BORROWING:
            allowed = max(self.free_catch_up, idle)
        elif queue == OVERLAPPING_CATCH_UP:
            allowed = min(self.free_catch_up, idle)
        else:
            allowed = self.free_starved if queue == STARVED else idle
        return max(0, min(self.free, allowed))

    def take(self, candidate: Candidate) -> None:
        self.free -= 1
        if candidate.catching_up:
            self.free_catch_up -= 1
            self.free_starved -= 1


class Claimant(Struct, frozen=True):
    """The process that would run what is admitted."""

    owner: str
    user: str
    asking: Container[int]
    """The entries whose checks it is asking."""
    passed: Container[int]
    """The entries whose checks have just agreed."""
    reserved: Mapping[str, Mapping[int, int]]
    """For each lock, the entries that it is kept for during their checks, with their limits."""
    moved_at: Callable[[int | str], Duration]
    """For a queue or a lock, the awake time at which a catch-up of it last started or ended."""
    recheck_at: Mapping[int, Instant] = {}
    """For the entries whose conditions it has been asking from memory, when their turn is next."""
    to_keep: Container[int] = ()
    """The entries that it can ask from memory after this step."""


class Admission(Struct):
    started: list[Candidate] = []
    asked: list[Candidate] = []
    waiting: list[Candidate] = []
    """These stay in the queue, for a worker or a lock."""
    again: list[Schedule] = []
    """These have had an entry closed, and the next may have its turn."""


class Locks:
    """The locks as one step hands them out."""

    def __init__(self, taken: dict[str, Lock], reserved: Mapping[str, Mapping[int, int]]) -> None:
        self._taken = taken
        self._reserved = {name: dict(kept) for name, kept in reserved.items()}

    def want(self, job: JobSpec, entry: Entry) -> bool:
        """Whether there is room for the entry. Its limit holds for those behind it too."""
        if job.lock is None:
            return True
        lock = self._taken.setdefault(job.lock, Lock(job.lock_limit))
        kept = self._reserved.get(job.lock, {})
        lock.limit = min(lock.limit, job.lock_limit, *kept.values())
        return lock.runs + len(kept) - (entry.id in kept) < lock.limit

    def take(self, name: str | None, entry: Entry) -> None:
        if name is not None:
            self._taken[name].runs += 1
            self._reserved.get(name, {}).pop(entry.id, None)


def admit(
    candidates: list[Candidate],
    capacity: Capacity,
    taken: dict[str, Lock],
    claimant: Claimant,
    ctx: TimeContext,
) -> Admission:
    """Start what can start, most urgent first. `taken` is the locks that are held."""
    admission, locks = Admission(), Locks(taken, claimant.reserved)
    moved: set[int | str | None] = set()
    for candidate in candidates:
        _check_starving(candidate, claimant, moved, ctx)
    todo = deque(sorted(candidates, key=Candidate.order))
    while todo:
        candidate = todo.popleft()
        job, schedule, entry = candidate.job, candidate.schedule, candidate.entry
        if entry.outcome != "pending":
            continue
        if candidate.queue == STARVED and not _check_starving(candidate, claimant, moved, ctx):
            todo.append(candidate)  # An older one has just gone ahead.
        elif readiness.is_busy(job, schedule):
            readiness.wait(entry, "run")
        elif _must_queue(candidate, capacity, locks, claimant, moved, ctx):
            admission.waiting.append(candidate)
        elif _must_ask(candidate, claimant, ctx):
            if _ask(candidate, claimant, ctx):
                capacity.take(candidate)
                admission.asked.append(candidate)
                locks.take(lock_to_reserve(candidate), entry)
        elif readiness.expire(schedule, entry, ctx):
            admission.again.append(schedule)
        else:
            if entry.count > 1:
                candidate.entry = ranges.take(schedule, entry, entry.first_slot)
            attempts.begin(job, schedule, candidate.entry, claimant.owner, claimant.user, ctx)
            capacity.take(candidate)
            locks.take(job.spec.lock, entry)
            if candidate.catching_up:
                moved.update((candidate.home, job.spec.lock))
            admission.started.append(candidate)
    return admission


def _check_starving(
    candidate: Candidate, claimant: Claimant, moved: Container[int | str | None], ctx: TimeContext
) -> bool:
    """Put a catch-up in the STARVED queue, or else in its own with the time at which it starves.

    It does not starve while catch-ups start or end that wait for the same thing: its lock, or
    else a worker in its queue. `moved` is the locks and queues for which one started in this step.
    """
    if not candidate.catching_up:
        return False
    lock = candidate.job.spec.lock if candidate.entry.detail.waiting == "lock" else None
    wanted = lock or candidate.home
    still = 0 if wanted in moved else ctx.reading.awake - claimant.moved_at(wanted)
    if candidate.entry.detail.waiting in BEHIND_ITS_JOB:
        still = STARVED_AFTER  # Other jobs' catch-ups do not bring its turn nearer.
    starves_at = max(candidate.queued_at, ctx.now - still) + STARVED_AFTER
    starved = starves_at <= ctx.now
    candidate.queue, candidate.starves_at = (STARVED if starved else candidate.home), starves_at
    return starved


def _must_queue(
    candidate: Candidate,
    capacity: Capacity,
    locks: Locks,
    claimant: Claimant,
    moved: Container[int | str | None],
    ctx: TimeContext,
) -> bool:
    """If it lacks its lock or a worker, say so, and choose the queue in which it waits."""
    job, entry = candidate.job, candidate.entry
    if not locks.want(job.spec, entry):
        readiness.wait(entry, "lock", name=job.spec.lock)
        _check_starving(candidate, claimant, moved, ctx)
    elif not capacity.places(candidate.queue):
        readiness.wait(entry, "worker")
    elif not capacity.places(OVERLAPPING) and _has_run_here(job, claimant):
        readiness.wait(entry, "worker")
        candidate.queue = OVERLAPPING_CATCH_UP if candidate.home == CATCH_UP else OVERLAPPING
    else:
        return False
    return True


def _has_run_here(job: Job, claimant: Claimant) -> bool:
    entries = (entry for schedule in job.schedules for entry in schedule.open)
    return any(entry.outcome == "running" and entry.owner == claimant.owner for entry in entries)


def lock_to_reserve(asked: Candidate) -> str | None:
    """Else a busy lock would always be gone again by the time that the checks have agreed.

    A condition that is known to be unmet is asked again and again, and keeps no lock.
    """
    return None if asked.entry.detail.waiting == "condition" else asked.job.spec.lock


def _must_ask(candidate: Candidate, claimant: Claimant, ctx: TimeContext) -> bool:
    spec = candidate.job.spec
    if not (spec.wait_for or spec.gate) or candidate.entry.id in claimant.passed:
        return False
    return bool(spec.wait_for) or not readiness.is_expired(candidate.schedule, candidate.entry, ctx)


def _ask(candidate: Candidate, claimant: Claimant, ctx: TimeContext) -> bool:
    """Let the entry wait for its checks. False if they are being asked already."""
    entry = candidate.entry
    if not readiness.is_expired(candidate.schedule, entry, ctx):
        entry = candidate.entry = ranges.take(candidate.schedule, entry, entry.first_slot)
    detail = entry.detail
    detail.recheck_at = detail.waiting_until = ctx.now + RECHECK
    if detail.waiting != "condition":
        readiness.wait(entry, "check", detail.recheck_at)
    return entry.id not in claimant.asking


def leave_to_memory(job: Job, schedule: Schedule, who: Claimant) -> bool:
    """Store no time for the checks that the claimant will repeat by itself. True if there are any.

    A `window` is looked at with each check, so such a schedule's checks go through the store.
    """
    if not job.spec.wait_for or schedule.spec.window is not None:
        return False
    kept = [e for e in schedule.open if e.id in who.to_keep and e.detail.waiting == "condition"]
    for entry in kept:
        entry.detail.waiting_until = None
    return bool(kept)


def take_from_memory(schedule: Schedule, who: Claimant) -> None:
    """Store the time of the next check again, for entries that were left to the claimant."""
    for entry in filter(is_left_to_memory, schedule.open):
        if (at := who.recheck_at.get(entry.id)) is not None:
            entry.detail.recheck_at = entry.detail.waiting_until = at
            schedule.wake_at = earliest(schedule.wake_at, at)


def is_left_to_memory(entry: Entry) -> bool:
    return entry.detail.waiting == "condition" and entry.detail.waiting_until is None


def apply_check(
    job: Job, schedule: Schedule, entry: Entry, check: CheckResult, who: Claimant, ctx: TimeContext
) -> None:
    if entry.outcome != "pending":
        return
    entry.detail.recheck_at = None
    if check.answer == "wait":
        entry.detail.recheck_at = ctx.now + RECHECK
        readiness.wait(entry, "condition", entry.detail.recheck_at, check.detail)
    elif check.answer == "unstarted":
        attempts.wait_for_resources(entry, check.detail, ctx)
    elif check.answer in ("skip", "fail"):
        entry = ranges.take(schedule, entry, entry.first_slot)
        if check.answer == "skip":
            if not entry.attempts:
                entry.detail.summary = check.detail
            ranges.give_up(schedule, entry, "skipped", "gate", ctx)
            return
        attempts.begin(job, schedule, entry, who.owner, who.user, ctx)
        code, output = check.exit_code, check.output
        result = Result(entry.id, entry.attempts, "failed", "gate", code, check.detail, output)
        attempts.finish(job, schedule, entry, result, ctx.now, None, ctx)
    elif check.answer != "go":
        readiness.expire(schedule, entry, ctx)
