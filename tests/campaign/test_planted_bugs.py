"""The checker bites: each bug, planted alone, is caught by the rule that it breaks."""

import pytest
from msgspec.structs import replace

from campaign.play import Play
from campaign.witness import Violation
from makegood.engine.engine import Engine
from makegood.engine.in_flight import InFlight
from makegood.engine.step import Step
from makegood.errors import DamagedJobError, StoreUnavailableError
from makegood.model.attempt import Result
from makegood.operations import attention
from makegood.policy import (
    accounting,
    admission,
    attempts,
    definitions,
    expectations,
    ranges,
    readiness,
    states,
)
from makegood.policy.alerts import rules as alert_rules
from makegood.policy.clock import rules as clock_rules
from makegood.policy.clock import undo
from makegood.policy.needs import verdict, waking
from makegood.policy.needs.upstream import Upstream
from makegood.policy.slots import FOREVER
from makegood.store.jobs import Jobs
from makegood.store.queues import Queues
from makegood.store.store import Transaction

MAX_SEEDS = 300
BUGS = []


def bug(owner, name, *rules, seed=0):
    """The function replaces `owner.name`, and gets the real one as its first argument.

    The search begins at `seed`, which caught it when it was last searched for.
    """

    def register(wrong):
        BUGS.append(pytest.param(owner, name, wrong, rules, seed, id=wrong.__name__))
        return wrong

    return register


@bug(accounting, "_by_cause", "hole")
def slots_slept_through_get_no_entry(real, *arguments):
    return [entry for entry in list(real(*arguments)) if entry.reason != "asleep"]


@bug(ranges, "adjoins", "count", "double", seed=6)
def ranges_are_joined_over_a_run_between_them(real, schedule, earlier, later):
    return earlier.revision == later.revision and earlier.slot < later.first_slot


@bug(Transaction, "__exit__", "on disk", seed=1)
def a_failed_commit_is_taken_for_a_success(real, tx, kind, *arguments):
    try:
        real(tx, kind, *arguments)
    except StoreUnavailableError:
        return


@bug(InFlight, "take_back", "settle", seed=114)
def a_start_whose_reply_was_lost_stays_running(real, *arguments):
    return


@bug(InFlight, "take_back", "again", seed=8)
def a_success_that_cannot_be_written_is_forgotten(real, work, *arguments):
    for finished in work.pending().results:
        if finished.result.ending == "succeeded":
            finished.result = replace(finished.result, ending="interrupted")
    real(work, *arguments)


@bug(InFlight, "reap", "truth", seed=2)
def survivors_of_a_crash_are_not_ended(real, work, orphans):
    real(work, orphans)
    for orphan in orphans:
        work.receive(Result(orphan.entry_id, orphan.attempt, "interrupted"))


@bug(readiness, "owed_entries", "order")
def a_backlog_is_run_newest_first(real, schedule):
    return real(schedule)[::-1]


@bug(readiness, "is_busy", "overlap", seed=22)
def the_other_schedules_of_a_job_are_overlooked(real, job, schedule):
    return real(job, schedule) and any(entry.outcome == "running" for entry in schedule.open)


@bug(Queues, "taken_locks", "lock")
def a_lock_holds_only_within_one_step(real, *arguments):
    return {}


@bug(admission.Capacity, "take", "workers", "catch-up workers", seed=2)
def starts_in_one_step_share_a_worker(real, capacity, candidate):
    return


@bug(attempts, "since_of", "since")
def since_is_always_the_previous_slot(real, schedule, entry, previous):
    return attempts.previous_of(schedule, entry)


@bug(undo, "restore", "again", seed=6)
def an_undone_correction_restores_nothing(real, *arguments):
    return


# Work that is lost or doubled in everyday use


@bug(Step, "_claim_due", "burst", seed=29)
def a_daemon_that_is_stopped_leaves_a_burst_out_of_the_ledger(real, step, tx, mode, ids):
    if mode == "start":
        real(step, tx, mode, ids)


@bug(attempts, "_counts", "stop", seed=96)
def clean_stops_use_up_the_interruptions(real, reason):
    return True


@bug(readiness, "_passes_overlap", "sleep", seed=24)
def a_run_that_spans_a_sleep_costs_the_catch_up(real, schedule, entry, ctx):
    is_going = any(other.outcome == "running" and other.own for other in schedule.open)
    if is_going and schedule.spec.overlap == "skip":
        ranges.give_up(schedule, entry, "skipped", "overlap", ctx)
        return False
    return real(schedule, entry, ctx)


@bug(admission, "_check_starving", "turn", seed=5)
def a_busy_lock_starves_catch_ups(real, *arguments):
    return False


