"""When alerts are raised, on the virtual clock."""

import pytest
from alerts.post import Post, job
from rig import at

from makegood.operations import control
from makegood.operations.backfill import backfill
from makegood.operations.changes import changes
from makegood.operations.states import resolve
from makegood.operations.status import status
from makegood.timing.instants import DAY, MINUTE


def test_a_healthy_job_raises_nothing_and_never_touches_the_outbox(tmp_path):
    post = Post(tmp_path, job())
    post.settle()
    statements = []
    post.processes[0].store.driver._connection.set_trace_callback(statements.append)
    post.hold_back("5h")
    assert len(post.launches) == 30
    assert statements and not [s for s in statements if "outbox" in s or "FROM outages" in s]
    assert post.waiting() == {}


def test_failure_and_recovery_are_each_told_once(tmp_path):
    post = Post(tmp_path, job())
    post.failing.add("a")
    post.advance("35m")
    post.failing.clear()
    post.advance("5h")
    assert post.kinds() == ["failing", "recovered"]
    assert "a: the run for 2027-01-11 00:10:30 UTC failed (exit code 1)" in post.texts()[0]
    assert "after 3 failed runs" in post.texts()[1]
    assert post.kinds("desktop") == []
    with post.session.read() as (tx, _):
        assert tx.jobs.load([1])[0].schedules[0].state.trouble is None


@pytest.mark.parametrize(("lasts", "kinds"), [("25m", []), ("35m", ["failing", "recovered"])])
def test_notify_after_counts_runs_in_a_row_and_not_attempts(tmp_path, lasts, kinds):
    post = Post(tmp_path, job("notify_after = 3", "retries = 2", 'retry_delay = "10s"'))
    post.failing.add("a")
    post.advance(lasts)
    post.failing.clear()
    post.advance("2h")
    assert post.kinds() == kinds


def test_a_repeat_is_not_lost_when_the_schedule_falls_idle(tmp_path):
    post = Post(tmp_path, job("end = 2027-01-11T00:31:00Z"))
    for failing in ({"a"}, set(), {"a"}):
        post.failing = failing
        post.advance("10m5s")
    assert post.kinds() == ["failing", "recovered"]
    post.advance("1d")
    assert post.kinds() == ["failing", "recovered", "failing"]


def test_a_repeat_does_not_call_trouble_over_because_the_job_was_removed(tmp_path):
    post = Post(tmp_path, job('missed = "all"'))
    for failing in ({"a"}, set(), {"a"}):
        post.failing = failing
        post.advance("10m5s")
        resolve(post.session, "a", "done", at("00:00"), at("00:15"))
    post.load(job(name="b"))
    post.advance("2h")
    assert post.kinds() == ["failing", "recovered", "failing"]
    assert "over for now" not in post.texts()[-1]


def paused_with_a_repeat_held(tmp_path):
    """It fails again just after a recovery, and is then paused until the repeat is due."""
    post = Post(tmp_path, job())
    for failing in ({"a"}, set(), {"a"}):
        post.failing = failing
        post.advance("10m5s")
    control.pause(post.session, "a")
    post.advance("2h")
    return post


def test_nor_because_a_job_that_has_not_recovered_was_paused(tmp_path):
    post = paused_with_a_repeat_held(tmp_path)
    assert post.kinds() == ["failing", "recovered", "failing"]
    assert "over for now" not in post.texts()[-1]


def test_a_repeat_that_went_out_in_a_pause_is_followed_by_its_recovery(tmp_path):
    post = paused_with_a_repeat_held(tmp_path)
    post.failing = set()
    control.resume(post.session, "a")
    post.advance("30m")
    assert post.kinds() == ["failing", "recovered", "failing", "recovered"]


def test_a_job_that_flaps_sends_few_messages(tmp_path):
    post = Post(tmp_path, job(every="1m"))
    for minute in range(58):
        post.failing = set() if minute % 2 else {"a"}
        post.advance("1m")
    post.advance("3h")
    assert post.kinds() == ["failing", "recovered", "failing"]
    assert "that is over for now" in post.texts()[-1]


