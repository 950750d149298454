"""Cases of `needs` that the fault campaign draws only now and then."""

import tomllib
from itertools import pairwise

import pytest
from pipelines.test_rules import HOURLY, fail, jobs, kinds, repair, states, windows
from rig import Rig, at

from makegood.config.file import from_table
from makegood.operations import control
from makegood.operations.defining import load_file
from makegood.operations.states import resolve
from makegood.operations.status import status
from makegood.timing.instants import HOUR


def order(rig):
    return [run.job.name for run in rig.launches]


@pytest.mark.parametrize("timing", ['after = "50m"', "at = 2027-01-11T00:10:00Z"])
@pytest.mark.parametrize("own_timing", ["", 'cron = "15 * * * *"'])
def test_a_step_waits_for_a_slot_that_its_need_has_yet_to_take_from_its_leader(
    tmp_path, timing, own_timing
):
    last = f'needs = ["a", "c"]\n{own_timing}'
    rig = Rig(tmp_path, jobs(a=timing, b='needs = "a"', c='needs = "b"', d=last))
    rig.takes = {"a": "20m", "b": "1m", "c": "1m"}
    rig.advance("45m")
    assert order(rig) == ["a", "b", "c", "d"]


def test_an_old_expired_slot_of_after_can_still_be_repaired_for_what_it_blocks(tmp_path):
    a = 'after = "1h"\nmax_age = "1m"\nkeep = "10m"'
    rig = Rig(tmp_path, jobs(a=a, b='needs = "a"'))
    for _ in range(3):
        rig.advance("30m")
        rig.sleep("2h")
    rig.advance("30m")
    assert kinds(rig) == [("b", "blocked")]
    assert repair(rig, "a", only="missing").count == 3
    rig.advance("1m")
    assert (order(rig).count("b"), kinds(rig)) == (4, [])


@pytest.mark.parametrize("timing", [HOURLY, "at = 2027-01-11T01:00:00Z"])
def test_an_open_slot_can_be_repaired_after_its_day_was_excluded(tmp_path, timing):
    rig = Rig(tmp_path, jobs(a=timing, b='needs = "a"'))
    fail(rig, "a", "90m")
    rig.load(jobs(a=f'{timing}\nexclude = "mon"', b='needs = "a"'))
    rig.advance("1h")
    assert repair(rig, "a", only="missing").count == 1
    rig.advance("1m")
    assert (order(rig), kinds(rig)) == (["a", "a", "b"], [])


def test_a_slot_that_starts_during_healing_takes_in_no_blocked_slot(tmp_path):
    rig = Rig(tmp_path, jobs(a=HOURLY, b='needs = "a"'))
    fail(rig, "a", "210m")
    rig.takes["b"] = "50m"
    repair(rig, "a")
    rig.advance("1h")
    assert windows(rig, "b") == ["00:00-01:00", "03:00-04:00"]


@pytest.mark.parametrize("missed", ["all", "once"])
def test_a_backfill_gets_its_turn_among_slots_that_keep_its_schedule_busy(tmp_path, missed):
    rig = Rig(tmp_path, jobs(missed, a='cron = "*/5 * * * *"\noverlap = "queue"\nmin_gap = "0s"'))
    fail(rig, "a", "11m")
    rig.takes["a"] = "6m"
    rig.advance("10m")
    assert repair(rig, "a").count == 2
    rig.advance("45m")
    assert [run.trigger for run in rig.launches].count("backfill") == 2


def test_a_repair_for_which_its_need_had_no_work_closes_the_slot(tmp_path):
    a = f'{HOURLY}\nexclude = "mon"'
    rig = Rig(tmp_path, jobs(a=a, b=HOURLY))
    fail(rig, "b", "90m")
    rig.load(jobs(a=a, b=f'{HOURLY}\nneeds = "a"'))
    assert states(rig, "b") == ["open"]
    assert repair(rig, "b").count == 1
    rig.advance("1m")
    assert (order(rig), states(rig, "b")) == (["b"], ["not_needed"])
    assert ("b", "open_slots") not in kinds(rig)


def test_so_it_does_for_an_expired_slot_and_what_that_blocks(tmp_path):
    a, b = f'{HOURLY}\nexclude = "mon"', f'{HOURLY}\nmax_age = "1m"'
    rig = Rig(tmp_path, jobs(a=a, b=b, c='needs = "b"'))
    rig.sleep("90m")
    rig.advance("1m")
    rig.load(jobs(a=a, b=f'{b}\nneeds = "a"', c='needs = "b"'))
    assert kinds(rig) == [("c", "blocked")]
    assert repair(rig, "b", "01:00", only="missing").count == 1
    rig.advance("1m")
    assert (states(rig, "b"), states(rig, "c"), kinds(rig)) == (["not_needed"], ["not_needed"], [])


