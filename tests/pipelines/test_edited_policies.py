"""An hourly chain whose `missed` keeps changing. Each hour's data is followed from step to step."""

import os
from collections import Counter
from random import Random

import pytest
from pipelines.test_rules import HOURLY, jobs, kinds
from rig import Rig, at

from makegood.operations import control
from makegood.operations.backfill import backfill
from makegood.operations.states import resolve
from makegood.timing.instants import HOUR, MINUTE, SECOND

BEGINS = at("00:00")
SEEDS = int(os.environ.get("PIPELINE_SEEDS", "30"))
NEEDS = {"a": None, "b": "a", "c": "b"}
KEYS = ["", 'retries = 1\nretry_delay = "50m"', 'delay = "70m"']


def hours(after, until):
    return range(after + HOUR, until + 1, HOUR)


class Chain:
    def __init__(self, folder, seed):
        self.random = draw = Random(seed)
        self.missed = dict.fromkeys(NEEDS, "once")
        self.keys = dict.fromkeys(NEEDS, "")
        self.lengths = draw.choice([[SECOND], [SECOND, 10 * MINUTE, 70 * MINUTE]])
        self.actions = ["edit"] * 3 + ["repair", "resolve", "sleep"]
        self.actions += draw.sample(["keys", "pause", "kill", "cancel"], draw.randrange(5))
        self.failure_rate = 0.35
        self.rig = Rig(folder, self.text(), start=False)
        self.rig.fate = self.fate
        self.rig.start()

    def text(self):
        def keys(name):
            timing = f'needs = "{NEEDS[name]}"' if NEEDS[name] else HOURLY
            return f'{timing}\nmissed = "{self.missed[name]}"\n{self.keys[name]}'

        return jobs(None, **{name: keys(name) for name in NEEDS})

    def read(self, name):
        """How often each hour was in the window of a run that succeeded."""
        runs = (entry for entry in self.rig.entries(name) if entry.outcome == "succeeded")
        return Counter(hour for run in runs for hour in hours(run.since, run.slot))

    def unread(self, name, after, until):
        """The hours that the job has not read, and that nobody has said it may leave."""
        waived = ("resolved_done", "resolved_drop", "not_needed")
        entries = [e for e in self.rig.entries(name) if e.own and e.follow_up in waived]
        left = {hour for e in entries for hour in hours(e.first_slot - HOUR, e.slot)}
        return {*hours(after, until)} - left - self.read(name).keys()

    def fate(self, launch):
        if need := NEEDS[launch.job.name]:
            assert not self.unread(need, launch.since, launch.slot), launch
        return self.random.choice(self.lengths), self.random.random() >= self.failure_rate

    def disturb(self):
        rig, draw = self.rig, self.random
        name, action = draw.choice([*NEEDS]), draw.choice(self.actions)
        slot = (rig.machine.now // HOUR - draw.randrange(4)) * HOUR
        if action == "edit":
            self.missed[name] = draw.choice(["all", "all", "once", "skip"])
            rig.load(self.text())
        elif action == "keys":
            self.keys[name] = draw.choice(KEYS)
            rig.load(self.text())
        elif action == "sleep":
            rig.sleep(f"{draw.randint(1, 3)}h")
        elif action == "pause":
            control.pause(rig.session, name, until=rig.machine.now + 150 * MINUTE)
        elif action == "kill":
            rig.kill()
            rig.start()
        elif action == "cancel":
            control.cancel(rig.session, name)
        elif action == "resolve":
            resolve(rig.session, name, draw.choice(["done", "drop"]), slot, slot)
        elif slot > BEGINS:
            backfill(rig.session, name, slot, slot, only="missing")
        rig.advance(draw.choice(["1m", "1m", "1h"]))


@pytest.mark.parametrize("seed", [217, 341, *range(SEEDS)])
def test_each_hour_is_read_once_and_only_after_its_input(tmp_path, seed):
    chain = Chain(tmp_path, seed)
    rig = chain.rig
    for _ in range(40):
        chain.disturb()
    chain.failure_rate, chain.lengths, until = 0, [SECOND], rig.machine.now
    rig.advance("5h")
    for name in NEEDS:
        if (name, "open_slots") in kinds(rig):
            backfill(rig.session, name, BEGINS + HOUR, rig.machine.now, only="missing")
        rig.advance("2h")
    assert (kinds(rig), rig.findings()) == ([], [])
    for name in NEEDS:
        assert not chain.unread(name, BEGINS, until), (name, rig.ledger(name))
        assert max(chain.read(name).values()) == 1, (name, rig.ledger(name))
