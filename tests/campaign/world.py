"""A machine with several engines, and the work that they start."""

import heapq
from collections import Counter
from dataclasses import dataclass
from itertools import count

from msgspec.structs import replace

from campaign import pipelines
from campaign.alerts import Alerts
from campaign.books import Books
from campaign.disk import Crash
from campaign.listing import SECOND
from campaign.witness import OWN, Witness, require
from makegood.engine.engine import Engine
from makegood.engine.scope import RunScope, Scope, TickScope
from makegood.model.attempt import CheckResult, Launch, Result
from makegood.simulation.machine import Machine
from makegood.store.store import Store, open_store

NEVER = 2**62
MAX_TURNS = 50_000


@dataclass(eq=False, slots=True)
class Attempt:
    """Work that really began. It may outlive the process that started it."""

    launch: Launch
    process: "Process"
    began: int
    stubborn: bool = False
    told_to_end: bool = False
    is_first: bool = False
    """Whether the ledger had no earlier window of its schedule when it began."""


class Process:
    """An engine with its own connection. It is also that engine's runner."""

    def __init__(self, world, name, role="serve", only=None):
        scope = RunScope(*only) if only else TickScope() if role == "tick" else Scope()
        self.world, self.name, self.role, self.only = world, name, role, only
        self.id = f"{name}-{next(world.numbers):04}"
        self.alive, self.stopping = True, False
        self.signalled = False
        """Whether it was told to stop, which unlike a hand-over may end its runs."""
        self.step_at = self.frozen_until = 0
        self.attempts = {}
        self.driver = world.disk.driver()
        settings = replace(world.settings, node=name)
        self.engine = Engine(
            Store(self.driver), world.machine, self, settings, scope=scope, strict=True
        )
        self.engine.node.id = self.id
        self.engine.observers.clear()

    def attach(self, report):
        self._report = report

    def report(self, outcome):
        if self.alive:
            self._report(outcome)
            self.step_at = 0

    def can_run(self, need):
        return True

    def progress(self):
        return []

    def start(self, launch):
        world = self.world
        if world.is_short:
            world.count("refused start")
            self.report(Result(launch.entry_id, launch.attempt, "unstarted", "resources"))
            return
        attempt = self.attempts[launch.entry_id] = Attempt(launch, self, world.machine.awake)
        world.note("start", self.id, launch)
        world.witness.started(attempt)
        pipelines.hold_start(world.witness, launch)
        takes, ending = world.fate(attempt)
        world.later(takes, self._finish, attempt, ending)

    def _finish(self, attempt, ending):
        launch = attempt.launch
        if self.attempts.get(launch.entry_id) is attempt:
            del self.attempts[launch.entry_id]
            self.world.note("end", self.id, launch, ending)
            self.world.witness.ended(attempt, ending)
            reason, code = (None, 0) if ending == "succeeded" else ("exit", 1)
            self.report(Result(launch.entry_id, launch.attempt, ending, reason, code))

    def end(self, entry_id, *, force=False):
        if (attempt := self.attempts.get(entry_id)) is not None:
            if not attempt.told_to_end:
                self.world.witness.told_to_end(attempt)
            attempt.told_to_end = True
            if force:
                self._finish(attempt, "failed")
            elif not attempt.stubborn:
                self.world.later(0, self._finish, attempt, "failed")

    def ask(self, launch, *, gates):
        takes, answer = self.world.answer(launch, gates)
        self.world.later(takes, self._answer, launch, gates, answer)

    def _answer(self, launch, gates, answer):
        if self.alive:
            self.world.note("answer", self.id, launch, answer, gates)
            self.world.witness.answered(launch, gates, answer)
            self.report(CheckResult(launch.entry_id, answer, "" if answer == "go" else "network"))

    def reap(self, orphans):
        for orphan in sorted(orphans, key=lambda orphan: orphan.entry_id):
            self.world.later(self.world.random.choice((0, 0, 0, SECOND)), self._reaped, orphan)

    def _reaped(self, orphan):
        if self.alive:
            for attempt in list(self.world.witness.going):
                launch = attempt.launch
                if (launch.entry_id, launch.attempt) == (orphan.entry_id, orphan.attempt):
                    attempt.process._finish(attempt, "failed")
            self.report(Result(orphan.entry_id, orphan.attempt, "interrupted"))

    def close(self):
        for attempt in list(self.attempts.values()):
            self._finish(attempt, "failed")


