"""Whether the work of each slot was done. This is the one place that says so.

A slot's state follows from its own entry, from the backfills that wait or run, and from the latest
success of its schedule. What no later reader could work out cheaply is kept on the own entry, as
`required` and `follow_up`, and so stays with it through retention and corrections of the clock. A
range is split where its slots come to differ in those.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Literal

from makegood.model.declared import is_added
from makegood.model.job import Job, Schedule, ScheduleState
from makegood.model.ledger import CLOSED, OWN, PASSED_OVER, Entry, FollowUp, State
from makegood.policy import ranges, retention
from makegood.policy.accounting import is_one_shot
from makegood.policy.slots import FOREVER
from makegood.timing.instants import Instant

Category = Literal[
    "owed", "on_time", "late", "covered", "repaired", "resolved", "not_needed", "open"
]
"""A state, with `done` divided by how the work came to be done."""


def state_of(category: Category) -> State:
    return category if category in ("owed", "not_needed", "open") else "done"


def own_category(entry: Entry) -> Category | None:
    """What an own entry says by itself. None if it did not succeed, and nothing has followed."""
    if entry.stage != CLOSED:
        return "owed"
    if entry.outcome == "succeeded":
        return "on_time" if entry.reason is None else "late"
    if entry.follow_up == "backfilled":
        return "repaired"
    if entry.follow_up == "resolved_done":
        return "resolved"
    passed_over = entry.outcome == "skipped" and entry.reason in PASSED_OVER
    is_unwanted = entry.follow_up in ("not_needed", "dropped", "resolved_drop")
    return "not_needed" if passed_over or is_unwanted else None


def is_blocked(entry: Entry) -> bool:
    """Whether it was skipped for an open slot of what it needs, whatever has followed since."""
    return (entry.outcome, entry.reason) == ("skipped", "needs") and entry.follow_up != "not_needed"


def is_blocked_for_good(schedule: Schedule) -> bool:
    """Whether it has blocked slots, and the coming runs will not make up for them by themselves."""
    state = schedule.state
    if not state.blocked_slots or state.blocker is None:
        return False
    return state.blocker.lasting or schedule.spec.missed == "all" or state.next_slot is None


def covered_until(state: ScheduleState) -> Instant:
    """The slots up to here that are not `required` are done, since a later run has succeeded."""
    return max(state.succeeded or -FOREVER, state.covered or -FOREVER)


def stand_in_slots(job: Job, schedule: Schedule) -> list[Instant]:
    """The slots that wait or run, and into which the schedule's can be merged, oldest first."""
    schedules = job.schedules if job.spec.merge_schedules else (schedule,)
    slots = [entry.slot for other in schedules for entry in other.open if entry.own]
    if job.spec.merge_schedules and slots:
        slots.append(FOREVER)  # A run of another schedule takes in slots up to its start.
    return sorted(slots)


def merging_spans(
    job: Job, schedule: Schedule, last_ended: Callable[[Instant], Instant]
) -> list[tuple[Instant, Instant]]:
    """Pairs of instants between which merged slots are left to a run that is still owed.

    `last_ended` gives the latest own slot before one that is final, and not merged or excluded.
    """
    spans: list[tuple[Instant, Instant]] = []
    for slot in reversed(stand_in_slots(job, schedule)):
        if not spans or slot < spans[-1][0]:
            spans.append((last_ended(slot), slot))
    return spans


class SlotStates:
    """Sorts the slots of one schedule's own entries."""

    def __init__(
        self,
        schedule: Schedule,
        queued: Iterable[Entry] = (),
        merging: Sequence[tuple[Instant, Instant]] = (),
    ) -> None:
        """`queued` is its backfills that are not open yet. `merging` is from `merging_spans`."""
        self.schedule = schedule
        self.covered = covered_until(schedule.state)
        backfills = [e for e in (*schedule.open, *queued) if e.trigger == "backfill" and not e.void]
        self.backfills = sorted((entry.first_slot, entry.slot) for entry in backfills)
        self.merging = merging

    def parts(self, entry: Entry, bounds: Sequence[Instant] = ()) -> list[tuple[Entry, Category]]:
        """The entry, split where its slots differ in category and after each of the `bounds`.

        The entry itself becomes the last part. The others are new.
        """
        first, last = entry.first_slot, entry.slot
        near = [span for span in self.backfills if span[0] <= last and first <= span[1]]
        cuts = [*bounds, *(at for low, high in near for at in (low - 1, high))]
        if own_category(entry) is None and not entry.required:
            cuts.append(self.covered)
        found: list[tuple[Entry, Category]] = []
        for part in ranges.cut(self.schedule, entry, cuts):
            owed = any(low <= part.slot and part.first_slot <= high for low, high in near)
            found.append((part, "owed" if owed else self.category(part)))
        return found

    def shared_category(self, group: Entry) -> Category | None:
        """That of all the slots of entries that say the same. None if they may differ in it."""
        if any(low <= group.slot and group.first_slot <= high for low, high in self.backfills):
            return None
        return own_category(group) or ("covered" if self.category(group) == "covered" else None)

    def category(self, entry: Entry) -> Category:
        """That of the entry's last slot, leaving aside backfills that wait or run."""
        if (category := own_category(entry)) is not None:
            return category
        if not entry.required and entry.slot <= self.covered:
            return "covered"
        if entry.outcome == "merged" and any(low < entry.slot < high for low, high in self.merging):
            return "owed"
        removed = self.schedule.state.removed_at is not None
        return "not_needed" if removed and is_one_shot(self.schedule, entry) else "open"


