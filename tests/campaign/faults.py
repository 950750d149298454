"""What is done to a world: to its clocks, its processes, its store, and by its users."""

from campaign.books import FOREVER
from campaign.disk import COMMIT_FAULTS, Crash
from campaign.listing import DAY, HOUR, MINUTE, SECOND, ZONES
from campaign.plans import PATH, for_many_hosts, has_needs, in_effect, specs_of, table_of
from campaign.states import Slots, is_knowable
from makegood.errors import InputError, StoreUnavailableError
from makegood.model.spec import JobsFile
from makegood.operations import control
from makegood.operations.backfill import backfill
from makegood.operations.defining import load_file
from makegood.operations.session import Session
from makegood.operations.states import resolve
from makegood.store.store import Store

WEIGHTS = {
    "sleep": 8,
    "power loss": 2,
    "kill": 3,
    "stop": 2,
    "hand-over": 1,
    "freeze": 2,
    "commit": 24,
    "full disk": 3,
    "store away": 3,
    "clock forward": 4,
    "clock back": 3,
    "clock correction": 2,
    "clock far ahead": 0.4,
    "clock at 1970": 0.8,
    "clock accept": 0.5,
    "zone change": 2,
    "edit": 4,
    "removal": 1,
    "pause": 1.5,
    "manual run": 2,
    "cancel": 1.5,
    "backfill": 1,
    "repair": 2,
    "resolve": 1.5,
    "tick": 0.7,
    "shortage": 1,
}
LONGEST_BACKFILL = 30


