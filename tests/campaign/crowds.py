"""Worlds whose load never lets up: a busy lock, busy workers, jobs that hang, and bursts."""

from dataclasses import dataclass, field

from campaign.listing import DAY, MINUTE, SECOND, Calendar
from campaign.plans import JobPlan, SchedulePlan
from campaign.witness import require
from makegood.errors import StoreError

PACE = 5 * MINUTE
HUNG = 10_000 * DAY
STARVED_AFTER = 10 * MINUTE
FAULTS = ("sleep", "kill", "stop", "hand-over", "freeze", "commit", "full disk", "store away")
"""None of them changes a job, so the load is still there when the storm is over."""


@dataclass
class Crowd:
    workers: int
    catchup_workers: int | None
    jobs: dict
    lengths: dict = field(default_factory=dict)
    """How long the runs of the jobs that make the load take. The others must get their turn."""


def _every(paces, missed, start=None, **keys):
    return JobPlan({"s0": SchedulePlan("every", paces * PACE, start=start, missed=missed)}, **keys)


def _crowd(workers, catchup_workers, load, takes, random, lock=None):
    others = {f"j{n}": _every(12, random.choice(("all", "once")), lock=lock) for n in range(2)}
    load = {f"load{n}": job for n, job in enumerate(load)}
    return Crowd(workers, catchup_workers, load | others, dict.fromkeys(load, takes))


def busy_lock(random, now):
    load = [_every(1, "skip", lock="x", overlap="queue")] * random.choice((2, 3))
    return _crowd(4, random.choice((None, 1)), load, PACE, random, "x")


def busy_workers(random, now):
    workers = random.choice((1, 2))
    load = [_every(1, "skip", overlap="queue")] * (workers + 1)
    return _crowd(workers, random.choice((None, 1)), load, PACE, random)


def hung_overlaps(random, now):
    load = [_every(1, random.choice(("skip", "once")), overlap="allow")]
    return _crowd(random.choice((2, 4, 8)), None, load, HUNG, random)


def hung_catch_ups(random, now):
    load = [_every(10_000, "all", start=now - PACE)] * 4
    return _crowd(random.choice((8, 32)), None, load, HUNG, random)


def burst(random, now):
    job = JobPlan({"s0": SchedulePlan("cron", "@hourly", missed="skip")})
    return Crowd(2, None, {f"j{n}": job for n in range(9)})


CROWDS = (busy_lock, busy_workers, hung_overlaps, hung_catch_ups, burst)


def hold_turns(world, faults, crowd):
    """With the load at its full, each other job catches up after a sleep within a bound."""
    witness, others = world.witness, crowd.jobs.keys() - crowd.lengths.keys()
    world.run_for((crowd.workers + 2 if crowd.workers <= 8 else 2) * PACE)
    owed = "SELECT DISTINCT schedule_id FROM entries WHERE outcome = 'pending'"
    faults.sleep(12 * PACE)
    faults.enter_slots()
    waiting, began = {witness.keys()[id_][0] for (id_,) in witness.sql(owed)}, world.machine.awake
    world.run_for(len(others) * (STARVED_AFTER + PACE) + MINUTE)
    started = {a.launch.job.name for a, _ in witness.attempts.values() if a.began >= began}
    require(waiting & others <= started, "turn", *sorted(waiting & others - started))


def hold_burst(world, crowd):
    """A daemon that is stopped in a burst first enters every slot, and so none is missed."""
    witness, machine = world.witness, world.machine
    world.run_for(MINUTE)
    [process] = world.processes
    slot = Calendar("@hourly", machine.zone_name).slots(machine.now + MINUTE, machine.now + DAY)
    slot = next(slot)
    world.run_for(slot - machine.now - SECOND)
    world.advance(slot - machine.now)
    world.step(process)
    world.stop(process)
    while process.alive:
        world.turn(SECOND)
    world.advance(40 * SECOND)
    world.run_for(PACE)
    ran = {a.launch.job.name for a, _ in witness.attempts.values() if a.launch.slot == slot}
    require(ran == crowd.jobs.keys(), "burst", slot, *sorted(crowd.jobs.keys() - ran))


def hold_isolation(world, crowd):
    """One job's rows are damaged as it runs, and the daemon is killed. The others go on."""
    witness, machine = world.witness, world.machine
    while not witness.going:
        world.turn(PACE)
    damaged, began = witness.going[0].launch.job.name, machine.now
    [(sound,)] = witness.sql("SELECT definition FROM jobs WHERE name = ?", (damaged,))
    store = "UPDATE jobs SET definition = ? WHERE name = ?"
    witness.sql(store, (sound[:-9], damaged))
    world.count("damaged job")
    world.kill(world.processes[0])
    try:
        world.run_for(90 * MINUTE + PACE)  # Lord Howe's clocks go back by half an hour.
    except StoreError as error:
        require(False, "isolation", damaged, "stopped the daemon:", error)
    ran = {a.launch.job.name for a, _ in witness.attempts.values() if a.launch.slot > began}
    require(ran == crowd.jobs.keys() - {damaged}, "isolation", damaged, "and these ran:", ran)
    witness.sql(store, (sound, damaged))
    world.run_for(2 * MINUTE)
