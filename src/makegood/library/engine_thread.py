"""An engine on a thread of the application, and the upkeep of its declarations in the store.

Invariant: the thread sets `begun` and `scheduling` whatever happens. If an error ends it, it sets
`error`, logs it and sends the listeners a notice.
"""

import logging
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from threading import Event, Thread

from makegood.daemon.daemon import Daemon, Hooks
from makegood.engine.engine import Engine, Observer
from makegood.engine.scope import Scope
from makegood.errors import InputError, MakegoodError, StoreUnavailableError
from makegood.host.protocol import Host
from makegood.library import forks
from makegood.library.changes import store_declared
from makegood.library.registry import Declaration, Registry
from makegood.model.digests import digest_of
from makegood.model.events import Notice
from makegood.model.node import Node, split_lane
from makegood.model.spec import JobSpec, Settings
from makegood.operations.defining import LIBRARY
from makegood.runners.local import LocalRunner
from makegood.store.store import Store, Transaction, secrets_of
from makegood.timing.instants import SECOND

LEEWAY = 10.0
"""Seconds beyond `stop_grace` in which an engine ends its runs and records its stop."""

log = logging.getLogger("makegood")


class _Daemon(Daemon):
    """A daemon whose connections are safe across a fork."""

    waiting: Event
    """Set when the store is out of reach."""

    def _open(self) -> None:
        try:
            with forks.opening(self.address):
                super()._open()
                if self.engine is not None:
                    forks.watch(self.engine.store)
        except StoreUnavailableError:
            self.waiting.set()
            raise

    @contextmanager
    def _connect_sender(self) -> Iterator[Store]:
        with ExitStack() as stack:
            with forks.opening(self.address):
                store = stack.enter_context(super()._connect_sender())
                forks.watch(store)
            yield store


class EngineThread(Hooks):
    def __init__(
        self,
        address: str,
        host: Host,
        settings: Settings,
        registry: Registry,
        observers: Sequence[Observer],
        scope: Scope,
    ) -> None:
        hidden = secrets_of(address)
        runner = LocalRunner(celery=settings.celery, functions=registry.functions, hidden=hidden)
        self.daemon = _Daemon(address, host, runner, settings, scope=scope, hooks=self)
        self.daemon.observers += observers
        self.begun = self.daemon.waiting = Event()
        """Set once the declarations are stored, the store is out of reach, or the engine ends."""
        self.scheduling = Event()
        self.done = Event()
        """Set when the engine ends, or stays only to keep the locks of threads that timed out."""
        self.stopping = False
        self.error: BaseException | None = None
        self._failure: str | None = None
        self._role, self._observers = scope.role, observers
        self._registry = registry
        self._declarations = DeclarationSync(registry)
        self._timeout = settings.stop_grace / SECOND + LEEWAY
        self.thread = Thread(target=self._run, name="makegood-engine", daemon=True)

    def _run(self) -> None:
        try:
            self.daemon.run()
        except BaseException as error:
            self.error = error
            trace = None if isinstance(error, MakegoodError) else error
            self._failure = f"the scheduler has stopped: {error}"
            log.critical("%s", self._failure, exc_info=trace)
            for observer in self._observers:
                observer([Notice(logging.CRITICAL, "stopped", self._failure)])
        finally:
            self.begun.set()
            self.scheduling.set()
            self.done.set()

    def problem(self) -> str | None:
        """Why it is not scheduling, or None. An error that ended it outranks a later stop."""
        if self._failure is not None:
            return self._failure
        return "it has been stopped" if self.stopping else self.daemon.health().problem

    def stop(self) -> bool:
        """Begin to stop. False if that had been done already."""
        first, self.stopping = not self.stopping, True
        if first:
            self.daemon.stop()
        return first

    def join(self) -> None:
        """Wait for a stop, for a bounded time."""
        self.thread.join(self._timeout)
        if self.thread.is_alive():
            log.error("the scheduler has not stopped in %g s, and is left behind", self._timeout)

    def raise_error(self) -> None:
        """Raise the error that ended the engine, but only once, so that clean-up can go on."""
        error, self.error = self.error, None
        if error is not None:
            raise error

    def jobs(self) -> list[JobSpec]:
        return [declaration.spec for declaration in list(self._registry.declared.values())]

    def prepare(self, engine: Engine) -> None:
        if self._role == "run":
            return
        try:
            self._declarations.store_all(engine)
        except StoreUnavailableError:
            self.begun.set()
            raise
        # Not later: the first step imports functions, and `start` may be called by such an import.
        self.begun.set()

    def ready(self, engine: Engine) -> None:
        if self._role == "library":
            extra = {"makegood": {"event": "ready"}}
            log.info("ready: store %s, node %s", engine.store.name, engine.node.name, extra=extra)
        self.scheduling.set()

    def watched(self) -> Sequence[str]:
        """No files of its own: the application wakes the engine when it declares a job."""
        return ()

    def stepped(self, engine: Engine) -> None:
        if engine.running and engine.is_done:
            self.daemon.drain()
            self.done.set()

    def between_steps(self, engine: Engine) -> None:
        if self._role != "run" and engine.store_error is None:
            with suppress(StoreUnavailableError):  # The step says so, and this is tried again.
                self._declarations.sync(engine)