def test_status_gives_one_repair_for_a_range_of_expired_slots_that_block(tmp_path):
    rig = Rig(tmp_path, jobs(a=f'{HOURLY}\nmax_age = "1m"', b='needs = "a"'))
    for duration in ("150m", "1h"):
        rig.sleep(duration)
        rig.advance("1m")
    [item] = status(rig.session).attention
    assert "--from 2027-01-11T01:00:00Z --to 2027-01-11T03:00:00Z" in item.command


def test_a_follower_keeps_its_leaders_slots_when_a_reload_meets_a_change_of_zone(tmp_path):
    a = 'cron = "0 5 * * *"'
    rig = Rig(tmp_path, jobs(a=a, b='needs = "a"'))
    rig.advance("1m")
    rig.machine.zone_name = "Asia/Tokyo"
    text = jobs(a=f'{a}\ntimezone = "UTC"', b='needs = "a"')
    file = from_table(tomllib.loads(text), rig.source)
    rig.processes[0].engine.transact(lambda tx, ctx: load_file(tx, ctx, file))
    rig.advance("6h")
    assert windows(rig, "a") == windows(rig, "b") == ["05:00-05:00"]


def test_the_first_slot_of_a_new_timing_takes_in_no_failed_slot_of_the_old(tmp_path):
    a = 'cron = "*/30 * * * *"'
    rig = Rig(tmp_path, jobs(a=a, b=f'{a}\nneeds = "a"'))
    rig.advance("70m")
    fail(rig, "b", "30m")
    rig.load(jobs(a=a, b=f'{HOURLY}\nneeds = "a"'))
    rig.advance("30m")
    assert windows(rig, "b")[-2:] == ["01:00-01:30", "01:30-02:00"]


def test_a_step_is_blocked_by_a_slot_that_a_change_of_zone_gave_its_need(tmp_path):
    a, b = 'cron = "0 0-23 * * *"', 'cron = "30 * * * *"\ndelay = "40m"\ntimezone = "UTC"'
    rig = Rig(tmp_path, jobs(a=a, b=f'{b}\nneeds = "a"'))
    rig.advance("80m")
    rig.machine.zone_name = "Europe/Berlin"
    fail(rig, "a", "20m")
    rig.advance("40m")
    assert states(rig, "a") == ["done", "open", "done"]
    assert windows(rig, "b") == []


def test_a_manual_run_that_counts_again_makes_up_for_a_slot_and_heals(tmp_path):
    a = 'cron = "0 5 * * *"\nmissed = "once"'
    rig = Rig(tmp_path, jobs(a=a, b='needs = "a"\nmissed = "all"'), now="08:00")
    control.request_run(rig.session, "a")
    rig.advance("1m")
    rig.machine.error -= 6 * HOUR
    fail(rig, "a", "190m")
    assert (states(rig, "a"), states(rig, "b")) == (["open"], ["open"])
    rig.machine.error -= 4 * HOUR
    rig.advance("1m")
    rig.machine.error += 4 * HOUR
    rig.advance("1m")
    assert (states(rig, "a"), states(rig, "b")) == (["done"], ["done"])


def test_a_blocked_slot_that_counts_again_is_still_healed(tmp_path):
    rig = Rig(tmp_path, jobs(a='cron = "0 5 * * *"', b='needs = "a"'), now="04:50")
    fail(rig, "a", "20m")
    rig.machine.error -= 4 * HOUR
    rig.advance("1m")
    control.request_run(rig.session, "a")  # Its success wakes the slot while that is void.
    rig.advance("1m")
    rig.machine.error += 4 * HOUR
    rig.advance("1m")
    assert repair(rig, "a").count == 1
    rig.advance("1m")
    assert states(rig, "b") == ["done"]


def test_a_cause_that_passes_hides_no_earlier_one_that_needs_a_person(tmp_path):
    rig = Rig(tmp_path, jobs(a=HOURLY, b='needs = "a"'))
    fail(rig, "a", "90m")
    rig.advance("1h")
    rig.load(jobs("once", a=HOURLY, b='needs = "a"'))
    fail(rig, "a", "1h")
    assert ("b", "blocked") in kinds(rig)


