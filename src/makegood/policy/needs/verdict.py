"""Whether a slot may start, given the states of the slots that it needs."""

from collections.abc import Sequence
from typing import Literal

from msgspec import Struct

from makegood.model.job import Schedule
from makegood.model.ledger import Entry
from makegood.model.needs import Wait
from makegood.policy import attempts, states
from makegood.policy.needs.graph import job_of
from makegood.policy.needs.upstream import (
    Ledger,
    Upstream,
    taken_until,
    takes_from_ledger,
    upstreams_of,
)
from makegood.policy.slots import FOREVER, is_history, next_listed, previous_of
from makegood.timing.instants import Instant


class Window(Struct, gc=False):
    """The slots of one upstream schedule that a slot needs: those in (`after`, `slot`]."""

    need: str
    upstream: Upstream
    after: Instant
    slot: Instant
    latest: Instant | None
    """The last of them. None if the upstream schedule has no slot that early."""
    owed_from: Instant
    wanted: Entry | None
    """If none of them is owed, the first entry with one that is other than not needed."""


class Verdict(Struct, gc=False):
    """About the first slot of an entry, and as many more as are sure to share its fate."""

    answer: Literal["go", "wait", "blocked", "not_needed"]
    through: Instant
    """The entry's slots up to here get the same answer."""
    need: str = ""
    """The item of `needs` that is waited for, or that blocks it."""
    window: Window | None = None
    """Where the cause lies. None for `go`, and for a need that could not be read."""
    cause: Entry | None = None
    """The upstream entry that blocks it, or that is not needed."""

    @property
    def upstream_slot(self) -> Instant:
        """The first slot that is waited for, or that blocks it. Only with a `window`."""
        if (window := self.window) is None:
            raise ValueError("no upstream slot is known")
        upstream, cause = window.upstream, self.cause
        if cause is None:
            slot = upstream.following(window.owed_from - 1)
            return slot if slot <= window.slot else window.owed_from
        is_covered = cause.own and not cause.required and not cause.sent
        after = max(window.after, upstream.covered) if is_covered else window.after
        return max(cause.first_slot, min(upstream.following(after), cause.slot))

    def wait(self, schedule: Schedule, last: Instant) -> tuple[Wait, ...]:
        """What to ask for, so that its slots up to `last` are judged again when they should be."""
        if (window := self.window) is None:
            return ()
        blocked = int(self.answer == "blocked")
        return (Wait(window.upstream.id, blocked, last, window.after, schedule.id, window.slot),)


def judge(
    schedule: Schedule, entry: Entry, since: Instant | None, ledger: Ledger, *, ahead: bool = False
) -> Verdict:
    """`since` is from `since_for`. Only with `ahead` does `go` reach beyond the first slot."""
    slot, windows = entry.first_slot, []
    was_blocked = entry.outcome == "skipped"  # Then one cause is enough to keep it so.
    last = schedule.state.healing_waits_for if was_blocked else entry.detail.waiting_for
    for need in _starting_at(schedule.spec.needs, last):
        if not (upstreams := upstreams_of(need, ledger)):
            return Verdict("wait", entry.slot, need)
        for upstream in upstreams:
            untaken, leader = _first_untaken(upstream, entry.slot, ledger)
            if leader in ledger.busy:
                return Verdict("wait", entry.slot, leader)
            unknown = -FOREVER if _lags_in_zone(upstream, schedule, entry) else untaken
            windows.append(window := _window(need, upstream, since, slot, unknown))
            if window.owed_from <= slot:
                return Verdict("wait", entry.slot, need, window)
            if was_blocked and (verdict := _blocked(schedule, entry, since, [window], ledger)):
                return verdict
    settled = _settled(entry, windows)
    for window in windows if entry.trigger != "backfill" else ():
        if window.latest is None:
            through = min(settled, window.upstream.following(slot) - 1)
            return Verdict("not_needed", through, window=window)
    if not was_blocked and (verdict := _blocked(schedule, entry, since, windows, ledger)):
        return verdict
    has_work = not windows or any(each.wanted or each.latest is None for each in windows)
    if not has_work and not any(_is_slower(each, schedule, entry) for each in windows):
        return _not_needed(schedule, windows, settled)
    return Verdict("go", _clear_through(windows, slot, settled) if ahead else slot)


