"""`report` where the ledger alone does not tell. `tests/policy/test_states.py` has the rest."""

import sqlite3
from contextlib import closing

import pytest
from rig import Rig, at

from makegood.errors import InputError
from makegood.operations import control
from makegood.operations import report as operation
from makegood.operations.report import report
from makegood.operations.states import resolve
from makegood.store.sqlite import SqliteDriver
from makegood.timing.instants import HOUR


def job(name, keys):
    return f'[jobs.{name}]\ncommand = "true"\n{keys}\n'


def hourly(name="a", missed="all"):
    return job(name, f'cron = "0 * * * *"\nmissed = "{missed}"')


def row(rig, name="a", first="00:00", last="23:00"):
    [found] = report(rig.session, name, at(first), at(last)).schedules
    return found


def counts(*arguments):
    found = row(*arguments)
    keys = ("on_time", "late", "covered", "repaired", "resolved", "not_needed", "owed", "open")
    return {key: getattr(found, key) for key in keys if getattr(found, key)}


def tamper(rig, sql, *values):
    with closing(sqlite3.connect(rig.address)) as other, other:
        assert other.execute(sql, values).rowcount


def test_slots_that_no_daemon_has_entered_are_counted(tmp_path):
    rig = Rig(tmp_path, "".join(hourly(missed, missed) for missed in ("all", "once", "skip")))
    rig.advance("2h")
    rig.kill()
    rig.machine.advance(3 * HOUR + HOUR // 2)
    assert [counts(rig, name, "02:00") for name in ("all", "once", "skip")] == [
        {"on_time": 1, "owed": 3},
        {"on_time": 1, "owed": 3},
        {"on_time": 1, "open": 3},
    ]
    assert counts(rig, "skip", "04:00", "04:00") == {"open": 1}
    assert len(rig.entries()) == 6


@pytest.mark.parametrize("missed", ["all", "once"])
def test_a_hole_is_open_whatever_succeeded_later(tmp_path, missed):
    rig = Rig(tmp_path, hourly(missed=missed))
    rig.advance("6h")
    tamper(rig, "DELETE FROM entries WHERE slot IN (?, ?)", at("02:00"), at("03:00"))
    assert counts(rig) == {"on_time": 4, "open": 2}
    [hole] = row(rig, "a", "03:00").open_slots
    assert (hole.first_slot.hour, hole.slot.hour, hole.count, hole.hole) == (3, 3, 1, True)
    assert report(rig.session, None, at("04:00"), at("09:00")).ok


def test_slots_that_no_timing_lists(tmp_path):
    jobs = (
        job("a", 'after = "1h"') + job("b", 'boot = "0s"') + job("c", "at = 2027-01-11T02:00:00Z")
    )
    rig = Rig(tmp_path, jobs)
    rig.failing.add("c")
    rig.advance("150m")
    rig.kill()
    rig.machine.boot()
    rig.start()
    rig.advance("1m")
    for name in "ab":
        assert row(rig, name).done == row(rig, name).due == len(rig.entries(name)) > 0
    assert (counts(rig, "c"), counts(rig, "c", "02:01")) == ({"open": 1}, {})
    tamper(rig, "DELETE FROM entries WHERE id = ?", rig.entries("a")[0].id)
    assert row(rig).open_slots == (operation.OpenRange(None, None, 1, True),)


def test_a_folded_range_whose_instants_are_gone_is_cut_by_estimate(tmp_path):
    rig = Rig(tmp_path, '[scheduler]\nkeep = "1h"\n' + job("a", 'after = "10m"'))
    rig.advance("330m")
    slots = [launch.slot for launch in rig.launches]
    assert rig.entries()[0].count > 12
    cut = row(rig, "a", "00:35", "01:35")
    assert (cut.done, cut.estimated) == (sum(at("00:35") <= s <= at("01:35") for s in slots), True)
    assert (row(rig).done, row(rig).estimated) == (len(slots), False)


def test_void_entries_manual_runs_and_excluded_days_are_not_work_done(tmp_path):
    rig = Rig(tmp_path, hourly() + job("b", 'cron = "0 * * * *"\nexclude = ["2027-01-11"]'))
    rig.advance("8h")
    rig.machine.set_clock(at("02:30"))
    rig.advance("1m")
    control.request_run(rig.session, "a")
    rig.advance("1h")
    assert sum(bool(entry.void) for entry in rig.entries("a")) == 6
    assert (counts(rig), counts(rig, "b")) == ({"on_time": 3}, {"not_needed": 3})


def test_a_change_of_timing_leaves_no_hole(tmp_path):
    rig = Rig(tmp_path, hourly())
    rig.advance("2h")
    rig.load(job("a", 'cron = "*/30 * * * *"'))
    rig.advance("2h")
    assert counts(rig, "a", "01:30") == {"on_time": 5}


def test_removed_and_damaged_jobs_are_never_left_out_in_silence(tmp_path, monkeypatch):
    monkeypatch.setattr(operation, "BATCH", 2)
    rig = Rig(tmp_path, hourly("c") + hourly("b") + hourly("a", "once"))
    rig.advance("1h")
    rig.load(hourly("c") + hourly("b"))
    rig.advance("2h")
    assert (counts(rig), row(rig).removed) == ({"on_time": 1, "open": 2}, True)
    assert resolve(rig.session, "a", "drop").count == 2
    assert report(rig.session, None, at("00:00"), at("09:00"))
    tamper(rig, "UPDATE jobs SET definition = '{' WHERE name = 'b'")
    found = report(rig.session, None, at("00:00"), at("09:00"))
    assert [each.job for each in found.schedules] == ["a", "c"]
    assert not found and "'b' is damaged" in found.problems[0]


def test_a_clock_in_doubt_gives_no_clean_report(tmp_path):
    rig = Rig(tmp_path, hourly())
    rig.machine.set_clock(at("1970-01-02"))
    rig.advance("2h")
    found = report(rig.session, None, at("00:00"), at("09:00"))
    assert not found and "clock" in found.problems[0]


def test_a_tag_that_no_job_has_gives_no_clean_report(tmp_path):
    rig = Rig(tmp_path, hourly() + 'tags = "x"\n' + hourly("b"))
    assert [s.job for s in report(rig.session, None, 0, 1, ["x", "y"]).schedules] == ["a"]
    with pytest.raises(InputError, match="no job has the tag 'y'"):
        report(rig.session, None, 0, 1, ["y"])


def test_sqlite_counts_on_indexes_and_reads_no_plain_entry(tmp_path, monkeypatch):
    rig = Rig(tmp_path, hourly())
    rig.failing.add("a")
    rig.advance("1h")
    plans, rows = [], SqliteDriver.rows

    def explained(driver, sql, parameters=()):
        if "e.reason IS NOT NULL" in sql:
            plans.append(str(rows(driver, f"EXPLAIN QUERY PLAN {sql}", parameters)))
        return rows(driver, sql, parameters)

    monkeypatch.setattr(SqliteDriver, "rows", explained)
    assert counts(rig) == {"open": 1}
    assert ["COVERING INDEX entries_notable" in plan for plan in plans] == [True] * 2
    assert "TEMP B-TREE" not in "".join(plans)
