"""The engine that the daemon, `tick`, `run`, the library and the simulator all step.

Invariants:
- One thread calls the engine. Runners report from theirs through `InFlight.receive`.
- Work starts only after the commit that records its start. If that commit fails or its reply is
  lost, the starts are taken back in the next transaction, where the fence ignores those that
  never reached the disk.
"""

import logging
from collections.abc import Callable, Sequence
from typing import TypeVar

from msgspec.structs import replace

from makegood.engine import clock_sync, event_log, nodes
from makegood.engine.deadlines import Deadlines, SetAside
from makegood.engine.in_flight import InFlight, PendingWrites
from makegood.engine.nodes import PEER_CHECK, NodeState
from makegood.engine.outages import OutageTracker
from makegood.engine.output_limit import OutputLimit
from makegood.engine.retention import Retention
from makegood.engine.scope import Scope
from makegood.engine.step import Mode, Step, StepContext, StepRequest
from makegood.errors import (
    DamagedJobError,
    DeadlockError,
    StoreError,
    StoreReplacedError,
    StoreUnavailableError,
)
from makegood.host.protocol import Host, actor_of
from makegood.model.attempt import Reading
from makegood.model.change import Via
from makegood.model.clock import TimeContext
from makegood.model.events import Event, Notice, Started
from makegood.model.node import Node
from makegood.model.spec import Settings
from makegood.policy.admission import is_left_to_memory
from makegood.policy.attempts import launch_of
from makegood.policy.readiness import is_expired
from makegood.runners.protocol import Runner
from makegood.store.deadlocks import retry_deadlocks
from makegood.store.jobs import SET_ASIDE
from makegood.store.store import Store, Transaction
from makegood.timing.instants import SECOND, Duration, Instant, earliest

STORE_RETRY = SECOND
DARK_WAKE_RECHECK = 5 * SECOND
STOP_KILL_AFTER = 2 * SECOND
STOP_GIVE_UP_AFTER = 3 * SECOND
LEASE_MARGIN = 8 * SECOND
"""Enough for a store call to time out, and then for TERM and KILL."""

T = TypeVar("T")
Observer = Callable[[Sequence[Event]], None]