@pytest.mark.parametrize("missed", ["once", "all"])
def test_a_pause_by_failures_is_told_and_resume_alone_is_no_recovery(tmp_path, missed):
    post = Post(tmp_path, job("pause_after = 1", f'missed = "{missed}"'))
    post.failing.add("a")
    post.advance("1d")
    assert post.kinds() == ["paused"]
    assert "paused after 1 failed run (exit code 1)" in post.texts()[0]
    post.advance("1d")
    post.failing.clear()
    control.resume(post.session, "a", skip_owed=True)
    post.advance("1m")
    assert post.kinds() == ["paused", "paused"]
    post.advance("1h")
    assert post.kinds() == ["paused", "paused", "recovered"]


def test_a_pause_by_a_person_raises_nothing(tmp_path):
    post = Post(tmp_path, job('missed = "all"'))
    control.pause(post.session, "a")
    post.advance("3d")
    control.resume(post.session, "a")
    post.advance("2h")
    assert post.got == []


def test_a_manual_run_alerts_and_recovers_but_leaves_the_desktop_alone(tmp_path):
    post = Post(tmp_path, job(every=None) + job(name="b", every=None, notify=None))
    for failing in ({"a", "b"}, set()):
        post.failing = failing
        control.request_run(post.session, "a")
        control.request_run(post.session, "b")
        post.advance("1m")
    assert (post.kinds(), post.kinds("desktop")) == (["failing", "recovered"], [])


@pytest.mark.parametrize(("missed", "kinds"), [("skip", ["failing"]), ("once", [])])
def test_an_interrupted_run_is_a_failure_only_if_nothing_makes_up_for_it(tmp_path, missed, kinds):
    post = Post(tmp_path, job(f'missed = "{missed}"'))
    post.takes["a"] = "2m"
    post.advance("11m")
    post.kill()
    post.start()
    post.advance("5m")
    assert post.kinds() == kinds


def test_one_outage_is_one_short_message_however_many_jobs_it_hit(tmp_path):
    post = Post(tmp_path, "".join(job('missed = "skip"', name=f"j{n}") for n in range(1200)))
    post.sleep("3h5m")
    post.advance("4m")
    [text] = post.texts()
    assert text.startswith("1,200 schedules missed slots\nj0: missed 18 slots up to")
    assert "(asleep)" in text and "and 1,190 more, 21,600 slots in all" in text
    assert len(text) < 1000


def test_misses_that_extend_an_earlier_entry_are_counted_alone(tmp_path):
    post = Post(tmp_path, job('missed = "skip"'))
    for _ in range(2):
        post.sleep("2h1m")
        post.advance("10s")
    assert post.ledger() == ["04:00:30 missed asleep x24"]
    assert [alert.count for alert in post.contents()] == [12, 12]


def test_skip_does_not_nag_the_desktop_but_expiry_and_failure_reach_it(tmp_path):
    jobs = job('missed = "skip"', notify=None)
    post = Post(tmp_path, jobs + job('max_age = "1m"', name="b", notify=None))
    post.sleep("8h5m")
    post.advance("1m")
    post.failing.add("a")
    post.advance("5m")
    told = [(alert.kind, [line.name for line in alert.lines]) for alert in post.contents("desktop")]
    assert told == [("missed", ["b"]), ("failing", ["a"])]


def test_merged_slots_are_not_missed(tmp_path):
    post = Post(tmp_path, job())
    post.sleep("9d")
    post.advance("1h")
    assert post.got == []


def test_a_lone_run_that_hangs_is_noticed_on_time(tmp_path):
    post = Post(tmp_path, job("at = 2027-01-11T01:00:00Z", every=None))
    post.takes["a"] = "60h"
    post.advance("4d")
    assert post.kinds() == ["stuck", "stuck", "recovered"]
    assert 0 <= post.got[0][0] - at("01:00") - DAY < MINUTE
    assert "has been going for 1d" in post.texts()[0]


def test_time_asleep_is_not_time_running(tmp_path):
    post = Post(tmp_path, job("at = 2027-01-11T01:00:00Z", every=None))
    post.takes["a"] = "3h"
    post.advance("2h")
    post.sleep("3d")
    post.advance("3h")
    assert (post.ledger(), post.got) == (["01:00 succeeded"], [])