class World:
    def __init__(self, random, start, zone, settings, pace, names, new_disk, log=None):
        self.random, self.settings, self.pace, self.log = random, settings, pace, log
        self.machine = Machine(start, zone, names[0])
        self.faults = Counter()
        self.injected = 0
        self._passed_over = {}
        self.trouble = 0.0
        """The chance that an attempt or a check goes wrong."""
        self.is_short = False
        """Whether the machine lacks what it takes to start a process."""
        self.numbers = count()
        self.stepping = None
        self.disk = new_disk(self.machine, self.count)
        open_store(self.disk.driver(), self.machine, store_id="campaign")
        self.witness = Witness(self.disk.sql, self.machine, settings, shared=self.disk.shared)
        self.alerts = Alerts(self.witness)
        self.lengths = {}
        """For the jobs that make a crowd's load, how long each run takes."""
        self.disk.on_commit = self._committed
        self.processes = []
        self._timers = []
        self._absent = list(names)
        self.start_absent()

    def note(self, *words):
        if self.log is not None:
            self.log(self.machine, words)

    def count(self, kind):
        self.faults[kind] += 1
        self.injected += 1
        self.note("FAULT", kind)

    def _committed(self, rows):
        if self.log is not None:
            for row in rows:
                self.note("row", row)
            Books(self.witness).hold_slots(self.note)
        witness = self.witness
        fresh = [row for row in rows if self._is_newly_passed_over(row)]
        for row in rows:
            self._passed_over.pop(row.id, None)
            if row.follow_up == "not_needed" and not row.void:
                self._passed_over[row.id] = row
        witness.committed(rows, self.stepping)
        for row in fresh:
            if row.trigger in OWN and not row.void and row.started is None and self.stepping:
                pipelines.hold_passed_over(witness, row)
        for record in self.disk.posted:
            self.note("post", record)
            self.alerts.posted(record)

    def _is_newly_passed_over(self, row):
        """A part that a backfill splits off a range was judged with that range."""
        if row.follow_up != "not_needed" or self.witness.outcome_of(row.id) == row.outcome:
            return False
        return not any(
            old.schedule_id == row.schedule_id and old.first_slot <= row.slot <= old.slot
            for old in self._passed_over.values()
        )

    def later(self, delay, action, *arguments):
        timer = (self.machine.awake + delay, next(self.numbers), action, arguments)
        heapq.heappush(self._timers, timer)

    def fate(self, attempt):
        """How long the attempt takes, and how it ends."""
        if (takes := self.lengths.get(attempt.launch.job.name)) is not None:
            return takes, "succeeded"
        random = self.random.random
        takes, ending = int(random() * self.pace / 50), "succeeded"
        if random() < self.trouble:
            self.count("slow job")
            takes = int(random() * 4 * self.pace)
            attempt.stubborn = random() < 0.3
        if random() < self.trouble:
            self.count("failing job")
            ending = "failed"
        return takes, ending

    def answer(self, launch, gates):
        """How long the conditions and gates take, and what they say."""
        random, takes, answer = self.random, 0, "go"
        if random.random() < self.trouble:
            self.count("slow check")
            takes = random.randrange(20 * SECOND)
        answers = ["wait"] * bool(launch.job.wait_for)
        answers += ["skip", "fail"] * bool(gates and launch.job.gate)
        if answers and random.random() < self.trouble:
            answer = random.choice(answers)
            self.count("unmet condition" if answer == "wait" else "refusing gate")
        return takes, answer

    def spawn(self, name, role="serve", only=None):
        self.processes.append(Process(self, name, role, only))

    def start_absent(self):
        while self._absent:
            self.spawn(self._absent.pop())

    def stop(self, process):
        """A second signal cuts the wait short."""
        process.engine.stop(0 if process.stopping else self.settings.stop_grace)
        process.stopping, process.signalled, process.step_at = True, True, 0

    def end_load(self):
        self.lengths = {}
        for attempt in self.witness.going:
            self.later(0, attempt.process._finish, attempt, "succeeded")

    def kill(self, process):
        """What it was running may survive it."""
        self.note("gone", process.id)
        process.alive = False
        self.processes.remove(process)
        self.disk.presence.release(process.id)
        if self.random.random() < 0.4:
            process.close()
        if process.role == "serve":
            self._absent.append(process.name)
            slow = self.trouble and self.random.random() < 0.3
            self.later(int(self.random.random() * 3 * self.pace) if slow else 0, self.start_absent)
        self.poll()

    def lose_power(self, duration):
        for process in list(self.processes):
            self.kill(process)
        for attempt in list(self.witness.going):
            attempt.process.close()
        self._timers.clear()
        self.machine.sleep(duration)
        self.machine.boot()
        self.witness.sleeps.clear()
        self.machine.synchronised = self.random.random() < 0.5
        self.later(self.random.randrange(30 * SECOND), self.start_absent)

    def poll(self):
        """A daemon looks at the clock twice a second. Only the looks that can matter are made."""
        for process in self.processes:
            process.step_at = 0

    def step(self, process):
        self.note("step", process.id)
        self.witness.read_by_engine()
        engine = process.engine
        try:
            self.stepping, process.step_at = process, NEVER
            if (wait := engine.step()) is not None:  # A result during the step has woken it again.
                process.step_at = min(process.step_at, self.machine.awake + wait)
            if engine.finished:
                self._check_done(process)
                engine.leave()
                process.close()
                self.kill(process)
        except Crash:
            self.kill(process)
        finally:
            self.stepping = None

    def _check_done(self, process):
        if process.role == "run" and not process.stopping:
            assert self.witness.outcome_of(process.only[1]) not in ("pending", "running")

    def next_at(self):
        """The awake time at which anything happens next."""
        at = self._timers[0][0] if self._timers else NEVER
        for process in self.processes:
            at = min(at, max(process.frozen_until, 0 if process.driver.behind else process.step_at))
        return at

    def advance(self, duration):
        if duration > 0:
            self.machine.advance(duration)

    def run_for(self, duration):
        end = self.machine.awake + duration
        for _ in range(MAX_TURNS):
            self.turn(end - self.machine.awake)
            if self.machine.awake >= end:
                return
        require(False, "spin", [process.id for process in self.processes])

    def turn(self, longest):
        """Move on to the next thing that happens, or by `longest`, and let one engine step."""
        machine, timers = self.machine, self._timers
        self.advance(min(self.next_at() - machine.awake, longest))
        awake = machine.awake
        while timers and timers[0][0] <= awake:
            _, _, action, arguments = heapq.heappop(timers)
            action(*arguments)
        due = [
            process
            for process in self.processes
            if (process.step_at <= awake or process.driver.behind) and process.frozen_until <= awake
        ]
        if due:
            self.step(due[0] if len(due) == 1 else self.random.choice(due))
