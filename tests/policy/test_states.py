"""The states of slots, and the windows of repairs."""

from collections import Counter
from itertools import pairwise
from random import Random

import pytest
from rig import Rig, at

from makegood.errors import InputError
from makegood.operations import control
from makegood.operations.backfill import backfill, replay
from makegood.operations.history import history
from makegood.operations.listing import get_job
from makegood.operations.report import report
from makegood.operations.states import resolve
from makegood.timing.instants import HOUR, from_datetime, to_datetime

SEEDS = [*range(20), 47]
DONE = ("on_time", "late", "covered", "repaired", "resolved")


def hourly(missed, keys="", keep="30d"):
    job = f'command = "true"\ncron = "0 * * * *"\nmissed = "{missed}"\n{keys}'
    return f'[scheduler]\nkeep = "{keep}"\n[jobs.a]\n{job}\n'


def states(rig, job="a"):
    """Each slot's state, as `history` has it."""
    found = {}
    for _, _, entry, state in history(rig.session, job):
        if entry.own:
            found |= dict.fromkeys(range(entry.first_slot, entry.slot + 1, HOUR), state)
    return found


def in_short(rig, job="a"):
    return " ".join(states(rig, job).values())


def windows(rig):
    hour = lambda instant: to_datetime(instant).hour  # noqa: E731
    done = [entry for entry in rig.entries() if entry.outcome == "succeeded"]
    return [(hour(e.since), hour(e.slot)) for e in sorted(done, key=lambda entry: entry.started)]


def fail_for(rig, duration):
    rig.failing.add("a")
    rig.advance(duration)
    rig.failing.clear()


def repair(rig, first="00:00", last="23:00", only="failed"):
    plan = backfill(rig.session, "a", at(first), at(last), only=only)
    rig.advance("1m")
    return plan.count


def open_slots(rig):
    return get_job(rig.session, "a").schedules[0].state.open_slots


@pytest.mark.parametrize(
    ("missed", "later", "listed"), [("all", "open done", 1), ("once", "done done", 0)]
)
def test_a_later_success_makes_up_for_a_failure_unless_every_slot_is_owed(
    tmp_path, missed, later, listed
):
    rig = Rig(tmp_path, hourly(missed))
    fail_for(rig, "1h")
    assert in_short(rig) == "open"
    rig.advance("1h")
    assert (in_short(rig), open_slots(rig)) == (later, listed)


def test_a_merged_slot_is_owed_for_as_long_as_the_run_that_it_was_merged_into(tmp_path):
    rig = Rig(tmp_path, hourly("once", 'wait_for = ["network"]'))
    fail_for(rig, "1h")
    rig.unmet.add("network")
    rig.sleep("3h")
    rig.advance("1m")
    assert in_short(rig) == "open owed owed owed"
    rig.unmet.clear()
    fail_for(rig, "1m")
    assert in_short(rig) == "open open open open"
    control.request_run(rig.session, "a")
    rig.advance("1m")
    assert in_short(rig) == "done done done done"


def test_a_run_of_another_schedule_that_stands_in_does_the_work(tmp_path):
    schedules = 'schedules.x.cron = "0 * * * *"\nschedules.y.cron = "0 * * * *"'
    rig = Rig(tmp_path, f'[jobs.a]\ncommand = "true"\nmerge_schedules = true\n{schedules}')
    rig.takes["a"] = "5m"
    rig.advance("1h")
    assert (rig.ledger()[1], in_short(rig, "a/y")) == ("01:00 merged busy", "owed")
    rig.advance("5m")
    assert in_short(rig, "a/y") == "done"


def test_a_repair_after_the_next_run_gets_an_empty_window(tmp_path):
    rig = Rig(tmp_path, hourly("all"), now="06:30:00")
    rig.advance("1h")
    fail_for(rig, "1h")
    rig.advance("1h")
    assert repair(rig) == 1
    assert (windows(rig), open_slots(rig)) == ([(6, 7), (7, 9), (8, 8)], 0)


def test_a_run_after_a_repair_leaves_out_its_window_and_after_a_rerun_does_not(tmp_path):
    rig = Rig(tmp_path, hourly("all"), now="06:30:00")
    for only in ("failed", None):
        fail_for(rig, "1h")
        hour = f"{to_datetime(rig.machine.now):%H}:00"
        assert repair(rig, hour, hour, only) == 1
        rig.advance("1h")
    assert windows(rig) == [(6, 7), (7, 8), (8, 9), (8, 10)]
    assert in_short(rig) == "done done done done"


