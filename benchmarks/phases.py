"""Where the time of a run goes: `.venv/bin/python -m benchmarks.phases`.

It times the phases of the engine's step from the first start to the last. Each is timed once for
a batch, so the timing itself adds next to nothing to a burst.
"""

import os
import sqlite3
import statistics
import tempfile
import threading
import time
from collections import Counter
from contextlib import ExitStack, closing
from datetime import UTC, datetime, timedelta
from unittest.mock import patch

from makegood import Scheduler
from makegood.engine import decide, engine, step
from makegood.store import jobs, sqlite

PHASES = {
    "The commit": [(sqlite.SqliteDriver, "commit")],
    "SQLite's statements": [(sqlite.SqliteDriver, "rows"), (sqlite.SqliteDriver, "_each")],
    "Rows to values and back": [(jobs.Jobs, "load"), (jobs.Jobs, "save")],
    "The rules": [(decide, "record_reports"), (decide, "schedule_runs"), (step, "save")],
    "Launching": [(engine.Engine, "_launch")],
    "The rest of the step": [(engine.Engine, "step")],
}
BETWEEN = "Between steps: the function's thread, and waking up"
SPARE_INDEXES = ("by_age", "in_order", "notable")
"""The ledger's indexes that these runs keep up and do not need. Other work does need them."""

starts = []
done = threading.Event()


def note(count):
    starts.append(time.perf_counter())
    if len(starts) == count:
        done.set()


class Timer:
    """Charges each moment of the engine's thread to the innermost phase, or to the commit."""

    def __init__(self):
        self.spent, self._stack, self._at, self._thread = Counter(), [BETWEEN], None, None

    def _charge(self):
        now = time.perf_counter()
        if starts and not done.is_set():
            phase = "The commit" if "The commit" in self._stack else self._stack[-1]
            self.spent[phase] += now - self._at
        self._at = now

    def wrap(self, phase, function):
        def timed(*arguments, **keys):
            if phase == "The rest of the step":
                self._thread = threading.get_ident()
            if threading.get_ident() != self._thread:
                return function(*arguments, **keys)
            self._charge()
            self._stack.append(phase)
            try:
                return function(*arguments, **keys)
            finally:
                self._charge()
                self._stack.pop()

        return timed


def soon():
    due = datetime.now(UTC) + timedelta(seconds=5)
    return f"{due.second} {due.minute} {due.hour} {due.day} {due.month} *"


def burst(scheduler, count):
    cron = soon()
    with scheduler.batch():
        for number in range(count):
            scheduler.add(f"job-{number}", note, cron=cron, args={"count": count})


def catch_up(scheduler, count):
    every = timedelta(minutes=10)
    start = datetime.now(UTC) - (count - 0.5) * every
    scheduler.add("backlog", note, every=every, start=start, missed="all", args={"count": count})


def singly(scheduler, count):
    first = datetime.now(UTC) + timedelta(seconds=2)
    with scheduler.batch():
        for number in range(count):
            at = first + number * timedelta(milliseconds=31)
            scheduler.add(f"job-{number}", note, at=at, args={"count": count})


def processor_time(work, count):
    """In µs for each command: of this process, and of the commands themselves."""
    before = os.times()
    work()
    after = os.times()
    spent = [1e6 * (late - early) / count for early, late in zip(before, after, strict=True)]
    return spent[0] + spent[1], spent[2] + spent[3]


def commands(count):
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
        lines = [["touch", f"{folder}/{number}"] for number in range(2 * count)]

        def bare():
            for pid in [os.posix_spawnp(line[0], line, os.environ) for line in lines[:count]]:
                os.waitpid(pid, 0)

        def scheduled():
            with scheduler:
                while not os.path.exists(lines[-1][1]):
                    time.sleep(0.05)

        scheduler, cron = Scheduler(f"{folder}/jobs.db", timezone="UTC"), soon()
        with scheduler.batch():
            for number, line in enumerate(lines[count:]):
                scheduler.add(f"job-{number}", command=line, cron=cron)
        return processor_time(scheduled, count), processor_time(bare, count)


def adding(count):
    """In µs for each add that has a commit of its own: the commit, and the rest."""
    commit, spent = sqlite.SqliteDriver.commit, []

    def timed(driver):
        began = time.perf_counter()
        commit(driver)
        spent.append(time.perf_counter() - began)

    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
        scheduler = Scheduler(f"{folder}/jobs.db", timezone="UTC")
        scheduler.jobs()
        with patch.object(sqlite.SqliteDriver, "commit", timed):
            began = time.perf_counter()
            for n in range(count):
                cron = f"{n % 60} {n // 60 % 24} * * *"
                scheduler.add(f"job-{n}", note, cron=cron, args={"count": count})
            total = time.perf_counter() - began
    return 1e6 * sum(spent) / count, 1e6 * (total - sum(spent)) / count


def gain_without_indexes(define, count):
    """The share of the time that is saved. Each pair is measured together, as speed drifts."""

    def total(dropped):
        return sum(measure(define, count, dropped).values())

    return statistics.median(1 - total(SPARE_INDEXES) / total(()) for _ in range(5))


def measure(define, count, dropped=()):
    starts.clear()
    done.clear()
    timer = Timer()
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder, ExitStack() as stack:
        scheduler = Scheduler(f"{folder}/jobs.db", timezone="UTC")
        define(scheduler, count)
        with closing(sqlite3.connect(f"{folder}/jobs.db")) as connection:
            for name in dropped:
                connection.execute(f"DROP INDEX entries_{name}")
        for phase, places in PHASES.items():
            for owner, name in places:
                stack.enter_context(
                    patch.object(owner, name, timer.wrap(phase, getattr(owner, name)))
                )
        with scheduler:
            if not done.wait(300):
                raise SystemExit("the runs did not finish")
    return {phase: 1e6 * seconds / count for phase, seconds in timer.spent.items()}


def main():
    columns = measure(burst, 10_000), measure(catch_up, 4_320), measure(singly, 300)
    columns[2][BETWEEN] = 0  # There it is the wait for the next slot.
    print("| µs for each run | Burst | Catch-up | One at a time |\n|---|--:|--:|--:|")
    for phase in (*PHASES, BETWEEN):
        print(f"| {phase} |", *(f"{column[phase]:.0f} |" for column in columns))
    print("| In all |", *(f"{sum(column.values()):.0f} |" for column in columns))
    gains = gain_without_indexes(burst, 10_000), gain_without_indexes(catch_up, 4_320)
    print("| Saved without three of the indexes |", *(f"{gain:.0%} |" for gain in gains), "|")
    print("\n| µs for each `add` | The commit | The rest |\n|---|--:|--:|")
    print("| With a commit of its own |", *(f"{part:.0f} |" for part in adding(4_000)))
    print("\n| Processor µs for each command | Its starter | The command |\n|---|--:|--:|")
    for name, (own, children) in zip(("makegood", "A bare loop"), commands(2_000), strict=True):
        print(f"| {name} | {own:.0f} | {children:.0f} |")


if __name__ == "__main__":
    main()
