"""One seed: draw a world, batter it, let it calm down, and check it throughout."""

import json
import shlex
from collections import defaultdict
from functools import cache
from itertools import accumulate
from random import Random
from unittest.mock import patch

from msgspec.structs import replace

from campaign import crowds, pipelines
from campaign.books import FOREVER, Books, is_defined
from campaign.disk import SqliteDisk
from campaign.faults import WEIGHTS, Faults
from campaign.listing import DAY, HOUR, MINUTE, SECOND, ZONES
from campaign.plans import NODES, Drawer
from campaign.states import Slots, is_knowable
from campaign.witness import IS_OWN, OWN, require
from campaign.world import World
from makegood.engine import step
from makegood.model.spec import Settings
from makegood.operations.audit import audit
from makegood.operations.report import report
from makegood.operations.session import Session
from makegood.operations.status import status
from makegood.store.store import Store
from makegood.timing import zones
from makegood.timing.instants import parse_instant

FAULTS_IN_A_SEED = 300
FAULTS_IN_A_CROWD = 30
CROWD_EVERY = 6
LONGEST_DRAIN = 25
"""A longer backlog is written off with `resume --skip-owed` before the calm."""
LONGEST_REPAIR = 8
MAX_ROUNDS = 8
MAX_SPINS = 2000
"""Steps at one instant."""
CORRECTING = ("clock back", "clock correction", "clock far ahead", "clock at 1970", "clock accept")
"""The faults that can make runs void, after which less can be said of states and windows."""
STATES = ("done", "not_needed", "owed", "open")
STARTS = (1_804_896_000, 1_806_105_600, 1_806_624_000, 1_824_768_000, 1_799_712_000)
"""In 2027: two days before the clocks change in each of the zones, and a plain day."""
_RULES = cache(zones._installed)
"""Each engine reads the zones' files as it starts, and they do not change."""


