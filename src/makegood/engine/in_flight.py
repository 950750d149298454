"""What one process has in flight: attempts, checks being asked, and reports not yet written.

Invariant: only `receive` is called from other threads, and it only appends to the inbox. A result
is kept until a transaction that holds it has committed, so a store outage loses none.
"""

from collections import OrderedDict, deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Set

from msgspec import Struct
from msgspec.structs import replace

from makegood.engine.output_queue import OutputQueue
from makegood.engine.rechecks import Rechecks, Unmet
from makegood.model.attempt import CheckResult, Ending, Launch, Orphan, Progress, Reading, Result
from makegood.model.job import STARVED
from makegood.model.ledger import Entry
from makegood.model.spec import JobSpec, Settings
from makegood.policy.admission import STARVED_AFTER, Capacity, Claimant, lock_to_reserve
from makegood.policy.readiness import Candidate
from makegood.runners.callee import timed_out
from makegood.runners.protocol import Runner
from makegood.timing.instants import MILLISECOND, SECOND, Duration, Instant, earliest

KILL_AFTER = 10 * SECOND
"""From TERM to KILL."""
WORKER_HELD = SECOND
"""How long a worker is kept for an entry whose checks are being asked."""
PASS_VALID_FOR = 10 * SECOND
"""How long after its checks have passed an entry may start without asking them again."""
PROGRESS_EVERY = 250 * MILLISECOND


class _Attempt(Struct, gc=False):
    job_id: int
    number: int
    owner: str
    catch_up: tuple[int | str, ...] = ()
    """For a catch-up: its queue, and its lock if it has one."""
    began: Duration | None = None
    """Awake time. None for a dead node's attempt."""
    ending: tuple[Ending, str] | None = None
    """The outcome and the reason to record, once this process has begun to end it."""
    stalled: bool = False
    """It is a catch-up that had been going for long when a starved one had to start beside it."""
    launch: Launch | None = None
    lingers: bool = False
    """Its end has been reported. It keeps its worker until its thread returns."""


class _Check(Struct, gc=False):
    job_id: int
    catching_up: bool
    began: Duration
    gates: bool


class Finished(Struct):
    """A result, with what the ledger needs to know besides."""

    job_id: int
    owner: str
    result: Result
    uptime: Duration
    lasted: Duration | None = None
    repeated: bool = False
    """It was in a transaction that failed, and may have been written all the same."""
    launch: Launch | None = None
    releases: bool = False
    """It says only that the thread of a lingering attempt has returned."""


class PendingWrites(Struct):
    """Reports that the store does not have yet. Checks and progress come with their job's id."""

    results: list[Finished] = []
    checks: list[tuple[int, CheckResult]] = []
    progress: dict[int, tuple[int, Progress]] = {}
    """By the entry's id."""
    rechecks: set[int] = set()
    """The jobs whose next checks only this process knows of, and the store should."""

    def job_ids(self) -> set[int]:
        ids = self.rechecks | {finished.job_id for finished in self.results}
        for job_id, _ in (*self.checks, *self.progress.values()):
            ids.add(job_id)
        return ids

    def about(self, wanted: Callable[[int], bool]) -> "PendingWrites":
        return PendingWrites(
            [finished for finished in self.results if wanted(finished.job_id)],
            [pair for pair in self.checks if wanted(pair[0])],
            {key: pair for key, pair in self.progress.items() if wanted(pair[0])},
            set(filter(wanted, self.rechecks)),
        )

    def without(self, job_ids: Set[int]) -> "PendingWrites":
        if not job_ids:
            return self
        left = self.job_ids() - job_ids
        return self.about(left.__contains__) if left else PendingWrites()


def _as_ended(result: Result, launch: Launch | None, ending: Ending, reason: str) -> Result:
    """The result of an attempt that the engine ended, whatever the work made of that."""
    called = result.called
    if reason == "timeout" != result.reason and launch and called and not called.worker_traceback:
        error = called.exception
        result = timed_out(launch, called.run, error and error.__traceback__)
    return replace(result, ending=ending, reason=reason, state=None, final=False)


