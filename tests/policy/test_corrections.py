"""Corrections of the clock, and the steps that undo them."""

from itertools import pairwise

import pytest
from rig import Rig, at

from makegood.engine.scope import TickScope
from makegood.model.attempt import Result
from makegood.operations import control
from makegood.operations.backfill import backfill
from makegood.operations.history import history
from makegood.operations.status import status
from makegood.timing.durations import parse_duration
from makegood.timing.instants import format_instant


def job(keys):
    return f'[scheduler]\nsettle = "0s"\n[jobs.j]\ncommand = "true"\n{keys}\n'


def step(rig, by):
    rig.settle()
    rig.machine.error += -parse_duration(by[1:]) if by[0] == "-" else parse_duration(by)
    rig.settle()


def attention(rig):
    return [item.kind for item in status(rig.session).attention]


def slots_run(rig):
    return [launch.slot for launch in rig.launches]


def test_a_step_that_passes_over_no_void_run_is_caught_up(tmp_path):
    rig = Rig(tmp_path, job('cron = "0 3 * * *"'))
    step(rig, "400d")
    rig.advance("1m")
    step(rig, "-400d")
    step(rig, "4h")
    rig.advance("1m")
    assert slots_run(rig)[1:] == [at("03:00")]
    assert not rig.findings()


def test_a_small_step_after_a_sleep_brings_back_nothing_that_was_slept_through(tmp_path):
    rig = Rig(tmp_path, job('cron = "0 3 * * *"\nmissed = "all"'))
    step(rig, "2d")
    rig.advance("1m")
    step(rig, "-2d")
    rig.sleep("8h")
    rig.machine.error += parse_duration("6s")
    rig.advance("1m")
    assert slots_run(rig) == [at("03:00"), at("2027-01-12T03:00"), at("03:00")]


def test_a_small_step_loses_no_slot_before_the_schedule_was_first_made(tmp_path):
    rig = Rig(tmp_path, job('cron = "0 * * * *"\nmissed = "all"'), now="12:30")
    step(rig, "-10h")
    step(rig, "1h")
    rig.advance("1m")
    assert rig.ledger() == ["03:00 succeeded clock"]


def test_a_run_counts_again_through_two_corrections(tmp_path):
    rig = Rig(tmp_path, job('cron = "0 9 * * *"\nmissed = "all"'), now="08:59")
    rig.advance("1h")
    step(rig, "-4h")
    control.pause(rig.session, "j")
    rig.advance("5h")
    step(rig, "-6h")
    step(rig, "6h")
    control.resume(rig.session, "j")
    rig.advance("1m")
    assert slots_run(rig) == [at("09:00")]
    assert rig.ledger() == ["09:00 succeeded", "09:00 pending paused void"]
    assert not rig.findings()


def test_a_run_counts_again_although_the_timing_was_edited_meanwhile(tmp_path):
    rig = Rig(tmp_path, job('cron = "0 9,15 * * *"\nmissed = "all"'), now="08:59")
    rig.advance("7h")
    step(rig, "-8h")
    rig.load(job('cron = "0 9 * * *"\nmissed = "all"'))
    control.pause(rig.session, "j")
    rig.advance("2h")
    step(rig, "8h")
    control.resume(rig.session, "j")
    rig.advance("1m")
    assert slots_run(rig) == [at("09:00"), at("15:00")]
    assert not rig.findings()


def test_an_edit_under_the_wrong_clock_fires_nothing_when_it_is_put_right(tmp_path):
    rig = Rig(tmp_path, job('cron = "0 3 * * *"\nmissed = "all"'))
    rig.advance("12h")
    step(rig, "-10h")
    rig.load(job('cron = "0 * * * *"\nmissed = "all"'))
    step(rig, "10h")
    rig.advance("1m")
    assert rig.ledger() == ["03:00 succeeded"]


def test_a_backlog_does_not_grow_over_a_run_that_counts_again(tmp_path):
    rig = Rig(tmp_path, job('cron = "0 5 * * *"\nmissed = "all"'))
    rig.advance("9h")
    step(rig, "-7h")
    rig.load(job('cron = "30 * * * *"\nmissed = "all"'))
    control.pause(rig.session, "j")
    rig.advance("2h55m")
    step(rig, "10m")
    rig.advance("1h")
    assert rig.ledger()[1:] == [
        "04:30 pending paused x2",
        "05:00 succeeded",
        "05:30 pending paused",
    ]
    assert not rig.findings()


def test_an_after_schedule_made_under_a_clock_far_ahead_does_not_wait_for_that_time(tmp_path):
    rig = Rig(tmp_path, job('cron = "0 0 1 1 *"\nmissed = "skip"'))
    step(rig, "100d")
    rig.load(job('after = "1h"'))
    step(rig, "-100d")
    rig.advance("61m")
    assert slots_run(rig) == [at("01:00:30")]