def test_repairs_under_two_timings_read_no_time_twice(tmp_path):
    a = 'cron = "*/10 * * * *"'
    rig = Rig(tmp_path, jobs(a=a, b='after = "1h"\nneeds = "a"'))
    fail(rig, "b", "130m")
    rig.load(jobs(a=a, b='cron = "*/30 * * * *"\nneeds = "a"'))
    del rig.launches[:]
    repair(rig, "b", "01:10", "02:10", only="missing")
    rig.advance("1m")
    spans = sorted((run.since, run.slot) for run in rig.launches if run.job.name == "b")
    assert len(spans) > 1
    assert all(earlier[1] <= later[0] for earlier, later in pairwise(spans))


def test_slots_that_were_blocked_under_all_still_need_a_person_after_an_edit(tmp_path):
    b = f'{HOURLY}\nneeds = "a"'
    rig = Rig(tmp_path, jobs("once", a=HOURLY, b=f'{b}\nmissed = "all"'))
    fail(rig, "a", "90m")
    rig.load(jobs("once", a=HOURLY, b=b))
    rig.advance("1m")
    assert ("b", "blocked") in kinds(rig)


def test_healing_with_no_success_before_it_reads_all_that_was_blocked(tmp_path):
    rig = Rig(tmp_path, jobs("once", a=HOURLY, b='needs = "a"'))
    fail(rig, "a", "3h")
    repair(rig, "a", "03:00", "03:00")
    rig.advance("1m")
    assert [(run.job.name, run.slot - run.since) for run in rig.launches[-2:]] == [
        ("a", 3 * HOUR),
        ("b", 3 * HOUR),
    ]
    assert states(rig, "b") == ["done"] * 3


@pytest.mark.parametrize("timing", ['cron = "0 1 * * *"', 'every = "30m"'])
def test_a_step_waits_until_its_need_has_taken_up_the_new_zone(tmp_path, timing):
    b = 'cron = "0 1 * * *"\nneeds = "a"'
    rig = Rig(tmp_path, jobs(a=timing, b=b), now="00:10:00")
    rig.takes["a"] = "1m"
    rig.advance("35m")
    rig.machine.zone_name = "Europe/Berlin"  # There, 01:00 has just passed.
    rig.advance("5m")
    assert order(rig) == ["a", "b"]


def test_a_step_keeps_its_slots_if_its_leader_is_edited_while_the_clock_is_in_doubt(tmp_path):
    others = {"b": 'needs = "a"', "c": HOURLY}
    rig = Rig(tmp_path, jobs(a=HOURLY, **others))
    rig.takes["a"] = "30m"
    rig.advance("70m")
    rig.kill()
    rig.advance("1h")
    control.pause(rig.session, "c")  # The store now knows the time, and `b` has not got there.
    rig.machine.error -= 1000 * HOUR
    rig.load(jobs(a='after = "5h"', **others))
    rig.machine.error += 1000 * HOUR
    rig.start()
    rig.advance("2h")
    assert rig.findings() == []
    assert [e.slot for e in rig.entries("b")] == [e.slot for e in rig.entries("a")]


def test_a_step_that_is_given_a_timing_loses_the_start_of_its_leader(tmp_path):
    a = f"{HOURLY}\nstart = 2027-02-01T00:00:00Z"
    rig = Rig(tmp_path, jobs(a=a, b='needs = "a"'))
    rig.load(jobs(a=a, b="at = 2027-01-11T00:30:00Z"))
    rig.advance("1h")
    assert order(rig) == ["b"]


def test_one_command_repairs_all_that_a_need_under_once_has_left_open(tmp_path):
    b = f'{HOURLY}\nneeds = "a"\nmissed = "all"'
    rig = Rig(tmp_path, jobs("once", a=HOURLY, b=b))
    fail(rig, "a", "190m")
    [item] = [item for item in status(rig.session).attention if item.kind == "blocked"]
    assert "--from 2027-01-11T01:00:00Z --to 2027-01-11T03:00:00Z" in item.command


@pytest.mark.parametrize("delayed", ["a", "b"])
def test_a_follower_changes_timing_with_its_leader_after_the_clock_is_set_back(tmp_path, delayed):
    def text(timing):
        keys = {"a": timing, "b": 'needs = "a"'}
        return jobs(**keys | {delayed: f'{keys[delayed]}\ndelay = "50m"'})

    rig = Rig(tmp_path, text(HOURLY))
    rig.advance("125m")
    rig.machine.error -= HOUR
    rig.advance("1m")
    rig.load(text('cron = "30 * * * *"'))
    rig.advance("140m")
    assert windows(rig, "a") == windows(rig, "b") == ["00:00-01:00", "01:00-02:00", "02:00-02:30"]