def can_run(need: str, settings: Settings, registry: Registry) -> bool:
    """Whether an engine in this process would have the code."""
    with closing(LocalRunner(celery=settings.celery, functions=registry.functions)) as runner:
        return runner.can_run(need)


class DeclarationSync:
    """Keeps the store in line with what the application declares. It runs between steps."""

    def __init__(self, registry: Registry) -> None:
        self._registry = registry
        self._version = -1
        self._lanes: set[str] = set()
        self._digest: str | None = None
        self._peers: frozenset[str] = frozenset()
        self._rivals: set[str] = set()
        """The ids of the live nodes that declare other jobs or definitions than this process."""

    def store_all(self, engine: Engine) -> None:
        declarations = list(self._registry.declared.values())
        self._digest = digest_of([declaration.spec for declaration in declarations])
        engine.describe(digest=self._digest)
        self._store(engine, declarations)

    def _import_functions(self, engine: Engine) -> None:
        """Import new jobs' functions now, lest a step do it while it holds the write lock."""
        with engine.store.read() as tx:
            fresh = set(tx.meta.lanes()) - self._lanes
        self._lanes |= fresh
        for need in sorted({split_lane(lane)[0] for lane in fresh}):
            kind, _, target = need.partition(":")
            if kind == "function":
                with suppress(InputError):  # Its jobs wait, and `status` says why.
                    self._registry.functions.callee(target)

    def sync(self, engine: Engine) -> None:
        registry = self._registry
        if registry.unstored:
            self._store_or_refuse(engine, list(registry.unstored.values()))
        if (version := registry.version) != self._version:
            self._import_functions(engine)
            self._version = version
            engine.recheck_lanes()
        if (peers := engine.peers) != self._peers:
            self._restore_after_rivals(engine)
            self._peers = peers

    def _store(self, engine: Engine, declarations: Sequence[Declaration]) -> None:
        engine.transact(lambda tx, ctx: store_declared(tx, ctx, declarations), "library")
        self._registry.mark_stored(declarations)

    def _store_or_refuse(self, engine: Engine, declarations: Sequence[Declaration]) -> None:
        """Store those that the store accepts. Refusals go to the log and to `health`."""
        try:
            self._store(engine, declarations)
        except InputError as error:
            if len(declarations) > 1:
                for declaration in declarations:
                    self._store_or_refuse(engine, [declaration])
                return
            name = declarations[0].spec.name
            log.error("%s", error)
            self._registry.unstored.pop(name, None)
            self._registry.refused[name] = str(error)

    def _restore_after_rivals(self, engine: Engine) -> None:
        """Store this process's definitions again, once those who overwrote them have gone.

        Else an old worker that restarts during a deploy would leave its definitions behind.
        """
        with engine.store.read() as tx:
            rivals = [
                node
                for node in tx.nodes.alive()
                if node.role == "library" and node.digest != self._digest
            ]
            ids = {node.id for node in rivals}
            left = self._left_behind(tx, rivals) if self._rivals - ids else []
        if left:
            self._store_or_refuse(engine, left)
        self._rivals = ids

    def _left_behind(self, tx: Transaction, rivals: list[Node]) -> list[Declaration]:
        """The declarations whose stored definition differs, and is one that no rival can run."""
        declared = self._registry.declared.copy()
        ids = [found[0] for found in tx.jobs.definitions(declared).values()]
        return [
            declared[job.spec.name]
            for job in tx.jobs.load(ids)
            if job.source == LIBRARY
            and not job.removed
            and job.spec != declared[job.spec.name].spec
            and not any(s.lane not in node.unserved for s in job.schedules for node in rivals)
        ]