class Faults:
    """Each method is named after a key of `WEIGHTS`. It returns False if it found nothing to do."""

    def __init__(self, world, drawer, names):
        self.world, self._drawer, self._names = world, drawer, names
        self._random, self._machine, self._witness = world.random, world.machine, world.witness
        self._store = Store(world.disk.driver())
        self.jobs, self.removed, self._specs = {}, {}, {}
        self.reply = None
        """What the last command returned, if it lived to hear."""
        self._mends = []
        """What puts a lasting fault right, each with the number of turns until then."""

    def inject(self, kind):
        if getattr(self, kind.replace(" ", "_").replace("-", "_"))() is not False:
            self.world.count(kind)

    def age(self):
        """Called at each turn."""
        for mend in self._mends[:]:
            mend[0] -= 1
            if mend[0] <= 0:
                self._mends.remove(mend)
                mend[1](*mend[2])

    def _mend_within(self, turns, action, *arguments):
        self._mends.append([self._random.randint(1, turns), action, arguments])

    def _duration(self):
        """From seconds to a dozen slots."""
        random = self._random
        return int(random.random() * random.choice((40 * SECOND, 3 * self._pace, 12 * self._pace)))

    @property
    def _pace(self):
        return self.world.pace

    @property
    def _now(self):
        """The time that a person would go by."""
        return self._witness.now

    # The machine

    def _look(self):
        """A real daemon has read the clock within the last half second."""
        world, awake = self.world, self._machine.awake
        for process in list(world.processes):
            if process.frozen_until <= awake and awake - (process.engine.stepped_at) > MINUTE:
                world.step(process)
        world.poll()

    def sleep(self, duration=None):
        self._look()
        start, duration = self._machine.read().wall, duration or self._duration()
        self._machine.sleep(duration)
        if duration > MINUTE:
            self._witness.sleeps.append((start, start + duration))

    def power_loss(self):
        self.world.lose_power(self._duration())

    def _step_clock(self, by):
        self._look()
        self._machine.error += by
        self._witness.clock_steps += 1
        self._witness.sleeps.clear()
        self.world.note("clock", by / SECOND)

    def _set_clock(self, error, kind):
        if self._machine.error != error:
            self._step_clock(error - self._machine.error)
            self.world.count(kind)

    def _err(self, by, turns, mend):
        """A wrong clock does not go wrong again, so that the error stays within a few years."""
        error = self._machine.error
        if abs(error) > 20 * DAY:
            return False
        self._step_clock(by)
        if abs(by) > 20 * DAY or self._random.random() < 0.6:
            self._mend_within(turns, self._set_clock, error, mend)
        return None

    def clock_forward(self):
        self._step_clock(self._duration())

    def clock_back(self):
        self._step_clock(-min(self._duration(), 3 * HOUR - MINUTE))

    def clock_correction(self):
        back = 3 * HOUR + self._random.choice((self._duration(), self._random.randrange(2 * DAY)))
        return self._err(-back, 20, "correction undone")

    def clock_far_ahead(self):
        ahead = self._random.choice((2 * DAY, 370 * DAY)) + self._random.randrange(DAY)
        return self._err(ahead, 12, "clock correction")

    def clock_at_1970(self):
        return self._err(DAY - self._machine.read().wall, 8, "clock forward")

    def zone_change(self):
        machine = self._machine
        machine.zone_name = self._random.choice([z for z in ZONES if z != machine.zone_name])
        self._witness.zones.append(machine.zone_name)
        self.world.note("zone", machine.zone_name)
        self.world.poll()

    # Processes

    def _process(self):
        return self._random.choice(self.world.processes) if self.world.processes else None

    def kill(self):
        if (process := self._process()) is None:
            return False
        return self.world.kill(process)

    def stop(self):
        if (process := self._process()) is None:
            return False
        return self.world.stop(process)

    def hand_over(self):
        """A restart under a service: the old daemon sees its runs out beside the new one."""
        process = self._process()
        if process is None or process.role != "serve" or process.stopping:
            return False
        process.engine.drain()
        process.role, process.stopping, process.step_at = "draining", True, 0
        return self.world.spawn(process.name)

    def freeze(self):
        if (process := self._process()) is None:
            return False
        thaw = self._machine.awake + self._duration() // 4
        process.frozen_until = max(process.frozen_until, thaw)
        return None

    def shortage(self):
        """It is counted for each start that meets it."""
        self.world.is_short = True
        self._mend_within(4, setattr, self.world, "is_short", False)
        return False

    def tick(self):
        if len(self.world.processes) > 3:
            return False
        return self.world.spawn(self._random.choice(self._names), "tick")

    # The store

    def commit(self):
        """It is counted when a commit meets it."""
        if len(self.world.disk.traps) < 3:
            self.world.disk.traps.append(self._random.choice(COMMIT_FAULTS))
        return False

    def _spoil_disk(self, how):
        disk = self.world.disk
        if getattr(disk, how):
            return False
        setattr(disk, how, True)
        return self._mend_within(4, setattr, disk, how, False)

    def full_disk(self):
        return self._spoil_disk("full")

    def store_away(self):
        return self._spoil_disk("away")

    # Users

    def command(self, verb, *arguments, **keywords):
        """Run a command in a process of its own. True if it committed, whatever it was told."""
        disk, session = self.world.disk, Session(self._store, self._machine)
        before = disk.commits
        self.world.note("command", verb.__name__, arguments, keywords)
        try:
            self.reply = verb(session, *arguments, **keywords)
        except (Crash, StoreUnavailableError, InputError):
            self.reply = None
        return disk.commits > before

    def load(self, jobs):
        """Load a jobs file, as a command or as a daemon's reload."""
        if self.world.disk.shared:
            zone, node = self._witness.zones[0], self._names[0]
            jobs = {name: for_many_hosts(job, zone, node) for name, job in jobs.items()}
        changed = {name: plan for name, plan in jobs.items() if self.jobs.get(name) is not plan}
        if (specs := specs_of(jobs if has_needs(jobs) else changed)) is None:
            return False
        specs = {name: specs.get(name) or self._specs[name] for name in jobs}
        file = JobsFile(str(PATH), tuple(specs.values()))
        process = self._process() if self._random.random() < 0.5 else None

        def reload(session):
            if process is None or process.role != "serve":
                with session.write() as (tx, ctx):
                    return load_file(tx, ctx, file)
            process.step_at = 0
            try:
                return process.engine.transact(lambda tx, ctx: load_file(tx, ctx, file))
            except Crash:
                return self.world.kill(process)

        if not self.command(reload):
            return False
        before, after = in_effect(self.jobs), in_effect(jobs)
        for name in sorted(jobs.keys() | self.jobs.keys()):
            if after.get(name) != before.get(name):
                self.world.note(
                    "define", name, self.world.log and jobs.get(name) and table_of(jobs[name])
                )
                self._witness.defined(name, after.get(name))
        self.jobs, self._specs = jobs, specs
        return None

    def _job(self):
        return self._random.choice(sorted(self.jobs))

    def _target(self):
        """A job, or one of its schedules."""
        job = self._job()
        if self._random.random() < 0.6:
            return job
        return f"{job}/{self._random.choice(sorted(self.jobs[job].schedules))}"

    def _named(self, target):
        return [key for key in self._witness.plans if target in (key[0], "/".join(key))]

    def edit(self):
        name = self._job()
        return self.load(self.jobs | {name: self._drawer.edit(self.jobs[name], self._now)})

    def removal(self):
        name, jobs = self._job(), dict(self.jobs)
        plan = jobs.pop(name)
        if not jobs or self.load(jobs) is False:
            return False
        self.removed[name] = plan
        return self._mend_within(30, self._return, name)

    def _return(self, name):
        if self.load(self.jobs | {name: self.removed[name]}) is not False:
            del self.removed[name]
            self.world.count("return")

    def pause(self):
        target = self._target()
        until = self._now + SECOND + self._duration() if self._random.random() < 0.3 else None
        if not self.command(control.pause, target, until=until):
            return False
        self._witness.paused.update(dict.fromkeys(self._named(target), until))
        return None if until else self._mend_within(25, self._resume_later, target)

    def _resume_later(self, target):
        if self.resume(target, skip_owed=self._random.random() < 0.2):
            self.world.count("resume")

    def resume(self, target, *, skip_owed):
        if done := self.command(control.resume, target, skip_owed=skip_owed):
            for key in self._named(target):
                self._witness.paused.pop(key, None)
            self._witness.written_off.update(self._named(target) if skip_owed else ())
        return done

    def manual_run(self):
        if not self.command(control.request_run, target := self._target()):
            return False
        self._witness.requested[target.partition("/")[0], "manual"] += 1
        here = self.reply and self.reply.lane == "command" and len(self.world.processes) < 5
        # It looks at the store each second, which at a slow pace would be most of a seed's steps.
        if here and self._pace < HOUR and self._random.random() < 0.5:
            self.world.spawn(self._names[0], "run", (self.reply.job_id, self.reply.entry_id))
        return None

    def cancel(self):
        return self.command(control.cancel, self._target()) and self.reply != 0

    def backfill(self):
        last = self._now - self._duration()
        downstream = self._random.random() < 0.3
        return self.queue(self._target(), last - 6 * self._pace, last, downstream=downstream)

    def repair(self):
        last = self._now - self._random.choice((0, self._duration()))
        only, downstream = self._random.choice(("failed", "missing")), self._random.random() < 0.1
        first = last - self._random.choice((2, 8)) * self._pace
        return self.queue(self._target(), first, last, only=only, downstream=downstream)

    def queue(self, target, first, last, **options):
        """A backfill. Its dry run says what is queued, since the real one's reply may be lost."""
        self.command(backfill, target, first, last, dry_run=True, **options)
        plans = (self.reply, *self.reply.downstream) if self.reply else ()
        if not 0 < sum(plan.count for plan in plans) <= LONGEST_BACKFILL:
            return False
        corrections, may_undo = self._witness.corrections, self._witness.may_undo()
        if not self.command(backfill, target, first, last, **options):
            return False
        # Only a command that writes makes a correction, or undoes one.
        if self.reply and (may_undo or self._witness.corrections != corrections):
            plans = self.reply, *self.reply.downstream
        for plan in plans:
            self._witness.requested[plan.job, "backfill"] += plan.count
        return None

    def resolve(self):
        last = self._now - self._duration()
        span = self._random.choice(((-FOREVER, FOREVER), (last - 4 * self._pace, last)))
        return self.close(self._target(), self._random.choice(("done", "drop")), *span)

    def close(self, target, how, first, last):
        witness = self._witness
        keys = [key for key in self._named(target) if is_knowable(witness, key)]
        before = {key: Slots(witness, key).pieces() for key in keys}
        if not self.command(resolve, target, how, first, last):
            return False
        for key in self._named(target):
            witness.resolved[key, f"resolved_{how}"].append((first, last))
        for key in keys if not witness.corrections else ():
            Slots(witness, key).hold_resolved(before[key], first, last)
        return None

    def enter_slots(self):
        """Bring the ledger up to now, as any command does first."""

        def enter(session, job):
            with control.changing(session, job):
                pass

        for job in self._witness.jobs:
            self.command(enter, job)

    def clock_accept(self):
        if abs(self._machine.error) > 20 * DAY:
            return False
        return self.accept()

    def accept(self):
        self._witness.accepting = True
        self._witness.clock_steps += 1
        done = self.command(control.accept_clock) and self.reply is not False
        self._witness.accepting = False
        return done

    def relent(self):
        """End every fault that would last."""
        world, disk = self.world, self.world.disk
        self._mends.clear()
        disk.traps.clear()
        world.trouble, world.is_short, disk.full, disk.away = 0, False, False, False
        for process in world.processes:
            process.frozen_until = min(process.frozen_until, self._machine.awake)
        world.start_absent()
        if abs(self._machine.error) > 20 * DAY:
            self._step_clock(-self._machine.error)
        self.accept()
        if self.removed:
            self.load(self.jobs | self.removed)
