"""A clock that is behind is never sat out in silence, nor believed without cause."""

import pytest
from rig import Rig, at

from makegood.model.events import Notice
from makegood.operations import control
from makegood.timing.instants import DAY, HOUR, MINUTE

MINUTELY = '[jobs.a]\ncommand = "true"\ncron = "* * * * *"\nmissed = "all"\n'


def step(rig, by):
    rig.settle()
    rig.machine.error += by
    rig.settle()


def notices(rig):
    return [event.kind for event in rig.events if isinstance(event, Notice)]


def test_a_small_step_back_is_told_once_and_accept_releases_the_schedules(tmp_path):
    rig = Rig(tmp_path, MINUTELY)
    rig.advance("2h")
    step(rig, -HOUR)
    rig.advance("10m")
    assert (notices(rig), len(rig.launches)) == (["behind"], 120)
    assert control.accept_clock(rig.session)
    rig.advance("10m")
    assert [launch.slot for launch in rig.launches[120::9]] == [at("01:11"), at("01:20")]
    assert rig.findings() == []
    assert not control.accept_clock(rig.session)


def test_several_steps_stall_a_schedule_for_three_hours_at_most(tmp_path):
    rig = Rig(tmp_path, MINUTELY)
    rig.advance("10m")
    for by in (-10 * HOUR, 7 * HOUR + MINUTE, -3 * HOUR + MINUTE):
        step(rig, by)
    before = len(rig.launches)
    rig.advance("3h")
    assert len(rig.launches) > before
    assert rig.findings() == []


@pytest.fixture
def dead_clock(tmp_path):
    """A job has run daily for 60 days. Then the machine boots with a clock that is 50 behind."""
    rig = Rig(tmp_path, MINUTELY.replace("* * * * *", "0 3 * * *"))
    rig.advance("60d")
    rig.kill()
    rig.machine.boot()
    rig.machine.error = -50 * DAY
    rig.start()
    rig.advance("2d")
    return rig


def void_runs(rig):
    return sum(entry.count for entry in rig.entries() if entry.void)


def test_a_boot_far_behind_holds_everything_until_the_clock_is_set(dead_clock):
    rig = dead_clock
    assert (len(rig.launches), void_runs(rig), notices(rig)) == (60, 0, ["implausible"])
    with rig.session.read() as (tx, _):
        assert not tx.outbox.is_empty()
    step(rig, 50 * DAY)
    rig.advance("1m")
    assert (len(rig.launches), void_runs(rig), rig.findings()) == (62, 0, [])


@pytest.mark.parametrize("how", ["accepted", "synchronised"])
def test_or_until_it_turns_out_to_be_right(dead_clock, how):
    rig = dead_clock
    if how == "accepted":
        assert control.accept_clock(rig.session)
    else:
        rig.machine.synchronised = True
    rig.advance("1d")
    assert (len(rig.launches), void_runs(rig), rig.findings()) == (61, 48, [])


@pytest.mark.parametrize("timing", ["", 'cron = "0 3 * * *"'])
def test_manual_runs_count_again_when_a_correction_is_undone(tmp_path, timing):
    rig = Rig(tmp_path, f'[jobs.a]\ncommand = "true"\n{timing}')
    rig.advance("10h")
    control.request_run(rig.session, "a")
    rig.advance("1m")
    before = rig.ledger()
    step(rig, -8 * HOUR)
    assert rig.ledger()[-1] == "10:00:30 succeeded manual void"
    rig.advance("5m")
    step(rig, 8 * HOUR)
    assert rig.ledger() == before


def test_an_engine_that_missed_the_end_of_the_doubt_takes_a_step_back_for_a_correction(dead_clock):
    rig = dead_clock
    [idle] = rig.processes
    rig.processes.clear()
    rig.start()
    step(rig, 50 * DAY)
    rig.processes[:] = [idle]
    rig.machine.error -= DAY
    rig.settle()
    with rig.session.read() as (_, ctx):
        assert (ctx.meta.clock.implausible, ctx.meta.clock.corrections) == (False, 1)


def test_two_engines_record_one_step_once_though_no_awake_time_lies_between(tmp_path):
    rig = Rig(tmp_path, MINUTELY)
    rig.start()
    rig.advance("30s")
    step(rig, HOUR)
    with rig.session.read() as (tx, ctx):
        assert [outage.cause for outage in tx.nodes.outages(0, ctx.now)] == ["clock"]


def test_a_sleep_that_ends_a_doubt_about_the_clock_costs_no_run(tmp_path):
    rig = Rig(tmp_path, '[jobs.a]\ncommand = "true"\ncron = "0 * * * *"\ngrace = "30m"\n')
    rig.takes["a"] = "10m"
    rig.advance("61m")
    step(rig, -400 * DAY)
    rig.machine.error += 400 * DAY
    rig.machine.sleep(HOUR)
    rig.advance("30m")
    assert [launch.slot for launch in rig.launches] == [at("01:00"), at("02:00")]
