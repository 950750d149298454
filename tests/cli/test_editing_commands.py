"""`add`, `edit`, `remove`, `check`, `pause` and `resume`."""

import os
import sqlite3
import tomllib
from contextlib import closing

import pytest
from commandline import until

FILE = """# My jobs

[jobs.a]  # the first
command = "true"
every = "1h"
"""


def jobs_in(path):
    return tomllib.loads(path.read_text())["jobs"]


def test_add_makes_the_users_own_file_and_store(shell):
    shell("add", "hello", "--every", "5s", "--", "echo", "a b", "--store")
    path = shell.folder / "home/.config/makegood/makegood.toml"
    keys = {"command": ["echo", "a b", "--store"], "every": "5s", "cwd": str(shell.folder)}
    assert jobs_in(path) == {"hello": keys}
    assert (shell.folder / "home/.local/state/makegood/makegood.db").stat().st_mode & 0o777 == 0o600
    assert shell("run", "hello").stdout == "a b --store\n"


def test_a_calendar_that_looks_like_a_date_stays_text(shell):
    path = shell.write(FILE)
    shell("add", "b", "--calendar", "2099-01-01", "--", "true")
    assert jobs_in(path)["b"]["calendar"] == "2099-01-01"


def test_every_key_is_an_option(shell):
    path = shell.write(FILE)
    options = "--retries 2 --tag x --tag y --env A=1=2 --wait-for power --cwd ."
    shell("add", "b", *options.split(), "env.B=3", "--set", "lock=l", "--", "ls | wc")
    assert jobs_in(path)["b"] == {
        "command": "ls | wc",
        "cwd": ".",
        "retries": 2,
        "tags": ["x", "y"],
        "wait_for": "power",
        "lock": "l",
        "env": {"A": "1=2", "B": "3"},
    }


def test_edit_keeps_comments_and_reaches_a_daemon(shell):
    path = shell.write(FILE)
    shell.serve()
    shell("edit", "a", "--every", "200ms", "--", "touch ran")
    assert path.read_text() == FILE.replace("1h", "200ms").replace("true", "touch ran")
    until((shell.folder / "ran").exists)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("add a -- true", "exists"),
        ("add b --every 5 -- true", "unit"),
        ("add b --every 5s echo hello", "after --"),
        ("add b --every 1M -- true", "minutes or, as in systemd, months"),
        ("add b --at +1M -- true", "minutes or, as in systemd, months"),
        ("history --since -6M", "minutes or, as in systemd, months"),
        pytest.param("edit a args" + ".a" * 30_000 + "=1", "too deeply", id="deep"),
        ("edit a retrys=1", "retries"),
        ("edit a --start 2020-01-01", "backfill"),
        ("edit b --every 5s", "no job 'b'"),
        ("remove b", "no job 'b'"),
        ("remove a/default --forget", "whole job"),
    ],
)
def test_what_is_refused_changes_nothing(shell, arguments, cause):
    path = shell.write(FILE)
    shell("tick")
    before = shell("next", "a").stdout.split()[:8]
    assert cause in shell(*arguments.split(), exits=2).stderr
    assert path.read_text() == FILE
    assert shell("next", "a").stdout.split()[:8] == before


def test_remove_keeps_history_until_it_is_forgotten(shell):
    path = shell.write(FILE)
    shell("run", "a")
    shell("remove", "a")
    assert "jobs.a" not in path.read_text()
    assert len(shell.history("a")) == 1
    assert "was removed" in shell("run", "a", exits=2).stderr
    shell("remove", "a", "--forget")
    assert shell.history() == []


def test_a_running_job_is_not_forgotten_and_stays_in_the_file(shell):
    path = shell.write('[jobs.a]\ncommand = "touch began; sleep 600"\n')
    shell.start("run", "a")
    until((shell.folder / "began").exists)
    assert "is running" in shell("remove", "a", "--forget", exits=2).stderr
    assert "a" in jobs_in(path)


def test_a_crontab_is_not_edited(shell):
    shell.write("0 3 * * * true\n", "crontab")
    assert "crontab" in shell("--crontab", "crontab", "add", "b", "--", "true", exits=2).stderr


def test_check_lists_every_error(shell):
    shell.write(FILE + 'retrys = 1\n[jobs.b]\ncommand = "true"\nevery = 5')
    assert len(shell("check", exits=2).stderr.splitlines()) == 2
    assert len(shell.json("check", exits=2)["errors"]) == 2


def test_check_warns_and_makes_no_store(shell):
    shell.write(FILE + 'start = 2020-01-01\nmissed = "all"')
    [warning] = shell.json("check")["warnings"]
    assert "it owes" in warning
    assert [path.name for path in shell.folder.iterdir()] == ["makegood.toml"]


def test_check_tells_what_the_store_would_refuse_and_changes_nothing(shell):
    shell.write(FILE)
    shell("tick")
    before = (shell.folder / "makegood.db").read_bytes()
    shell.write(FILE + '[jobs.b]\ncommand = "true"')
    shell("check")
    shell.write(FILE + "start = 2020-01-01")
    assert "backfill" in shell("check", exits=2).stderr
    assert (shell.folder / "makegood.db").read_bytes() == before