@pytest.mark.parametrize(("missed", "listed"), [("all", "b"), ("once", "c")])
def test_status_repairs_the_open_needs_of_a_failed_slot_first(tmp_path, missed, listed):
    a, b = f'{HOURLY}\nmissed = "skip"', f'{HOURLY}\nmissed = "{missed}"'
    rig = Rig(tmp_path, jobs(a=a, b=b, c='needs = "b"\nmissed = "all"'))
    rig.failing.add("a")
    fail(rig, "b", "70m")
    rig.failing.clear()
    rig.load(jobs(a=a, b=f'{b}\nneeds = "a"', c='needs = "b"\nmissed = "all"'))
    items = status(rig.session).attention
    [item] = [item for item in items if item.job == listed and item.kind != "failing"]
    span = "--from 2027-01-11T01:00:00Z --to 2027-01-11T01:00:00Z --only failed"
    assert item.command == f"makegood backfill a {span} && makegood backfill b {span}"
    repair(rig, "a")
    repair(rig, "b")
    rig.advance("1m")
    assert (states(rig, "b"), states(rig, "c"), kinds(rig)) == (["done"], ["done"], [])


def paused_for_four_slots(folder, **others):
    """`a` skips its slots from 01:00 to 04:00, and retention has then dealt with them."""
    a = 'after = "1h"\nstart = 2027-01-11T01:00:00Z\nmissed = "once"\nkeep = "10m"'
    rig = Rig(folder, jobs(a=a, **others))
    control.pause(rig.session, "a")
    rig.advance("270m")
    return rig, a


def test_the_paused_slots_of_a_need_stay_apart_and_heal_one_by_one(tmp_path):
    rig, _ = paused_for_four_slots(tmp_path, b='needs = "a"\nmissed = "all"')
    assert repair(rig, "a", "02:00", "02:00", only="missing").count == 1
    rig.advance("1m")
    assert states(rig, "b") == ["done", "done", "open", "open"]


def test_an_open_slot_inside_a_folded_range_blocks_a_job_that_is_added_later(tmp_path):
    rig, a = paused_for_four_slots(tmp_path)
    assert rig.ledger("a") == ["04:00 skipped paused x4"]
    repair(rig, "a", "01:00", "01:00", only="missing")
    rig.advance("1m")
    rig.load(jobs(a=a, b='needs = "a"\nat = 2027-01-11T03:00:00Z'))
    rig.advance("1m")
    assert rig.ledger("b") == ["03:00 skipped needs"]


@pytest.mark.parametrize("names", ["ab", "ba"])
def test_a_step_waits_for_the_boot_that_came_before_its_slot_and_the_daemon(tmp_path, names):
    up, step = names
    keys = {up: 'boot = "0s"', step: f'{HOURLY}\nneeds = "{up}"'}
    rig = Rig(tmp_path, jobs(**dict(sorted(keys.items()))))
    rig.takes = {up: "5m"}
    for _ in range(2):
        rig.advance("10m")
        rig.kill()
        rig.machine.boot()
        rig.advance("50m")
        rig.launches.clear()
        rig.start()
        rig.advance("4m")
        assert order(rig) == [up]
        rig.advance("2m")
        assert order(rig) == [up, step]


@pytest.mark.parametrize("mended", [("01:00", "03:00"), ("03:00", "01:00")])
def test_each_cancelled_healing_run_leaves_its_slot_to_a_person(tmp_path, mended):
    rig = Rig(tmp_path, jobs(a=HOURLY, b='needs = "a"'))
    fail(rig, "a", "3h5m")
    rig.takes = {"b": "50m"}
    rig.advance("1h")
    for slot in mended:
        resolve(rig.session, "a", "done", at(slot), at(slot))
        rig.settle()
    assert control.cancel(rig.session, "b", backfill=True) == 2
    own = sorted((e.slot, e.count, e.follow_up) for e in rig.entries("b") if e.own)
    assert [each[1:] for each in own[:3]] == [(1, "needed"), (1, "blocked"), (1, "needed")]


def test_a_retry_does_not_read_what_the_healing_of_a_later_slot_has_read(tmp_path):
    b = 'needs = "a"\nretries = 1\nretry_delay = "100m"'
    rig = Rig(tmp_path, jobs("once", a=HOURLY, b=b))
    fail(rig, "b", "90m")
    fail(rig, "a", "35m")
    repair(rig, "a")
    rig.advance("50m")
    assert windows(rig, "b") == ["00:00-01:00", "00:00-02:00", "01:00-01:00"]


