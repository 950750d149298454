"""All that a rule may learn of another job's slots.

A `Ledger` answers from what is stored, never from a transaction's working copies, and each answer
takes a few steps of an index. An upstream job that is changed in the same transaction wakes those
that wait for it as it is saved, as it would in any other.
"""

from collections.abc import Container
from typing import Protocol

from makegood.model.declared import is_added
from makegood.model.job import Job, Schedule, ScheduleState, target_of
from makegood.model.ledger import Entry
from makegood.policy import states
from makegood.policy.needs.graph import job_of, named_by
from makegood.policy.slots import FOREVER, last_listed, next_listed, slots_for, slots_of
from makegood.timing.instants import Instant


class Ledger(Protocol):
    """`store/needs.py` describes each question. The entries are own ones, unless it says not."""

    @property
    def busy(self) -> Container[str]:
        """The names for which `job` gave None only because another transaction has that job."""

    def job(self, name: str) -> Job | None: ...

    def at_or_after(self, schedule_id: int, slot: Instant) -> Entry | None: ...

    def before(self, schedule_id: int, slot: Instant) -> Entry | None: ...

    def first_wanted(self, schedule_id: int, after: Instant, until: Instant) -> Entry | None: ...

    def last_wanted(self, schedule_id: int, before: Instant) -> Entry | None: ...

    def last_window(self, schedule_id: int, before: Instant) -> Entry | None: ...

    def first_undone(
        self, schedule_id: int, after: Instant, until: Instant, covered: Instant
    ) -> Entry | None: ...

    def first_merged(self, schedule_id: int, after: Instant, stand_in: Instant) -> Entry | None: ...

    def first_sent(self, schedule_id: int, after: Instant, until: Instant) -> Entry | None: ...

    def first_blocked(self, schedule_id: int, slot: Instant) -> Entry | None: ...

    def first_queued(self, schedule_id: int, after: Instant) -> Entry | None: ...

    def failed_rerun(
        self, schedule_id: int, after: Instant, until: Instant, after_id: int
    ) -> Entry | None: ...


def is_gone(job: Job) -> bool:
    """Whether those that need the job must wait for another of its name.

    An added job has no slots after its removal, so its last success would serve them for ever. A
    removed one-shot still has its slot, and a job from a file or a decorator goes on owing slots.
    """
    return job.removed and is_added(job) and any(s.spec.kind != "at" for s in job.schedules)


def upstreams_of(need: str, ledger: Ledger) -> list["Upstream"]:
    """Empty if nothing of that name has slots."""
    if (job := ledger.job(job_of(need))) is None or is_gone(job):
        return []
    names = {spec.name for spec in named_by(need, job.spec)}
    return [Upstream(job, each, ledger) for each in job.schedules if each.spec.name in names]


def takes_from_ledger(state: ScheduleState) -> bool:
    """Whether it follows `at`, `after` or `boot`, whose slots it takes from its leader's ledger."""
    return state.spans[-1].timing.kind == "needs"


def taken_until(state: ScheduleState) -> Instant:
    """Such a follower has yet to take its leader's slots after this."""
    span = state.spans[-1]
    return max(span.after, (span.timing.start or -FOREVER) - 1, state.last_slot or -FOREVER)


