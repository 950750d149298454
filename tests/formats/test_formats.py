"""A store of every format opens, whole, and goes on where it left off."""

import json
import shutil
import sqlite3
from contextlib import closing
from operator import itemgetter
from pathlib import Path

import pytest
from rig import Rig, at

from makegood.host.system import SystemHost
from makegood.model.spec import JobsFile, Settings
from makegood.operations import control
from makegood.operations.history import history, record_of
from makegood.operations.status import status
from makegood.store.entries import ENTRIES
from makegood.store.jobs import JOBS, SCHEDULES
from makegood.store.migrations import FORMAT
from makegood.store.store import open_store
from makegood.timing.instants import DAY


class Reopened(Rig):
    """Runs the jobs that the store has."""

    def load(self, jobs):
        self.file = JobsFile("", (), Settings(keep=1000 * DAY))


@pytest.fixture(params=range(1, FORMAT + 1))
def saved(request, tmp_path):
    source = Path(__file__).parent / f"{request.param}.sqlite"
    shutil.copy(source, tmp_path / "jobs.db")
    head, *ledger = map(json.loads, source.with_suffix(".jsonl").read_text().splitlines())
    rig = Reopened(tmp_path, "", now=head["now"], zone="America/New_York", start=False)
    rig.machine.boot()
    return rig, ledger


def test_it_holds_what_was_written(saved):
    rig, ledger = saved
    records = [record_of(*row) for row in history(rig.session)]
    records, ledger = (sorted(rows, key=itemgetter("slot", "id")) for rows in (records, ledger))
    assert [
        {key: new[key] for key in old} for new, old in zip(records, ledger, strict=True)
    ] == ledger
    assert rig.findings() == []
    latest = [entry for entry in rig.entries("hourly") if entry.attempts][-1]
    with rig.session.read() as (tx, _):
        assert tx.entries.output(latest.id, 1).head == b"ok \xff\n"
    states = {schedule.job: schedule.state for schedule in status(rig.session).schedules}
    assert (states["probe"], states["flaky"]) == ("paused", "paused")


def test_the_migration_keeps_the_ids_of_deleted_rows_from_being_used_again(tmp_path):
    path = str(shutil.copy(Path(__file__).parent / "1.sqlite", tmp_path / "jobs.db"))
    with closing(sqlite3.connect(path)) as old, old:
        old.execute("UPDATE sqlite_sequence SET seq = 5000")
    with closing(open_store(path, SystemHost())) as store, store.read() as tx:
        assert [tx.driver.last_id(table) for table in (JOBS, SCHEDULES, ENTRIES)] == [5000] * 3


def test_it_goes_on(saved):
    rig, _ = saved
    rig.start()
    control.resume(rig.session, "flaky")
    rig.advance("22d")
    assert rig.findings() == []
    assert [entry for entry in rig.entries() if entry.stage and not entry.void] == []
    first = {}
    for launch in rig.launches:
        first.setdefault((launch.job.name, launch.trigger), launch)
    assert first["long", "catchup"].attempt == 2
    assert first["detect", "backfill"].slot == at("2027-01-08")
    assert first["reminder", "schedule"].slot == at("2027-02-01T09:00")
    assert first["hourly", "schedule"].job.env == {"NAME": "Zoë"}
