"""Undoing a correction of the clock, when a later step forward shows that it was the error."""

from bisect import bisect_left

from makegood.model.clock import TimeContext
from makegood.model.job import AT_ONCE, Schedule, ScheduleState, Voided
from makegood.model.ledger import OPEN, OWN, Entry
from makegood.policy import accounting, arming, ranges, states
from makegood.policy.clock.corrections import continue_from, cut_spans, keep_past_part, make_void
from makegood.policy.clock.rules import CORRECTION
from makegood.policy.slots import FOREVER, slots_for
from makegood.timing.instants import Duration, Instant

_SUPERSEDED = -1
"""In place of a correction's number, for an entry that no step of the clock can bring back."""


def restore(
    schedule: Schedule, void: list[Entry], live: list[Entry], forward: Duration, ctx: TimeContext
) -> None:
    """Let the void entries that a forward step passed over count again.

    `void` is the schedule's void entries, and `live` its own since the earliest correction. Neither
    has the open ones.
    """
    state, now = schedule.state, ctx.now
    void = [*void, *(entry for entry in schedule.open if entry.void)]
    undoes, armed = forward > CORRECTION, state.armed
    # Only a void run speaks against a correction. Slots after the last one are accounted for anew.
    passed = state.cursor if undoes else max(state.cursor, now - forward)
    runs = (e for e in void if _is_run(e) and passed < e.slot and e.first_slot <= now)
    last_run = min(now, max((run.slot for run in runs), default=-FOREVER))
    for voided in reversed(state.voided):
        # What is left of a correction that was all but undone is like a small step back.
        whole = undoes and voided.until <= now + CORRECTION
        after, until = state.cursor, voided.until if whole else min(last_run, voided.until)
        if not voided.after <= after < until:
            continue
        entries = [entry for entry in void if entry.void == voided.correction]
        for entry in entries:
            _revive(schedule, entry, after, until, ctx)
        _restore_spans(state, voided, until, now)
        accounting.drop_if_moved(schedule, voided.spans[-1], state.spans[-1].timing, ctx)
        if undoes:
            _prefer_runs(schedule, [*void, *live], voided.after)
        if voided.spans[-1].revision == state.spans[-1].revision and armed == voided.armed[1]:
            armed = voided.armed[0] if whole else armed
    _restore_armed(schedule, armed, [e for e in (*schedule.open, *schedule.amended) if e.own], now)
    state.voided = tuple(voided for voided in state.voided if voided.until > state.cursor)
    if any(entry.own and entry.follow_up == "blocked" for entry in schedule.amended):
        state.to_heal = -FOREVER, FOREVER  # What woke them while they were void went unheard.
    state.tail = None
    schedule.wake_at = AT_ONCE


def restore_extras(
    schedule: Schedule, void: list[Entry], forward: Duration, ctx: TimeContext
) -> None:
    """Let the void manual and backfill runs count again that a forward step passed over.

    They have nothing to do with the cursor, which for a job without timing never moves.
    """
    state, now = schedule.state, ctx.now
    if state.void_extras is None:
        return
    after, until = state.void_extras
    low, high = (after, now + CORRECTION) if forward > CORRECTION else (now - forward, now)
    for entry in (*void, *schedule.open):
        extra = entry.trigger not in OWN and entry.outcome != "pending"
        if entry.trigger == "backfill" and _is_unfinished(schedule, entry.slot):
            continue  # The slot's own run will decide its state.
        if extra and entry.void and max(after, low) < entry.slot <= min(until, high):
            entry.void = 0
            _amend(schedule, entry)
    for entry in void:  # `restore` may have brought some back already.
        if not entry.void and entry.trigger not in OWN and entry.outcome == "succeeded":
            state.succeeded_at = max(state.succeeded_at or 0, min(entry.finished or now, now))
            states.cover([schedule], min(entry.slot, now))
    if until <= high:
        state.void_extras = None


def _is_unfinished(schedule: Schedule, slot: Instant) -> bool:
    """Whether it has yet to be entered, or waits or runs."""
    is_open = any(entry.own and entry.first_slot <= slot <= entry.slot for entry in schedule.open)
    return is_open or slot > schedule.state.cursor


def revived_backfills(schedule: Schedule) -> list[Entry]:
    """The successful backfills that have just come to count again, oldest slot first."""
    runs = (e for e in schedule.amended if e.trigger == "backfill" and e.outcome == "succeeded")
    return sorted((run for run in runs if not run.void), key=lambda run: run.slot)


def _is_run(entry: Entry) -> bool:
    return entry.attempts > 0 and entry.trigger in OWN


def _restore_spans(state: ScheduleState, voided: Voided, until: Instant, now: Instant) -> None:
    """Move the cursor to `until`, under the timings that held the first time."""
    held = voided.spans[-1].until or until
    if until < voided.until or held > now + CORRECTION:
        held = until
    # With a `delay` the cursor lags, so the timing may have been edited later than that.
    edited = max(held, state.spans[-1].after)
    between = cut_spans(voided.spans, state.cursor, held) + cut_spans(state.spans, held, edited)
    continue_from(state, state.cursor, edited, between)
    state.cursor = until


