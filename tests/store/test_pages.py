"""How many pages of a SQLite store a run writes. They are counted in the log, and never timed."""

import sqlite3
from contextlib import closing

import pytest
from rig import Rig

from makegood.store import sqlite

JOB = '[jobs.a]\ncommand = "true"\nevery = "1s"\nmissed = "all"\n'
RUNS = 30


@pytest.fixture
def rig(tmp_path, monkeypatch):
    monkeypatch.setattr(sqlite, "LOG_LIMIT", 2**30)
    rig = Rig(tmp_path, JOB)
    rig.takes["a"] = "100ms"
    return rig


def pages_for_each_run(rig, duration):
    """Rounded down, since a table grows by a page now and then."""
    with closing(sqlite3.connect(rig.address)) as other:
        rig.settle()
        other.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()
        before = len(rig.launches)
        rig.advance(duration)
        [(_, pages, _)] = other.execute("PRAGMA wal_checkpoint(PASSIVE)")
    assert len(rig.launches) - before == RUNS
    return pages // RUNS


def test_a_run_on_time_writes_six_pages_to_start_and_four_to_end(rig):
    rig.advance("2500ms")
    assert pages_for_each_run(rig, f"{RUNS}s") == 10


def test_a_run_of_a_backlog_writes_at_most_eight(rig):
    rig.load(JOB.replace("1s", "1h"))
    rig.sleep("100h")
    rig.advance("15050ms")
    assert pages_for_each_run(rig, f"{RUNS * 100}ms") <= 8
