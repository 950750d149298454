"""Attempts that are Celery tasks.

Invariant: one thread talks to the broker and the result backend, in the order in which it was
asked, and it sleeps without a timeout while no task is out. A revocation is kept until the broker
has taken it. Only a forced `end` reports a result from another thread, so that it never waits for
the network.

A task is `unstarted` only if it certainly did not reach the broker. One whose reply was lost stays
a running attempt, and is published again only where the broker would drop a second copy.
"""

import logging
import re
import threading
from collections import deque
from collections.abc import Sequence
from typing import TYPE_CHECKING

from makegood.errors import InputError
from makegood.host.system import SystemHost
from makegood.model.attempt import Ending, Launch, Orphan, Result
from makegood.runners.call import has_module
from makegood.runners.celery_search import Search, Trail
from makegood.runners.protocol import Done
from makegood.runners.results import describe, explain, redacted
from makegood.timing.instants import SECOND

if TYPE_CHECKING:
    from makegood.runners.celery_app import App

FIRST_POLL_SECONDS = 0.01
MAX_POLL_SECONDS = 0.5
SEARCH_SECONDS = 5.0
"""How often unfinished tasks are looked for."""
_FIRST_SEARCH_SECONDS = 1.0
_REAP_SECONDS = 10.0
_CLOSE_SECONDS = 0.5

log = logging.getLogger(__name__)


class Task:
    """One attempt that is a Celery task."""

    def __init__(self, tasks: "Tasks", launch: Launch, done: Done) -> None:
        self.launch = launch
        self.ended = False
        self._tasks = tasks
        self._undone = [done]
        """A list because `pop` is atomic: two threads may race to finish the task."""

    def begin(self) -> None:
        self._tasks.send(self)

    def end(self, force: bool) -> None:
        self.ended = True
        if self._undone:
            self._tasks.revoke(self.launch.key, self.launch.attempt, force)
        if force:
            self.finish_as("cancelled")

    @property
    def is_over(self) -> bool:
        return not self._undone

    def finish(self, result: Result) -> None:
        try:
            done = self._undone.pop()
        except IndexError:
            return
        done(result)

    def finish_as(self, ending: Ending, reason: str | None = None, why: str | None = None) -> None:
        launch, summary = self.launch, why and redacted(why)
        self.finish(Result(launch.entry_id, launch.attempt, ending, reason, summary=summary))