def test_a_wait_is_counted_across_merged_slots_and_nights(tmp_path):
    post = Post(tmp_path, job('wait_for = "network"', 'stuck_after = "90m"'))
    post.unmet.add("network")
    for _ in range(4):
        post.advance("15m")
        post.sleep("20m")
    post.advance("5m")
    assert post.kinds() == ["stuck"]
    assert "for the condition network" in post.texts()[0]
    post.unmet.clear()
    post.advance("1m")
    assert post.kinds() == ["stuck", "recovered"]


def test_a_wait_that_ends_on_waking_is_not_stuck(tmp_path):
    post = Post(tmp_path, job('wait_for = "network"'))
    post.unmet.add("network")
    post.advance("11m")
    post.sleep("3d")
    post.advance("30s")
    post.unmet.clear()
    post.advance("5m")
    assert post.launches and post.got == []


def test_an_old_backlog_that_is_being_worked_off_is_neither_stuck_nor_growing(tmp_path):
    keys = ('missed = "all"', "start = 2027-01-08T00:00:00Z", 'stuck_after = "1h"')
    post = Post(tmp_path, job(*keys))
    post.takes["a"] = "4m"
    post.advance("3d")
    assert len(post.launches) > 800 and post.got == []


def test_a_backlog_that_keeps_growing_is_told_once_and_so_is_its_recovery(tmp_path):
    post = Post(tmp_path, job('missed = "all"'))
    post.takes["a"] = "14m"
    post.advance("8h")
    assert post.kinds() == ["growing"]
    post.takes["a"] = "1m"
    post.advance("8h")
    assert post.kinds() == ["growing", "recovered"]


def test_a_backlog_that_grows_outside_its_window_is_expected(tmp_path):
    post = Post(tmp_path, job('missed = "all"', 'window = "09:00-16:00"'))
    post.advance("2d")
    assert post.launches and post.got == []


def test_an_implausible_clock_is_told_once_to_each_receiver_and_so_is_its_end(tmp_path):
    post = Post(tmp_path, job() + job(name="b") + job(name="c", notify="json://other"))
    post.advance("1m")
    post.machine.set_clock(at("1970-01-01"))
    post.advance("3h")
    assert post.kinds() == ["clock", "clock"]
    assert "the clock reads 1970-01-01" in post.texts()[0]
    post.machine.set_clock(post.machine.now)
    post.advance("5m")
    assert post.kinds() == ["clock", "clock", "recovered", "recovered"]


def test_held_backlogs_are_told_once_a_day(tmp_path):
    post = Post(tmp_path, job('missed = "all"', notify=None))
    post.sleep("400d")
    post.advance("23h")
    assert post.kinds("desktop") == ["clock"]
    post.advance("1d")
    assert post.kinds("desktop") == ["clock", "clock"]
    assert "backlogs are held" in post.texts("desktop")[0]


def test_pings_mark_each_start_and_each_run_s_end_in_order(tmp_path):
    post = Post(tmp_path, job('ping = "http://hook/p"', "retries = 1", notify=None))
    post.advance("15m")
    post.failing.add("a")
    post.advance("10m")
    pings = post.contents("ping")
    assert [ping.signal for ping in pings] == ["start", "", "start", "start", "fail"]
    assert {ping.key for ping in pings} == {None}


def test_the_failure_that_pauses_a_backlog_is_pinged(tmp_path):
    post = Post(tmp_path, job('ping = "http://hook/p"', 'missed = "all"', "pause_after = 1"))
    post.failing.add("a")
    post.advance("1h")
    assert [ping.signal for ping in post.contents("ping")] == ["start", "fail"]


def test_pings_of_overlapping_runs_carry_their_run_keys(tmp_path):
    post = Post(tmp_path, job('ping = "http://hook/p"', 'overlap = "allow"'))
    post.takes["a"] = "15m"
    post.advance("26m")
    first, second = (launch.key for launch in post.launches)
    told = [(ping.signal, ping.key) for ping in post.contents("ping")]
    assert told == [("start", first), ("start", second), ("", first)]


def test_trouble_that_returns_just_after_a_reminder_waits_its_hour(tmp_path):
    post = Post(tmp_path, job())
    post.failing.add("a")
    post.advance("24h15m")
    post.failing.clear()
    post.advance("10m")
    post.failing.add("a")
    post.advance("30m")
    assert post.kinds() == ["failing", "failing", "recovered"]
    post.advance("30m")
    assert post.kinds()[3:] == ["failing"]


