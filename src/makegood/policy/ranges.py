"""Making, splitting, closing and joining entries. A range is counted, never listed."""

from collections.abc import Iterable, Iterator
from operator import attrgetter

from msgspec.structs import replace

from makegood.model.clock import TimeContext
from makegood.model.job import Schedule
from makegood.model.ledger import CLOSED, OWN, Entry, Outcome
from makegood.policy.slots import slots_for
from makegood.timing.instants import Instant
from makegood.timing.slots import Slots

_SAYS = attrgetter("outcome", "reason", "required", "follow_up", "sent")


def entry_for(
    schedule: Schedule, revision: int, slots: Slots, after: Instant, until: Instant
) -> Entry | None:
    """A pending entry for the slots in (`after`, `until`], if there are any."""
    first = slots.next(after)
    if first is None or first > until:
        return None
    last = slots.previous(until + 1) or first
    count = 1 if last == first else slots.count(after, until)
    return Entry(0, schedule.id, revision, first, last, count)


def split(schedule: Schedule, entry: Entry, upto: Instant) -> Entry | None:
    """Take the slots up to `upto` out of a range, as a new entry.

    None if the range lies on one side. The stored row keeps its last slot, which is the unique key.
    """
    if not entry.first_slot <= upto < entry.slot or (slots := slots_for(schedule, entry)) is None:
        return None
    head = replace(entry, id=0, detail=replace(entry.detail))
    if upto == entry.first_slot:
        head.slot, head.count = upto, 1
    else:
        head.slot = slots.previous(upto + 1) or entry.first_slot
        head.count = slots.count(entry.first_slot - 1, upto)
    entry.first_slot = slots.next(upto) or entry.slot
    entry.count -= head.count
    if entry.attempts:  # A folded range of runs, which knows only their total.
        head.attempts = head.count
        entry.attempts = max(entry.count, entry.attempts - head.count)
    return head


def cut(schedule: Schedule, entry: Entry, bounds: Iterable[Instant]) -> list[Entry]:
    """The entry in parts, split after each of the bounds. It becomes the last part itself."""
    heads = (split(schedule, entry, upto) for upto in sorted(bounds)) if entry.count > 1 else ()
    return [*filter(None, heads), entry]


def take(schedule: Schedule, entry: Entry, upto: Instant) -> Entry:
    """The open entry for just those of the range's slots that are at most `upto`."""
    head = split(schedule, entry, upto)
    if head is None:
        return entry
    schedule.open.append(head)
    stop_waiting(entry)
    return head


def stop_waiting(entry: Entry) -> None:
    detail = entry.detail
    detail.waiting = detail.waiting_for = detail.waiting_until = None
    detail.retry_at = detail.recheck_at = detail.next_since = None
    detail.unseen = detail.refused = False


def close(
    schedule: Schedule, entry: Entry, outcome: Outcome, reason: str | None, ctx: TimeContext
) -> None:
    """Make an open entry final."""
    entry.outcome, entry.reason, entry.stage = outcome, reason, CLOSED
    entry.aged_from = ctx.age
    entry.detail.late = None
    entry.detail.makes_up = entry.detail.may_leave_gap = False
    stop_waiting(entry)
    if entry.trigger in OWN and not entry.attempts:
        entry.trigger = "schedule"
    schedule.open = [other for other in schedule.open if other is not entry]
    schedule.closed.append(entry)


def give_up(
    schedule: Schedule, entry: Entry, outcome: Outcome, reason: str | None, ctx: TimeContext
) -> None:
    """Close a pending entry that will not be attempted again. One that was keeps its ending.

    An attempt that raised `Retry` is no setback, and leaves no ending to keep.
    """
    if entry.attempts and entry.detail.earlier and entry.detail.earlier[-1].ending != "deferred":
        last = entry.detail.earlier[-1]
        outcome = "failed" if last.ending == "failed" else "interrupted"
        reason = last.reason
    close(schedule, entry, outcome, reason, ctx)


