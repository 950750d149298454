"""A job as one transaction sees it: definition, schedules and open entries.

These are working copies. The store loads them under the job's lock, `policy` changes them, and the
store writes back what differs. None outlives its transaction except to be read.
"""

from typing import Any

from msgspec import Struct

from makegood.model.alert import AlertState
from makegood.model.attempt import Output, Result
from makegood.model.ledger import Entry, Timing
from makegood.model.needs import Blocker, Cleared, Wait
from makegood.model.spec import JobSpec, ScheduleSpec
from makegood.timing.instants import Duration, Instant

STARVED = 0
ON_TIME = 1
BORROWING = 2
CATCH_UP = 3
OVERLAPPING = 4
OVERLAPPING_CATCH_UP = 5
QUEUES = range(STARVED, OVERLAPPING_CATCH_UP + 1)
"""The queues for a worker, most urgent first. `policy.admission` says what waits in each."""

AT_ONCE: Instant = -(2**62)
"""A `wake_at` that is due whatever the clock reads."""


class Span(Struct, frozen=True, omit_defaults=True, gc=False):
    """A revision of a schedule's timing, and the time (`after`, `until`] in which it held."""

    revision: int
    timing: Timing
    after: Instant
    until: Instant | None = None


class Voided(Struct, frozen=True):
    """What a correction of the clock took back, kept in case the correction was the error."""

    correction: int
    after: Instant
    until: Instant
    spans: tuple[Span, ...]
    armed: tuple[Instant | None, Instant | None]
    """The armed slot before and after the correction."""


class Pause(Struct, frozen=True, omit_defaults=True):
    at: Instant
    failed_slot: Instant | None = None
    """The slot whose failure paused the schedule. None if a person did."""
    error: str | None = None
    until: Instant | None = None
    """When it ends by itself."""

    def holds_at(self, at: Instant) -> bool:
        return self.until is None or at < self.until


class Lingering(Struct, frozen=True):
    """An attempt whose end is recorded while its thread goes on, since a thread cannot be killed.

    For `overlap` and `lock` it counts as running, until the thread returns or its owner dies.
    """

    entry_id: int
    attempt: int
    owner: str
    own: bool
    """Whether it was a slot's own run."""


class ScheduleState(Struct, omit_defaults=True, gc=False, kw_only=True):
    """All that a schedule remembers, by subject. It is stored as one flat JSON object."""

    # Its life, written by policy.definitions and policy.control
    created_at: Instant
    paused: Pause | None = None
    removed_at: Instant | None = None
    retired: ScheduleSpec | None = None
    """The definition of a schedule that its job no longer lists."""

    # Its timing, written by policy.definitions and policy.clock
    zone: str
    spans: tuple[Span, ...]
    """The revisions of its timing, oldest first. The last is in force."""
    revised_at: Instant | None = None
    offset: Duration = 0
    """How long after a slot it comes due: `delay` plus the schedule's share of `jitter`."""
    voided: tuple[Voided, ...] = ()
    void_extras: tuple[Instant, Instant] | None = None
    """The time (after, until] with manual and backfill runs that a correction made void."""

    # How far the ledger has got, written by policy.accounting
    cursor: Instant
    next_slot: Instant | None = None
    last_slot: Instant | None = None
    tally: int = 0
    """How many slots the ledger must hold."""
    origin: Instant | None = None
    """The `previous` of the first slot."""
    arrived: Instant | None = None
    """The newest slot that could have run, unless it was skipped for overlap. A run that waits to
    retry gives way to it."""
    tail: str | None = None
    """The outcome and reason of the latest entry, if that did not run and may be extended."""

    # The slots of `at`, `after` and `boot`, written by policy.arming
    armed: Instant | None = None
    """The coming slot, which no timing lists."""
    final_at: Instant | None = None
    """When the latest slot of an `after` schedule became final."""
    boots: dict[str, str] | None = None
    """For each node, the last boot that was given a slot or came before the schedule."""

    # How its runs ended, written by policy.attempts
    succeeded: Instant | None = None
    """The latest slot that succeeded, by its own run or a repair: the next run's `since`."""
    succeeded_at: Instant | None = None
    """When a run last succeeded, extra runs included."""
    usual: Duration | None = None
    """How long a successful attempt takes, in awake time: a moving average."""
    only_sent: bool = False
    """That success was only the sending of a Celery task."""
    saved: dict[str, Any] | None = None
    """The `state` of the last success."""
    failures: int = 0
    """Failed runs in a row."""
    deferrals: int = 0
    """Attempts in a row that raised `Retry`, also across slots that took each other's place."""
    last_failure: tuple[int, int] | None = None
    """The entry's id and the number of the latest attempt that failed, to find its output by."""
    backoff_until: Instant | None = None
    rest: tuple[Instant, Instant] | None = None
    """The start and the end of the gap that must follow its last run."""
    lingering: tuple[Lingering, ...] = ()

    # What it owes, written by policy.accounting and policy.control
    backlog: int = 0
    """How many slots were owed when the last one arrived."""
    growing: bool = False
    """Whether that was no fewer than when the one before arrived."""
    queued_backfills: int = 0
    backfill_total: int = 0
    """How many slots have been queued, and not cancelled, since it last had no backfill."""

    # The states of its slots, written by policy.states
    covered: Instant | None = None
    """Up to here, a run other than its own has made up for the slots that are not `required`."""
    open_slots: int = 0
    """How many of its slots need a person: those whose entries have the follow-up `needed`."""
    blocked_slots: int = 0
    """How many have the follow-up `blocked`."""

    # Its place in a pipeline, written by policy.needs
    needed: bool = False
    """Some schedule needs it, or once did."""
    effective: ScheduleSpec | None = None
    """The definition of a schedule of the kind `needs`, with what it inherits filled in."""
    unknown_need: str | None = None
    """Something that it needs, and that the store does not have."""
    blocker: Blocker | None = None
    to_heal: tuple[Instant, Instant] | None = None
    """The first and the last of the blocked slots whose cause may have been mended."""
    healing_waits_for: str | None = None
    """The item of `needs` that held up the healing of a slot at the last look."""

    # Its old entries, written by policy.retention
    review_from: Instant | None = None
    """Retention is to look again at the entries from this slot on, as after an edit of `keep`."""

    # Its alerts, written by policy.alerts
    waiting_since: Instant | None = None
    """Since when it has owed a run and started none, also across slots that were merged."""
    trouble: AlertState | None = None