def _settled(entry: Entry, windows: Sequence[Window]) -> Instant:
    """The entry's slots up to here need nothing that is still to come."""
    return min([entry.slot, *(window.owed_from - 1 for window in windows)])


def _blocked(
    schedule: Schedule, entry: Entry, since: Instant | None, windows: list[Window], ledger: Ledger
) -> Verdict | None:
    for window in windows:
        if cause := _obstacle(window, entry, ledger):
            through = _blocked_through(schedule, entry, since, window, cause)
            through = min(through, _settled(entry, windows))
            return Verdict("blocked", through, window.need, window, cause)
    return None


def _starting_at(needs: tuple[str, ...], last_awaited: str | None) -> tuple[str, ...]:
    """Those before it were finished at the last look, so a job with many needs stays cheap."""
    index = needs.index(last_awaited) if last_awaited in needs else 0
    return needs[index:] + needs[:index]


def _first_untaken(upstream: Upstream, until: Instant, ledger: Ledger) -> tuple[Instant, str]:
    """The first slot that a follower of `at`, `after` or `boot` has yet to take from its leader.

    Its own state shows nothing of that slot. The result is exact only up to `until`, and comes with
    the name of the last job that was read.
    """
    found, taken, end, name = FOREVER, -FOREVER, FOREVER, ""
    while (needs := upstream.schedule.spec.needs) and takes_from_ledger(upstream.schedule.state):
        state = upstream.schedule.state
        taken, end = max(taken, taken_until(state)), min(end, state.spans[-1].timing.end or FOREVER)
        if taken >= until:
            break
        name = job_of(needs[0])
        if not (leaders := upstreams_of(needs[0], ledger)):
            break
        upstream = leaders[0]
        if (slot := upstream.following(taken)) <= end:
            found = min(found, slot)
    return found, name


def _lags_in_zone(upstream: Upstream, schedule: Schedule, entry: Entry) -> bool:
    """Whether it has yet to take up the host's new zone, which may give it other slots."""
    theirs = upstream.schedule
    both_follow = theirs.spec.timezone is None and schedule.spec.timezone is None
    is_scheduled = entry.own and entry.outcome == "pending"
    return both_follow and is_scheduled and theirs.state.zone != schedule.state.zone


def _window(
    need: str, upstream: Upstream, since: Instant | None, slot: Instant, unknown: Instant
) -> Window:
    """The slots in (`since`, `slot`], or if there are none the latest at or before `slot`.

    From `unknown` on, it may have slots that its state does not show yet.
    """
    latest = upstream.latest(slot)
    last = upstream.past_slot(slot) if latest is None else latest
    after = min(slot if since is None else since, (slot if last is None else last) - 1)
    owed_from = min(upstream.owed_from(after, slot), max(unknown, after + 1))
    wanted = upstream.first_wanted(after, slot) if owed_from > slot else None
    return Window(need, upstream, after, slot, latest, owed_from, wanted)


def _obstacle(window: Window, run: Entry, ledger: Ledger) -> Entry | None:
    """The upstream entry that stops the run."""
    upstream, wanted, span = window.upstream, window.wanted, (window.after, window.slot)
    after_id = run.detail.queued_after
    if after_id is not None and (failed := ledger.failed_rerun(upstream.id, *span, after_id)):
        return failed
    if wanted is None:
        return None
    is_whole = wanted.outcome == "succeeded" and wanted.slot >= (window.latest or FOREVER)
    return (None if is_whole else upstream.first_open(*span)) or upstream.first_sent(*span)


