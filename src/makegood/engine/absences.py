"""An engine's watch over the schedules that no live node can run, so that they raise alerts too.

It enters none of their slots. It only claims the jobs now and then, and saving a job applies the
alert rules to it.
"""

from collections.abc import Sequence

from msgspec import Struct

from makegood.model.clock import TimeContext
from makegood.model.job import Job
from makegood.model.node import Node
from makegood.policy.absence import absence_of, note_absence
from makegood.store.queues import Place
from makegood.store.store import Transaction
from makegood.timing.instants import MINUTE, SECOND, Duration

LOOK_EVERY = 30 * SECOND
"""The first step after this time takes a look. No step is made for the sake of that."""
PAGE = 250
"""The most schedules that are due, and the most that are queued, for one look."""
RESTART = MINUTE
"""Nodes and applications get this long to come back before their schedules are judged at all."""


class Absences(Struct, frozen=True):
    """What an engine found at its last look. Times are awake times."""

    looked_at: Duration | None = None
    lanes: dict[str, tuple[Duration, str]] = {}
    """For each lane that no live node serves: since when, and why."""
    place: Place | None = None
    """Where the next look goes on, if this one did not reach the last schedule that is due."""

    def is_stale(self, awake: Duration) -> bool:
        return self.looked_at is None or awake - self.looked_at >= LOOK_EVERY


def look(
    tx: Transaction, before: Absences, own: Node, ctx: TimeContext
) -> tuple[Absences, list[int]]:
    """Also returns the ids of the jobs to claim."""
    awake = ctx.reading.awake
    daemons = [own, *(n for n in tx.nodes.alive() if n.is_scheduling and n.id != own.id)]
    lanes = {}
    for lane in own.unserved:
        if (absence := absence_of(lane, daemons)) is not None:
            since, _ = before.lanes.get(lane, (awake, ""))
            lanes[lane] = since, absence.text
    lasting = [lane for lane, (since, _) in lanes.items() if awake - since >= RESTART]
    ids, place = tx.queues.due_in(lasting, ctx.now, before.place, PAGE) if lasting else ([], None)
    return Absences(awake, lanes, place), ids


def note(jobs: Sequence[Job], absences: Absences, ctx: TimeContext) -> None:
    for job in jobs:
        for schedule in job.schedules:
            if found := absences.lanes.get(schedule.lane):
                since, text = found
                note_absence(job, schedule, text, ctx.reading.awake - since, ctx)
