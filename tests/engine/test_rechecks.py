"""A slot that waits for a condition costs no writes, and starts as soon as if it did."""

import tomllib

import pytest
from rig import Rig

from makegood.daemon.daemon import POLL
from makegood.engine import rechecks
from makegood.engine.engine import Engine
from makegood.engine.scope import TickScope
from makegood.operations import control
from makegood.operations.history import record_of
from makegood.simulation.scenario import EditableFile, read_scenario
from makegood.simulation.simulator import simulate

JOB = '[jobs.a]\ncommand = "true"\ncron = "1 0 1 1,6 *"\nwait_for = "power"\n'


@pytest.fixture
def rig(tmp_path):
    rig = Rig(tmp_path, JOB, now="2027-01-01T00:00:30")
    rig.unmet.add("power")
    rig.advance("5m")
    return rig


def starts_soon(rig):
    assert not rig.launches
    rig.unmet.clear()
    rig.advance("8s")
    return len(rig.launches) == 1


def test_a_wait_leaves_the_schedule_and_its_entry_unwritten(rig):
    statements = []
    rig.processes[0].store.driver._connection.set_trace_callback(statements.append)
    rig.advance("30m")
    assert not [s for s in statements if s.startswith(("UPDATE entries", "UPDATE schedules"))]
    assert statements.count("BEGIN IMMEDIATE") <= 30  # The node's heartbeats.
    assert starts_soon(rig)


def test_once_the_wait_has_begun_nothing_is_written_until_the_next_heartbeat(tmp_path):
    rig = Rig(tmp_path, JOB, now="2027-01-01T00:00:55", start=False)
    rig.unmet.add("power")
    connection = rig.start(poll=POLL).store.driver._connection
    rig.advance("6s")
    changes = connection.total_changes
    rig.advance("50s")
    assert connection.total_changes == changes
    assert starts_soon(rig)


def test_the_wait_is_taken_up_after_a_crash(rig):
    rig.kill()
    rig.start()
    rig.advance("1m")
    assert starts_soon(rig)


def test_tick_takes_it_up_after_a_crash(rig):
    rig.kill()
    rig.unmet.clear()
    rig.machine.advance(60 * 10**6)
    rig.start(scope=TickScope())
    rig.settle()
    assert len(rig.launches) == 1


def test_a_peer_takes_it_up(rig):
    rig.start()
    rig.advance("1m")
    rig.kill()
    rig.advance("1m")
    assert starts_soon(rig)


def test_an_edit_of_the_condition_counts_at_the_next_check(rig):
    rig.load(JOB.replace("power", "network"))
    rig.advance("8s")
    assert len(rig.launches) == 1


def test_a_paused_job_does_not_start(rig):
    control.pause(rig.session, "a")
    assert not starts_soon(rig)


def test_a_clock_that_is_set_back_does_not_put_off_the_check(rig):
    rig.machine.set_clock(rig.machine.now - 120 * 10**6)
    rig.advance("10s")
    assert starts_soon(rig)


def played(tmp_path, events, job=JOB):
    text = f"[scenario]\nfrom = 2027-01-01T00:00:00Z\nto = 2027-01-05T00:00:00Z\n{events}\n{job}"
    table, path = tomllib.loads(text), tmp_path / "scenario.toml"
    found = simulate(read_scenario(table["scenario"], path), EditableFile(path, table))
    return [record_of(*row) for row in found.ledger]


def test_a_simulated_wait_takes_a_few_steps_for_each_hour(tmp_path, monkeypatch):
    steps, step = [], Engine.step
    monkeypatch.setattr(Engine, "step", lambda engine: steps.append(1) or step(engine))
    events = 'events = [{ at = 2027-01-01T00:00:00Z, unmet = "power", for = "72h3s" }]'
    [entry] = played(tmp_path, events)
    assert entry["started"].startswith("2027-01-04T00:00:04")
    assert len(steps) < 5 * 72


@pytest.mark.parametrize("keys", ["", 'missed = "all"', 'max_age = "20m"', 'gate = "true"'])
@pytest.mark.parametrize(
    "event", ['asleep = "13m"', 'stopped = "161s"', 'run = "a"', 'off = "5m"', 'pause = "a"']
)
def test_the_ledger_is_that_of_checks_through_the_store(tmp_path, monkeypatch, keys, event):
    events = (
        'events = [{ at = 2027-01-01T00:00:00Z, unmet = "power", for = "40m3s" },'
        f"{{ at = 2027-01-01T00:27:05Z, {event} }}]"
    )
    job = JOB.replace("1 0 1", "1,12,35 0 1") + keys
    from_memory = played(tmp_path, events, job)
    monkeypatch.setattr(rechecks, "MAX_KEPT", 0)
    assert from_memory == played(tmp_path, events, job)


def test_the_answer_for_a_range_that_has_expired_starts_no_other_slot(tmp_path, monkeypatch):
    keys = 'cron = "0 * * * *"\nmissed = "all"\nmax_age = "150m"\nwait_for = "power"'
    rig = Rig(tmp_path, f'[jobs.a]\ncommand = "true"\n{keys}\n')
    rig.unmet.add("power")
    rig.sleep("310m")
    rig.advance("1m")
    asked, runner = [], rig.processes[0].runner
    ask = runner.ask
    monkeypatch.setattr(
        runner, "ask", lambda run, gates: asked.append(run) or ask(run, gates=gates)
    )
    rig.unmet.clear()
    rig.advance("1m")
    assert len(rig.launches) == 3
    assert {run.entry_id for run in rig.launches} <= {run.entry_id for run in asked}
