"""Healing: blocked slots are repaired once the slots that blocked them are closed."""

from collections.abc import Iterable

from msgspec.structs import replace

from makegood.model.clock import TimeContext
from makegood.model.job import AT_ONCE, Job, Schedule
from makegood.model.ledger import Detail, Entry, FollowUp
from makegood.policy import control, ranges, states
from makegood.policy.accounting import is_one_shot
from makegood.policy.needs.upstream import Ledger
from makegood.policy.needs.verdict import judge, since_for
from makegood.policy.needs.waiting import MAX_VERDICTS, note_blocked, retry_for
from makegood.policy.slots import FOREVER, slots_for
from makegood.timing.instants import Instant


def ask_for_healing(schedule: Schedule, first: Instant, last: Instant) -> None:
    """Have the blocked slots from `first` to `last` judged again at the schedule's next look."""
    state = schedule.state
    if state.blocked_slots:
        low, high = state.to_heal or (first, last)
        state.to_heal = min(low, first), max(high, last)


def heal(job: Job, schedule: Schedule, ledger: Ledger, ctx: TimeContext) -> Instant | None:
    """Work through `to_heal`, oldest first. Returns when to go on, if some of it is left."""
    state = schedule.state
    if schedule.halted:
        _put_off(schedule)
        if state.to_heal is not None and state.blocker is not None:
            # The cause may be gone, and with it the alerts that spoke for these slots.
            state.blocker = replace(state.blocker, told=False)
        return None
    for _ in range(MAX_VERDICTS):
        if state.to_heal is None:
            return None
        first, last = state.to_heal
        stored = ledger.first_blocked(schedule.id, first) if first <= last else None
        if stored is None or stored.first_slot > last:
            state.to_heal = None
            return None
        own = ranges.working_copy(schedule, stored)
        slots = _part(schedule, own, first, last) if own and own.follow_up == "blocked" else None
        if own is None or slots is None:
            state.to_heal = stored.slot + 1, last
            continue
        verdict = judge(schedule, slots, since_for(schedule, slots, ledger), ledger, ahead=True)
        state.healing_waits_for = verdict.need or None
        if verdict.answer == "wait":
            retry_at = retry_for(verdict, ledger, ctx)
            schedule.waits += verdict.wait(schedule, last)
            state.to_heal = None if retry_at is None else state.to_heal
            return retry_at
        through = verdict.through
        if verdict.answer == "blocked":
            note_blocked(job, schedule, verdict, through)
        elif verdict.answer == "not_needed":
            _mark(schedule, own, slots.first_slot, through, "not_needed")
        else:
            through = _release(schedule, own, slots.first_slot, through, ledger, ctx)
        state.to_heal = through + 1, last
    return AT_ONCE


def _put_off(schedule: Schedule) -> None:
    """Take back healing that has not begun. Waiting out a pause, it would hold up any backfill."""
    for entry in [each for each in schedule.open if each.detail.heals and not each.attempts]:
        schedule.open = [other for other in schedule.open if other is not entry]
        schedule.dropped.append(entry.id)
        schedule.state.backfill_total -= entry.count
        ask_for_healing(schedule, entry.first_slot, entry.slot)


def _part(schedule: Schedule, own: Entry, first: Instant, last: Instant) -> Entry | None:
    """A copy of the entry with just its slots from `first` to `last`, if it has any."""
    parts = ranges.cut(schedule, replace(own, detail=replace(own.detail)), (first - 1, last))
    return next((part for part in parts if first <= part.first_slot and part.slot <= last), None)


def _mark(
    schedule: Schedule, own: Entry, first: Instant, last: Instant, follow_up: FollowUp | None
) -> None:
    parts = ranges.cut(schedule, own, (first - 1, last))
    for part in parts:
        if first <= part.first_slot and part.slot <= last:
            states.set_follow_up(schedule, part, follow_up)
    schedule.amended += parts


def _unhealed(schedule: Schedule, own: Entry) -> FollowUp | None:
    """The follow-up of slots that are no longer blocked, and that nothing is going to repair."""
    return "needed" if own.required or is_one_shot(schedule, own) else None


def _release(
    schedule: Schedule, own: Entry, first: Instant, last: Instant, ledger: Ledger, ctx: TimeContext
) -> Instant:
    """Deal with slots whose needs are met, from `first` on. Returns how far it got."""
    state, spec = schedule.state, schedule.spec
    if spec.max_age is not None and first < (oldest := ctx.now - state.offset - spec.max_age):
        _mark(schedule, own, first, last := min(last, oldest - 1), None)
        return last
    if first < (start := _healed_from(schedule, own, ctx.now)):
        _mark(schedule, own, first, last := min(last, start - 1), _unhealed(schedule, own))
        return last
    queued = ledger.first_queued(schedule.id, first - 1) if state.queued_backfills else None
    for other in (*schedule.open, *filter(None, [queued])):
        if other.trigger == "backfill" and other.slot >= first and not other.void:
            if other.first_slot <= first:
                return min(last, other.slot)
            last = min(last, other.first_slot - 1)
    if slots := _part(schedule, own, first, last):
        control.request_backfill(schedule, [_repair_of(schedule, slots)])
    return last


def _healed_from(schedule: Schedule, own: Entry, now: Instant) -> Instant:
    """The entry's slots before this are not healed."""
    state, missed = schedule.state, schedule.spec.missed
    if own.required and missed != "skip":
        return own.first_slot
    is_early = state.next_slot is None or now - state.offset < (own.slot + state.next_slot) // 2
    is_newest = own.slot == state.last_slot
    return own.slot if missed != "skip" and is_newest and is_early else own.slot + 1


def _repair_of(schedule: Schedule, slots: Entry) -> Entry:
    detail = Detail(heals=True, previous=slots.detail.previous)
    if slots_for(schedule, slots) is not None:
        timings = (span.timing for span in schedule.state.spans if span.revision == slots.revision)
        detail.timing = next((replace(each, start=None, end=None) for each in timings), None)
    entry = Entry(0, schedule.id, 0, slots.first_slot, slots.slot, slots.count, detail=detail)
    entry.trigger, entry.reason, entry.repair = "backfill", "needs", 1
    return entry


def note_unrepaired(schedule: Schedule, run: Entry, stored: Iterable[Entry]) -> None:
    """A backfill is over and did not succeed. `stored` is the blocked entries that it reaches."""
    if states.is_blocked(run):
        return  # They are blocked again, and have asked to be woken.
    if not (run.attempts or run.detail.heals or run.outcome == "skipped"):
        ask_for_healing(schedule, run.first_slot, run.slot)  # Healing may have left them to it.
        schedule.wake_at = AT_ONCE
        return
    for own in ranges.working_parts(schedule, stored):
        if own.follow_up == "blocked":
            follow_up = None if run.reason == "expired" else _unhealed(schedule, own)
            follow_up = "not_needed" if run.outcome == "skipped" else follow_up
            _mark(schedule, own, run.first_slot, run.slot, follow_up)


def note_needless(schedule: Schedule, repair: Entry, stored: Iterable[Entry]) -> None:
    """What a repair needs had no work for it, so no repair could ever close its open slots."""
    for own in ranges.working_parts(schedule, stored):
        covered = -FOREVER if own.required else states.covered_until(schedule.state)
        first = max(repair.first_slot, covered + 1)
        if states.own_category(own) is None and first <= min(own.slot, repair.slot):
            _mark(schedule, own, first, repair.slot, "not_needed")