def _restore_armed(
    schedule: Schedule, armed: Instant | None, own: list[Entry], now: Instant
) -> None:
    """Arm a slot that is not among the `own` entries, which include all that count again."""
    state = schedule.state
    timing = state.spans[-1].timing
    if own:
        state.last_slot = max(state.last_slot or -FOREVER, *(entry.slot for entry in own))
    if timing.kind == "after":
        _leave_one_owed(schedule)
        # It may have been armed under a clock that was still further ahead.
        latest = arming.period_after(schedule, max(now, state.cursor))
        armed = arming.unused(schedule, min(armed or arming.period_after(schedule, now), latest))
        armed = None if any(entry.own for entry in schedule.open) else armed
    elif armed is not None and timing.kind == "boot":
        armed = arming.unused(schedule, armed)
    elif timing.kind == "at" and any(e.revision == state.spans[-1].revision for e in own):
        armed = None
    elif armed is not None and any(entry.first_slot <= armed <= entry.slot for entry in own):
        had = timing.kind != "at" or any(armed in (e.first_slot, e.slot) for e in own)
        armed = None if had else arming.unused(schedule, armed)
    elif armed is not None and timing.kind == "at" and any(armed < entry.slot for entry in own):
        armed = arming.unused(schedule, armed)  # Its neighbours may be joined into one range.
    arming.arm(schedule, armed)


def _leave_one_owed(schedule: Schedule) -> None:
    """An `after` schedule may have come to owe a slot under each of the two clocks."""
    revision = schedule.state.spans[-1].revision
    owed = [entry for entry in schedule.open if entry.own and entry.revision == revision]
    owed.sort(key=lambda entry: (entry.outcome != "running", not entry.attempts, entry.slot))
    for entry in owed[1:]:
        if entry.outcome == "pending":
            make_void(schedule, entry, _SUPERSEDED)


def _amend(schedule: Schedule, entry: Entry) -> None:
    if entry.stage != OPEN and not (entry.outcome == "pending" and not entry.void):
        schedule.amended.append(entry)


def _revive(
    schedule: Schedule, entry: Entry, after: Instant, until: Instant, ctx: TimeContext
) -> None:
    if entry.slot <= after or entry.first_slot > until:
        return
    if (passed := ranges.split(schedule, entry, after)) is not None:
        schedule.amended.append(passed)
    if (head := ranges.split(schedule, entry, until)) is not None:
        schedule.amended.append(entry)
        entry = head
    if entry.first_slot <= after or entry.slot > until:
        return
    entry.void = 0
    if entry.trigger in OWN:
        schedule.state.tally += entry.count
    if entry.outcome == "pending":
        entry.stage = OPEN
        schedule.open.append(entry)
    _amend(schedule, entry)


def _prefer_runs(schedule: Schedule, stored: list[Entry], after: Instant) -> None:
    """Where a slot came due again but has not run, its first run is the one that counts."""
    entries = {id(e): e for e in (*stored, *schedule.open, *schedule.amended) if e.slot > after}
    runs = [e for e in entries.values() if e.void and _is_run(e) and e.outcome != "pending"]
    unrun = sorted((e for e in entries.values() if e.own and not e.attempts), key=lambda e: e.slot)
    for run in sorted(runs, key=lambda entry: (entry.outcome != "succeeded", entry.slot)):
        index = bisect_left(unrun, run.first_slot, key=lambda entry: entry.slot)
        while run.void and index < len(unrun) and unrun[index].first_slot <= run.slot:
            if _shares_slots(schedule, unrun[index], run):
                head = _swap(schedule, unrun[index], run)
                unrun[index:index] = [] if head is None else [head]
                index += head is not None
            index += 1


def _shares_slots(schedule: Schedule, entry: Entry, run: Entry) -> bool:
    """Whether two entries that overlap in time agree on the slots there."""
    if entry.void:
        return False
    if (slots := slots_for(schedule, entry)) is None:
        return (entry.first_slot, entry.slot, entry.count) == (run.first_slot, run.slot, run.count)
    if run.count > 1 and slots_for(schedule, run) is None:
        return False  # It could not be split.
    has_ends = all(slots.next(at - 1) == at for at in (run.first_slot, run.slot))
    return has_ends and slots.count(run.first_slot - 1, run.slot) == run.count


def _swap(schedule: Schedule, entry: Entry, run: Entry) -> Entry | None:
    """Let the run stand for the slots that both have. Returns what the entry had before those."""
    _amend(schedule, run)
    if (passed := ranges.split(schedule, run, entry.first_slot - 1)) is not None:
        schedule.amended.append(passed)
    run = ranges.split(schedule, run, entry.slot) or run
    head = keep_past_part(schedule, entry, run.first_slot - 1)
    _amend(schedule, entry)
    if ranges.split(schedule, entry, run.slot) is None:
        make_void(schedule, entry, _SUPERSEDED)
        schedule.state.tally += run.count
    run.void, run.revision = 0, entry.revision
    _amend(schedule, run)
    return head