class Upstream:
    """One schedule that another needs. Spans are (`after`, `until`]."""

    def __init__(self, job: Job, schedule: Schedule, ledger: Ledger) -> None:
        self.job, self.schedule, self.id = job, schedule, schedule.id
        self.name = target_of(job, schedule)
        self._state, self._ledger = schedule.state, ledger
        self.covered = states.covered_until(schedule.state)

    def latest(self, slot: Instant) -> Instant | None:
        """Its last slot that is not after that one, whether or not it has been entered."""
        state = self._state
        found = [at for at in (state.last_slot, state.armed) if at is not None and at <= slot]
        found += last_listed(state, max(found, default=-FOREVER), slot)
        if (state.last_slot or slot) > slot and not (found and self._lists_all_after(max(found))):
            for entry in filter(None, (self._ledger.before(self.id, slot), self.entry_at(slot))):
                found += [at for at in (entry.first_slot, entry.slot) if at <= slot]
        return max(found, default=None)

    def following(self, slot: Instant) -> Instant:
        """Its first slot after that one, or `FOREVER`."""
        found = [next_listed(self._state, slot), self._state.armed]
        entry = None if self._lists_all_after(slot) else self.entry_at(slot + 1)
        if entry and slots_for(self.schedule, entry) is None:
            found.append(max(entry.first_slot, slot + 1))
        return min((at for at in found if at is not None and at > slot), default=FOREVER)

    def _lists_all_after(self, slot: Instant) -> bool:
        """Before its timing held, it may have had an `at`, or a slot for a change of zone."""
        span = self._state.spans[-1]
        return slot > span.after and slots_of(span.timing) is not None

    def past_slot(self, slot: Instant) -> Instant | None:
        """As `latest`, for a time before its first slot, where only a backfill can have run."""
        slots = slots_of(self._state.spans[0].timing)
        return None if slots is None else slots.previous(slot + 1)

    def entry_at(self, slot: Instant) -> Entry | None:
        """The own entry that holds the slot, or else the next."""
        return self._ledger.at_or_after(self.id, slot)

    def owed_from(self, after: Instant, slot: Instant) -> Instant:
        """Up to just before the result, no slot after `after` is owed or has yet to come due.

        The result is exact only if it lies beyond `slot`.
        """
        schedule, state = self.schedule, self._state
        found = first_unfinished(schedule, after)
        if found > slot and state.queued_backfills:
            queued = self._ledger.first_queued(self.id, after)
            found = found if queued is None else min(found, queued.first_slot)
        if found > slot and schedule.spec.missed != "all":
            low = max(after, self.covered)
            stand_ins = (at for at in states.stand_in_slots(self.job, schedule) if at > low)
            left = (self._ledger.first_merged(self.id, low, at) for at in stand_ins)
            merged = next(filter(None, left), None)
            found = found if merged is None else min(found, merged.first_slot)
        return max(found, after + 1)

    def first_wanted(self, after: Instant, until: Instant) -> Entry | None:
        """The first entry with slots in the span whose state is other than `not_needed`."""
        entry = self._ledger.first_wanted(self.id, after, until)
        return entry if entry and self._category(entry) != "not_needed" else None

    def first_open(self, after: Instant, until: Instant) -> Entry | None:
        """The first entry with an open slot in a span of which nothing is owed."""
        entry = self._ledger.first_undone(self.id, after, until, self.covered)
        if entry is None and (self._state.last_slot or until) > until:
            entry = self.entry_at(until + 1)  # A range may begin in the span and end beyond it.
            # If no timing lists a folded range, any instant within it may be a slot.
            hides_slots = entry and entry.count > 2 and slots_for(self.schedule, entry) is None
            latest = until if hides_slots else self.latest(until) or -FOREVER
            if entry and latest <= (after if entry.required else max(after, self.covered)):
                return None
        is_open = entry and entry.first_slot <= until and self._category(entry) == "open"
        return entry if is_open else None

    def first_sent(self, after: Instant, until: Instant) -> Entry | None:
        """The first entry in the span of a task that was only sent, so that its end is unknown."""
        is_covered = self.schedule.spec.missed != "all" and not self._state.only_sent
        if is_covered or not (self.job.spec.task or self._state.only_sent):
            return None
        return self._ledger.first_sent(self.id, after, until)

    def _category(self, entry: Entry) -> states.Category:
        """Leaving aside merged slots that are owed, which `owed_from` has found."""
        return states.SlotStates(self.schedule).category(entry)


def first_unfinished(schedule: Schedule, after: Instant) -> Instant:
    """Where the first open entry that ends after `after` begins, or else the coming slot."""
    found = FOREVER if schedule.state.next_slot is None else schedule.state.next_slot
    for entry in schedule.open:
        if entry.slot > after and entry.trigger != "manual" and not entry.void:
            found = min(found, entry.first_slot)
    return found
