"""An engine on the real clock, stepped by whichever thread calls `run`.

Invariant: other threads and signal handlers only set plain attributes and wake the loop. All else
happens in `run`.
"""

import logging
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, closing, nullcontext, suppress
from dataclasses import dataclass

from makegood.daemon.outbox_watcher import OutboxWatcher
from makegood.daemon.own_code import keep_own_code
from makegood.daemon.power import Power
from makegood.daemon.store_alarm import StoreAlarm
from makegood.engine.engine import STORE_RETRY, Engine, Observer
from makegood.engine.scope import Scope
from makegood.errors import StoreError, StoreUnavailableError
from makegood.host.changes import FileWatch
from makegood.host.protocol import Host
from makegood.host.waker import Waker
from makegood.model.spec import JobSpec, Settings
from makegood.operations import inbox
from makegood.runners.protocol import Runner
from makegood.store.sqlite import MEMORY
from makegood.store.store import Store, open_store
from makegood.timing.instants import MILLISECOND, SECOND, Duration

POLL = 500 * MILLISECOND
"""How often the clock, the jobs file and other processes' writes are looked at."""
REST = 4 * SECOND
"""The same for an idle daemon that is told when files change. A step of the clock that the kernel
does not announce is found only by reading it."""
STALLED_AFTER = 30 * SECOND
LOCK_TIMEOUT = 1.0
FLUSH = 10 * SECOND
"""How long `tick` and `run` stay on for their alerts, mail and pings."""
FLUSH_ON_STOP = 2 * SECOND

log = logging.getLogger("makegood")


@dataclass(frozen=True)
class Health:
    ok: bool
    problem: str | None = None


class Hooks:
    """What a front adds to the loop. Each is called on the engine's thread."""

    def jobs(self) -> Iterable[JobSpec]:
        """The definitions that it has without asking the store."""
        return ()

    def prepare(self, engine: Engine) -> None:
        """Before the first step. Called again if it raises `StoreUnavailableError`."""

    def ready(self, engine: Engine) -> None:
        """Once, when the engine is scheduling."""

    def between_steps(self, engine: Engine) -> Duration | None:
        """Until a drain or a stop. Returns how soon to call it again, if before the next poll."""

    def watched(self) -> Sequence[str] | None:
        """The files for whose changes it needs a step. None if it needs one at every poll."""

    def stepped(self, engine: Engine) -> None:
        """After every step, to the last."""

    def draining(self, engine: Engine) -> None:
        """Once, when a drain has begun and the engine has tried to tell the store."""


