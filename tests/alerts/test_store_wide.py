"""What is wrong with the store as a whole: a stalled daemon, a bad file, a new store, the clock."""

import shutil
from contextlib import closing

import pytest
from alerts.post import Post, job
from commandline import until

from makegood.alerts.channels import Channels
from makegood.alerts.programs import UndeliveredError
from makegood.config.file import load
from makegood.daemon.store_alarm import StoreAlarm
from makegood.engine import absences
from makegood.engine.scope import TickScope
from makegood.host import notes
from makegood.operations import control
from makegood.operations.defining import load_file
from makegood.operations.session import Session
from makegood.operations.status import status
from makegood.simulation.machine import Machine
from makegood.store.store import open_store
from makegood.timing.durations import parse_duration
from makegood.timing.instants import DAY, HOUR, SECOND

POLL = 5 * SECOND


@pytest.fixture(autouse=True)
def own_home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.delenv("XDG_STATE_HOME", raising=False)


class Site(Post):
    """Engines that poll, as on the real clock, and that can be frozen."""

    def start(self, name=None, **options):
        process = super().start(poll=POLL, **options)
        process.engine.describe(name=name or f"node-{len(self.dispatcher)}")
        self.settle()
        return process

    def freeze(self, process):
        self.processes.remove(process)

    def needs(self):
        return [item.kind for item in status(self.session).attention]

    def stays_well(self, seconds):
        for _ in range(seconds // 5):
            assert self.needs() == []
            self.advance("5s")

    def after_a_day(self):
        self.sleep("23h")
        self.advance("2m")
        before = len(self.got)
        self.sleep("1h")
        self.advance("2m")
        return [message.content.kind for _, message, _ in self.got[before:]]


@pytest.mark.parametrize(("every", "seconds"), [("1s", 31), ("20s", 45), ("1d", 85)])
def test_a_frozen_daemon_shows_once_a_slot_is_overdue_or_it_misses_its_minute(
    tmp_path, every, seconds
):
    site = Site(tmp_path, job(every=every))
    site.stays_well(70)
    site.freeze(frozen := site.processes[0])
    site.advance("15s")
    assert site.needs() == []
    site.advance(f"{seconds - 15}s")
    assert site.needs() == ["not_scheduling"]
    site.processes.append(frozen)
    site.settle()
    assert site.needs() == []


@pytest.mark.parametrize("step", ["8h", "-50s"])
@pytest.mark.parametrize("how", ["sleep", "clock"])
def test_a_sleep_or_a_step_of_the_clock_is_no_stall(tmp_path, how, step):
    site = Site(tmp_path, job())
    site.start()
    site.advance("55s")
    size = parse_duration(step.lstrip("-"))
    if how == "sleep":
        site.sleep(step.lstrip("-"))
    else:
        site.machine.error += -size if step[0] == "-" else size
    site.stays_well(150)
    assert site.kinds() == []


def test_a_busy_a_draining_and_a_ticking_engine_have_not_stalled(tmp_path):
    jobs = "".join(job('missed = "all"', name=name, every="1m") for name in "abc")
    site = Site(tmp_path, f"[scheduler]\nworkers = 1\n{jobs}")
    site.takes = dict.fromkeys("abc", "9m")
    site.advance("3m")
    site.processes[0].engine.drain()
    site.start(scope=TickScope())
    for _ in range(30):
        site.advance("10s")
        assert "not_scheduling" not in site.needs()
    assert "stalled" not in site.kinds()


def test_a_burst_that_takes_minutes_is_no_stall(tmp_path, monkeypatch):
    monkeypatch.setattr("makegood.engine.step.BATCH", 1)
    site = Site(tmp_path, "".join(job(name=f"a{n}", every="1h") for n in range(20)))
    site.machine.advance(HOUR)
    for _ in range(8):
        site.processes[0].engine.step()
        site.machine.advance(15 * SECOND)
        found = status(site.session)
        assert found.ok and found.totals.due


def test_at_rest_each_daemon_writes_once_a_minute(tmp_path):
    site = Site(tmp_path, job(every="1d"))
    site.start()
    site.advance("2m")
    statements = []
    for process in site.processes:
        process.store.driver._connection.set_trace_callback(statements.append)
    site.advance("10m")
    assert sum("INTO nodes" in sql for sql in statements) == 20
    assert statements.count("BEGIN IMMEDIATE") <= 40  # Its own, and a look at the other's.


def test_other_nodes_tell_of_a_frozen_one_once_a_day_and_of_its_recovery_once(tmp_path):
    site = Site(tmp_path, job(every="7d"))
    frozen, second, _ = site.processes[0], site.start(), site.start()
    site.freeze(frozen)
    site.advance("2m")
    assert site.kinds() == ["stalled"]
    assert "the node 'node-0'" in site.texts()[0]
    site.kill(second)
    site.start()
    assert site.after_a_day() == ["stalled"]
    site.processes.append(frozen)
    site.advance("2m")
    assert (site.kinds(), site.needs()) == (["stalled", "stalled", "recovered"], [])


def test_nodes_that_were_all_held_up_do_not_accuse_each_other(tmp_path):
    site = Site(tmp_path, job())
    first, second = site.processes[0], site.start()
    site.processes.clear()
    site.advance("5m")
    for process in (first, second):
        site.processes.append(process)
        site.advance("5s")
    site.stays_well(30)
    assert site.kinds() == []


def test_a_bad_file_and_a_doubted_clock_are_told_daily_across_restarts(tmp_path):
    site = Site(tmp_path, job(every="1000d"))
    site.start()
    site.source.write_text("[jobs.a")
    with site.session.write() as (tx, ctx):
        load_file(tx, ctx, load(site.source, partly=True), partly=True)
    site.advance("1m")
    assert site.kinds() == ["invalid"]
    site.kill()
    site.start()
    assert site.after_a_day() == ["invalid"]
    site.load(job(every="1000d"))
    site.advance("1m")
    for error in (-400 * DAY, 400 * DAY):
        site.machine.error = error
        site.advance("2m")
        assert site.after_a_day() == ["clock"]
    assert site.kinds() == ["invalid", "invalid", "recovered", *["clock"] * 4]


class Locked(Site):
    """Each engine has an alarm, as in a daemon. What those send round the outbox is noted."""

    def __init__(self, folder, monkeypatch):
        self.alarms, self.direct, self.refusals = {}, [], 0
        monkeypatch.setattr(Channels, "deliver", self._deliver)
        super().__init__(folder, job(every="10s"))

    def _deliver(self, message):
        if self.refusals:
            self.refusals -= 1
            raise UndeliveredError("it is down")
        self.direct.append((message.address, message.content.kind))

    def settle(self):
        wait = (super(Post, self) if self.is_locked() else super()).settle()
        for process in self.processes:
            if process not in self.alarms:
                self.alarms[process] = self.new_alarm()
            self.alarms[process].after_step(process.engine)
        return wait

    def new_alarm(self):
        def connect():
            return closing(open_store(self.address, self.machine))

        return StoreAlarm(self.address, self.machine, "n", connect, tuple)

    def is_locked(self):
        return self.session.store.driver._connection.in_transaction

    def sent(self, count):
        until(lambda: len(self.direct) >= count)
        return self.direct == [("json://hook/secret", "unwritable")] * count


@pytest.mark.parametrize("has_files", [True, False])
def test_a_store_that_cannot_be_written_is_told_daily_and_recovers_once(
    tmp_path, monkeypatch, caplog, has_files
):
    site = Locked(tmp_path, monkeypatch)
    if has_files:
        site.start()
    else:
        monkeypatch.setattr(StoreAlarm, "_places", [tmp_path / "jobs.db" / "a" / "b"])
        site.alarms.clear()
    with site.session.store.write():
        site.advance("20s")
    site.advance("20s")
    assert "alert:" not in caplog.text
    with site.session.store.write():
        site.advance("3m")
        assert site.sent(1)
        reader = Session(open_store(site.address, site.machine), site.machine)
        assert {item.kind for item in status(reader).attention} == {"not_scheduling"}
        if has_files:
            site.alarms.clear()  # As after a restart.
        site.machine.sleep(23 * HOUR)
        site.advance("2m")
        assert caplog.text.count("alert: the store cannot be written") == 1
        site.machine.sleep(HOUR)
        site.advance("2m")
        assert site.sent(2)
    site.advance("2m")
    assert (site.kinds(), site.needs()) == (["recovered"], [])
    assert caplog.text.count("alert: the store cannot be written") == 2


def test_the_alert_is_tried_again_and_reaches_the_files_receivers_if_the_store_is_gone(
    tmp_path, monkeypatch
):
    site = Locked(tmp_path, monkeypatch)
    site.refusals, gone = 1, str(tmp_path / "gone" / "jobs.db")

    def connect():
        return closing(open_store(gone, site.machine, create=False))

    alarm = StoreAlarm(gone, site.machine, "n", connect, lambda: site.file.jobs)
    for _ in range(2):
        alarm.note_failure("it is gone")
        site.machine.advance(30 * SECOND)
    assert site.sent(1)


def kinds(shell, *root, **options):
    found = shell.json(*root, "status", **options)
    return [item["kind"] for item in found["attention"]], [a["kind"] for a in found["alerts"]]


YEARLY = '[jobs.a]\ncommand = "true"\nevery = "365d"\n'


def test_with_no_daemon_a_file_is_judged_as_it_is_on_disk(shell):
    shell.write(YEARLY, "more.toml")
    shell.write('include = "more.toml"')
    shell("tick")
    shell.write("[jobs.a", "more.toml")
    assert "more.toml" in shell("status", "--check", exits=1).stdout
    machine = Machine(0)
    with closing(open_store(str(shell.folder / "makegood.db"), machine)) as store:
        session = Session(store, machine)

        def is_refused():
            return "reload_refused" in [item.kind for item in status(session).attention]

        assert is_refused()
        shell("tick")
        shell.write(YEARLY, "more.toml")
        assert not is_refused()
        shell.write(YEARLY + "start = 2020-01-01", "more.toml")
        shell("tick")
        assert is_refused()
        shell.write(YEARLY, "more.toml")
    shell("status", "--check")


def test_a_store_that_was_deleted_is_told_of_once_and_for_a_day(shell):
    shell.write(YEARLY)
    shell("tick")
    assert kinds(shell) == ([], [])
    for file in shell.folder.glob("makegood.db*"):
        file.unlink()
    assert "the store is new" in shell("status", "--check", exits=1).stdout
    for _ in range(2):
        shell("tick")
    assert kinds(shell) == (["new_store"], ["new_store"])
    shell.set_clock(86400)
    assert shell("tick").stderr.count("alert:") == 0
    shell("status", "--check")


@pytest.mark.parametrize("how", ["file moved", "folder moved", "copied"])
def test_a_move_without_the_store_is_seen_and_a_copy_is_a_first_start(shell, how):
    old, new = shell.folder / "old", shell.folder / "new"
    old.mkdir()
    (old / "makegood.toml").write_text(YEARLY)
    shell("--store", shell.folder / "first.db", "tick", cwd=old)
    if how == "folder moved":
        if not notes.has_label(old, "makegood.toml"):
            pytest.skip("this file system has no extended attributes")
        old.rename(new)
        shutil.rmtree(shell.folder / "home")
    else:
        new.mkdir()
        (shutil.copy2 if how == "copied" else shutil.move)(old / "makegood.toml", new)
    assert ("the store is new" in shell("tick", cwd=new).stderr) == (how != "copied")


def days_pass(site, days):
    for _ in range(days):
        site.sleep("1d")
        site.advance("12m")


def test_a_job_whose_node_is_down_is_told_by_another_daily_until_it_has_run(tmp_path):
    site = Site(tmp_path, job('node = "b"', every="1h"), start=False)
    site.start("a")
    days_pass(site, 1)
    assert (site.needs(), site.kinds()) == (["node_down"], [])
    days_pass(site, 2)
    assert site.kinds() == ["unserved"] * 2
    assert "it runs only on the node 'b', which is down" in site.texts()[0]
    site.start("b")
    site.advance("2m")
    assert (site.needs(), site.kinds()[2:]) == ([], ["recovered"])


def test_a_node_that_only_ticks_raises_nothing(tmp_path):
    site = Site(tmp_path, job('node = "b"', 'stuck_after = "10m"', every="3m"), start=False)
    site.start("a")
    for _ in range(6):
        site.advance("301s")
        tick = site.start("b", scope=TickScope())
        site.advance("2s")
        tick.engine.leave()
        site.kill(tick)
    assert site.launches
    assert site.kinds() == []


@pytest.mark.parametrize("off", ["exclude", "pause"])
def test_a_node_is_missed_only_after_days_off_or_a_pause(tmp_path, off):
    keys = ['exclude = "mon..wed"'] if off == "exclude" else []
    site = Site(tmp_path, job('node = "b"', *keys, every="1h"), start=False)
    site.start("a")
    if off == "pause":
        control.pause(site.session, "a", until=site.machine.now + 3 * DAY)
    days_pass(site, 3)
    assert site.kinds() == []
    days_pass(site, 2)
    assert set(site.kinds()) == {"unserved"}


def test_removing_a_job_whose_node_is_down_ends_its_alerts(tmp_path):
    site = Site(tmp_path, job('node = "b"', every="1h"), start=False)
    site.start("a")
    days_pass(site, 2)
    site.load("")
    days_pass(site, 3)
    assert (site.needs(), site.kinds()) == ([], ["unserved"])


def test_each_of_many_jobs_whose_node_is_down_gets_its_turn(tmp_path, monkeypatch):
    monkeypatch.setattr(absences, "PAGE", 2)
    jobs = (job('node = "b"', name=name, notify=f"json://{name}", every="1h") for name in "vwxyz")
    site = Site(tmp_path, "".join(jobs), start=False)
    site.start("a")
    days_pass(site, 2)
    told = [message.address for _, message, _ in site.got if message.channel == "notify"]
    assert sorted(told) == [f"json://{name}" for name in "vwxyz"]


def test_a_success_is_expected_of_a_job_whose_node_is_down(tmp_path):
    site = Site(tmp_path, job('node = "b"', 'expect_success = "5m"', every="1d"), start=False)
    site.start("a")
    site.advance("7m")
    assert site.kinds() == ["overdue"]


def test_a_damaged_job_is_told_daily_until_it_is_mended(tmp_path):
    site = Site(tmp_path, job(every="1m") + job(name="b", every="1d"))
    rows, store = site.session.store.driver.rows, "UPDATE jobs SET definition = ? WHERE name = 'a'"
    [(sound,)] = rows("SELECT definition FROM jobs WHERE name = 'a'")
    rows(store, (sound[:-9],))
    site.advance("5m")
    site.sleep("1d")
    site.advance("5m")
    assert site.kinds() == ["damaged"] * 2
    assert "'a' cannot be used, and will not run" in site.texts()[0]
    rows(store, (sound,))
    site.advance("5m")
    assert (site.needs(), site.kinds()[2:]) == ([], [])
    site.sleep("1h")
    site.advance("1m")
    assert site.kinds()[2:] == ["recovered"]
