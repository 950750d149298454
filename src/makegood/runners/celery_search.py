"""The search for tasks that will never have a result.

A task is *found* if its message waits in the broker or a worker says that it has it. It is *missed*
if it is not found and no worker that might have it stayed silent. Several misses make it lost.
Silence is no miss, but it is not borne for ever.
"""

import uuid
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from msgspec import Struct

from makegood.model.attempt import Launch, Reading, Result
from makegood.runners.results import failed, one_line
from makegood.timing.instants import DAY, SECOND, Duration

if TYPE_CHECKING:
    from makegood.runners.celery_app import App
    from makegood.runners.celery_redis import RedisBroker

MISSES_OF_A_LOST_TASK = 5
MAX_SILENCE = DAY
"""How long a task with no `timeout` may go unfound while some worker cannot be asked."""
_LOOKS_PER_QUESTION = 4
"""While a worker is silent, so that questions do not pile up in its connection."""
_MAX_QUESTIONS = 5000
_IDLE_MARGIN = 3 * SECOND
"""Redis counts idle time in whole seconds, and a worker waits for a second at a time."""
_MESSAGES_PER_LOOK = 5000
"""After reading more of a long queue, as many looks are left out as keep to this average."""


class Trail(Struct):
    """What is known of the whereabouts of one task."""

    launch: Launch
    id: str
    run_id: str | None
    """That of the broker when it was last seen."""
    sent_at: Duration
    """The host's `uptime`, as are the other times but `found_at`."""
    found_at: Duration
    """Awake time."""
    unfound_at: Duration | None = None
    """When the workers were first asked after it had gone out of sight."""
    in_doubt: bool = False
    """The broker may never have had it."""
    misses: int = 0
    holder: str | None = None
    """The worker that last said it was running the task."""
    held_at: Duration = 0
    """When that worker was asked."""
    workers: int = 0
    """How many listened to the last question."""
    awaited_workers: int = 0
    """How many must be back after an outage, since one that is not may be running the task."""
    withdrawn: bool = False
    """Its message was deleted from its queue, since it had expired."""

    def has_expired(self, at: Reading) -> bool:
        expires = self.launch.job.expires
        return expires is not None and at.uptime - self.sent_at > expires

    def start_over(self, at: Reading) -> None:
        self.found_at, self.unfound_at, self.misses = at.awake, None, 0

    def note_found(self, at: Reading) -> None:
        self.start_over(at)
        self.in_doubt = False

    def note_outage(self, at: Reading) -> None:
        self.start_over(at)
        self.awaited_workers = max(self.awaited_workers, self.workers, 1)

    def note_answer(self, worker: str, answer: Any, asked_at: Duration, at: Reading) -> None:
        self.note_found(at)
        if answer[0] == "active":
            self.holder, self.held_at = worker, asked_at

    def note_question(self, listeners: int, takers: list[int] | None, at: Reading) -> bool:
        """Whether a question that so many received reaches every worker that may have the task."""
        if self.unfound_at is None and self.found_at != at.awake:
            self.unfound_at = at.uptime
        hidden = takers is None or self._may_be_hidden(listeners, takers, at)
        self.workers = listeners + hidden
        if listeners >= self.awaited_workers:
            self.awaited_workers = 0
        return not hidden and not self.awaited_workers

    def _may_be_hidden(self, listeners: int, takers: list[int], at: Reading) -> bool:
        """Whether a worker that does not listen may have taken the task.

        One in a warm shutdown stops listening and taking messages at once, and then finishes its
        tasks. If nobody listens, remote control may be off, and such workers go on taking.
        """
        until = self.unfound_at if listeners and self.unfound_at else at.uptime
        return len(takers) > listeners and any(
            self.sent_at - _IDLE_MARGIN <= at.uptime - idle * SECOND <= until + _IDLE_MARGIN
            for idle in takers
        )

    def is_holder_still_up(self, seconds: int, replied: Reading) -> bool:
        """Whether a worker of the holder's name, up for so long, is surely the one that held it.

        Celery rounds the uptime, so it may be half a second less.
        """
        return replied.uptime - seconds * SECOND + SECOND // 2 <= self.held_at

    def is_lost(self, at: Reading) -> bool:
        if self.withdrawn or self.misses >= MISSES_OF_A_LOST_TASK:
            return True
        return self.launch.job.timeout is None and at.awake - self.found_at >= MAX_SILENCE


class _Question(Struct):
    """One `query_task` that went to the workers on Redis."""

    asked_at: Duration
    unanswered: int
    missing: set[str]
    """The tasks that are missed if all answer and none has them."""


