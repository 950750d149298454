"""Old entries lose their detail and are folded into ranges, so that the audit still balances.

An entry is old after its job's `keep`, or else the scheduler's. Where the user has set neither, a
schedule's last runs are spared at any age. A `keep` that is set spares nothing.

Entries wait in two queues: by `aged_from` for the scheduler's `keep`, and by `kept_until` for a
job's own. A queue only says when to look. What is then kept moves to where it is not met again
before its time, and a spared run to `SPARED`, which never comes.
"""

from collections.abc import Container, Iterable

from makegood.model.job import AT_ONCE, Job, Schedule
from makegood.model.ledger import PASSED_OVER, Detail, Entry
from makegood.policy import ranges
from makegood.policy.slots import FOREVER, slots_for
from makegood.timing.instants import DAY, HOUR, SECOND, Duration, Instant

DEFAULT_KEEP = 30 * DAY
LAST_RUNS = 10
SPARED = FOREVER


def leeway(keep: Duration) -> Duration:
    """How long a clean-up may be put off, so that one deals with many entries."""
    return min(HOUR, max(SECOND, keep // 10))


def _expiry(aged_from: Instant, keep: Duration) -> Instant:
    due = aged_from + keep
    return due + -due % leeway(keep)


def note_closed(job: Job, schedule: Schedule) -> None:
    """Queue the entries that have just become final for the job's own `keep`."""
    if job.spec.keep is not None:
        for entry in schedule.closed:
            entry.kept_until = _expiry(entry.aged_from or 0, job.spec.keep)


def ask_for_review(schedule: Schedule) -> None:
    """Have all the schedule's entries looked at again, and its job dropped if that is spent."""
    schedule.state.review_from, schedule.wake_at = -FOREVER, AT_ONCE


def sort_out(
    job: Job,
    schedule: Schedule,
    entries: Iterable[Entry],
    spared: Container[int],
    usual: Duration,
    age: Instant,
) -> list[Entry]:
    """Returns the entries to clean up, and queues the rest. `usual` is the scheduler's `keep`."""
    own, old = job.spec.keep, []
    for entry in entries:
        queued = entry.aged_from, entry.kept_until
        if queued == (None, None):
            continue
        since = (entry.detail.aged_from or 0) if entry.aged_from is None else entry.aged_from
        if since + (own or usual) > age:
            entry.kept_until = None if own is None else _expiry(since, own)
        elif entry.id in spared:
            entry.kept_until = SPARED
        else:
            old.append(entry)
            continue
        outlasts = since + usual <= age
        entry.aged_from, entry.detail.aged_from = (None, since) if outlasts else (since, None)
        if (entry.aged_from, entry.kept_until) != queued:
            schedule.amended.append(entry)
    return old


def fold(schedule: Schedule, aged: list[Entry], neighbours: list[Entry]) -> None:
    """Clean up the `aged` entries.

    `neighbours` is every own entry from the one before the first of them to the one after the last.
    """
    by_id = {entry.id: entry for entry in aged}
    for entry in aged:
        entry.aged_from = entry.kept_until = entry.owner = None
        entry.detail = Detail(folded=True, timing=entry.detail.timing, user=entry.detail.user)
    changed = dict(by_id)
    latest: Entry | None = None
    for stored in neighbours:
        entry = by_id.get(stored.id, stored)
        if latest is not None and _alike(schedule, latest, entry):
            ranges.join(schedule, latest, entry)
            latest.attempts += entry.attempts
            latest.finished = entry.finished
            latest.exit_code = entry.exit_code if entry.exit_code == latest.exit_code else None
            latest.node = entry.node if entry.node == latest.node else None
            changed[latest.id] = latest
            changed.pop(entry.id, None)
        else:
            latest = entry
    schedule.amended += changed.values()


def _alike(schedule: Schedule, earlier: Entry, later: Entry) -> bool:
    if not (earlier.detail.folded and later.detail.folded and ranges.are_alike(earlier, later)):
        return False
    if slots_for(schedule, later) is not None:
        return ranges.adjoins(schedule, earlier, later)
    # No timing lists these slots, so their range could not be split again to repair one of them.
    return earlier.revision == later.revision and not _awaits_repair(schedule, later)


def _awaits_repair(schedule: Schedule, entry: Entry) -> bool:
    """Whether a person is asked to repair it, for its own sake or for the slots that it blocks."""
    if entry.follow_up is not None or entry.outcome == "succeeded":
        return entry.follow_up in ("needed", "blocked")
    is_covered = not entry.required and entry.slot <= (schedule.state.succeeded or -FOREVER)
    is_passed_over = entry.outcome == "skipped" and entry.reason in PASSED_OVER
    return schedule.state.needed and not is_passed_over and not is_covered


def is_over(job: Job) -> bool:
    """Whether a one-shot job has had its slot and owes nothing."""
    return job.spec.transient and all(
        schedule.state.next_slot is None
        and not schedule.open
        and not schedule.state.lingering
        and not schedule.state.queued_backfills
        for schedule in job.schedules
    )