def test_pause_and_resume_by_tag_with_no_daemon(shell):
    shell.set_clock(0)
    shell.write("""
        defaults = { command = "true", every = "10m" }
        jobs.each = { missed = "all", tags = "night" }
        jobs.once = { tags = "night" }
        jobs.other = {}
    """)
    assert shell("pause", "--tag", "night").stdout == "Paused each.\nPaused once.\n"
    shell.set_clock(3660)
    assert "It owes 6 runs" in shell("resume", "each").stdout
    spared = shell("resume", "--tag", "night", "--skip-owed").stdout
    assert "What was not paused still owes 6 runs" in spared
    assert "Skipped 6 runs" in shell("resume", "--tag", "night", "--skip-owed").stdout
    assert {(e["job"], e["count"], e["outcome"], e["reason"]) for e in shell.history()} == {
        ("each", 6, "skipped", "paused"),
        ("once", 6, "skipped", "paused"),
    }
    assert "no job has the tag" in shell("pause", "--tag", "day", exits=2).stderr
    assert "no job has the tag" in shell("status", "--check", "--tag", "day", exits=2).stderr
    shell("pause", exits=2)


def test_check_says_a_shared_trap_once(shell):
    jobs = "".join(f"[jobs.j{number}]\n" for number in range(10))
    shell.write(f'defaults = {{ command = "true", every = "1h", enabled = false }}\n{jobs}')
    [warning] = shell.json("check")["warnings"]
    assert warning.startswith("jobs 'j0', 'j1', 'j2' and 7 more: is not enabled")


def test_values_may_be_typed_as_on_any_command_line(shell):
    path = shell.write("")
    call = ["--call", "os:getpid", "--args", '{"n": [1, true]}']
    shell("add", "a", "--independent", *call, "--tags", "x,y", "--tag", "z", "--enabled", "false")
    shell("edit", "a", "node=one, two", "--description", "x,y")
    assert jobs_in(path)["a"] == {
        "call": "os:getpid",
        "args": {"n": [1, True]},
        "independent": True,
        "enabled": False,
        "tags": ["x", "y", "z"],
        "node": ["one", "two"],
        "description": "x,y",
    }
    assert "null" in shell("edit", "a", "--args", '{"n": [null]}', exits=2).stderr
    assert "'-1d'" in shell("edit", "a", "--start", "1d", exits=2).stderr


@pytest.mark.parametrize("defaults", ["", '[defaults]\ncwd = "/"\n'])
@pytest.mark.parametrize("place", ["project", "project/~sub", "downloads"])
def test_add_runs_the_command_where_it_was_typed(shell, place, defaults):
    here = shell.folder / place
    for folder in (shell.folder / "project", here):
        folder.mkdir(exist_ok=True)
    path = shell.folder / "project/jobs.toml"
    path.write_text(defaults)
    assert f"It runs in {here}.\n" in shell("-f", path, "add", "a", "--", "pwd", cwd=here).stdout
    assert shell("-f", path, "run", "a").stdout == f"{here}\n"
    assert str(path.parent) not in path.read_text()


def test_edit_leaves_a_job_in_its_folder_unless_told(shell):
    path, here = shell.write(FILE), shell.folder / "sub"
    here.mkdir()
    said = shell("-f", path, "edit", "a", "--", "pwd", cwd=here).stdout
    assert f"It still runs in {shell.folder}." in said
    assert f"It runs in {here}." in shell("-f", path, "edit", "a", "cwd=.", cwd=here).stdout
    assert shell("run", "a").stdout == f"{here}\n"


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can run a job as another user")
def test_add_for_a_user_who_cannot_enter_the_folder_needs_a_cwd(shell):
    path, here = shell.write(FILE), shell.folder / "private"
    here.mkdir(mode=0o700)
    add = ("-f", path, "add", "b", "--user", "nobody", "command=true")
    assert "cannot enter" in shell(*add, cwd=here, exits=2).stderr
    shell(*add, "--cwd", "/", cwd=here)


def test_add_in_a_deleted_folder_needs_a_cwd(shell):
    path, here = shell.write(FILE), shell.folder / "gone"
    for options, exits in (((), 2), (("--cwd", "/"), 0)):
        here.mkdir()
        add = ("-f", path, "add", "b", *options, "--", "true")
        done = shell(*add, cwd=here, preexec_fn=here.rmdir, exits=exits)
        assert ("current folder has been deleted" in done.stderr) == bool(exits)


@pytest.mark.parametrize("verb", ["pause", "resume"])
def test_a_tag_changes_all_of_its_jobs_or_none(shell, verb):
    shell.write('defaults = { command = "true", every = "1h", tags = "t" }\n[jobs.a]\n[jobs.b]')
    shell("resume" if verb == "pause" else "pause", "--tag", "t")
    with closing(sqlite3.connect(shell.folder / "makegood.db")) as store:
        before = store.execute("SELECT state FROM schedules").fetchall()
        store.execute(
            "CREATE TRIGGER refuse BEFORE UPDATE ON schedules WHEN new.id = 2"
            " BEGIN SELECT RAISE(ABORT, 'refused'); END"
        )
        command = shell.start(verb, "--tag", "t")
        assert command.wait() and "refused" in command.log and not command.out
        assert store.execute("SELECT state FROM schedules").fetchall() == before
