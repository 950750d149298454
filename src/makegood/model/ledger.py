"""The ledger's entries and the outages that explain them."""

from typing import Literal

from msgspec import Struct, field

from makegood.model.attempt import Ending, ProcessRef, Trigger, Usage
from makegood.model.spec import Kind
from makegood.timing.instants import Duration, Instant
from makegood.timing.rolling import Roll

Outcome = Literal[
    "pending",
    "running",
    "succeeded",
    "failed",
    "interrupted",
    "cancelled",
    "merged",
    "missed",
    "skipped",
]
Cause = Literal["asleep", "down", "clock", "store", "busy"]
Waiting = Literal[
    "paused",
    "removed",
    "held",
    "delay",
    "retry",
    "broker",
    "resources",
    "settle",
    "backoff",
    "window",
    "needs",
    "run",
    "rest",
    "check",
    "condition",
    "lock",
    "worker",
]

State = Literal["owed", "done", "not_needed", "open"]
"""Whether a slot's work was done. `policy.states` works it out."""
PASSED_OVER = ("gate", "excluded")
"""A slot that is skipped for one of these reasons is not needed."""
FollowUp = Literal[
    "needed", "blocked", "backfilled", "not_needed", "dropped", "resolved_done", "resolved_drop"
]
"""What followed for slots whose own entry did not succeed. A person is needed; or they are
blocked by what they need, and still to be healed; or a backfill has succeeded; or what they need
had no work for them; or a person dropped them while they were owed, or has resolved them since."""

OWN: tuple[Trigger, ...] = ("schedule", "catchup")
"""The triggers of a slot's own entry. The other two make extra runs."""

CLOSED = 0
OPEN = 1
QUEUED = 2
"""An entry's stage. Only open ones are loaded with their job; a backfill's later ranges queue."""


class Timing(Struct, frozen=True, omit_defaults=True, gc=False):
    """Everything that decides which instants are slots, resolved so that it never changes."""

    kind: Kind
    expression: str = ""
    """For `needs`, the kind of the timing that is followed, once that is known."""
    zone: str = "UTC"
    """A pinned zone: the rules as they were, whatever the zone database says later."""
    seed: int = 0
    interval: Duration = 0
    anchor: Instant = 0
    """A point of the grid of `every`, or the instant of `at`. With `days` or `months` it is a
    reading of the zone's clock."""
    start: Instant | None = None
    end: Instant | None = None
    days: int = 0
    months: int = 0
    """A calendar interval of `every`, in place of `interval`."""
    roll: Roll | None = None


class Attempt(Struct, frozen=True, omit_defaults=True):
    number: int
    started: Instant
    finished: Instant | None = None
    ending: Ending | None = None
    reason: str | None = None
    exit_code: int | None = None
    node: str | None = None
    summary: str | None = None
    usage: Usage | None = None


class Detail(Struct, omit_defaults=True, gc=False):
    """The part of an entry that no query selects by."""

    late: str | None = None
    """Why the slot was late, kept while `reason` tells of a failure."""
    unseen: bool = False
    """It was entered by a command, so no engine has yet noticed it on time."""
    makes_up: bool = False
    """It came due in a sleep, or took in a catch-up, and so is not skipped for overlap."""
    waiting: Waiting | None = None
    waiting_for: str | None = None
    waiting_until: Instant | None = None
    retry_at: Instant | None = None
    refused: bool = False
    """`retry_at` counts from a start that was refused, and not from the end of an attempt."""
    recheck_at: Instant | None = None
    next_since: Instant | None = None
    """Since when it has been its schedule's next backfill, however many slots have run first."""
    began: Instant | None = None
    """The start of the latest attempt, if that is not the first."""
    may_leave_gap: bool = False
    """The latest attempt began under `missed = "all"`, as a step's or a repair, so its window may
    begin after open slots."""
    failures: int = 0
    interruptions: int = 0
    deferrals: int = 0
    """How many of its attempts raised `Retry`."""
    earlier: tuple[Attempt, ...] = ()
    """The latest attempts after which the run was still owed."""
    cancel: str | None = None
    """Why the attempt is to be ended. Its owner acts on it."""
    process: ProcessRef | None = field(default=None, name="trace")
    user: str | None = None
    previous: Instant | None = None
    """Set where no timing can work it out."""
    timing: Timing | None = None
    """Set for a backfill, which may reach outside every revision's span."""
    heals: bool = False
    """It is a repair that nobody asked for, of slots that had been blocked."""
    queued_after: int | None = None
    """For a backfill that was asked for with those of what it needs: the newest entry's id then."""
    summary: str | None = None
    usage: Usage | None = None
    """That of the latest attempt, once it has ended."""
    aged_from: Instant | None = None
    """The entry's `aged_from`, while it is kept beyond the scheduler's `keep`."""
    dropped: int = 0
    """The attempts up to this number have lost their output to `keep_output`."""
    folded: bool = False
    """It is older than `keep`, and has lost its output."""


class Entry(Struct, gc=False):
    """One run, or a range of slots that share an outcome. The fields are the table's columns."""

    id: int
    """Zero until it is saved."""
    schedule_id: int
    revision: int
    """Zero for a slot that no timing lists, such as a manual run's."""
    first_slot: Instant
    slot: Instant
    count: int = 1
    outcome: Outcome = "pending"
    reason: str | None = None
    trigger: Trigger = "schedule"
    since: Instant | None = None
    attempts: int = 0
    exit_code: int | None = None
    started: Instant | None = None
    finished: Instant | None = None
    node: str | None = None
    void: int = 0
    """The number of the clock correction that made it void."""
    stage: int = OPEN
    owner: str | None = None
    """The id of the process that made the latest attempt."""
    lock: str | None = None
    aged_from: Instant | None = None
    """When it became final, on the clock that retention reads. None once it has been cleaned up, or
    has outlasted the scheduler's `keep`."""
    required: int = 0
    """1 if no later success makes up for it: it was entered under `missed = "all"`, or a later
    success has left it out of its window."""
    follow_up: FollowUp | None = None
    repair: int = 0
    """1 for a backfill of slots that never succeeded. Its windows tile with the scheduled ones."""
    sent: int = 0
    """1 if the success, its own or its backfill's, was only that a Celery task reached the broker.
    Nobody knows whether that work was done."""
    kept_until: Instant | None = None
    """When retention is to look at it, on that clock, if the scheduler's `keep` does not say."""
    detail: Detail = field(default_factory=Detail)

    @property
    def own(self) -> bool:
        """Whether this is the entry that accounts for its slots."""
        return not self.void and self.trigger in OWN

    @property
    def place(self) -> tuple[Instant, int]:
        """Where it stands in `history`: at its last slot. The range of a removed job stands at its
        first, since it grows for ever and would always be the newest entry."""
        return self.first_slot if self.reason == "removed" else self.slot, self.id


SENT_NOTE = "no result is kept, so whether the task ran is not known"


def outcome_in_words(outcome: str, sent: int) -> str:
    """An entry's outcome for people. Programs get `succeeded`, with `sent` beside it."""
    return "sent" if sent and outcome == "succeeded" else outcome


class Outage(Struct, frozen=True):
    cause: Cause
    started_at: Instant
    ended_at: Instant
    node: str | None = None
    """Set when only that node was out."""
