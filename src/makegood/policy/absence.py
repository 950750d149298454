"""Why no live process would run a schedule, and when that needs a person."""

from collections.abc import Sequence
from copy import deepcopy
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from makegood.errors import TimingError
from makegood.model.alert import AlertState
from makegood.model.clock import TimeContext
from makegood.model.job import Job, Schedule
from makegood.model.node import COMMAND, TASK, Node, split_lane
from makegood.policy import advance
from makegood.text import listed
from makegood.timing.instants import MINUTE, Duration, Instant, earliest

DEPLOY = 10 * MINUTE
"""How long a deploy may leave a job without its node or its application."""


class Absence(Struct, frozen=True):
    kind: Literal["no_daemon", "node_down", "no_code"]
    text: str


def absence_of(lane: str, daemons: Sequence[Node]) -> Absence | None:
    """`daemons` is the live nodes that take slots."""
    need, pinned = split_lane(lane)
    if not daemons:
        return Absence("no_daemon", "no daemon is running")
    allowed = [node for node in daemons if not pinned or node.name in pinned]
    if not allowed:
        names = listed([repr(name) for name in pinned], "or")
        down = "which is down" if len(pinned) == 1 else "which are all down"
        return Absence("node_down", f"it runs only on the node {names}, {down}")
    if all(lane in node.unserved for node in allowed):
        return Absence("no_code", f"no live node {_lacking(need)}")
    return None


def _lacking(need: str) -> str:
    if need == COMMAND:
        return "runs commands"
    if need == TASK:
        return "has a Celery app to send its task through"
    return f"has the function {':'.join(need.split(':')[1:3]).removeprefix('@')}"


def note_absence(
    job: Job, schedule: Schedule, why: str, lasted: Duration, ctx: TimeContext
) -> None:
    """No live node has been seen to serve the schedule for that long.

    Its work may wait for `stuck_after`, like any other. So a laptop that is away each night raises
    nothing, and nor does a `tick` that comes and goes between two looks.
    """
    state, limit = schedule.state, job.spec.stuck_after
    if lasted < min(DEPLOY, limit) or (state.trouble is not None and state.trouble.unserved):
        return
    if _had_work_by(job, schedule, ctx.now - limit, ctx):
        state.trouble = state.trouble or AlertState()
        state.trouble.unserved = why


def _had_work_by(job: Job, schedule: Schedule, by: Instant, ctx: TimeContext) -> bool:
    """It enters the slots in a copy, to leave out days off and pauses."""
    state = schedule.state
    first = earliest(state.next_slot, *(entry.first_slot for entry in schedule.open))
    if first is None or first + state.offset > by or (schedule.halted and not schedule.resumes_at):
        return False
    job, schedule = deepcopy((job, schedule))
    try:
        advance.to_now(job, schedule, replace(ctx, until=by, attended=False))
    except TimingError:  # This host lacks the holiday calendars.
        return True
    lost = (e for e in schedule.closed if e.reason not in ("excluded", "paused"))
    return not schedule.halted and any(e.first_slot <= by for e in (*schedule.open, *lost))
