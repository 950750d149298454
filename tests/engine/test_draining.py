"""An engine that drains starts nothing more, and sees its runs out beside its successor."""

import pytest
from rig import Rig, at

from makegood.model.node import is_served
from makegood.operations import control

JOBS = """
[jobs.long]
command = "true"
cron = "* * * * *"
lock = "db"
timeout = "10m"

[jobs.quick]
command = "true"
cron = "* * * * *"

[jobs.next]
command = "true"
cron = "2 0 * * *"
lock = "db"
"""


@pytest.fixture
def rig(tmp_path):
    rig = Rig(tmp_path, JOBS)
    rig.takes["long"] = "150s"
    rig.advance("40s")
    rig.processes[0].engine.drain()
    rig.settle()
    return rig


def test_it_starts_nothing_and_finishes_with_its_last_run(rig):
    engine = rig.processes[0].engine
    rig.advance("139s")
    assert not engine.finished
    with rig.session.read() as (tx, _):
        assert not is_served("command", tx.nodes.alive())
    rig.advance("1s")
    assert engine.finished
    assert rig.ledger() == ["00:01 succeeded"] * 2


def test_its_lock_and_overlap_hold_for_its_successor(rig):
    rig.start()
    rig.advance("145s")
    assert rig.ledger("long") == ["00:01 succeeded", "00:03 skipped overlap x2"]
    assert rig.ledger("quick") == ["00:01 succeeded", "00:02 succeeded", "00:03 succeeded"]
    assert [entry.started for entry in rig.entries("next")] == [at("00:03:30")]


def test_the_time_until_a_successor_is_an_outage(rig):
    rig.advance("100s")
    rig.start()
    rig.advance("2s")
    assert rig.ledger("quick") == ["00:01 succeeded", "00:02 succeeded down"]
    with rig.session.read() as (tx, ctx):
        [outage] = tx.nodes.outages(0, ctx.now)
    assert (outage.started_at, outage.ended_at) == (at("00:01:10"), at("00:02:50"))


def test_a_cancel_reaches_it(rig):
    control.cancel(rig.session, "long")
    rig.advance("1s")
    assert rig.ledger("long") == ["00:01 cancelled cancel"]


def test_a_stop_cuts_it_short(rig):
    rig.processes[0].engine.stop(0)
    rig.settle()
    assert rig.processes[0].engine.finished
    assert rig.ledger("long") == ["00:01 pending stop"]


@pytest.mark.parametrize("first_to_look", ["draining", "successor"])
def test_a_run_that_slept_under_a_draining_engine_costs_no_slot(tmp_path, first_to_look):
    rig = Rig(tmp_path, '[jobs.a]\ncommand = "true"\ncron = "0 * * * *"\n')
    rig.takes["a"] = "10m"
    rig.advance("61m")
    rig.processes[0].engine.drain()
    rig.sleep("58m40s")
    successor = rig.start()
    if first_to_look == "successor":
        successor.engine.step()
    rig.advance("30m")
    assert [launch.slot for launch in rig.launches] == [at("01:00"), at("02:00")]