class Tasks:
    """All of a runner's tasks, and the thread that talks to Celery."""

    def __init__(self, app: str, folder: str | None) -> None:
        self._name = app
        self._folder = folder
        self._app: App | None = None
        self._unsent: deque[Task] = deque()
        self._revocations: deque[tuple[str, int, bool, threading.Event]] = deque()
        self._unread: deque[tuple[Orphan, list[Result]]] = deque()
        self._unconfirmed: deque[tuple[Task, str | None]] = deque()
        """The tasks to publish again, each with the run id of the broker that may have it."""
        self._awaited: dict[Task, Trail] = {}
        self._search: Search | None = None
        self._search_at = 0.0
        self._host = SystemHost()
        self._woken = threading.Event()
        self._closed = False
        self._failing = False
        self._thread = threading.Thread(target=self._serve, name="makegood-celery", daemon=True)
        self._thread.start()

    def has_code(self) -> bool:
        # `celery -A` also takes `module.attribute`, so only the top of the name is certain.
        top = re.split(r"[.:]", self._name)[0]
        return has_module("celery", "") and has_module(top, self._folder or "")

    def send(self, task: Task) -> None:
        self._unsent.append(task)
        self._woken.set()

    def revoke(self, key: str, attempt: int, force: bool) -> threading.Event:
        sent = threading.Event()
        self._revocations.append((key, attempt, force, sent))
        self._woken.set()
        return sent

    def end_orphans(self, orphans: Sequence[Orphan]) -> list[Result]:
        """Revoke the tasks. Returns the results of those that had ended by themselves."""
        results: list[Result] = []
        self._unread.extend((orphan, results) for orphan in orphans)
        sent = [self.revoke(orphan.key, orphan.attempt, force=False) for orphan in orphans]
        sent[-1].wait(_REAP_SECONDS)
        return results.copy()

    def close(self) -> None:
        self._closed = True
        self._woken.set()
        if self._revocations:
            self._thread.join(_CLOSE_SECONDS)

    def _serve(self) -> None:
        pause = FIRST_POLL_SECONDS
        while not self._closed or self._woken.is_set():
            busy = self._awaited or self._revocations or self._unconfirmed
            if self._woken.wait(pause if busy else None):
                self._woken.clear()
                pause = FIRST_POLL_SECONDS
            else:
                pause = min(1.5 * pause, MAX_POLL_SECONDS)
            self._poll()

    def _poll(self) -> None:
        """Send, revoke and collect. Then disconnect, so that no connection goes stale."""
        self._send_all()
        steps = (self._confirm_all, self._revoke_all, self._collect, self._end_lost)
        failure = None
        for step in steps:
            try:
                step()
            except Exception as error:
                failure = error
        if failure is not None and not self._failing:
            log.warning("cannot reach Celery, and will try again: %s", redacted(describe(failure)))
        self._failing = failure is not None
        for trail in self._awaited.values() if self._failing else ():
            trail.note_outage(self._host.read())
        if self._app is not None:
            self._app.disconnect()

    def _load(self) -> "App":
        if self._app is None:
            try:
                from makegood.runners.celery_app import App
            except ImportError:
                raise InputError("a task needs Celery: install the `celery` extra") from None
            self._app = App(self._name, self._folder)
        return self._app

    def _send_all(self) -> None:
        while self._unsent:
            task = self._unsent.popleft()
            try:
                self._send(task)
            except Exception as error:
                task.finish_as("failed", "start", explain(error))

    def _send(self, task: Task) -> None:
        app = self._load()
        from makegood.runners.celery_app import BrokerAwayError, NoReplyError

        if task.ended:
            task.finish_as("cancelled")
            return
        try:
            app.publish(task.launch)
        except NoReplyError as error:
            log.warning("%s: %s", task.launch.job.name, redacted(str(error)))
            if error.can_repeat:
                self._unconfirmed.append((task, app.broker_run_id))
            self._follow(task, doubt=str(error), final=not error.can_repeat)
        except BrokerAwayError as error:
            # Those behind it would each wait for the same timeout.
            behind = [self._unsent.popleft() for _ in range(len(self._unsent))]
            for unsent in (task, *behind):
                unsent.finish_as("unstarted", "broker", str(error))
        else:
            self._follow(task)

    def _follow(self, task: Task, doubt: str | None = None, *, final: bool = True) -> None:
        """After a publish, await the task's result, or end the attempt if there will be none."""
        from makegood.runners.celery_app import task_id

        app, launch, now = self._load(), task.launch, self._host.read()
        if app.awaits(launch.job.task or ""):
            if not self._awaited:
                self._search_at = now.awake + min(_FIRST_SEARCH_SECONDS, SEARCH_SECONDS) * SECOND
            name, run_id = task_id(launch.key, launch.attempt), app.broker_run_id
            trail = Trail(launch, name, run_id, now.uptime, now.awake, in_doubt=doubt is not None)
            self._awaited.setdefault(task, trail)
        elif doubt is None:
            task.finish(Result(launch.entry_id, launch.attempt, "succeeded", sent=True))
        elif final:
            task.finish_as("interrupted", "broker", doubt)

    def _confirm_all(self) -> None:
        """Repeat each publish whose reply was lost, until the broker answers."""
        while self._unconfirmed:
            app, (task, run_id) = self._load(), self._unconfirmed[0]
            if task.ended:
                self._follow(task, "the broker may not have taken the task")
            elif not task.is_over:
                app.connect()
                if app.broker_run_id == run_id:
                    app.publish(task.launch, again=True)
                    self._follow(task)
                else:  # The receipt may be gone, although the task has run.
                    self._follow(task, "the broker restarted, and may not have taken the task")
            self._unconfirmed.popleft()

    def _read_orphans(self) -> None:
        while self._unread:
            orphan, results = self._unread.popleft()
            try:
                result = self._load().result(orphan)
            except Exception as error:
                log.warning("cannot read a task's result: %s", redacted(explain(error)))
                continue
            if result is not None and result.ending != "cancelled":
                results.append(result)

    def _revoke_all(self) -> None:
        while self._revocations:
            self._read_orphans()
            key, attempt, force, sent = self._revocations[0]
            try:
                app = self._load()
            except InputError as error:
                log.warning("cannot revoke a task: %s", redacted(str(error)))
            else:
                app.revoke(key, attempt, "SIGKILL" if force else "SIGTERM")
            self._revocations.popleft()
            sent.set()

    def _collect(self) -> None:
        for task in list(self._awaited):
            if not task.is_over and (result := self._load().result(task.launch)):
                task.finish(result)
            if task.is_over:
                del self._awaited[task]
        if not self._awaited and self._search is not None:
            self._search.rest()

    def _end_lost(self) -> None:
        """Give up the tasks that are nowhere and have no result, since they would never end."""
        at = self._host.read()
        if not self._awaited or at.awake < self._search_at:
            return
        self._search_at = at.awake + SEARCH_SECONDS * SECOND
        app = self._load()
        self._search = self._search or Search(app, self._host.read)
        tasks = {trail.id: task for task, trail in self._awaited.items()}
        for trail, verdict in self._search.lost(list(self._awaited.values()), at):
            if (result := app.result(trail.launch)) is None:
                # If it is alive after all, it must not go on beside the next attempt.
                self.revoke(trail.launch.key, trail.launch.attempt, force=False)
            tasks[trail.id].finish(result or verdict)