class Daemon:
    def __init__(
        self,
        address: str,
        host: Host,
        runner: Runner,
        settings: Settings,
        *,
        scope: Scope,
        hooks: Hooks,
    ) -> None:
        self.address, self.host = address, host
        self.waker = Waker()
        self.observers: list[Observer] = []
        """Add to these before `run`. They run on the engine's thread, so must be quick."""
        self.engine: Engine | None = None
        self._runner, self._settings, self._scope, self._hooks = runner, settings, scope, hooks
        self._outbox_watcher = OutboxWatcher(self._connect_sender, host)
        node = settings.node or host.name()
        self._alarm = StoreAlarm(address, host, node, self._connect_sender, hooks.jobs)
        self._power = Power(host)
        self._files = FileWatch()
        self._open_error: str | None = None
        self._stops = 0
        self._stops_seen = 0
        self.is_draining = False
        self._problem: str | None = "it has not started"

    def stop(self) -> None:
        """Begin to stop. A second call cuts the wait for running attempts. Safe anywhere."""
        self._stops += 1
        self.waker.wake()

    def drain(self) -> None:
        """Start nothing more, and finish when the runs have ended by themselves. Safe anywhere."""
        self.is_draining = True
        self.waker.wake()

    def health(self) -> Health:
        """Safe from any thread."""
        engine, problem = self.engine, self._problem
        if problem is None and self.is_draining:
            problem = "it is draining, and starts nothing more"
        if problem is None and engine is not None:
            problem = engine.store_error
            if self.host.read().awake - engine.stepped_at > STALLED_AFTER:
                problem = "the engine is stalled"
        return Health(problem is None, problem)

    def store_error(self) -> str | None:
        """Why it is waiting for its store, if it is. Safe from any thread."""
        return self._open_error or (self.engine.store_error if self.engine else None)

    def run(self) -> None:
        """Step until the engine is finished. Raises if the store or the jobs cannot be used."""
        try:
            keep_own_code()
            if self._persist(self._open) and self.engine is not None:
                engine = self.engine
                try:
                    if self._persist(lambda: self._hooks.prepare(engine)):
                        self._loop(engine)
                finally:
                    # Before leaving, since the sender's claims hold only while its node is alive.
                    self._outbox_watcher.finish(self._flush_time)
                    engine.leave()
                    engine.store.close()
            self._problem = "it has stopped"
        except BaseException as error:
            self._problem = f"it has stopped: {error}"
            raise
        finally:
            self._alarm.close()
            self._power.close()
            self._runner.close()
            self._files.close()
            self.waker.close()

    def _open(self) -> None:
        self.engine = Engine(
            open_store(self.address, self.host, timeout=LOCK_TIMEOUT),
            self.host,
            self._runner,
            self._settings,
            scope=self._scope,
            wake=self.waker.wake,
            poll=POLL,
        )
        self.engine.observers += [*self.observers, self._power.observe]

    def _connect_sender(self) -> AbstractContextManager[Store]:
        """The sender's own connection. Called on its thread."""
        if self.address == MEMORY and self.engine is not None:
            return nullcontext(self.engine.store)
        return closing(open_store(self.address, self.host, create=False, timeout=LOCK_TIMEOUT))

    @property
    def _is_leaving(self) -> bool:
        return self.is_draining or self._stops > 0

    def _flush_time(self) -> Duration:
        return (FLUSH, FLUSH_ON_STOP, 0)[min(self._stops, 2)]

    def _persist(self, action: Callable[[], None]) -> bool:
        """Wait for a store that is out of reach. False if told to stop meanwhile."""
        said = False
        while not self._is_leaving:
            try:
                action()
                self._open_error = None
                return True
            except StoreUnavailableError as error:
                if self._scope.role in ("tick", "run"):
                    raise
                if not said:
                    log.error("%s. Waiting for it", error)
                said = True
                self._problem = self._open_error = str(error)
                self._alarm.note_failure(str(error))
                self.waker.wait(STORE_RETRY / SECOND)
        return False

    def _loop(self, engine: Engine) -> None:
        ready = drained = False
        if engine.node.is_lasting:
            self._power.name_unhonoured(self._hooks.jobs(), engine.node.name)
        while True:
            if self._stops_seen != self._stops:
                self._begin_to_stop(engine)
            if begins_to_drain := self.is_draining and not (drained or self._stops):
                drained = True
                log.info("draining: starting nothing more, with %d running", engine.running)
                engine.drain()
            wait = self._step(engine)
            self._hooks.stepped(engine)
            if begins_to_drain:
                self._hooks.draining(engine)
            if not (ready or drained) and engine.joined:
                ready = True
                self._hooks.ready(engine)
            if engine.finished and not self._has_jobs_to_take_in(engine):
                return
            if wait == POLL and (rest := self._time_to_rest(engine)):
                self.waker.wait_also_for(self._files.descriptor, rest / SECOND)
            elif wait:
                self.waker.wait(wait / SECOND)

    def _time_to_rest(self, engine: Engine) -> Duration | None:
        """How long to sleep in place of polling, if the host will tell of every change meanwhile.

        The files were watched before this step looked at them, so no change falls between the two.
        """
        if not engine.can_rest or self._problem is not None:
            return None
        own, stores = self._hooks.watched(), engine.store.driver.changing_files()
        if own is None or stores is None:
            return None
        if self._files.is_quiet((*own, *stores)) and self._power.can_wait(engine, REST):
            return engine.rest(REST)
        return None

    def _begin_to_stop(self, engine: Engine) -> None:
        self._stops_seen = self._stops
        if running := engine.running:
            how = "ending" if self._stops_seen > 1 else "waiting for"
            log.info("stopping: %s %d running", how, running)
        engine.stop(0 if self._stops_seen > 1 else engine.settings.stop_grace)

    def _step(self, engine: Engine) -> Duration:
        try:
            soon = None if self._is_leaving else self._hooks.between_steps(engine)
            self._take_in_jobs(engine)
            wait = engine.step()
            self._alarm.after_step(engine)
            self._outbox_watcher.after_step(engine)
            self._power.after_step(engine, wakes_machine=engine.node.is_lasting and not self._stops)
        except StoreError:
            raise
        except Exception as error:
            # A fault of makegood's own. The step changed nothing, and runs are going: stay up.
            if self._problem != (problem := f"a step failed: {error!r}"):
                log.exception("a step failed, and will be tried again every second")
            self._problem = problem
            engine.invalidate()
            return SECOND
        self._problem = None
        if self._has_jobs_to_take_in(engine):
            return 0
        return min(POLL if wait is None else wait, POLL if soon is None else soon)

    def _has_jobs_to_take_in(self, engine: Engine) -> bool:
        is_able = engine.store_error is None and not self._is_leaving
        return is_able and engine.store.driver.last_in_inbox is not None

    def _take_in_jobs(self, engine: Engine) -> None:
        """Store some of those that applications have committed in their own transactions."""
        if self._has_jobs_to_take_in(engine):
            with suppress(StoreUnavailableError):  # The step says so, and this is tried again.
                inbox.take_in(engine.transact, engine.store.driver.last_in_inbox or 0)