def test_repairs_of_history_do_not_widen_the_first_scheduled_run(tmp_path):
    rig = Rig(tmp_path, hourly("all"), now="06:30:00")
    repair(rig, "02:00", "03:00", "missing")
    rig.advance("1h")
    repair(rig, only="missing", first="02:00")
    assert windows(rig) == [(1, 2), (2, 3), (6, 7), (3, 4), (4, 5), (5, 6)]


def test_a_backfill_of_a_range_leaves_one_entry_for_what_it_has_done(tmp_path):
    rig = Rig(tmp_path, hourly("skip"))
    rig.sleep("630m")
    rig.advance("1m")
    assert repair(rig, "03:00", "07:00", "missing") == 5
    assert [(e.count, e.follow_up) for e in rig.entries() if e.own] == [
        (2, None),
        (5, "backfilled"),
        (3, None),
    ]
    assert in_short(rig) == " ".join(["done"] * 7 + ["open"] * 3)
    assert rig.findings() == []


def test_no_backfill_queues_a_slot_that_is_queued_or_running(tmp_path):
    rig = Rig(tmp_path, hourly("all"))
    rig.advance("5h")
    rig.takes["a"] = "2h"
    rig.advance("1h")
    assert backfill(rig.session, "a", at("02:00"), at("03:00")).count == 2
    plans = [backfill(rig.session, "a", at("01:00"), at("06:00")) for _ in range(2)]
    assert [(plan.count, plan.already_owed) for plan in plans] == [(3, 3), (0, 6)]
    assert backfill(rig.session, "a", at("01:00"), at("06:00"), only="failed").already_owed == 0
    with pytest.raises(InputError, match="queued or running already"):
        replay(rig.session, "a", at("06:00"))


@pytest.mark.parametrize(("how", "state"), [("done", "done"), ("drop", "not_needed")])
def test_resolve_closes_open_slots_and_rewrites_no_outcome(tmp_path, how, state):
    rig = Rig(tmp_path, hourly("all", keep="1h"))
    fail_for(rig, "4h")
    rig.advance("3h")
    assert rig.ledger()[0] == "04:00 failed exit x4"
    assert resolve(rig.session, "a", how, at("02:00"), at("03:30")).count == 2
    assert in_short(rig) == f"open {state} {state} open done done done"
    assert {entry.outcome for entry in rig.entries()[:3]} == {"failed"}
    assert (open_slots(rig), repair(rig), open_slots(rig)) == (2, 2, 0)
    assert resolve(rig.session, "a", how).count == 0


@pytest.mark.parametrize("verb", ["run", "move", "remove"])
def test_a_one_shot_that_failed_needs_a_person_until_it_is_dealt_with(tmp_path, verb):
    job = '[jobs.a]\ncommand = "true"\nat = 2027-01-11T01:00:00Z\n'
    rig = Rig(tmp_path, job)
    fail_for(rig, "1h")
    assert (in_short(rig), open_slots(rig)) == ("open", 1)
    if verb == "run":
        control.request_run(rig.session, "a")
    else:
        rig.load(job.replace("T01", "T02") if verb == "move" else "")
    rig.advance("1h")
    assert in_short(rig) == {"run": "done", "move": "done done", "remove": "not_needed"}[verb]
    assert verb == "remove" or not open_slots(rig)


@pytest.mark.parametrize(
    "keys", ["retries = 1", 'retries = 1\nmissed = "all"', 'overlap = "replace"']
)
def test_a_one_shot_that_is_moved_during_its_run_is_not_needed(tmp_path, keys):
    job = f'[jobs.a]\ncommand = "true"\nat = 2027-01-11T01:00:00Z\n{keys}'
    rig = Rig(tmp_path, job)
    rig.takes["a"] = "30m"
    rig.failing.add("a")
    rig.advance("1h")
    rig.load(job.replace("T01:00", "T01:10" if "replace" in keys else "T05:00"))
    rig.advance("35m")
    assert rig.ledger()[0] == "01:00 cancelled replaced"
    assert (states(rig)[at("01:00")], open_slots(rig)) == ("not_needed", 0)


