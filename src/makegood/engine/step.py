"""The transaction of one step: claim jobs, record reports, enter slots, start runs, and save.

Invariant: a step changes only the store and its own attributes. The engine reads those after the
commit, so a step that failed can simply be made again.
"""

from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from makegood.engine import absences, decide, linking, nodes, pipelines, store_watch
from makegood.engine.clock_reading import with_outages
from makegood.engine.in_flight import InFlight, PendingWrites
from makegood.engine.nodes import NodeState
from makegood.engine.save import save
from makegood.engine.scope import Scope
from makegood.model.attempt import Orphan
from makegood.model.clock import ClockSample, TimeContext
from makegood.model.events import Event
from makegood.model.job import AT_ONCE, ON_TIME, STARVED, Job, Span
from makegood.model.ledger import Entry
from makegood.model.spec import Settings
from makegood.policy.admission import Admission, Capacity
from makegood.runners.protocol import Runner
from makegood.store.jobs import BATCH
from makegood.store.queues import NextWork
from makegood.store.store import Transaction

Mode = Literal["start", "enter", "record"]
"""How far a step goes. Every step records reports. `enter` also enters the slots that the engine
was there for, and `start` enters all slots and starts runs."""


class StepContext(Struct):
    """What a transaction has found out about the time and the nodes."""

    ctx: TimeContext
    state: NodeState
    sample: ClockSample
    events: list[Event]
    unbroken: bool
    """Nothing has happened to the clocks or the store since the last transaction."""


class StepRequest(Struct, frozen=True):
    """What the engine asks of one step."""

    mode: Mode
    writes: PendingWrites
    next_work: NextWork
    suspect: int | None
    """The only job to look at, while the one that breaks a step is being searched for."""
    settings: Settings
    user: str


