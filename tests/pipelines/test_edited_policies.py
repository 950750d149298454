"""An hourly chain whose `missed` keeps changing. Each hour's data is followed from step to step."""

import os
from collections import Counter
from random import Random

import pytest
from pipelines.test_rules import HOURLY, jobs, kinds
from rig import Rig, at

from makegood.operations.backfill import backfill
from makegood.operations.states import resolve
from makegood.timing.instants import HOUR, SECOND

BEGINS = at("00:00")
SEEDS = int(os.environ.get("PIPELINE_SEEDS", "30"))
NEEDS = {"a": None, "b": "a", "c": "b"}


def hours(after, until):
    return range(after + HOUR, until + 1, HOUR)


class Chain:
    def __init__(self, folder, seed):
        self.random = Random(seed)
        self.missed = dict.fromkeys(NEEDS, "once")
        self.read = {name: Counter() for name in NEEDS}
        self.failure_rate = 0.35
        self.rig = Rig(folder, self.text(), start=False)
        self.rig.fate = self.fate
        self.rig.start()

    def text(self):
        timings = {name: f'needs = "{need}"' if need else HOURLY for name, need in NEEDS.items()}
        keys = {name: f'{timings[name]}\nmissed = "{self.missed[name]}"' for name in NEEDS}
        return jobs(None, **keys)

    def unread(self, name, after, until):
        """The hours that the job has not read, and that nobody has said it may leave."""
        waived = ("resolved_done", "resolved_drop", "not_needed")
        entries = [e for e in self.rig.entries(name) if e.own and e.follow_up in waived]
        left = {hour for e in entries for hour in hours(e.first_slot - HOUR, e.slot)}
        return {*hours(after, until)} - left - self.read[name].keys()

    def fate(self, launch):
        name = launch.job.name
        if NEEDS[name]:
            assert not self.unread(NEEDS[name], launch.since, launch.slot), launch
        if succeeds := self.random.random() >= self.failure_rate:
            self.read[name].update(hours(launch.since, launch.slot))
        return SECOND, succeeds

    def disturb(self):
        rig, draw = self.rig, self.random
        name, action = (
            draw.choice([*NEEDS]),
            draw.choice(["edit"] * 3 + ["repair", "resolve", "sleep"]),
        )
        slot = (rig.machine.now // HOUR - draw.randrange(4)) * HOUR
        if action == "edit":
            self.missed[name] = draw.choice(["all", "all", "once", "skip"])
            rig.load(self.text())
        elif action == "sleep":
            rig.sleep(f"{draw.randint(1, 3)}h")
        elif action == "resolve":
            resolve(rig.session, name, draw.choice(["done", "drop"]), slot, slot)
        elif slot > BEGINS:
            backfill(rig.session, name, slot, slot, only="missing")
        rig.advance(draw.choice(["1m", "1m", "1h"]))


@pytest.mark.parametrize("seed", range(SEEDS))
def test_each_hour_is_read_once_and_only_after_its_input(tmp_path, seed):
    chain = Chain(tmp_path, seed)
    rig = chain.rig
    for _ in range(40):
        chain.disturb()
    chain.failure_rate, until = 0, rig.machine.now
    for name in NEEDS:
        if (name, "open_slots") in kinds(rig):
            backfill(rig.session, name, BEGINS + HOUR, rig.machine.now, only="missing")
        rig.advance("2h")
    assert (kinds(rig), rig.findings()) == ([], [])
    for name in NEEDS:
        assert not chain.unread(name, BEGINS, until), (name, rig.ledger(name))
        assert max(chain.read[name].values()) == 1, (name, rig.ledger(name))