class Schedule(Struct, gc=False):
    id: int
    spec: ScheduleSpec
    state: ScheduleState
    lane: str = ""
    """Who may run it. See `model.node.lane_of`."""
    wake_at: Instant | None = None
    """When an engine must look at it next."""
    queue: int | None = None
    queued_at: Instant | None = None
    open: list[Entry] = []
    """Pending and running entries."""
    closed: list[Entry] = []
    """Entries that became final in this transaction."""
    counted: int = 0
    """How many of `closed` have had their consequences."""
    amended: list[Entry] = []
    """Other entries, not open, that this transaction changed or made."""
    dropped: list[int] = []
    """The ids of entries that were folded into a neighbour."""
    outputs: list[tuple[Entry, int, Output]] = []
    """Output to keep, with its entry and attempt."""
    failed: list[tuple[Entry, Result]] = []
    """The attempts that failed in this transaction, or were interrupted for good."""
    unread: tuple[tuple[Instant, Instant], ...] = ()
    """The spans (after, until] that this transaction's successes have left out of their windows."""
    cleared: tuple[Cleared, ...] = ()
    """With `needs`, no slot starts that is not among these."""
    waits: tuple[Wait, ...] = ()
    """What this transaction has asked to be woken for."""
    changed_zone: bool = False
    """It has taken up another zone in this transaction."""

    def cleared_for(self, entry: Entry) -> Cleared | None:
        key = None if entry.trigger == "manual" else (entry.first_slot, entry.own)
        return next((each for each in self.cleared if (each.slot, each.own) == key), None)

    @property
    def halted(self) -> str | None:
        """`removed` or `paused` if its slots are not to run now."""
        if self.state.removed_at is not None:
            return "removed"
        if self.state.paused is not None or not self.spec.enabled:
            return "paused"
        return None

    @property
    def resumes_at(self) -> Instant | None:
        """When its pause ends by itself, if nothing else halts it."""
        state = self.state
        goes_on = self.spec.enabled and state.removed_at is None
        return state.paused.until if state.paused and goes_on else None


class Job(Struct, gc=False):
    id: int
    source: str
    """The path of the file that defined it last, or empty for the library."""
    spec: JobSpec
    schedules: list[Schedule] = []

    @property
    def removed(self) -> bool:
        return all(schedule.state.removed_at is not None for schedule in self.schedules)


class Lock(Struct):
    """How far a named lock is taken."""

    limit: int
    """The lowest `lock_limit` of the jobs that hold it or wait for it."""
    runs: int = 0


def target_of(job: Job, schedule: Schedule) -> str:
    """The shortest name that means this schedule and no other."""
    return job.spec.name if len(job.schedules) == 1 else f"{job.spec.name}/{schedule.spec.name}"
