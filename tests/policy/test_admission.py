"""Every owed run gets its turn, however its neighbours behave."""

import pytest
from rig import Rig, at

from makegood.operations.backfill import backfill
from makegood.timing.instants import DAY


def jobs(*names, **keys):
    lines = "".join(f"{key} = {value!r}\n" for key, value in {"command": "true", **keys}.items())
    return "".join(f"[jobs.{name}]\n{lines}" for name in names)


def numbered(letter, count):
    return [f"{letter}{n}" for n in range(count)]


def after_an_outage(folder, text, takes):
    """Every job's slot at 00:01 is overdue when the engine starts, at 00:02:30."""
    rig = Rig(folder, text, start=False)
    rig.takes.update(takes)
    rig.advance("2m")
    rig.start()
    return rig


def started(rig, letter):
    return sum(launch.job.name.startswith(letter) for launch in rig.launches)


@pytest.mark.parametrize(("workers", "most"), [(2, 1), (4, 3), (32, 24)])
def test_one_job_leaves_the_last_workers_to_the_others(tmp_path, workers, most):
    text = jobs("hung", cron="* * * * *", overlap="allow") + jobs("other", cron="*/10 * * * *")
    rig = Rig(tmp_path, f"[scheduler]\nworkers = {workers}\n{text}")
    rig.takes["hung"] = "1d"
    rig.advance("1h")
    assert (started(rig, "hung"), started(rig, "other")) == (most, 6)


def test_many_jobs_that_are_kept_from_the_last_workers_hide_no_other(tmp_path):
    hung = numbered("h", 3)
    text = jobs(*hung, cron="* * * * *", overlap="allow") + jobs("other", cron="*/10 * * * *")
    rig = Rig(tmp_path, f"[scheduler]\nworkers = 4\n{text}")
    rig.takes.update(dict.fromkeys(hung, "1d"))
    rig.advance("1h")
    assert (started(rig, "h"), started(rig, "other")) == (3, 6)


@pytest.mark.parametrize(("setting", "done"), [("", 30), ("catchup_workers = 4", 0)])
def test_hung_catch_ups_hold_back_the_others_only_under_a_limit_that_was_set(
    tmp_path, setting, done
):
    hung = numbered("h", 4)
    text = f"[scheduler]\n{setting}\n" + jobs(*hung, *numbered("q", 30), cron="1 0 * * *")
    rig = after_an_outage(tmp_path, text, dict.fromkeys(hung, "1d"))
    rig.advance("599s")
    assert (started(rig, "h"), started(rig, "q")) == (4, 0)
    rig.advance("1500ms")
    assert started(rig, "q") == min(done, 4)
    rig.advance("10s")
    assert started(rig, "q") == done


def test_catch_ups_that_all_hang_leave_workers_for_slots_on_time(tmp_path):
    hung = numbered("h", 40)
    text = jobs(*hung, cron="1 0 * * *") + jobs("other", cron="0 * * * *")
    rig = after_an_outage(tmp_path, text, dict.fromkeys(hung, "1d"))
    rig.advance("3h")
    assert (started(rig, "h"), started(rig, "other")) == (24, 3)


def test_catch_ups_that_keep_moving_stay_within_their_workers(tmp_path):
    names = numbered("j", 40)
    rig = after_an_outage(tmp_path, jobs(*names, cron="1 0 * * *"), dict.fromkeys(names, "8m"))
    rig.advance("39m")
    assert started(rig, "j") == 20


def test_a_catch_up_gets_a_worker_under_load_that_never_lets_up(tmp_path):
    busy = numbered("b", 3)
    text = jobs(*busy, cron="* * * * *", overlap="queue") + jobs("late", cron="1 0 * * *")
    rig = Rig(tmp_path, "[scheduler]\nworkers = 1\n" + text, start=False)
    rig.takes.update(dict.fromkeys(busy, "50s"))
    rig.advance("90s")
    rig.start()
    rig.advance("9m")
    assert not started(rig, "late")
    rig.advance("2m")
    assert started(rig, "late") == 1


def test_a_catch_up_gets_its_lock_while_an_unrelated_backlog_moves(tmp_path):
    text = jobs("p", "q", cron="*/2 * * * *", lock="db", overlap="queue")
    text += jobs("late", cron="1 0 * * *", lock="db")
    text += jobs("history", every="1h", missed="all", start="2027-01-01")
    rig = Rig(tmp_path, text, start=False)
    rig.takes.update(p="100s", q="100s", history="1m")
    rig.advance("90s")
    rig.start()
    rig.advance("12m")
    assert started(rig, "late") == 1