def test_an_at_that_had_to_take_a_later_instant_is_due_again_when_that_is_void(tmp_path):
    rig = Rig(tmp_path, job('cron = "0 * * * *"'))
    rig.sleep("10h")
    rig.advance("1m")
    rig.load(job("at = 2027-01-11T02:30:00Z"))
    rig.advance("1m")
    step(rig, "-5h")
    rig.advance("1m")
    assert [line for line in rig.ledger() if "void" not in line] == [
        "05:00 merged asleep x5",
        "05:02:30 succeeded",
    ]


def test_slots_after_the_last_void_run_that_a_step_passed_are_caught_up(tmp_path):
    rig = Rig(tmp_path, job('cron = "0 * * * *"'))
    rig.advance("90m")
    step(rig, "30d")
    rig.advance("1m")
    rig.machine.set_clock(at("00:30"))
    step(rig, "4h")
    rig.advance("1m")
    assert [line for line in rig.ledger() if "void" not in line] == [
        "01:00 succeeded",
        "03:00 merged clock x2",
        "04:00 succeeded clock",
    ]


def test_a_tick_whose_clock_is_corrected_does_not_stay_until_the_old_time(tmp_path):
    rig = Rig(tmp_path, job('cron = "0 * * * *"'), start=False)
    step(rig, "30d")
    tick = rig.start(scope=TickScope())
    step(rig, "-30d")
    rig.advance("1m")
    assert tick.engine.finished


def test_an_after_schedule_owes_one_slot_when_a_correction_is_undone(tmp_path):
    rig = Rig(tmp_path, job('after = "1h"\nmissed = "all"\nenabled = false'), now="12:00")
    step(rig, "-10h")
    rig.advance("2h")
    step(rig, "10h")
    assert rig.ledger() == ["03:00 pending paused", "12:00 pending paused void"]
    assert not rig.findings()


def test_a_correction_that_is_undone_around_a_sleep_repeats_no_run(tmp_path):
    rig = Rig(tmp_path, job('cron = "0 3 11 * *"'))
    rig.advance("4h")
    step(rig, "-5h")
    rig.sleep("9h")
    rig.machine.error += parse_duration("5h")
    rig.advance("1m")
    assert slots_run(rig) == [at("03:00")]
    assert not rig.findings()


def test_folded_runs_count_again_though_the_timing_was_revised_while_they_were_void(tmp_path):
    keys = 'cron = "0 * * * *"\nmissed = "all"\nkeep = "1m"'
    rig = Rig(tmp_path, job(keys))
    rig.advance("370m")
    step(rig, "-5h")
    rig.load(job(f"{keys}\nend = 2028-01-01"))
    control.pause(rig.session, "j")
    rig.advance("3h")
    step(rig, "5h")
    control.resume(rig.session, "j")
    rig.advance("5m")
    assert slots_run(rig) == [at(f"{hour:02}:00") for hour in range(1, 10)]
    assert not rig.findings()


def test_a_repair_that_succeeded_while_it_was_void_closes_its_slot_once_it_counts(tmp_path):
    rig = Rig(tmp_path, job('cron = "0 5 * * *"\nmissed = "all"'))
    rig.failing.add("j")
    rig.advance("6h")
    rig.failing.clear()
    rig.takes["j"] = "10m"
    backfill(rig.session, "j", at("05:00"), at("05:00"), only="failed")
    step(rig, "-5h")
    rig.advance("15m")
    step(rig, "5h")
    assert rig.ledger() == ["05:00 failed exit", "05:00 succeeded history backfill"]
    assert [row.state for row in history(rig.session, "j") if row.entry.own] == ["done"]
    assert "open_slots" not in attention(rig)


def test_an_edit_since_the_end_of_a_correction_keeps_its_time_when_that_is_undone(tmp_path):
    keys = 'cron = "30 * * * *"\nmissed = "all"'
    rig = Rig(tmp_path, job(keys))
    rig.advance("8h")
    step(rig, "-6h")
    rig.load(job(f'{keys}\ndelay = "150m"'))
    rig.advance("7h")
    rig.load(job('cron = "0 0 1 1 *"\nmissed = "all"\ndelay = "150m"'))
    step(rig, "4h")
    rig.advance("3h")
    assert max(slots_run(rig)) == at("08:30")
    assert not rig.findings()


def test_a_void_backfill_does_not_count_again_before_its_slot_has_come_due(tmp_path):
    rig = Rig(tmp_path, job('cron = "0 12 * * *"'), now="13:00")
    backfill(rig.session, "j", at("12:00"), at("12:00"))
    rig.advance("1d")
    step(rig, "-32h")
    step(rig, "5h")
    assert rig.ledger() == ["12:00 succeeded history backfill void", "12:00 succeeded void"]


def disabled(timing):
    return job(f'{timing}\nmissed = "all"\nenabled = false')


def one_shot_during_a_correction(folder, time):
    """An hourly job is made a one-shot while the clock is set back from 08:00 to 02:30."""
    rig = Rig(folder, disabled('cron = "0 * * * *"'))
    rig.advance("8h")
    step(rig, "-330m")
    rig.load(disabled(f"at = 2027-01-11T{time}Z"))
    step(rig, "330m")
    return rig