class Play:
    def __init__(self, seed, log=None, spacing=1, new_disk=SqliteDisk):
        """`spacing` multiplies the steps between faults, so that more work runs among them."""
        self._spacing = spacing
        random = self._random = Random(seed)
        pace = random.choice((20 * SECOND, 5 * MINUTE, 5 * MINUTE, HOUR, HOUR, 6 * HOUR))
        workers = random.choice((1, 2, 4, 32))
        settings = Settings(
            workers=workers,
            catchup_workers=min(workers, random.choice((1, 2, 4))),
            settle=random.choice((0, 0, 15 * SECOND)),
            stop_grace=random.choice((0, 10 * SECOND)),
            keep=random.choice((30 * DAY, 30 * DAY, 10 * pace, pace)),
        )
        [names] = random.choices((["a"], ["a", "a"], list(NODES), ["a", "a", "b"]), (14, 2, 3, 1))
        start = random.choice(STARTS) * SECOND + random.randrange(2 * DAY)
        self._crowd = crowd = None
        if seed % CROWD_EVERY == CROWD_EVERY - 1:
            draw = crowds.CROWDS[seed // CROWD_EVERY % len(crowds.CROWDS)]
            self._crowd = crowd = draw(random, start)
            settings = replace(
                settings, workers=crowd.workers, catchup_workers=crowd.catchup_workers
            )
            pace, names = crowds.PACE, ["a"]
        self._batch = 2 if crowd or random.random() < 0.2 else step.BATCH
        """How many jobs a transaction takes. With few, a handful of jobs are a burst."""
        zone = random.choice(ZONES)
        self.world = World(random, start, zone, settings, pace, names, new_disk, log)
        self.world.note("world", settings, names, pace / SECOND, self.world.machine.zone_name)
        drawer = Drawer(random, pace, sorted(set(names)))
        self._faults = Faults(self.world, drawer, names)
        linked = random.random() < 0.4
        count = random.choice((2, 2, 3, 4) if linked else (1, 1, 2, 2, 3, 5))
        jobs = crowd.jobs if crowd else drawer.jobs(count, start, linked=linked)
        self.world.lengths = crowd.lengths if crowd else {}
        self._jobs = jobs

    def run(self):
        try:
            with (
                patch.object(step, "BATCH", self._batch),
                patch.object(zones, "_installed", _RULES),
            ):
                self._play()
        finally:
            self.world.disk.close()

    def _play(self):
        require(self._faults.load(self._jobs) is not False, "setup", "the jobs were refused")
        self._storm()
        self._check()
        self.world.note("CALM")
        self._faults.relent()
        if self._crowd is not None:
            self._bear_load()
        for name in sorted(self._faults.jobs):
            self._resume(name)
        self._settle()
        self._check().hold_settled()
        self._hold_healed()
        if self.world.pace > HOUR:
            self._hold_reminders()
        self._do_as_told()

    def _bear_load(self):
        if self._crowd.lengths:
            crowds.hold_turns(self.world, self._faults, self._crowd)
            self.world.end_load()
        else:
            self._settle()
            crowds.hold_burst(self.world, self._crowd)
            crowds.hold_isolation(self.world, self._crowd)

    def _hold_reminders(self):
        """For a day nobody does anything. Each schedule that needs a person says so again."""
        world, witness = self.world, self.world.witness
        began, awake = world.machine.now, world.machine.awake
        before = self._undone()
        world.run_for(DAY + 2 * HOUR)
        for key in sorted(before & self._undone()):
            world.alerts.hold_told(key, began)
        ran = {
            (attempt.launch.job.name, attempt.launch.schedule)
            for attempt, ending in witness.attempts.values()
            if attempt.began >= awake - HOUR and ending in (None, "succeeded")
        }
        told = self._attention()
        for key, plan in witness.plans.items():
            expects = plan.expect_success and plan.kind not in ("at", "needs") and not plan.end
            if expects and key not in ran and is_defined(witness, key) and not plan.start:
                require("overdue" in told[key], "needs a person", key, "has had no success")
                world.alerts.hold_told(key, began)

    def _undone(self):
        witness = self.world.witness
        keys = [k for k in witness.plans if is_defined(witness, k) and is_knowable(witness, k)]
        return {key for key in keys if Slots(witness, key).needing_a_person()}

    def _attention(self):
        kinds = defaultdict(set)
        for item in status(self._session()).attention:
            kinds[item.job, item.schedule].add(item.kind)
        return kinds

    def _storm(self):
        """Each seed leaves out some kinds of fault, so that the others are not drowned."""
        random, world, faults = self._random, self.world, self._faults
        share = random.choice((0.3, 0.6, 1))
        kinds = [kind for kind in WEIGHTS if kind == "sleep" or random.random() < share]
        if random.random() < 0.4:
            kinds = [kind for kind in kinds if kind not in CORRECTING]
        total = FAULTS_IN_A_CROWD if self._crowd else FAULTS_IN_A_SEED
        kinds = [kind for kind in kinds if kind in crowds.FAULTS or not self._crowd]
        weights = list(accumulate(WEIGHTS[kind] for kind in kinds))
        world.trouble = random.choice((0.1, 0.3, 0.5))
        check_at = random.randrange(total)
        while world.injected < total:
            faults.inject(random.choices(kinds, cum_weights=weights)[0])
            turns = random.choice((0, 0, 0, 1, 1, 2, 3)) if random.random() < 0.985 else 20
            for _ in range(turns * self._spacing):
                world.turn(2 * world.pace)
                faults.age()
            if random.random() < 0.3:
                wait = min(world.next_at() - world.machine.awake, world.pace)
                world.advance(int(random.random() * wait))
            if world.injected >= check_at:
                check_at = 2 * FAULTS_IN_A_SEED
                self._check()

    def _check(self):
        world, disk = self.world, self.world.disk
        spoiled = disk.away, disk.full, disk.traps
        disk.away, disk.full, disk.traps = False, False, []
        books = Books(world.witness)
        books.hold()
        for found in audit(self._session()):
            balance, own = found.balance, books.own[found.job, found.schedule]
            agrees = balance.due == balance.entered == sum(row.count for row in own)
            require(agrees and not balance.findings, "audit", found)
        self._check_states()
        disk.away, disk.full, disk.traps = spoiled
        return books

    def _session(self):
        return Session(Store(self.world.disk.driver()), self.world.machine)

    def _check_states(self):
        """What `report` and `status` tell a person is what the checker makes of the runs."""
        witness = self.world.witness
        self._faults.enter_slots()
        if witness.implausible:
            return
        told = self._attention()
        for found in report(self._session(), None, 0, witness.high + 400 * DAY).schedules:
            key = found.job, found.schedule
            slots = Slots(witness, key)
            pipelines.hold_followed(witness, key)
            if not witness.corrections:
                slots.hold_backfills()
            if is_knowable(witness, key):
                if not slots.awaits_zone():
                    slots.hold_report({state: getattr(found, state) for state in STATES})
                slots.hold_status(told[key])

    def _hold_healed(self):
        witness = self.world.witness
        self._settle()
        for key in witness.plans:
            if key[0] in witness.with_needs and is_defined(witness, key):
                pipelines.hold_healed(witness, key)

    def _do_as_told(self):
        """A person who runs the commands that `status` gives is soon left with no open slot."""
        began = self.world.witness.high
        for _ in range(MAX_ROUNDS):
            attention = status(self._session()).attention
            items = [item for item in attention if item.kind in ("open_slots", "blocked")]
            items = [item for item in items if self._can_be_mended((item.job, item.schedule))]
            # Healing waits out a pause, also where `needs` has been taken out since.
            is_halted = self.world.witness.is_halted
            items = [i for i in items if i.kind != "blocked" or not is_halted((i.job, i.schedule))]
            if not items:
                return
            for item in items:
                self._follow(item)
            self._settle()
            self._check()
            self._hold_healed()
        require(all(self._keeps_expiring(item, began) for item in items), "advice", items)

    def _keeps_expiring(self, item, began):
        """A `max_age` upstream that is too short for its own needs blocks each new slot in turn."""
        witness, key = self.world.witness, (item.job, item.schedule)
        causes = [witness.plans[other] for other in pipelines.upstream_of(witness, key)]
        are_new = all(piece.after >= began for piece in Slots(witness, key).needing_a_person())
        return item.kind == "blocked" and are_new and any(p.max_age and p.needs for p in causes)

    def _can_be_mended(self, key):
        witness = self.world.witness
        upstream = pipelines.upstream_of(witness, key)
        is_free = not witness.is_halted(key) or not witness.plans[key].needs
        is_free = is_free and all(not witness.is_halted(other) for other in upstream)
        return is_free and all(map(self._can_be_mended, upstream))

    def _follow(self, item):
        """Many open slots are resolved instead, to keep a seed short."""
        witness, faults = self.world.witness, self._faults
        key = item.job, item.schedule
        pieces = Slots(witness, key).pieces()
        if sum(p.count for p in pieces if p.ended == "open") > LONGEST_REPAIR:
            faults.close("/".join(key), "drop", -FOREVER, FOREVER)
            return
        for line in item.command.split(" && "):
            match shlex.split(line)[1:]:
                case ["backfill", target, "--from", first, "--to", last, "--only", only]:
                    span = parse_instant(first, "UTC"), parse_instant(last, "UTC")
                    is_queued = faults.queue(target, *span, only=only) is None
                    if not is_queued and faults.reply and faults.reply.count:  # It is too long.
                        faults.close(target, "done", *span)

    def _settle(self):
        """All that is owed must become final, and `tick` and `run` must exit."""
        world = self.world
        newest = world.witness.sql("SELECT max(id) FROM entries").fetchone()[0] or 0
        deadline = world.machine.now + 3 * HOUR + 100 * world.pace
        spins = 0
        while world.machine.now <= deadline:
            before = world.machine.now
            world.turn(HOUR)
            spins = spins + 1 if world.machine.now == before else 0
            require(spins < MAX_SPINS, "spin", [process.id for process in world.processes])
            if world.next_at() > world.machine.awake and not self._unsettled(newest):
                return
        require(False, "settle", self._unsettled(newest))

    def _resume(self, name):
        witness = self.world.witness
        self._faults.resume(name, skip_owed=False)
        [(owed,)] = witness.sql(
            "SELECT coalesce(sum(count), 0) FROM entries e "
            "JOIN schedules s ON s.id = e.schedule_id "
            f"JOIN jobs j ON j.id = s.job_id WHERE j.name = ? AND stage > 0 AND {IS_OWN}",
            (name,),
        )
        if owed > LONGEST_DRAIN:
            self._faults.resume(name, skip_owed=True)

    def _unsettled(self, newest):
        """What is left from before the calm, and has no reason to stay."""
        witness = self.world.witness
        left = [p.id for p in self.world.processes if p.role != "serve" or p.stopping]
        sql = (
            "SELECT id, schedule_id, outcome, trigger, slot FROM entries "
            "WHERE stage > 0 AND (id <= ? OR trigger = 'backfill')"
        )
        for entry_id, schedule_id, outcome, *entry in witness.sql(sql, (newest,)).fetchall():
            if outcome == "running" or not self._stays(witness.keys()[schedule_id], *entry):
                return [*left, entry_id]
        return left

    def _stays(self, key, trigger, slot):
        witness = self.world.witness
        plan = witness.plans[key]
        if not is_defined(witness, key):
            return trigger == "backfill" or (trigger in OWN and plan.missed == "all")
        if trigger == "manual":
            return False
        if witness.is_halted(key):
            is_kept = trigger in OWN and (plan.missed == "all" or plan.kind == "at")
            if is_kept or (trigger == "backfill" and (plan.needs or self._is_healing(key))):
                return True  # Healing waits out a pause, and other backfills may wait behind it.
        # Backfills run in the order in which they were asked for, and not by slot.
        return pipelines.waits_for_good(witness, key, FOREVER if trigger == "backfill" else slot)

    def _is_healing(self, key):
        witness = self.world.witness
        rows = witness.sql("SELECT schedule_id, detail FROM entries WHERE stage > 0").fetchall()
        return any(
            witness.keys()[id_] == key and json.loads(text).get("heals") for id_, text in rows
        )