def test_blocked_slots_still_need_a_person_when_a_step_stops_inheriting_all(tmp_path):
    steps = {"b": 'needs = "a"\nmissed = "all"', "c": 'needs = "b"'}
    rig = Rig(tmp_path, jobs(None, a=HOURLY, **steps))
    fail(rig, "a", "65m")
    before = kinds(rig)
    rig.load(jobs(None, a=HOURLY, **steps | {"b": 'needs = "a"'}))
    assert kinds(rig) == before == [("a", "failing"), ("b", "blocked"), ("c", "blocked")]


def test_a_step_that_changes_to_all_reads_the_slot_that_its_next_success_makes_up_for(tmp_path):
    steps = {"b": 'needs = "a"\nmissed = "once"', "c": 'needs = "b"\nmissed = "all"'}
    rig = Rig(tmp_path, jobs(None, a=HOURLY, **steps))
    fail(rig, "b", "65m")
    rig.load(jobs(None, a=HOURLY, **steps | {"b": 'needs = "a"\nmissed = "all"'}))
    rig.advance("2h")
    assert windows(rig, "b") == ["00:00-01:00", "00:00-02:00", "02:00-03:00"]
    assert sorted(windows(rig, "c")) == ["00:00-01:00", "01:00-02:00", "02:00-03:00"]
    assert not kinds(rig)


def test_a_window_that_takes_in_slots_of_another_missed_stops_at_a_required_one(tmp_path):
    def with_b(missed):
        return jobs(None, a=HOURLY, b=f'needs = "a"\nmissed = "{missed}"')

    rig = Rig(tmp_path, with_b("all"))
    fail(rig, "b", "65m")
    rig.load(with_b("skip"))
    rig.sleep("90m")
    rig.advance("5m")
    rig.load(with_b("all"))
    rig.advance("30m")
    assert windows(rig, "b") == ["00:00-01:00", "01:00-03:00"]


@pytest.mark.parametrize("mend", ["resolve first", "resolve later", "repair later"])
def test_a_step_makes_up_for_no_slot_that_was_left_to_a_run_that_failed(tmp_path, mend):
    def with_b(missed):
        b, c = f'needs = "a"\nmissed = "{missed}"', 'needs = "b"\nmissed = "all"'
        return jobs(None, a=HOURLY, b=b, c=c)

    def close_second():
        if mend.startswith("resolve"):
            resolve(rig.session, "b", "done", at("02:00"), at("02:00"))
        else:
            repair(rig, "b", "02:00", "02:00")

    rig = Rig(tmp_path, with_b("once"))
    fail(rig, "b", "65m")
    rig.load(with_b("all"))
    fail(rig, "b", "1h")
    steps = [close_second, lambda: rig.advance("1h")]
    for step in steps if mend.endswith("first") else reversed(steps):
        step()
    rig.advance("1m")
    assert states(rig, "b") == states(rig, "c") == ["open", "done", "done"]
    assert ("b", "open_slots") in kinds(rig)
    repair(rig, "b")
    rig.advance("1m")
    assert sorted(windows(rig, "c")) == ["00:00-01:00", "01:00-02:00", "02:00-03:00"]
    assert windows(rig, "b")[-1] == "00:00-01:00" and not kinds(rig)


def test_the_advised_repair_has_its_causes_though_another_need_has_no_slot_that_early(tmp_path):
    first = f'{HOURLY}\nmissed = "once"'
    rig = Rig(tmp_path, jobs(a=first, b=HOURLY))
    rig.failing |= {"a", "b"}
    rig.advance("65m")
    rig.load(jobs(a=first, new=HOURLY, b=f'{HOURLY}\nneeds = ["new", "a"]'))
    (advice,) = (
        item.command for item in status(rig.session).attention if item.kind == "open_slots"
    )
    assert [line.split()[2] for line in advice.split(" && ")] == ["a", "b"]


@pytest.mark.parametrize("how", ["backfill", "resolve"])
def test_a_blocked_slot_heals_when_its_window_no_longer_holds_the_cause(tmp_path, how):
    rig = Rig(tmp_path, jobs(a=HOURLY, b=f'{HOURLY}\nmissed = "once"'))
    rig.failing.add("b")
    fail(rig, "a", "65m")
    rig.advance("1h")
    rig.failing.clear()
    rig.load(jobs(a=HOURLY, b=f'{HOURLY}\nneeds = "a"'))
    rig.advance("1h")
    assert states(rig, "b") == ["open", "open", "open"]
    if how == "resolve":
        resolve(rig.session, "b", "done", at("02:00"), at("02:00"))
    else:
        repair(rig, "b", "02:00", "02:00", only=None)
    rig.advance("1m")
    assert (windows(rig, "b")[-1], states(rig, "b")) == ("02:00-03:00", ["open", "done", "done"])