class InFlight:
    """Everything is kept by its entry's id, and all deadlines are in awake time."""

    def __init__(self, runner: Runner, wake: Callable[[], None], at: Reading) -> None:
        self._runner, self._wake = runner, wake
        self._inbox: deque[Result | CheckResult] = deque()
        self._attempts: dict[int, _Attempt] = {}
        self._orphans: dict[int, _Attempt] = {}
        self._deadlines: dict[int, Duration] = {}
        """When an attempt gets its next signal: TERM at its timeout, and then KILL."""
        self._asking: dict[int, _Check] = {}
        self.rechecks = Rechecks()
        self._passed_until: dict[int, Instant] = {}
        self._reserved: dict[int, JobSpec] = {}
        """The entries whose job's lock is kept, from their checks to the step after they agree."""
        self._pending = PendingWrites()
        self._output = OutputQueue()
        self._held: dict[tuple[int, int], Finished] = {}
        """Results that wait until their output is written. They keep their workers."""
        self._progress_at: Duration = 0
        self._created_at = at.awake
        self._moved_at: OrderedDict[int | str, Duration] = OrderedDict()
        """When a catch-up of each queue and lock last started or ended, oldest first."""
        runner.attach(self.receive)

    # What the rest of the engine reads

    @property
    def running(self) -> int:
        return len(self._attempts) + len(self._held)

    @property
    def lingering(self) -> int:
        return sum(attempt.lingers for attempt in self._attempts.values())

    @property
    def busy(self) -> bool:
        """Whether the runner has anything left to report, but for the ends of lingering threads."""
        return self.running > self.lingering or bool(self._held or self._asking or self._orphans)

    def owners(self) -> dict[int, str]:
        """The node id of each running attempt. A node's id changes when it loses its lease."""
        return {entry_id: attempt.owner for entry_id, attempt in self._attempts.items()}

    def pending(self) -> PendingWrites:
        pending = self._pending
        return PendingWrites(
            [*pending.results], [*pending.checks], {**pending.progress}, self.rechecks.stale_jobs()
        )

    def capacity(self, settings: Settings, reading: Reading) -> Capacity:
        busy, catching_up, stalled = self.running, 0, 0
        for attempt in self._attempts.values():
            if attempt.catch_up:
                catching_up, stalled = catching_up + 1, stalled + attempt.stalled
        for check in self._with_workers(reading):
            busy, catching_up = busy + 1, catching_up + check.catching_up
        return Capacity.of(settings, busy, catching_up, stalled)

    def _with_workers(self, reading: Reading) -> Iterator[_Check]:
        """The checks for which a worker is kept."""
        for key, check in self._asking.items():
            if reading.awake < check.began + WORKER_HELD and key not in self.rechecks.kept:
                yield check

    def claimant(self, owner: str, user: str, writes: PendingWrites, now: Instant) -> Claimant:
        passed = self._passes(writes.checks, now)
        turns, to_keep = self.rechecks.turns(now), self.rechecks.choose(writes.checks)
        reserved, moved_at = self.reserved(), self._last_move
        return Claimant(owner, user, self._asking, passed, reserved, moved_at, turns, to_keep)

    def _passes(
        self, checks: Iterable[tuple[int, CheckResult]], now: Instant
    ) -> dict[int, Instant]:
        """Until when each entry may start without its checks, given these new answers."""
        until = now + PASS_VALID_FOR
        passes = {key: at for key, at in self._passed_until.items() if now < at <= until}
        for _, check in checks:
            if check.answer == "go":
                passes[check.entry_id] = until
        return passes

    def reserved(self) -> dict[str, dict[int, int]]:
        locks: dict[str, dict[int, int]] = {}
        for entry_id, job in self._reserved.items():
            locks.setdefault(job.lock or "", {})[entry_id] = job.lock_limit
        return locks

    def _last_move(self, queue_or_lock: int | str) -> Duration:
        return self._moved_at.get(queue_or_lock, self._created_at)

    def is_ending(self, reason: str) -> bool:
        """Whether an attempt has had TERM for that reason, and not yet KILL."""
        return any(self._attempts[key].ending == ("interrupted", reason) for key in self._deadlines)

    def next_deadline(self) -> Duration | None:
        if self._output and self._output.has_much(self._unsaved()):
            return 0
        return min(self._deadlines.values(), default=None)

    def next_release(self, reading: Reading) -> Duration | None:
        """When a slow check next gives up the worker that is kept for it."""
        return earliest(*[check.began + WORKER_HELD for check in self._with_workers(reading)])

    def next_recheck(self, reading: Reading) -> Duration | None:
        if not (idle := self._idle_rechecks()):
            return None
        return reading.awake + min(each.ask_at for each in idle) - reading.wall

    def _idle_rechecks(self) -> list[Unmet]:
        if not self.rechecks.kept:
            return []
        answered = {check.entry_id for _, check in self._pending.checks}
        return self.rechecks.idle(answered | self._asking.keys())

    # From the runner

    def receive(self, report: Result | CheckResult) -> None:
        self._inbox.append(report)
        self._wake()

    def collect(self, reading: Reading) -> None:
        """Take in what the runner has reported, and end the attempts whose time is up."""
        while self._inbox:
            report = self._inbox.popleft()
            if isinstance(report, Result):
                self._finish(report, reading)
            elif (asked := self._asking.pop(report.entry_id, None)) is not None:
                if self.rechecks.absorb(report, reading.wall):
                    continue
                if report.answer == "go" and not asked.gates:
                    report = replace(report, answer="met")
                if report.answer != "go":
                    self._reserved.pop(report.entry_id, None)
                self._pending.checks.append((asked.job_id, report))
        for entry_id in [key for key, at in self._deadlines.items() if at <= reading.awake]:
            if self._attempts[entry_id].ending is None:
                self.end(entry_id, "failed", "timeout", reading)
            else:
                self._kill(entry_id)
        if self._attempts and reading.awake >= self._progress_at:
            self._progress_at = reading.awake + PROGRESS_EVERY
            self._collect_progress(reading)
        if self._output:
            self._collect_output(reading)

    def _finish(self, result: Result, reading: Reading) -> None:
        orphan = self._orphans.get(result.entry_id)
        known = self._orphans if orphan and orphan.number == result.attempt else self._attempts
        attempt = known.get(result.entry_id)
        if attempt is None or attempt.number != result.attempt:
            return
        releases = attempt.lingers
        if result.lingers:
            if releases or attempt.ending != ("failed", "timeout"):
                return
            attempt.lingers = True
        else:
            del known[result.entry_id]
            if known is self._attempts:
                self._deadlines.pop(result.entry_id, None)
                self._note_move(attempt, reading)
        ended_by_itself = known is self._orphans and result.ending != "interrupted"
        if attempt.ending is not None and result.ending != "unstarted" and not ended_by_itself:
            result = _as_ended(result, attempt.launch, *attempt.ending)
        lasted = None if attempt.began is None else reading.awake - attempt.began
        finished = Finished(attempt.job_id, attempt.owner, result, reading.uptime, lasted)
        finished.launch, finished.releases = attempt.launch, releases
        self._take_result(finished, reading)

    def _take_result(self, finished: Finished, reading: Reading) -> None:
        output, key = finished.result.output, (finished.result.entry_id, finished.result.attempt)
        self._drop_progress(key[0])
        if output is not None and (output.spooled or key in self._output):
            self._output.add(key, finished.job_id, output, reading.awake)
        if key in self._output:
            self._output.end(key)
            self._held[key] = finished
        else:
            self._pending.results.append(finished)

    def _drop_progress(self, entry_id: int) -> None:
        if (seen := self._pending.progress.pop(entry_id, None)) is not None:
            self._output.take_back(seen[1])

    def _release(self, key: tuple[int, int]) -> None:
        """Have a held result written, with the rest of its output."""
        self._drop_progress(key[0])
        finished = self._held.pop(key)
        finished.result = replace(finished.result, output=self._output.rest(key))
        self._pending.results.append(finished)

    def _note_move(self, attempt: _Attempt, at: Reading) -> None:
        moved_at = self._moved_at
        for key in attempt.catch_up:
            moved_at[key] = at.awake
            moved_at.move_to_end(key)
        while moved_at and next(iter(moved_at.values())) < at.awake - STARVED_AFTER:
            moved_at.popitem(last=False)

    def _collect_progress(self, reading: Reading) -> None:
        for report in self._runner.progress():
            attempt = self._attempts.get(report.entry_id)
            if attempt is not None and attempt.number == report.attempt:
                if report.output is not None:
                    key = report.entry_id, report.attempt
                    self._output.add(key, attempt.job_id, report.output, reading.awake)
                if report.process is not None:
                    self._add_progress(attempt.job_id, replace(report, output=None))

    def _add_progress(self, job_id: int, report: Progress) -> None:
        if (seen := self._pending.progress.get(report.entry_id)) is not None:
            process, output = report.process or seen[1].process, report.output or seen[1].output
            report = replace(report, process=process, output=output)
        self._pending.progress[report.entry_id] = (job_id, report)

    def _collect_output(self, reading: Reading) -> None:
        unsaved = self._unsaved()
        for key in list(self._held):
            if not self._output.holds_up(key, unsaved, reading.awake):
                self._release(key)
        for job_id, portion in self._output.portions(unsaved, reading.awake):
            self._add_progress(job_id, portion)

    def _unsaved(self) -> set[int]:
        """The ids of the entries that have a portion of output among the pending writes."""
        return {key for key, (_, report) in self._pending.progress.items() if report.output}

    # After a transaction

    def forget(self, job_ids: Set[int], now: Instant) -> None:
        """Drop the reports about these jobs, which have been written."""
        pending = self._pending
        if pending.checks or self._passed_until or self._reserved:
            self._passed_until = self._passes(pending.about(job_ids.__contains__).checks, now)
            self._reserved = {k: job for k, job in self._reserved.items() if k in self._asking}
        self._pending = pending.without(job_ids)

    def take_back(self, started: Iterable[Candidate], writes: PendingWrites, at: Reading) -> None:
        """Have starts undone that a transaction may have recorded, and that were never launched."""
        for finished in writes.results:
            finished.repeated = True
        results = self._pending.results
        known = {(f.result.entry_id, f.result.attempt, f.job_id) for f in results}
        for job, entry in ((each.job, each.entry) for each in started):
            if entry.id and (entry.id, entry.attempts, job.id) not in known:
                result = Result(entry.id, entry.attempts, "unstarted")
                results.append(Finished(job.id, entry.owner or "", result, at.uptime))

    # To the runner

    def start(self, started: Candidate, launch: Launch, at: Reading) -> None:
        attempt = _Attempt(
            started.job.id, launch.attempt, started.entry.owner or "", began=at.awake, launch=launch
        )
        if started.catching_up:
            attempt.catch_up = tuple(filter(None, (started.home, launch.job.lock)))
            self._note_move(attempt, at)
        if started.queue == STARVED:
            for other in self._attempts.values():
                other.stalled |= at.awake - (other.began or 0) >= STARVED_AFTER
        self._attempts[launch.entry_id] = attempt
        if launch.job.timeout is not None:
            self._deadlines[launch.entry_id] = at.awake + launch.job.timeout
        self._passed_until.pop(launch.entry_id, None)
        self._runner.start(launch)

    def ask(self, asked: Candidate, launch: Launch, at: Reading, *, gates: bool) -> None:
        self._asking[launch.entry_id] = _Check(asked.job.id, asked.catching_up, at.awake, gates)
        if lock_to_reserve(asked) is not None:
            self._reserved[launch.entry_id] = launch.job
        self._runner.ask(launch, gates=gates)

    def ask_again(self, at: Reading) -> None:
        """Ask the unmet conditions whose turn has come. Gates wait for a step and a worker."""
        for each in self._idle_rechecks():
            if each.ask_at <= at.wall:
                gates = each.is_last_word
                self._asking[each.launch.entry_id] = _Check(each.job_id, False, at.awake, gates)
                self._runner.ask(each.launch, gates=gates)

    def reap(self, orphans: Iterable[Orphan]) -> None:
        """Have the runner end what survives of dead nodes' attempts, unless that is in hand."""
        ended = {each.result.entry_id for each in (*self._pending.results, *self._held.values())}
        known = self._orphans.keys() | self._attempts.keys() | ended
        if new := [orphan for orphan in orphans if orphan.entry_id not in known]:
            for orphan in new:
                self._orphans[orphan.entry_id] = _Attempt(
                    orphan.job_id, orphan.attempt, orphan.owner, ending=("interrupted", "crash")
                )
            self._runner.reap(new)

    def reconcile(self, stored: Mapping[int, Entry], at: Reading) -> None:
        """End the attempts that the store, whose running entries these are, no longer wants."""
        for entry_id in [key for key, attempt in self._attempts.items() if not attempt.lingers]:
            if entry_id not in stored:
                self.end(entry_id, "interrupted", "lost", at, 0)
            elif (reason := stored[entry_id].detail.cancel) is not None:
                self.end(entry_id, "cancelled", reason, at)

    def end(
        self, entry_id: int, ending: Ending, reason: str, at: Reading, wait: Duration = KILL_AFTER
    ) -> None:
        """TERM now, and KILL after `wait`. The first reason given is the one that is recorded."""
        attempt = self._attempts.get(entry_id)
        if attempt is None:
            return
        if attempt.ending is None:
            attempt.ending = (ending, reason)
            self._deadlines[entry_id] = at.awake + wait
            self._runner.end(entry_id)
        elif entry_id in self._deadlines:
            self._deadlines[entry_id] = min(self._deadlines[entry_id], at.awake + wait)

    def end_all(self, reason: str, at: Reading, wait: Duration) -> None:
        for entry_id in list(self._attempts):
            self.end(entry_id, "interrupted", reason, at, wait)

    def _kill(self, entry_id: int) -> None:
        self._deadlines.pop(entry_id, None)
        self._runner.end(entry_id, force=True)

    def abandon(self, reading: Reading) -> None:
        """Stop waiting for the attempts that would not end."""
        for entry_id, attempt in list(self._attempts.items()):
            self._kill(entry_id)  # After a stall, TERM may be all that it has had.
            self._finish(Result(entry_id, attempt.number, "interrupted", "stop"), reading)
        for key in list(self._held):
            self._release(key)