class Search:
    def __init__(self, app: "App", read_clock: Callable[[], Reading]) -> None:
        self._app, self._read_clock = app, read_clock
        self._inbox = f"makegood-answers.{uuid.uuid4()}"
        self._questions: dict[str, _Question] = {}
        self._looks = self._looks_left_out = 0
        self._has_inbox = False

    def lost(self, trails: Sequence[Trail], at: Reading) -> Iterator[tuple[Trail, Result]]:
        """Look once. Gives the tasks that are lost, with what to record unless a result is in."""
        if self._looks_left_out:
            self._looks_left_out -= 1
            return
        self._app.connect()
        for trail in trails:
            if self._app.broker_run_id != trail.run_id:
                trail.run_id = self._app.broker_run_id
                trail.note_outage(at)
        if (redis := self._app.redis) is not None:
            self._look_in_redis(redis, {trail.id: trail for trail in trails}, at)
        else:
            self._look_elsewhere(trails, at)
        for trail in trails:
            if trail.is_lost(at):
                yield trail, self._verdict(trail, at)

    def rest(self) -> None:
        """No task is out any more: leave nothing behind in the broker."""
        if self._has_inbox:
            self._has_inbox = False
            self._questions.clear()
            self._app.connect()
            if self._app.redis is not None:
                self._app.redis.drop_answers(self._inbox)

    def _look_in_redis(self, redis: "RedisBroker", trails: dict[str, Trail], at: Reading) -> None:
        self._read_answers(redis, trails, at)
        unfound = [trail.id for trail in trails.values() if trail.found_at != at.awake]
        for task_id in redis.find(unfound):
            trails[task_id].note_found(at)
            if trails[task_id].has_expired(at):  # Redis keeps it until a worker comes.
                trails[task_id].withdrawn = redis.withdraw(task_id)
        for task_id in redis.taken:
            if self._app.may_be_rate_limited(trails[task_id].launch):
                trails[task_id].note_found(at)  # A worker does not list what it holds back.
        lost = {
            key: each for key, each in trails.items() if each.is_lost(at) and not each.withdrawn
        }
        self._recover(redis, lost, at)
        self._looks_left_out = redis.messages_read // _MESSAGES_PER_LOOK
        self._looks += 1
        if not self._questions or self._looks % _LOOKS_PER_QUESTION == 0:
            self._ask(redis, trails, at)

    def _recover(self, redis: "RedisBroker", lost: dict[str, Trail], at: Reading) -> None:
        """The last look before tasks are given up. A retry can have moved one to any queue.

        Redis would hand out a dead worker's message again, by default an hour later. That is what
        `acks_late` asks for, so it is done now. Any other would run beside the next attempt.
        """
        found = redis.find(lost, everywhere=True)
        for task_id in (lost.keys() - found) & redis.taken.keys():
            if self._app.acks_late(lost[task_id].launch.job.task or ""):
                redis.requeue(task_id)
            elif redis.withdraw(task_id):
                continue
            found.add(task_id)
        for task_id in found:
            lost[task_id].note_found(at)

    def _read_answers(self, redis: "RedisBroker", trails: dict[str, Trail], at: Reading) -> None:
        for ticket, answers in redis.answers(self._app.mailbox, self._inbox):
            if (question := self._questions.get(ticket)) is None:
                continue
            question.unanswered -= 1
            for worker, held in answers.items():
                for task_id in trails.keys() & held:
                    trails[task_id].note_answer(worker, held[task_id], question.asked_at, at)
        if answered := [each for each in self._questions.values() if each.unanswered <= 0]:
            # Old questions that are answered together are one miss, not several.
            self._questions.clear()
            for task_id in answered[-1].missing & trails.keys():
                trails[task_id].misses += trails[task_id].found_at != at.awake

    def _ask(self, redis: "RedisBroker", trails: dict[str, Trail], at: Reading) -> None:
        ticket, self._has_inbox = str(uuid.uuid4()), True
        listeners = redis.ask_workers(self._app.mailbox, list(trails), self._inbox, ticket)
        takers = redis.takers()
        missing = {each.id for each in trails.values() if each.note_question(listeners, takers, at)}
        self._questions[ticket] = _Question(at.uptime, listeners, missing)
        if len(self._questions) > _MAX_QUESTIONS:
            del self._questions[next(iter(self._questions))]

    def _look_elsewhere(self, trails: Sequence[Trail], at: Reading) -> None:
        """Other brokers show neither their messages nor who is silent. So only the worker that
        was running a task can miss it, and only one that may never have been sent needs none."""
        answers = self._app.query_workers([trail.id for trail in trails])
        for trail in trails:
            if holder := next((name for name, held in answers.items() if trail.id in held), None):
                trail.note_answer(holder, answers[holder][trail.id], at.uptime, at)
            elif trail.holder in answers and not self._app.may_be_requeued(trail.launch):
                trail.misses += 1
            elif trail.holder is None and trail.has_expired(at):
                trail.misses += bool(answers)  # RabbitMQ drops its message, and tells nobody.
            elif self._app.queue_length(trail.launch):
                trail.start_over(at)
            elif trail.in_doubt and answers:
                trail.misses += 1

    def _verdict(self, trail: Trail, at: Reading) -> Result:
        launch = trail.launch
        if trail.withdrawn or (not self._app.redis and not trail.holder and trail.has_expired(at)):
            return self._app.expired(launch)
        if trail.misses < MISSES_OF_A_LOST_TASK:
            why = "there has been no sign of the task for a day"
        elif trail.holder is None:
            why = "the task has no result, and no queue or worker has it"
        elif trail.is_holder_still_up(self._app.worker_uptime(trail.holder), self._read_clock()):
            # It was not cut off, so to attempt it again as after a crash would do the work twice.
            why = f"the task ended on {trail.holder}, but its result is lost or was never stored"
            return failed(launch, "error", why)
        else:
            why = f"the worker {trail.holder} went away with the task, and there is no result"
        return Result(launch.entry_id, launch.attempt, "interrupted", "lost", summary=one_line(why))