@bug(admission, "_has_run_here", "turn", seed=17)
def a_hung_job_that_may_overlap_takes_all_workers(real, *arguments):
    return False


@bug(admission.Capacity, "of", "turn", seed=53)
def four_hung_catch_ups_hold_back_all_others(real, settings, *counts):
    return real(replace(settings, catchup_workers=settings.catchup_workers or 4), *counts)


@bug(definitions, "change_timing", "edit", seed=1754)
def an_edit_of_the_zone_fires_the_job(real, schedule, timing, old, ctx):
    real(schedule, timing, replace(old, timezone=schedule.spec.timezone), ctx)


@bug(definitions, "_is_now_again", "revision", seed=108)
def each_start_of_an_application_resets_the_grid(real, *arguments):
    return False


@bug(definitions, "change_timing", "one-shot", seed=98)
def a_one_shot_that_is_moved_runs_at_both_times(real, schedule, *arguments):
    waiting = [entry for entry in schedule.open if entry.outcome == "pending"]
    if schedule.spec.kind != "at":
        return real(schedule, *arguments)
    schedule.open = [entry for entry in schedule.open if entry not in waiting]
    real(schedule, *arguments)
    schedule.open += waiting
    return None


@bug(accounting, "is_one_shot", "one-shot", seed=183)
def a_pause_drops_a_one_shot(real, *arguments):
    return False


@bug(Engine, "drain", "cut short")
def a_restart_ends_the_runs(real, engine):
    engine.stop(0)


@bug(attempts, "finish", "truth", seed=1)
def a_shortage_of_descriptors_fails_the_slot(real, job, schedule, entry, result, *arguments):
    if result.reason == "resources":
        result = replace(result, ending="failed", reason="start")
    real(job, schedule, entry, result, *arguments)


@bug(Jobs, "note_damage", "isolation", seed=29)
def one_damaged_job_stops_the_others(real, jobs, job_id, name, cause):
    raise DamagedJobError(name)


@bug(clock_rules, "_is_implausible", "clock", seed=4)
def a_boot_with_a_dead_clock_is_believed(real, clock, high, reading, booted):
    return real(clock, high, reading, False)


# Saying that all is well


@bug(attention, "_troubles", "needs a person", seed=1)
def status_overlooks_open_slots(real, *arguments):
    return (trouble for trouble in real(*arguments) if trouble[0] != "open_slots")


@bug(expectations, "success_due_at", "needs a person", seed=20)
def nobody_notices_that_nothing_has_succeeded(real, *arguments):
    return None


@bug(states.SlotStates, "category", "report", "resolve", seed=1)
def a_later_success_makes_up_for_a_required_slot(real, sorter, entry):
    return real(sorter, replace(entry, required=0))


@bug(attempts, "since_among", "tiling", seed=2)
def a_repair_reads_what_a_later_run_has_read(real, schedule, entry, near):
    return entry.since


@bug(alert_rules, "_open_slots", "recovered", seed=2)
def a_success_is_a_recovery_while_slots_are_open(real, *arguments):
    return None


@bug(alert_rules, "_is_reminder_due", "told", seed=19)
def trouble_is_told_only_once(real, *arguments):
    return False


@bug(alert_rules, "_is_due", "flood", seed=1)
def every_miss_is_an_alert(real, *arguments):
    return True


# Pipelines


@bug(Upstream, "owed_from", "needs", seed=3)
def a_step_does_not_wait(real, *arguments):
    return FOREVER


@bug(Upstream, "first_open", "needs", seed=16)
def a_failed_step_blocks_nothing(real, *arguments):
    return None


@bug(waking, "mended", "healing", "advice", seed=15)
def a_repair_heals_nothing(real, *arguments):
    return None


@bug(verdict, "_carried_back", "since", seed=15)
def a_window_spans_a_blocked_slot(real, schedule, *arguments):
    return schedule.state.succeeded or schedule.state.origin


@pytest.mark.parametrize(("owner", "name", "wrong", "rules", "first"), BUGS)
def test_a_planted_bug_is_caught(monkeypatch, owner, name, wrong, rules, first):
    real = getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *arguments: wrong(real, *arguments))
    broken = set()
    for seed in range(first, first + MAX_SEEDS):
        try:
            Play(seed).run()
        except Violation as violation:
            broken.add(violation.rule)
            if violation.rule in rules:
                monkeypatch.undo()
                Play(seed).run()  # Without the bug the same seed passes.
                return
        except RuntimeError:
            broken.add("the store's own constraints")
    pytest.fail(f"no seed broke {rules}; these were broken: {broken}")