def test_a_failure_that_was_told_during_another_trouble_is_not_news_again(tmp_path):
    post = Post(tmp_path, job('stuck_after = "5m"'))
    for failing in ({"a"}, set(), {"a"}, set()):
        post.failing = failing
        post.advance("10m5s")
    post.failing, post.takes = {"a"}, {"a": "35m"}
    post.advance("35m")
    assert post.kinds() == ["failing", "recovered", "stuck", "failing"]
    post.takes = {}
    post.advance("3h")
    assert post.kinds()[4:] == []
    post.failing = set()
    post.advance("15m")
    assert post.kinds()[4:] == ["recovered"]


def needs(post):
    return [(item.schedule, item.kind) for item in status(post.session).attention]


def test_a_backfill_of_an_earlier_slot_is_no_recovery(tmp_path):
    post = Post(tmp_path, job('cron = "0 * * * *"', every=None))
    post.advance("90m")
    post.failing.add("a")
    post.advance("2h")
    post.failing.clear()
    for slot, kinds in (("01:00", ["failing"]), ("03:00", ["failing", "recovered"])):
        backfill(post.session, "a", at(slot), at(slot))
        post.advance("1m")
        assert post.kinds() == kinds
        assert bool(needs(post)) == (kinds[-1] == "failing")


def test_a_manual_run_clears_the_failures_of_all_the_schedules_of_its_job(tmp_path):
    schedules = '[jobs.a.schedules]\nx = {cron = "0 * * * *"}\ny = {cron = "5 * * * *"}\n'
    post = Post(tmp_path, job(every=None) + schedules)
    post.failing.add("a")
    post.advance("70m")
    assert needs(post) == [("x", "failing"), ("y", "failing")]
    post.failing.clear()
    control.request_run(post.session, "a")
    post.advance("1m")
    assert (needs(post), post.kinds()[-1]) == ([], "recovered")


def test_a_resolve_that_matches_nothing_leaves_a_job_failing(tmp_path):
    post = Post(tmp_path, job(every=None))
    post.failing.add("a")
    control.request_run(post.session, "a")
    post.advance("1h")
    assert resolve(post.session, "a", "drop", at("00:30"), at("00:40")).failures == 0
    assert needs(post) == [("default", "failing")]
    assert resolve(post.session, "a", "drop").failures == 1
    assert needs(post) == []
    assert [change.kind for change in changes(post.session, "a")] == ["resolved"]


def test_a_job_that_left_its_file_with_an_open_slot_needs_a_person_until_it_is_resolved(tmp_path):
    post = Post(tmp_path, job('missed = "all"', 'cron = "0 1 1,11 * *"', every=None))
    post.failing.add("a")
    post.advance("2h")
    post.load("")
    post.advance("1d")
    [item] = status(post.session).attention
    assert (item.kind, item.command) == ("removed_owing", "makegood resolve a --drop")
    assert post.kinds() == ["failing", "open_slots"]
    resolve(post.session, "a", "drop")
    post.advance("3d")
    assert (needs(post), len(post.kinds())) == ([], 2)


@pytest.mark.parametrize(("missed", "told"), [("all", 2), ("once", 0)])
def test_a_job_that_left_its_file_and_owes_runs_is_told_after_a_day(tmp_path, missed, told):
    post = Post(tmp_path, job(f'missed = "{missed}"', every="1h"))
    post.load("")
    post.advance("1d")
    assert post.kinds() == []
    post.advance("26h")
    assert post.kinds() == ["stuck"] * told
    assert all("it was removed, and still owes runs" in text for text in post.texts())


def test_the_repair_of_a_slot_ends_failing_though_a_manual_run_failed_since(tmp_path):
    post = Post(tmp_path, job('missed = "all"', 'cron = "0 1 11 * *"', every=None))
    post.failing.add("a")
    post.advance("65m")
    control.request_run(post.session, "a")
    post.advance("1m")
    post.failing.clear()
    backfill(post.session, "a", at("01:00"), at("01:00"), only="failed")
    post.advance("1m")
    assert (needs(post), post.kinds()) == ([], ["failing", "recovered"])