def _blocked_through(
    schedule: Schedule, entry: Entry, since: Instant | None, window: Window, cause: Entry
) -> Instant:
    if entry.own and not entry.required and since is not None and cause.slot > since:
        return entry.slot  # All later windows begin at the same success, and so hold the cause.
    return max(window.slot, window.upstream.following(cause.slot) - 1)


def _is_slower(window: Window, schedule: Schedule, entry: Entry) -> bool:
    """Whether the upstream slot serves the slot before this one too, or the one after."""
    if schedule.spec.kind == "needs":
        return False
    previous, following = previous_of(schedule, entry), next_listed(schedule.state, window.slot)
    if previous is not None and (window.latest or FOREVER) <= previous:
        return True
    return following is not None and following < window.upstream.following(window.slot) < FOREVER


def _not_needed(schedule: Schedule, windows: Sequence[Window], settled: Instant) -> Verdict:
    slot = windows[0].slot
    causes = [window.upstream.entry_at(window.latest or slot) for window in windows]
    ends = [slot if cause is None else max(slot, cause.slot) for cause in causes]
    through = min(settled, *ends) if schedule.spec.kind == "needs" else slot
    return Verdict("not_needed", through, window=windows[0], cause=causes[0])


def _clear_through(windows: Sequence[Window], slot: Instant, settled: Instant) -> Instant:
    for upstream in (window.upstream for window in windows):
        for find in (upstream.first_open, upstream.first_sent) if settled > slot else ():
            if found := find(slot, settled):
                settled = max(slot, found.first_slot - 1)
    return settled


def since_for(schedule: Schedule, entry: Entry, ledger: Ledger) -> Instant | None:
    """Where the window of the entry's first slot begins."""
    previous, slot = previous_of(schedule, entry), entry.first_slot
    if entry.trigger == "backfill" and not entry.repair:
        return previous
    if schedule.spec.missed == "all":
        state = schedule.state
        # Where the timing has changed since, the old one may have had slots after `previous`.
        is_plain = previous is not None and state.succeeded == previous > state.spans[-1].after
        if is_plain or is_history(state, slot):
            return previous
        return _carried_back(schedule, slot, previous, ledger)
    if entry.own and (schedule.state.succeeded or -FOREVER) < slot:
        return attempts.since_of(schedule, entry, previous)
    if (run := ledger.last_window(schedule.id, slot)) is not None:
        return run.slot
    return attempts.since_of_first_repair(schedule, slot, previous) if entry.repair else previous


def _carried_back(
    schedule: Schedule, slot: Instant, previous: Instant | None, ledger: Ledger
) -> Instant | None:
    """The latest earlier slot that ends a window. A window takes in no other, so it has no hole."""
    near = [*schedule.open, *schedule.closed, *schedule.amended]
    changed = {entry.id for entry in near} | {*schedule.dropped}
    stored = ledger.last_wanted(schedule.id, slot)
    while stored is not None and stored.id in changed:
        stored = ledger.last_wanted(schedule.id, stored.first_slot)
    for entry in (stored, ledger.at_or_after(schedule.id, slot)):
        near += [entry] if entry is not None and entry.id not in changed else []
    earlier = [e for e in near if e.first_slot < slot and _ends_a_window(e)]
    if not earlier:
        return schedule.state.origin
    latest = max(earlier, key=lambda entry: entry.slot)  # A backfill may lie inside a range.
    return latest.slot if latest.slot < slot else previous


def _ends_a_window(entry: Entry) -> bool:
    """A slot that is needed does, unless another `missed` has left it to the next success.

    So does a blocked one that a person dropped, or its cause would block the next one too.
    """
    if not entry.own:  # Its slot's own entry learns of it only when this transaction is saved.
        return entry.trigger == "backfill" and entry.outcome == "succeeded" and not entry.void
    if (category := states.own_category(entry)) is None:
        return bool(entry.required)
    was_blocked = states.is_blocked(entry) and entry.follow_up == "resolved_drop"
    return was_blocked or category != "not_needed"