def adjoins(schedule: Schedule, earlier: Entry, later: Entry) -> bool:
    """Whether no slot lies between two entries of one revision."""
    if earlier.revision != later.revision or (slots := slots_for(schedule, later)) is None:
        return False
    if earlier.slot < (schedule.state.armed or earlier.slot) < later.first_slot:
        return False  # An `at` has been set to a time in between.
    # Another revision may have held in between, if a correction of the clock was partly undone.
    for span in reversed(schedule.state.spans):
        if span.after < later.first_slot:
            return span.after < earlier.slot and slots.next(earlier.slot) == later.first_slot
    return False


def are_alike(earlier: Entry, later: Entry) -> bool:
    """Whether two entries say the same of their slots."""
    return _SAYS(earlier) == _SAYS(later)


def join(schedule: Schedule, earlier: Entry, later: Entry) -> None:
    """Let `earlier` stand for the slots of both."""
    earlier.slot = later.slot
    earlier.count += later.count
    earlier.aged_from, earlier.kept_until = later.aged_from, later.kept_until
    earlier.detail.aged_from = later.detail.aged_from
    if later.id:
        schedule.dropped.append(later.id)


def absorb(schedule: Schedule, earlier: Entry, later: Entry) -> None:
    """Let the new entry `later` stand for the slots of an open one too.

    An open row never changes its last slot: a neighbour could take that key in the same write.
    """
    later.first_slot, later.detail = earlier.first_slot, earlier.detail
    later.count += earlier.count
    schedule.open = [other for other in schedule.open if other is not earlier]
    if earlier.id:
        schedule.dropped.append(earlier.id)


def working_copy(schedule: Schedule, stored: Entry) -> Entry | None:
    """A final entry as this transaction has it. A row must not be changed through two copies."""
    if stored.id in schedule.dropped:
        return None
    return next((entry for entry in schedule.amended if entry.id == stored.id), stored)


def working_parts(schedule: Schedule, stored: Iterable[Entry]) -> Iterator[Entry]:
    """The working copies of final own entries, and what this transaction has split off them."""
    for entry in stored:
        heads = (each for each in schedule.amended if not each.id and each.own)
        parts = {e.slot: e for e in heads if entry.first_slot <= e.slot <= entry.slot}
        yield from filter(None, (*parts.values(), working_copy(schedule, entry)))


def tail_of(entry: Entry) -> str | None:
    """What a neighbour that did not run must share with this entry for both to be one range."""
    return None if entry.attempts or not entry.own else f"{entry.outcome}:{entry.reason}"


def may_extend(schedule: Schedule) -> bool:
    """Whether `compact` could use the schedule's latest final entry."""
    tail = schedule.state.tail
    return tail is not None and any(tail_of(entry) == tail for entry in schedule.closed)


def compact(schedule: Schedule, latest: Entry | None) -> None:
    """Join the entries that just closed without a run to each other, and to `latest`.

    So a job that is paused for a month costs one entry, not one for each slot.
    """
    if latest is None and len(schedule.closed) == 1:
        if schedule.closed[0].own:
            schedule.state.tail = tail_of(schedule.closed[0])
        return
    latest = latest and working_copy(schedule, latest)
    kept = [entry for entry in schedule.closed if not entry.own]
    stored = latest
    for entry in sorted((e for e in schedule.closed if e.own), key=lambda e: e.slot):
        tail = schedule.state.tail = tail_of(entry)
        if (
            tail is not None
            and latest is not None
            and not latest.detail.folded
            and tail_of(latest) == tail
            and are_alike(latest, entry)
            and adjoins(schedule, latest, entry)
        ):
            join(schedule, latest, entry)
            if latest is stored and all(other is not latest for other in schedule.amended):
                schedule.amended.append(latest)
        else:
            kept.append(entry)
            latest = entry
    schedule.closed = kept