class Step:
    context: StepContext

    def __init__(
        self, request: StepRequest, scope: Scope, in_flight: InFlight, runner: Runner
    ) -> None:
        self.request = request
        self._scope, self._in_flight, self._runner = scope, in_flight, runner
        self.next_work = request.next_work
        self.orphans: list[Orphan] = []
        self.own_entries: dict[int, Entry] | None = None
        """What the store has as running in this process, if the step asked."""
        self.claimed: set[int] = set()
        """The ids of the jobs that it locked, among which lies the cause if it raises."""
        self._woken: set[int] = set()
        """Those of them that were woken by a job that they need."""
        self._unserved: set[int] = set()
        """Those that have work which no live node can do."""
        self._spans: dict[str, list[tuple[Span, ...]]] = {}
        """The timings, as loaded, of those that other jobs need."""
        self.jobs: list[Job] = []
        self.running: list[Entry] = []
        """Those of their entries that were running when they were loaded."""
        self.damaged: dict[int, str] = {}
        self.admitted = Admission()
        self.more = False
        """Whether it left work for another step that is not found by `next_work.wake_at`."""

    def run(self, tx: Transaction, context: StepContext) -> None:
        self.context = context
        self._sort_lanes(tx)
        self._watch_store(tx)
        self._check_peers(tx)
        mode = "record" if context.ctx.meta.clock.implausible else self.request.mode
        capacity = Capacity()
        if mode == "start":
            capacity = self._in_flight.capacity(self.request.settings, context.ctx.reading)
            self._watch_absences(tx)
        crowded = self._claim(tx, mode, capacity)
        self._load(tx)
        self._decide(tx, mode, capacity)
        if self._unserved:
            absences.note(self.jobs, context.state.absences, context.ctx)
        save(tx, self.jobs, context.ctx)
        self._pass_on_timings(tx)
        self.more |= any(capacity.places(queue) for queue in crowded)
        # The start of a starved catch-up may make room for others: see `InFlight.start`.
        self.more |= any(started.queue == STARVED for started in self.admitted.started)
        self.next_work = self._next_work(tx)
        wake_at = self._scope.wake_at(self.next_work) if mode == "start" else None
        context.state = nodes.plan_check_in(tx, context.state, wake_at, context.ctx)

    def _next_work(self, tx: Transaction) -> NextWork:
        ctx, unserved = self.context.ctx, self.context.state.node.unserved
        return tx.queues.next_work(unserved, ctx.now, with_waits=ctx.meta.has_needs)

    def _pass_on_timings(self, tx: Transaction) -> None:
        """A step changes a timing when the zone or the holidays have changed."""
        if self._spans:
            now = _spans_of_needed(self.jobs)
            linking.link(
                tx, [name for name in now if now[name] != self._spans[name]], self.context.ctx
            )

    def _sort_lanes(self, tx: Transaction) -> None:
        context, ctx, before = self.context, self.context.ctx, self.context.state
        context.state = nodes.sort_lanes(tx, before, ctx, self._runner)
        if context.state is not before:
            self.next_work = NextWork()
            if context.state.served & set(before.node.unserved):
                # It was not ready for those lanes' slots until now.
                context.ctx = replace(ctx, watching_since=ctx.now, joined_at=ctx.now)

    def _watch_store(self, tx: Transaction) -> None:
        """Look for stalled nodes whenever the peers are due a look, and at least once a minute."""
        context, state, ctx = self.context, self.context.state, self.context.ctx
        watch = state.watch if context.unbroken else store_watch.LastReview()
        if state.node.is_scheduling and (watch.is_stale(ctx.reading) or self._is_peer_check_due):
            watch, meta = store_watch.review(tx, watch, state.node, ctx)
            context.state, context.ctx = replace(state, watch=watch), replace(ctx, meta=meta)

    def _watch_absences(self, tx: Transaction) -> None:
        context, state, awake = self.context, self.context.state, self.context.ctx.reading.awake
        found = state.absences if context.unbroken else absences.Absences()
        if not (state.node.is_lasting and state.node.unserved):
            found = absences.Absences()
        elif found.is_stale(awake):
            found, ids = absences.look(tx, found, state.node, context.ctx)
            self._unserved = set(ids)
        if found != state.absences:
            context.state = replace(state, absences=found)

    @property
    def _is_peer_check_due(self) -> bool:
        due_at = self.context.state.peer_check_at()
        return due_at is not None and self.context.ctx.reading.awake >= due_at

    def _check_peers(self, tx: Transaction) -> None:
        """Learn what other processes did: died, cancelled a run, or took one over."""
        context = self.context
        if not self._is_peer_check_due:
            return
        context.state, orphans = nodes.find_orphans(tx, context.state, context.ctx)
        context.ctx = replace(context.ctx, dead=context.state.dead)
        ended = {(f.result.entry_id, f.result.attempt) for f in self.request.writes.results}
        self.orphans = [each for each in orphans if (each.entry_id, each.attempt) not in ended]
        if owners := self._in_flight.owners():
            stored = tx.entries.running_among(owners)
            self.own_entries = {each.id: each for each in stored if each.owner == owners[each.id]}

    def _claim(self, tx: Transaction, mode: Mode, capacity: Capacity) -> list[int]:
        """Lock the jobs that have reports, that wait for a worker, and that are due.

        Returns the queues that may hold more than was claimed.
        """
        request, ctx = self.request, self.context.ctx
        ids = request.writes.job_ids() | self._scope.job_ids(ctx.now) | self._unserved
        if request.suspect is not None:
            ids = {request.suspect}
        tx.jobs.lock(ids)
        crowded: list[int] = []
        if mode != "record" and request.suspect is None and self._scope.entry_id is None:
            if not self.context.unbroken or self.next_work == NextWork():
                self.next_work = self._next_work(tx)
            if self.next_work.woken and mode == "start":
                self._woken = set(tx.queues.woken(BATCH, self.context.state.node.unserved))
                ids |= self._woken
            crowded = self._claim_queued(tx, capacity, ids)
            self._claim_due(tx, mode, ids)
        self.claimed = ids
        return crowded

    def _claim_queued(self, tx: Transaction, capacity: Capacity, ids: set[int]) -> list[int]:
        ending = {finished.result.entry_id for finished in self.request.writes.results}
        unserved, reserved = self.context.state.node.unserved, list(self._in_flight.reserved())
        free, crowded = capacity.free, []
        for queue in self.next_work.queues:
            if limit := min(capacity.places(queue), free, BATCH):
                found = tx.queues.ready(queue, limit, unserved, ending, reserved)
                ids.update(found)
                if len(found) == limit:
                    crowded.append(queue)
                if queue == ON_TIME:
                    free -= len(found)
        return crowded

    def _claim_due(self, tx: Transaction, mode: Mode, ids: set[int]) -> None:
        """Due slots are entered with or without a free worker: only the ledger outlasts a stop."""
        ctx, unserved = self.context.ctx, self.context.state.node.unserved
        wake_at = self.next_work.wake_at
        if wake_at is None or wake_at > ctx.horizon:
            return
        if mode == "start":
            due = tx.queues.due(AT_ONCE, ctx.horizon, BATCH, unserved)
            ids.update(due)
            if len(due) < BATCH or wake_at >= ctx.watching_since:
                return
        # Slots that are on time must not wait until a long outage is accounted for.
        due = tx.queues.due(ctx.watching_since, ctx.horizon, BATCH, unserved)
        ids.update(due)
        self.more = len(due) == BATCH

    def _load(self, tx: Transaction) -> None:
        context = self.context
        self.jobs = tx.jobs.load(self.claimed, locked=True)
        self.damaged = tx.jobs.damaged
        if context.ctx.meta.has_needs:
            pipelines.take_wake_ups(tx, self.jobs, self._woken)
            self._spans = _spans_of_needed(self.jobs)
        # No slot may be skipped for overlap with a run whose owner has only just died.
        self.running = [
            e for job in self.jobs for s in job.schedules for e in s.open if e.outcome == "running"
        ]
        owners = {entry.owner or "" for entry in self.running} - {"", context.state.node.id}
        if owners and (dead := tx.nodes.lapsed(owners - context.ctx.dead)):
            context.ctx = replace(context.ctx, dead=context.ctx.dead | dead)
            context.state = replace(context.state, others_wrote=True)
        context.ctx = with_outages(tx, context.ctx, self.jobs)

    def _decide(self, tx: Transaction, mode: Mode, capacity: Capacity) -> None:
        ctx, state, jobs = self.context.ctx, self.context.state, self.jobs
        writes, entry_id = self.request.writes, self._scope.entry_id
        if self.damaged:
            # Their results have to wait, and must not keep other jobs from a lock meanwhile.
            for finished in writes.about(self.damaged.__contains__).results:
                tx.entries.release_lock(finished.result.entry_id, finished.owner)
            writes = writes.about(lambda job_id: job_id not in self.damaged)
        who = self._in_flight.claimant(state.node.id, self.request.user, writes, ctx.now)
        ended, refused = decide.record_reports(jobs, writes, who, ctx)
        if mode != "record" and entry_id is None:
            # A result that the fence refused frees no lock: its successor may hold that.
            freed = {event.entry.id for _, event in ended}
            freed -= {each.result.entry_id for each in writes.results if each.result.lingers}
            self.admitted = decide.schedule_runs(tx, jobs, state.served, capacity, who, freed, ctx)
        else:
            if mode == "start" and entry_id is not None:
                self.admitted = decide.start_one(tx, jobs, entry_id, who, ctx)
            decide.leave_to_others([job for job, _ in ended], ctx)
        self.context.events += decide.events_of(jobs, [event for _, event in ended], refused)
        # The lock of a lingering attempt is free only once its end is saved.
        self.more |= any(each.releases or each.lasted is None for each in writes.results)


def _spans_of_needed(jobs: list[Job]) -> dict[str, list[tuple[Span, ...]]]:
    needed = (job for job in jobs if any(schedule.state.needed for schedule in job.schedules))
    return {job.spec.name: [each.state.spans for each in job.schedules] for job in needed}