def test_a_run_that_failed_while_it_was_void_needs_a_person_once_it_counts_again(tmp_path):
    rig = Rig(tmp_path, hourly("all"), now="09:30:00")
    rig.takes["a"] = "5m"
    fail_for(rig, "31m")
    rig.machine.set_clock(rig.machine.now - 4 * HOUR)
    rig.advance("10m")
    assert (rig.ledger(), open_slots(rig)) == (["10:00 failed exit void"], 0)
    rig.machine.set_clock(rig.machine.now + 4 * HOUR)
    rig.advance("1m")
    assert (states(rig)[at("10:00")], open_slots(rig)) == ("open", 1)


def test_a_one_shot_that_fails_as_a_manual_run_succeeds_needs_nobody(tmp_path):
    rig = Rig(tmp_path, '[jobs.a]\ncommand = "true"\nat = 2027-01-11T00:01:00Z\noverlap = "allow"')
    rig.takes["a"] = "90s"
    fail_for(rig, "1m")
    rig.takes["a"] = "1m"
    control.request_run(rig.session, "a")
    rig.advance("5m")
    assert rig.ledger() == ["00:01 failed exit", "00:01:30 succeeded manual"]
    assert (in_short(rig), open_slots(rig)) == ("done", 0)


class Play:
    """Random days in the life of one job, and what its slots' states must be, slot by slot."""

    def __init__(self, folder, seed):
        self.draw = draw = Random(seed)
        self.spans = Random(-seed)
        self.keys = draw.choice(["", "", 'retries = 1\nretry_delay = "20m"', 'max_age = "3h"'])
        self.keep = draw.choice(["30d", "2h"])
        self.missed = draw.choice(["all", "all", "once", "skip"])
        self.rig = Rig(folder, hourly(self.missed, self.keys, self.keep))
        self.all_since = [(0, self.missed == "all")]
        self.closed = {}
        """The category that a person gave a slot."""

    def span(self):
        now = self.rig.machine.now
        first = max(now - self.draw.randrange(12 * HOUR), at("00:30"))
        return first, max(first, min(now, first + self.draw.randrange(6 * HOUR)))

    def act(self):
        rig, draw = self.rig, self.draw
        verb = draw.choice(VERBS)
        if verb == "advance":
            rig.failing = {"a"} if draw.random() < 0.4 else set()
            rig.takes["a"] = draw.choice(["1s", "1s", "25m"])
            rig.advance(f"{draw.randrange(1, 200)}m")
        elif verb == "sleep":
            rig.sleep(f"{draw.randrange(1, 400)}m")
        elif verb == "backfill" and rig.machine.now > at("00:30"):
            backfill(rig.session, "a", *self.span(), only=draw.choice(["failed", "missing", None]))
        elif verb == "resolve":
            first, last = self.span()
            how = draw.choice(["done", "drop"])
            hit = [
                s for s, state in self.expected().items() if state == "open" and first <= s <= last
            ]
            assert resolve(rig.session, "a", how, first, last).count == len(hit)
            self.closed |= dict.fromkeys(hit, "resolved" if how == "done" else "not_needed")
        elif verb == "pause":
            control.pause(rig.session, "a")
            rig.advance(f"{draw.randrange(1, 200)}m")
            owed = [s for e in rig.entries() if e.own and e.outcome == "pending" for s in slots(e)]
            skip = draw.random() < 0.5
            control.resume(rig.session, "a", skip_owed=skip)
            self.closed |= dict.fromkeys(owed if skip else (), "not_needed")
        elif verb == "edit":
            self.missed = draw.choice(["all", "once", "skip"])
            rig.load(hourly(self.missed, self.keys, self.keep))
            self.all_since.append((rig.machine.now, self.missed == "all"))
        elif verb == "run":
            control.request_run(rig.session, "a")
        elif verb == "cancel":
            control.cancel(rig.session, "a")
        rig.settle()

    def expected(self):
        return {slot: "done" if c in DONE else c for slot, c in self.categories().items()}

    def categories(self):
        entries = self.rig.entries()
        own = {slot: entry for entry in entries if entry.own for slot in slots(entry)}
        runs = [e for e in entries if e.trigger != "manual"]
        owed = {s for e in runs if e.outcome in ("pending", "running") for s in slots(e)}
        succeeded = {s for e in runs if e.outcome == "succeeded" for s in slots(e)}
        manual = [e.started for e in entries if e.trigger == "manual" and e.outcome == "succeeded"]
        found = {}
        for slot, entry in sorted(own.items()):
            stand_in = next(
                (e for s, e in sorted(own.items()) if s > slot and e.outcome != "merged"), None
            )
            merged_into_owed = entry.outcome == "merged" and stand_in and stand_in.stage
            required = [flag for since, flag in self.all_since if since < slot][-1]
            covered = not required and any(later >= slot for later in (*succeeded, *manual))
            if slot in owed:
                found[slot] = "owed"
            elif entry.outcome == "succeeded":
                found[slot] = "late" if entry.reason else "on_time"
            elif slot in succeeded:
                found[slot] = "repaired"
            elif slot in self.closed:
                found[slot] = self.closed[slot]
            else:
                found[slot] = "covered" if covered else "owed" if merged_into_owed else "open"
        return found

    def check_report(self, categories, first, last):
        [found] = report(self.rig.session, "a", first, last).schedules
        within = {slot: c for slot, c in categories.items() if first <= slot <= last}
        counts = Counter(within.values())
        counts |= {"due": len(within), "done": sum(counts[c] for c in DONE)}
        keys = ("due", "done", "not_needed", "owed", "open", *DONE)
        assert {key: getattr(found, key) for key in keys} == {key: counts[key] for key in keys}
        spans = [(from_datetime(r.first_slot), from_datetime(r.slot)) for r in found.open_slots]
        listed = [slot for low, high in spans for slot in range(low, high + 1, HOUR)]
        assert listed == [slot for slot, category in within.items() if category == "open"]
        assert all(end + HOUR < start for (_, end), (start, _) in pairwise(spans))

    def check(self):
        rig = self.rig
        categories, start = self.categories(), at("00:00")
        self.check_report(categories, start, rig.machine.now + HOUR)
        for _ in range(2):
            bounds = (self.spans.randint(start, rig.machine.now) for _ in range(2))
            step = self.spans.choice([1, HOUR])  # So that a bound is often a slot.
            self.check_report(categories, *sorted(bound // step * step for bound in bounds))
        assert states(rig) == self.expected()
        assert rig.findings() == []
        listed = [e for e in rig.entries() if e.follow_up == "needed"]
        assert open_slots(rig) == sum(entry.count for entry in listed)
        tiling = [e for e in rig.entries() if e.outcome == "succeeded" and (e.own or e.repair)]
        given = sorted((e.since, e.slot) for e in tiling if e.since < e.slot)
        # A repair with no success before it gets just its own slot's window. The time before that
        # is left to the repairs of those slots.
        first = min(tiling, key=lambda entry: entry.started).since if tiling else 0
        for (_, end), (since, _) in pairwise(given):
            assert end == since or end < since <= first
        assert all(any(since < e.slot <= end for since, end in given) for e in tiling)


VERBS = [*["advance"] * 6, "sleep", *["backfill"] * 3, "resolve", "pause", "edit", "run", "cancel"]


def slots(entry):
    return range(entry.first_slot, entry.slot + 1, HOUR)


@pytest.mark.parametrize("seed", SEEDS)
def test_states_agree_with_a_count_slot_by_slot_and_windows_tile(tmp_path, seed):
    play = Play(tmp_path, seed)
    for _ in range(30):
        play.act()
        play.check()


def test_merged_slots_stay_owed_while_their_run_goes_on_whatever_follows_it(tmp_path):
    rig = Rig(tmp_path, hourly("once", 'overlap = "queue"'))
    rig.takes["a"] = "5h"
    rig.sleep("150m")
    rig.advance("1m")
    control.pause(rig.session, "a")
    rig.advance("1h")
    control.resume(rig.session, "a")
    rig.advance("1h")
    assert in_short(rig) == "owed owed open owed"


def test_a_repair_leaves_the_windows_of_earlier_owed_slots_to_them(tmp_path):
    rig = Rig(tmp_path, hourly("all", "end = 2027-01-11T03:00:00Z"))
    rig.advance("90m")
    control.pause(rig.session, "a")
    rig.advance("3h")
    backfill(rig.session, "a", at("04:00"), at("04:00"), only="missing")
    rig.advance("1m")
    control.resume(rig.session, "a")
    rig.advance("1m")
    assert [run.slot - run.since for run in rig.launches] == [HOUR] * 4


@pytest.mark.parametrize(("missed", "since"), [("once", 0), ("skip", 0), ("all", 2)])
def test_a_first_repair_reads_the_windows_of_the_slots_that_it_makes_done(tmp_path, missed, since):
    rig = Rig(tmp_path, hourly(missed))
    rig.failing.add("a")
    rig.advance("3h")
    rig.failing.clear()
    backfill(rig.session, "a", at("03:00"), at("03:00"), only="failed")
    rig.advance("1m")
    assert rig.launches[-1].since == at("00:00") + since * HOUR
    assert in_short(rig) == ("open open done" if since else "done done done")


def test_a_window_begins_at_an_own_success_from_before_the_first_slot(tmp_path):
    rig = Rig(tmp_path, hourly("all"), now="05:30")
    rig.failing.add("a")
    rig.advance("1h")
    rig.failing.clear()
    rig.load('[jobs.a]\ncommand = "true"\nmissed = "all"\nat = 2027-01-11T02:00:00Z\n')
    rig.advance("1m")
    backfill(rig.session, "a", at("06:00"), at("06:00"), only="failed")
    rig.advance("1m")
    assert (rig.launches[-1].since, rig.launches[-1].slot) == (at("02:00"), at("06:00"))


def test_a_first_run_does_not_read_what_was_repaired_under_an_earlier_timing(tmp_path):
    rig = Rig(tmp_path, hourly("all"), now="05:30")
    backfill(rig.session, "a", at("01:00"), at("05:00"), only="missing")
    rig.advance("10m")
    rig.load('[jobs.a]\ncommand = "true"\nmissed = "all"\ncron = "0 0,12 * * *"\n')
    rig.advance("7h")
    assert (rig.launches[-1].since, rig.launches[-1].slot) == (at("05:00"), at("12:00"))


def test_a_repair_reads_the_window_of_an_owed_slot_that_its_success_makes_done(tmp_path):
    retrying = 'retries = 1\nretry_delay = "1h"\n'
    rig = Rig(tmp_path, hourly("skip") + retrying)
    rig.takes["a"] = "10m"
    rig.advance("90m")
    rig.failing.add("a")
    rig.advance("31m")
    rig.sleep("90m")
    rig.advance("1m")
    rig.failing.clear()
    rig.load(hourly("all") + retrying)
    backfill(rig.session, "a", at("03:00"), at("03:00"), only="missing")
    rig.advance("15m")
    assert (rig.launches[-1].since, rig.launches[-1].slot) == (at("01:00"), at("03:00"))


@pytest.mark.parametrize("policies", ["once all all", "all once all", "once once once"])
def test_a_first_repair_under_all_makes_up_for_no_slot_that_it_leaves_out(tmp_path, policies):
    rig = Rig(tmp_path, hourly(policies.split()[0]))
    for missed in policies.split():
        rig.load(hourly(missed))
        fail_for(rig, "1h")
    rig.load(hourly("all"))
    repair(rig, "03:00", "03:00")
    assert (in_short(rig), open_slots(rig)) == ("open open done", 2)
    repair(rig)
    assert (windows(rig), open_slots(rig)) == ([(2, 3), (0, 1), (1, 2)], 0)


def test_a_first_repair_splits_the_range_that_it_leaves_out(tmp_path):
    rig = Rig(tmp_path, hourly("skip"))
    rig.sleep("270m")
    rig.advance("1m")
    rig.load(hourly("all"))
    repair(rig, "03:00", "03:00", only="missing")
    assert (in_short(rig), open_slots(rig)) == ("open open done open", 2)
    rig.advance("30m")
    assert (in_short(rig), windows(rig)) == ("open open done done done", [(2, 3), (3, 5)])


def test_a_run_with_an_empty_window_hides_no_repair_from_a_later_one(tmp_path):
    rig = Rig(tmp_path, hourly("once", 'retries = 1\nretry_delay = "10m"'))
    rig.takes["a"] = "70m"
    rig.sleep("2h")
    fail_for(rig, "72m")
    rig.takes.clear()
    repair(rig, "03:00", "03:00", only="missing")
    rig.advance("15m")
    repair(rig, "01:00", "01:00", only="missing")
    assert sorted(windows(rig)) == [(0, 3), (1, 1), (2, 2)]


def test_a_first_repair_after_an_edit_goes_back_to_the_last_slot_of_the_old_timing(tmp_path):
    rig = Rig(tmp_path, hourly("all").replace('"0 *', '"0 */3'))
    fail_for(rig, "270m")
    rig.load(hourly("all"))
    fail_for(rig, "1h")
    repair(rig, "05:00", "05:00")
    repair(rig)
    assert windows(rig) == [(3, 5), (0, 3)]