def listed_open_slots(job: Job, schedule: Schedule) -> int:
    """How many need a person. Removal ends that only for a one-shot, or a job that was added."""
    state = schedule.state
    is_over = state.removed_at is not None and (schedule.spec.kind == "at" or is_added(job))
    return 0 if is_over else state.open_slots


def note_closed(job: Job, schedule: Schedule) -> None:
    """Record what the entries that have just become final mean for the states of slots."""
    for entry in schedule.closed:
        if entry.outcome == "succeeded":
            entry.required = 0
            if not entry.void:
                _cover(job, schedule, entry)
        elif entry.trigger in OWN and own_category(entry) is None:  # A void one may count again.
            set_follow_up(schedule, entry, _first_follow_up(schedule, entry))


def _cover(job: Job, schedule: Schedule, run: Entry) -> None:
    if run.trigger == "backfill":
        cover([schedule], run.slot)
    elif run.trigger == "manual":
        cover(job.schedules, run.started or run.slot)
    elif job.spec.merge_schedules:
        cover([other for other in job.schedules if other is not schedule], run.started or run.slot)


def cover(schedules: Iterable[Schedule], until: Instant) -> None:
    for schedule in schedules:
        schedule.state.covered = max(schedule.state.covered or until, until)


def _first_follow_up(schedule: Schedule, entry: Entry) -> FollowUp | None:
    if is_blocked(entry) and (entry.required or entry.slot > covered_until(schedule.state)):
        return "blocked"
    one_shot = is_one_shot(schedule, entry)
    moved = schedule.spec.kind == "at" and entry.reason == "replaced"
    if moved or (one_shot and entry.reason in ("cancel", "removed")):
        return "dropped"
    if entry.reason == "expired":
        return None  # Whoever set `max_age` has said that nobody need be told.
    uncovered = entry.slot > covered_until(schedule.state)
    return "needed" if entry.required or (one_shot and uncovered) else None


def set_follow_up(schedule: Schedule, entry: Entry, follow_up: FollowUp | None) -> None:
    state, count, before = schedule.state, 0 if entry.void else entry.count, entry.follow_up
    state.open_slots += count * ((follow_up == "needed") - (before == "needed"))
    state.blocked_slots += count * ((follow_up == "blocked") - (before == "blocked"))
    entry.follow_up = follow_up


def note_covered(schedule: Schedule, stored: Iterable[Entry]) -> None:
    """A one-shot or a blocked slot is done once a later run has succeeded. `stored` is saved."""
    until = covered_until(schedule.state)
    for entry in (*schedule.closed, *ranges.working_parts(schedule, stored)):
        if entry.follow_up in ("needed", "blocked") and not entry.required and entry.slot <= until:
            set_follow_up(schedule, entry, None)
            schedule.amended.append(entry)


def note_unread(
    schedule: Schedule, after: Instant, until: Instant, stored: Iterable[Entry]
) -> None:
    """A success has left out the slots in (`after`, `until`], so it must not make up for them.

    Only those of another `missed` than `all` are not yet `required`. `stored` is saved.
    """
    for entry in (*schedule.open, *schedule.closed):
        if entry.own and entry.outcome != "succeeded" and after < entry.slot <= until:
            entry.required = 1
    for entry in ranges.working_parts(schedule, stored):
        if entry.required or own_category(entry) is not None:
            continue
        parts = ranges.cut(schedule, entry, (after, until))
        for part in (part for part in parts if after < part.slot <= until):
            part.required = 1
            if part.follow_up is None and part.reason != "expired":
                set_follow_up(schedule, part, "needed")
        schedule.amended += parts


def awaits_backfill(own: Entry) -> bool:
    """Whether a successful backfill of one of the entry's slots would be news."""
    return own_category(own) not in ("owed", "on_time", "late", "repaired")


def note_backfilled(schedule: Schedule, run: Entry, own: Entry, earlier: Entry | None) -> None:
    """A backfill has succeeded. `own` is the entry of its slot, and `earlier` the one before."""
    slot = run.slot
    parts = ranges.cut(schedule, own, (slot - 1, slot))
    part = next((part for part in parts if part.first_slot == part.slot == slot), None)
    if part is not None:  # Else it lies in a folded range whose slots no timing lists.
        set_follow_up(schedule, part, "backfilled")
        part.sent = run.sent
        if earlier is not None and part is parts[0] and _can_join(schedule, earlier, part):
            # So a backfill of a long range leaves one entry behind it, not one for each slot.
            ranges.join(schedule, earlier, part)
            earlier.attempts += part.attempts
            parts[0] = earlier
            schedule.amended = [entry for entry in schedule.amended if entry is not part]
    schedule.amended += parts


def _can_join(schedule: Schedule, earlier: Entry, later: Entry) -> bool:
    folded = earlier.detail.folded
    return (
        earlier.stage == CLOSED
        and ranges.are_alike(earlier, later)
        and folded == later.detail.folded
        and (folded or not (earlier.attempts or later.attempts))
        and ranges.adjoins(schedule, earlier, later)
    )


def resolve(
    states: SlotStates, entries: Iterable[Entry], first: Instant, last: Instant, how: FollowUp
) -> Iterator[Entry]:
    """Close the entries' open slots from `first` to `last`. Yields the parts that hold them."""
    schedule = states.schedule
    for entry in entries:
        parts = states.parts(entry, (first - 1, last))
        found = (part for part, category in parts if category == "open")
        within = [part for part in found if first <= part.first_slot and part.slot <= last]
        for part in within:
            set_follow_up(schedule, part, how)
            yield part
        if within:
            schedule.amended += [part for part, _ in parts]
            if schedule.spec.kind == "at":
                retention.ask_for_review(schedule)
