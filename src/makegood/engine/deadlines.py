"""When an engine must step next, and which jobs it leaves alone until then."""

from collections.abc import Collection, Set

from makegood.engine.step import Step
from makegood.model.attempt import Reading
from makegood.policy.clock.rules import plausible_at
from makegood.store.queues import NextWork
from makegood.timing.instants import MILLISECOND, Duration, Instant, earliest

CONTENDED_RETRY = 20 * MILLISECOND
"""How soon to ask again for due jobs that another node has locked."""
GATHER_FROM = 8
"""After this many starts in one step, their results are worth writing together."""


class Deadlines:
    """When the next step is due. Deadlines are in awake time, apart from `_wake_at`."""

    def __init__(self) -> None:
        self.next_work = NextWork()
        self.gather_until: Duration = 0
        """Until then, results wait for the rest of their batch."""
        self._wake_at: Instant | None = None
        self._step_at: Duration | None = 0

    def invalidate(self) -> None:
        self.next_work, self._step_at = NextWork(), 0

    def retry_at(self, awake: Duration) -> None:
        """Have no step before then, whatever comes due."""
        self._wake_at, self._step_at = None, awake

    def plan(self, step: Step, wake_at: Instant | None, *deadlines: Duration | None) -> None:
        """After a step. `wake_at` is when a job is due next, on the store's clock."""
        now, clock = step.context.ctx.now, step.context.ctx.meta.clock
        self.next_work = step.next_work
        if clock.implausible:
            wake_at = plausible_at(clock, step.context.ctx.reading.wall)
            self.next_work = NextWork(None, ())
        elif wake_at is not None and wake_at <= now:
            wake_at = now if step.claimed else now + CONTENDED_RETRY
        self._wake_at, self._step_at = wake_at, earliest(0 if step.more else None, *deadlines)

    def gather(self, step: Step, until: Duration) -> None:
        if len(step.admitted.started) >= GATHER_FROM:
            self.gather_until = until

    def next_at(self, reading: Reading) -> Duration | None:
        if self._wake_at is None:
            return self._step_at
        return earliest(self._step_at, reading.awake + self._wake_at - reading.wall)

    def is_due(self, reading: Reading) -> bool:
        return (at := self.next_at(reading)) is not None and at <= reading.awake


class SetAside:
    """The jobs that cannot be read or that break a step. Their reports are kept meanwhile."""

    def __init__(self) -> None:
        self._until: dict[int, Duration] = {}
        self._suspects: list[int] = []

    @property
    def job_ids(self) -> Set[int]:
        return self._until.keys()

    def add(self, job_id: int, until: Duration) -> None:
        self.clear_suspect(job_id)
        self._until[job_id] = until

    def expire(self, reading: Reading) -> None:
        self._until = {job_id: at for job_id, at in self._until.items() if at > reading.awake}

    def next_at(self) -> Duration | None:
        return earliest(*self._until.values())

    @property
    def suspect(self) -> int | None:
        """The job to try alone next, after a step over several has failed."""
        return self._suspects[-1] if self._suspects else None

    def suspect_all(self, job_ids: Collection[int]) -> None:
        self._suspects = sorted(job_ids)

    def clear_suspect(self, job_id: int) -> None:
        self._suspects = [other for other in self._suspects if other != job_id]