def test_a_one_shot_is_not_left_between_slots_that_count_again(tmp_path):
    rig = one_shot_during_a_correction(tmp_path, "02:45:00")
    rig.advance("1m")
    rig.load(disabled("at = 2028-01-01T00:00:00Z"))
    control.resume(rig.session, "j", skip_owed=True)
    spans = sorted((e.first_slot, e.slot) for e in rig.entries() if not e.void)
    assert all(earlier[1] < later[0] for earlier, later in pairwise(spans))
    assert sum(entry.count for entry in rig.entries() if not entry.void) == 9


def test_no_range_is_joined_across_a_one_shot_from_the_time_of_a_correction(tmp_path):
    rig = one_shot_during_a_correction(tmp_path, "02:30:30")
    rig.load(disabled("at = 2028-01-01T00:00:00Z"))
    control.resume(rig.session, "j", skip_owed=True)
    assert sorted(rig.ledger()) == [
        "02:00 skipped paused x2",
        "02:30:30 cancelled replaced",
        "08:00 skipped paused x6",
    ]


def test_a_retry_that_was_refused_under_a_wrong_clock_does_not_wait_for_that_time(tmp_path):
    rig = Rig(tmp_path, job('at = 2027-01-11T01:00:00Z\nretries = 1\nretry_delay = "1h"'))
    rig.failing.add("j")
    rig.advance("90m")
    runner = rig.processes[0].runner
    runner.start = lambda launch: runner._hold(
        Result(launch.entry_id, launch.attempt, "unstarted", "resources"), 0
    )
    step(rig, "30d")
    del runner.start
    step(rig, "-30d")
    rig.advance("1h")
    assert [launch.attempt for launch in rig.launches] == [1, 2]


def test_a_missed_one_shot_needs_nobody_once_a_later_run_counts_again(tmp_path):
    rig = Rig(tmp_path, job('cron = "0 5 * * *"'))
    rig.advance("6h")
    step(rig, "-5h")
    rig.load(job(f'at = "{format_instant(at("01:30"))}"'))
    rig.failing.add("j")
    rig.advance("1h")
    assert "open_slots" in attention(rig)
    step(rig, "5h")
    assert [row.state for row in history(rig.session, "j") if row.entry.own] == ["done", "done"]
    assert "open_slots" not in attention(rig)


@pytest.mark.parametrize("meanwhile", ["1h", "8h"])
def test_a_slot_that_fails_can_be_repaired_though_a_void_backfill_once_ran_it(tmp_path, meanwhile):
    rig = Rig(tmp_path, job('cron = "0 12 * * *"\nmissed = "all"\nwait_for = "power"'), now="13:00")
    backfill(rig.session, "j", at("12:00"), at("12:00"))
    rig.advance("23h30m")
    control.request_run(rig.session, "j")
    rig.advance("30m")
    rig.unmet.add("power")
    step(rig, "-32h")
    rig.advance(meanwhile)
    step(rig, "10h")
    rig.unmet.clear()
    rig.failing.add("j")
    rig.advance("1h")
    assert "open_slots" in attention(rig)
    rig.failing.clear()
    backfill(rig.session, "j", at("12:00"), at("12:00"), only="missing")
    rig.advance("1h")
    assert "open_slots" not in attention(rig)


def test_a_run_that_began_before_a_correction_makes_up_for_no_slot_after_it(tmp_path):
    rig = Rig(tmp_path, job('cron = "0 5 * * *"\nexpect_success = "1d"'), start=False)
    rig.takes["j"] = "10m"
    control.request_run(rig.session, "j")
    rig.machine.error += parse_duration("30d")
    rig.start()
    rig.advance("1m")
    assert [launch.trigger for launch in rig.launches] == ["manual"]
    step(rig, "-30d")
    rig.advance("1h")
    rig.failing.add("j")
    rig.advance("1d")
    assert [row.state for row in history(rig.session, "j") if row.entry.own] == ["open"]
    assert "overdue" in attention(rig)


def test_a_run_that_hangs_across_a_correction_is_found_to_be_stuck(tmp_path):
    rig = Rig(tmp_path, job('stuck_after = "2h"'))
    rig.takes["j"] = "10d"
    step(rig, "30d")
    control.request_run(rig.session, "j")
    step(rig, "-30d")
    rig.advance("3h")
    assert "stuck" in attention(rig)


def test_an_undone_correction_brings_back_no_wait_of_more_than_a_period(tmp_path):
    rig = Rig(tmp_path, job('after = "1h"\nretries = 2\nretry_delay = "6h"'), now="08:00")
    rig.failing.add("j")
    rig.advance("1m")
    rig.kill()
    rig.machine.error = parse_duration("400d")
    with rig.session.write():
        pass
    rig.machine.error = -parse_duration("400d")  # In doubt, so the latest reading stands for now.
    control.cancel(rig.session, "j")
    rig.machine.error = -parse_duration("5h")
    rig.start()
    step(rig, "5h")
    rig.launches.clear()
    rig.advance("90m")
    assert len(rig.launches) == 1