def test_a_row_of_catch_ups_on_one_lock_does_not_get_ahead_of_slots_on_time(tmp_path):
    names = numbered("j", 40)
    text = jobs(*names, cron="1 0 * * *", lock="db") + jobs("live", cron="30 0 * * *", lock="db")
    rig = after_an_outage(tmp_path, text, dict.fromkeys(names, "1m"))
    rig.advance("30m")
    assert [entry.started for entry in rig.entries("live")] == [at("00:30:30")]


def test_a_catch_up_is_not_lost_to_the_next_slot_while_it_waits_for_a_run(tmp_path):
    rig = Rig(tmp_path, jobs("a", cron="0 * * * *"), now="00:59:00")
    rig.takes["a"] = "50m"
    rig.advance("2m")
    rig.sleep("2h30m")
    rig.takes.clear()
    rig.advance("1h")
    assert rig.ledger() == ["01:00 succeeded", "03:00 merged asleep x2", "04:00 succeeded busy"]


def test_stops_do_not_use_up_interruptions_and_crashes_still_do(tmp_path):
    rig = Rig(tmp_path, jobs("a", cron="1 0 * * *", missed="all"))
    rig.takes["a"] = "1h"
    for crash in (False, False, False, True, False, True, False, True):
        rig.advance("1m")
        assert rig.entries()[0].outcome == "running"
        if not crash:
            rig.processes[0].engine.stop(0)
            rig.settle()
            rig.processes[0].engine.leave()
        rig.kill()
        rig.start()
    rig.advance("1m")
    assert (rig.ledger(), len(rig.launches)) == (["00:01 interrupted crash"], 8)


@pytest.mark.parametrize("late", [False, True])
@pytest.mark.parametrize("setting", ["", "workers = 1"])
def test_a_job_with_checks_gets_a_busy_lock_or_worker(tmp_path, setting, late):
    lock = {} if setting else {"lock": "db"}
    text = jobs("p", "q", cron="*/2 * * * *", overlap="queue", **lock)
    text += jobs("gated", cron="1 0 * * *" if late else "5 0 * * *", gate="true", **lock)
    rig = Rig(tmp_path, f"[scheduler]\n{setting}\n{text}", start=False)
    rig.takes.update(p="100s", q="100s")
    rig.advance("90s")
    rig.start()
    rig.advance("13m")
    assert started(rig, "gated") == 1


def test_a_catch_up_gets_past_a_busy_schedule_of_its_own_job(tmp_path):
    schedules = 'schedules.busy.cron = "* * * * *"\nschedules.late.cron = "1 0 * * *"\n'
    text = jobs("a", overlap="queue") + schedules
    text += jobs("history", every="1h", missed="all", start="2027-01-01")
    rig = Rig(tmp_path, text, start=False)
    rig.takes.update(a="70s", history="1m")
    rig.advance("90s")
    rig.start()
    rig.advance("13m")
    assert [launch.schedule for launch in rig.launches].count("late") == 1


def test_a_slot_that_came_due_just_before_waking_waits_for_the_run_that_slept(tmp_path):
    rig = Rig(tmp_path, jobs("a", cron="0 * * * *"), now="00:59:00")
    rig.takes["a"] = "10m"
    rig.advance("2m")
    rig.sleep("59m10s")
    rig.advance("30m")
    assert rig.ledger() == ["01:00 succeeded", "02:00 succeeded busy"]


def test_two_engines_do_not_pass_a_catch_up_to_and_fro_that_neither_can_start(tmp_path):
    text = "[scheduler]\nworkers = 4\ncatchup_workers = 1\n"
    text += jobs("a", cron="1-3 0 * * *", overlap="allow") + jobs("b", cron="0 0 * * *")
    rig = Rig(tmp_path, text)
    rig.takes.update(a="1h", b="30m")
    backfill(rig.session, "b", at("00:00"), at("00:00"))
    rig.settle()
    rig.start()
    rig.processes.reverse()  # So the engine whose catch-up worker is free takes the runs of `a`.
    rig.advance("5m")
    backfill(rig.session, "a", at("00:01") - DAY, at("00:01") - DAY)
    rig.advance("20m")
    assert len(rig.launches) == 4
    rig.advance("6m")
    assert len(rig.launches) == 5