class Engine:
    def __init__(
        self,
        store: Store,
        host: Host,
        runner: Runner,
        settings: Settings,
        *,
        scope: Scope | None = None,
        wake: Callable[[], None] = lambda: None,
        poll: Duration | None = None,
        strict: bool = False,
    ) -> None:
        """`poll` is the longest wait between steps; without it, only deadlines count. `strict` lets
        the error of one job escape, where otherwise that job is set aside."""
        self.store, self.settings = store, settings
        self.observers: list[Observer] = [event_log.write]
        self.stepped_at: Duration = 0
        """The awake time of the last step."""
        self._host, self._runner, self._poll, self._strict = host, runner, poll, strict
        self._scope = scope or Scope()
        name = settings.node or host.name()
        self._state = NodeState.new(name, self._scope.role, checks_in=poll is not None)
        self._in_flight = InFlight(runner, wake, host.read())
        self._outages = OutageTracker()
        self._deadlines = Deadlines()
        self._set_aside = SetAside()
        self._retention = Retention(strict)
        self._output_limit = OutputLimit()
        self._mode: Mode = "start"
        self._stop_at: Duration | None = None
        self._store_replaced = False
        store.listen(wake)

    # What its driver may ask

    @property
    def node(self) -> Node:
        return self._state.node

    @property
    def joined(self) -> bool:
        """Whether its first transaction has committed."""
        return self._state.joined

    @property
    def peers(self) -> frozenset[str]:
        """The ids of the other live nodes."""
        return self._state.peers

    @property
    def ctx(self) -> TimeContext | None:
        """The time as its last transaction saw it. Each transaction makes a new one."""
        return self._outages.ctx

    @property
    def store_error(self) -> str | None:
        return self._outages.store_error

    @property
    def running(self) -> int:
        """How many attempts are going."""
        return self._in_flight.running

    @property
    def finished(self) -> bool:
        """Whether it has done what its scope is for, or a drain or a stop has come to its end."""
        if self._stopping:
            stop_at = self._stop_at
            overdue = stop_at is not None and self.stepped_at >= stop_at + STOP_GIVE_UP_AFTER
            # A drain must not wait for ever to write to a file that is gone.
            unwritten = self._writable().results and not (self._store_replaced and self.store_error)
            return overdue or not (self.running or unwritten or self._mode == "enter")
        return self.is_done and not self.running

    @property
    def is_done(self) -> bool:
        """Whether it has done what its scope is for. Threads that timed out may be left."""
        if not self._scope.is_finished(self._deadlines.next_work, self._in_flight):
            return False
        return not self._writable().job_ids() and self._set_aside.suspect is None

    def _writable(self) -> PendingWrites:
        """The reports that the store lacks, less those about jobs that are set aside."""
        return self._in_flight.pending().without(self._set_aside.job_ids)

    # What its driver may tell it

    def invalidate(self) -> None:
        """Forget what the store was known to hold, as after a write on the engine's connection."""
        self._deadlines.invalidate()
        self._in_flight.rechecks.invalidate()
        self._state = replace(self._state, others_wrote=True)

    def recheck_lanes(self) -> None:
        """Say that what this process can run may have changed."""
        self._state = replace(self._state, lanes=-1)
        self.invalidate()

    def describe(self, **fields: str | None) -> None:
        """Change what the node's record says of it, with the next transaction."""
        self._state = replace(self._state, node=replace(self.node, seen_at=0, **fields))

    def drain(self) -> None:
        """Start nothing more, and finish when the runs that are going have ended by themselves."""
        if not self._stopping:
            reading = self._stop_starting()
            node = replace(self.node, seen_at=0, draining_since=reading.wall)
            self._state = replace(self._state, node=node)

    def stop(self, grace: Duration) -> None:
        """Start nothing more, and end what is still running after `grace`. Go on stepping."""
        self._stop_at = earliest(self._stop_at, self._stop_starting().awake + grace)

    def _stop_starting(self) -> Reading:
        reading = self.store.estimate_clocks(self._host)
        if not self._stopping:
            due = self.joined and self.store_error is None and self._deadlines.is_due(reading)
            self._mode = "enter" if due else "record"
            self._in_flight.rechecks.invalidate()
        return reading

    @property
    def _stopping(self) -> bool:
        return self._mode != "start"

    @property
    def _is_alone(self) -> bool:
        """Whether it is scheduling, and knows that no other node is there."""
        state = self._state
        return not (self._stopping or state.others_wrote or state.peers or state.dead)

    def leave(self) -> None:
        """Tell the other nodes that this one is gone. What it could not write, they take over."""
        node = self.node
        try:
            if self._state.enrolled and not (self.running or self._in_flight.pending().results):
                self.transact(self._record_stop)
        except StoreError as error:
            self._tell([Notice(logging.WARNING, "store", f"could not record the stop: {error}")])
        finally:
            self.store.presence.release(node.id)

    def _record_stop(self, tx: Transaction, ctx: TimeContext) -> None:
        self._output_limit.tell(tx)
        nodes.mark_stopped(tx, replace(self.node, seen_at=ctx.now))

    @retry_deadlocks
    def transact(self, change: Callable[[Transaction, TimeContext], T], via: Via = "reload") -> T:
        """Make a change, such as a reload, with this engine's knowledge of the present."""
        with self.store.write() as tx:
            context = self._begin(tx)
            actor = actor_of(self._host, context.ctx.node, via)
            outcome = change(tx, replace(context.ctx, actor=actor))
            tx.announce()
        self._commit(context)
        self._tell(context.events)
        self.invalidate()
        return outcome

    # A step, from top to bottom

    def step(self) -> Duration | None:
        """Do one bounded piece of work. Returns how long the caller may wait for the next."""
        reading = self.store.estimate_clocks(self._host)
        self.stepped_at = reading.awake
        self._in_flight.collect(reading)
        self._enforce_stop(reading)
        self._enforce_lease(reading)
        if self._in_flight.is_ending("lease"):
            # A call to a store that does not answer would hold up the KILL.
            self._deadlines.retry_at(reading.awake + PEER_CHECK)
        elif self.running and reading.awake < self._deadlines.gather_until:
            return self._deadlines.gather_until - reading.awake
        else:
            try:
                if self._has_work(reading):
                    self._work(reading)
                else:
                    self._outages.note_quiet(reading)
                self._in_flight.ask_again(reading)
            except DeadlockError:
                self.invalidate()
            except StoreUnavailableError as error:
                self._lose_store(error, reading)
        return self._wait(reading, self._poll)

    @property
    def can_rest(self) -> bool:
        """Whether it has nothing to poll for, apart from other processes' writes."""
        return self._is_alone and not self.running and self.store_error is None

    def rest(self, longest: Duration) -> Duration | None:
        """After a step, take a longer wait than `poll`."""
        return self._wait(self.store.estimate_clocks(self._host), longest)

    def _enforce_stop(self, reading: Reading) -> None:
        if self._stop_at is not None and reading.awake >= self._stop_at:
            self._in_flight.end_all("stop", reading, STOP_KILL_AFTER)
            if reading.awake >= self._stop_at + STOP_GIVE_UP_AFTER:
                self._in_flight.abandon(reading)

    def _enforce_lease(self, reading: Reading) -> None:
        """End all runs before the lease does, and go on under a new id."""
        left = self.store.presence.time_left(self.node.id)
        if left is None or left > LEASE_MARGIN:
            return
        self._in_flight.end_all("lease", reading, min(left, STOP_KILL_AFTER))
        self.store.presence.release(self.node.id)
        self._state = self._state.with_new_id()
        self.invalidate()
        text = "this node's lease could not be renewed, so its runs are ended"
        self._tell([Notice(logging.ERROR, "lease", text)])

    def _has_work(self, reading: Reading) -> bool:
        """Cheap enough to ask twice a second at rest."""
        if self.store.changed():
            self.invalidate()
        if not (unbroken := self._outages.is_unbroken(reading)):
            self._in_flight.rechecks.invalidate()
        if self._mode == "enter" or self._deadlines.is_due(reading):
            return True
        if self._writable().job_ids():
            return True
        if self.peers and self.store.presence.has_lost(self.peers):
            self._state = replace(self._state, others_wrote=True, peers_at=0)
            return True
        return not unbroken or self._state.must_check_in(reading, self._host.zone())

    def _work(self, reading: Reading) -> None:
        self._set_aside.expire(reading)
        # Another node may find a condition met that is unmet here, so it must get its turn.
        self._in_flight.rechecks.is_allowed = self._is_alone and self.node.is_lasting
        step = Step(self._request(), self._scope, self._in_flight, self._runner)
        try:
            with self.store.write() as tx:
                step.run(tx, self._begin(tx))
        except BaseException as error:
            self._in_flight.take_back(step.admitted.started, step.request.writes, self._host.read())
            if self._strict or not step.claimed or not _may_be_one_job(error):
                raise
            self._isolate(step.claimed, error, reading)
            return
        self._commit(step.context)
        self._follow_up(step)
        self._keep_rechecks(step)
        self._retention.note(step.jobs, step.context.ctx)
        self._output_limit.note(step.jobs)
        self._launch(step)
        self._plan(step)
        self._tell(step.context.events)
        if (suspect := step.request.suspect) is not None:
            self._set_aside.clear_suspect(suspect)
            self.invalidate()
        elif self._cleans_up:
            self._retention.run_if_due(self.store, self.settings.keep, step.context.ctx)
            if self._must_limit_output(step):
                self._output_limit.run(self.store, self.settings.keep_output)

    def _request(self) -> StepRequest:
        suspect, next_work = self._set_aside.suspect, self._deadlines.next_work
        if suspect is None:
            writes = self._writable()
        else:
            writes = self._in_flight.pending().about(suspect.__eq__)
        return StepRequest(self._mode, writes, next_work, suspect, self.settings, self._host.user())

    def _begin(self, tx: Transaction) -> StepContext:
        """Open a transaction: apply the clock rules, check in as a node, and note any outage."""
        state, last = self._state, self._outages.sample
        ctx, seen = clock_sync.observe(tx, self._host, last, state.node.name, watching=state.joined)
        state, outage = (state, seen.outage) if state.joined else nodes.join(tx, state, ctx)
        state, meta, zone = nodes.heartbeat(tx, state, ctx), ctx.meta, self._host.zone()
        if nodes.must_adopt_zone(tx, state, meta, zone):
            # If the commit fails, it may have reached the disk: then no zone is known to be stored.
            self._state = replace(self._state, host_zone=state.host_zone and "")
            state, meta = nodes.adopt_zone(tx, state, meta, zone)
        ctx = replace(
            ctx,
            meta=meta,
            settled_at=self._settled_at(ctx, seen.sample.awake_since),
            attended=self._scope.entry_id is None,
            until=self._scope.horizon(ctx.now),
            dead=state.dead,
        )
        ctx, events, unbroken = self._outages.review(tx, ctx, outage)
        return StepContext(ctx, state, seen.sample, events, unbroken)

    def _settled_at(self, ctx: TimeContext, awake_since: Instant) -> Instant:
        if self._host.is_in_dark_wake():
            return ctx.now + max(self.settings.settle, DARK_WAKE_RECHECK)
        return min(ctx.now, awake_since) + self.settings.settle

    def _commit(self, context: StepContext) -> None:
        """Keep what a transaction found, now that it has committed."""
        self._state = context.state
        self._outages.commit(context.ctx, context.sample)
        if not context.unbroken and not context.ctx.meta.clock.implausible:
            self._retention.invalidate()

    def _follow_up(self, step: Step) -> None:
        """Drop the reports that are written, and act on what other processes did."""
        ctx = step.context.ctx
        reported = step.request.writes.job_ids()
        self._in_flight.forget(reported - step.damaged.keys(), ctx.now)
        for job_id in sorted(step.claimed & step.damaged.keys()):
            step.context.events.append(Notice(logging.ERROR, "damaged", step.damaged[job_id]))
            if job_id in reported:
                self._set_aside.add(job_id, ctx.reading.awake + SET_ASIDE)
        if step.orphans:
            self._in_flight.reap(step.orphans)
        if step.own_entries is not None:
            self._in_flight.reconcile(step.own_entries, ctx.reading)

    def _keep_rechecks(self, step: Step) -> None:
        """The store has the next checks of the jobs that were loaded, but for those left to us."""
        ctx, rechecks = step.context.ctx, self._in_flight.rechecks
        answers = {check.entry_id: check for _, check in step.request.writes.checks}
        rechecks.drop(step.claimed)
        for job in step.jobs if answers else ():
            for schedule, entry in ((s, entry) for s in job.schedules for entry in s.open):
                if entry.id in answers and is_left_to_memory(entry):
                    launch = launch_of(job, schedule, entry, ctx.meta.store_id)
                    rechecks.keep(job.id, launch, entry.count, answers[entry.id], ctx.now)

    def _launch(self, step: Step) -> None:
        ctx, in_flight = step.context.ctx, self._in_flight
        if self.store.presence.time_left(self.node.id) == 0:
            # This process froze after its commit, and the runs may be another's by now.
            in_flight.take_back(step.admitted.started, step.request.writes, self._host.read())
            return
        for each in step.admitted.started:
            launch = launch_of(each.job, each.schedule, each.entry, ctx.meta.store_id)
            if launch.job.max_output > (room := self.settings.keep_output):
                launch = replace(launch, job=replace(launch.job, max_output=room))
            in_flight.start(each, launch, ctx.reading)
            step.context.events.append(Started(launch))
        for each in step.admitted.asked:
            launch = launch_of(each.job, each.schedule, each.entry, ctx.meta.store_id)
            gates = not is_expired(each.schedule, each.entry, ctx)
            in_flight.ask(each, launch, ctx.reading, gates=gates)
        for entry in step.running:
            if entry.detail.cancel is not None and entry.owner == self.node.id:
                in_flight.end(entry.id, "cancelled", entry.detail.cancel, ctx.reading)

    def _plan(self, step: Step) -> None:
        """Work out when the next step is due."""
        ctx = step.context.ctx
        if self._mode == "enter" and not step.more:
            self._mode = "record"
        if step.request.suspect is None:
            self._scope.record(step.jobs, ctx)
        self._deadlines.plan(
            step,
            self._scope.wake_at(step.next_work) if self._mode == "start" else None,
            self._state.next_at(),
            self._retention.due_at if self._cleans_up else None,
            0 if self._cleans_up and self._must_limit_output(step) else None,
            self._in_flight.next_release(ctx.reading),
            self._set_aside.next_at(),
        )
        self._deadlines.gather(step, self._host.read().awake + self.store.batch_window)

    @property
    def _cleans_up(self) -> bool:
        return not self._stopping and self.node.is_scheduling

    def _must_limit_output(self, step: Step) -> bool:
        return self._output_limit.is_due(step.context.ctx.meta.output, self.settings.keep_output)

    def _wait(self, began: Reading, poll: Duration | None) -> Duration | None:
        reading, stop_at = self.store.estimate_clocks(self._host), self._stop_at
        if stop_at is not None and stop_at <= began.awake:
            stop_at += STOP_GIVE_UP_AFTER
        at = earliest(
            self._deadlines.next_at(reading),
            None if poll is None else reading.awake + poll,
            self._in_flight.next_recheck(reading),
            self._in_flight.next_deadline(),
            stop_at,
        )
        wait = None if at is None else max(0, at - reading.awake)
        self._outages.expect_step_by(None if wait is None else began.awake + wait)
        return wait

    def _tell(self, events: Sequence[Event]) -> None:
        if events:
            for observer in self.observers:
                observer(events)

    # When a step fails

    def _lose_store(self, error: StoreUnavailableError, reading: Reading) -> None:
        if self.store_error is None:
            text = f"{error}. Nothing starts until it is back; results are kept"
            self._tell([Notice(logging.ERROR, "store", text)])
        self._outages.note_store_error(str(error))
        self._store_replaced = isinstance(error, StoreReplacedError)
        if self._mode == "enter":
            self._mode = "record"
        self.invalidate()
        self._deadlines.retry_at(reading.awake + STORE_RETRY)

    def _isolate(self, claimed: set[int], error: BaseException, reading: Reading) -> None:
        """Find the one job that breaks a step by trying each alone, and set it aside."""
        self.invalidate()
        if len(claimed) > 1:
            self._set_aside.suspect_all(claimed)
            return
        [job_id] = claimed
        event_log.log.error("job number %d is set aside for a minute", job_id, exc_info=error)
        self.transact(lambda tx, ctx: tx.jobs.set_aside([job_id], ctx.now))
        self._set_aside.add(job_id, reading.awake + SET_ASIDE)


def _may_be_one_job(error: BaseException) -> bool:
    of_the_store = isinstance(error, StoreError) and not isinstance(error, DamagedJobError)
    return isinstance(error, Exception) and not of_the_store
