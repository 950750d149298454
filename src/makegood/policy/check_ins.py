"""How others can tell that a live engine has stopped scheduling.

An engine says in its node's record when it will next write to the store: when its next work is due,
and within a minute at the latest. One that is frozen, or cannot write, fails to. One that works
through a burst, or has no free worker, does not. The time is counted in awake time where that is
possible, so a sleep or a step of the clock makes nobody late.
"""

from collections.abc import Container, Sequence

from makegood.model.attempt import Reading
from makegood.model.node import CheckIn, Node
from makegood.timing.instants import MINUTE, SECOND, Duration, Instant

HEARTBEAT = MINUTE
"""The longest time between two check-ins, and how stale the stored clock gets under an engine."""
PRECISION = 5 * SECOND
"""The least time between two check-ins of a busy engine."""
TOLERANCE = 25 * SECOND
"""With `PRECISION` this is the default `grace`, so a stall shows by the time a slot is overdue."""


def next_check_in(reading: Reading, wake_at: Instant | None) -> CheckIn:
    wait = HEARTBEAT if wake_at is None else min(max(wake_at - reading.wall, 0), HEARTBEAT)
    return CheckIn(reading.wall + wait, reading.awake + wait, reading.boot_id)


def must_replace(node: Node, new: CheckIn, reading: Reading) -> bool:
    """Whether the new time is worth a write.

    It is if it is earlier, if the stored one has come, or if that was for work which is now later.
    Left in place, such a time would call for a commit of its own.
    """
    if (stored := node.check_in) is None or abs(new.awake - stored.awake) < PRECISION:
        return False
    has_come = stored.awake <= reading.awake + SECOND
    return has_come or new.awake < stored.awake or stored.at < node.seen_at + HEARTBEAT


def time_left(node: Node, reading: Reading, *, by_lease: bool) -> Duration:
    """How long until the node counts as stalled. One with a lease may be on another host."""
    if (check_in := node.check_in) is None:
        return HEARTBEAT
    by_wall = check_in.at + TOLERANCE - reading.wall
    if by_lease and check_in.boot_id != reading.boot_id:
        return by_wall
    by_awake = check_in.awake + TOLERANCE - reading.awake
    # A container may have an awake time of its own, so both must agree, unless the clock went back.
    return by_awake if reading.wall < node.seen_at else max(by_awake, by_wall)


def expected(nodes: Sequence[Node], alive: Container[str], *, by_lease: bool) -> list[Node]:
    """The nodes that ought to check in. On a shared store, one that freezes loses its lease."""
    return [
        node
        for node in nodes
        if node.check_in is not None
        and node.is_scheduling
        and (node.id in alive or (by_lease and _is_missing(node, nodes)))
    ]


def _is_missing(node: Node, nodes: Sequence[Node]) -> bool:
    if not node.is_lasting or (node.stopped and node.lost is None):
        return False
    return not any(_succeeds(other, node) for other in nodes if other.id != node.id)


def _succeeds(other: Node, lost: Node) -> bool:
    """Whether it is the lost node under a new id, or may have been started in its place."""
    if (other.name, other.pid) == (lost.name, lost.pid):
        return other.seen_at > lost.seen_at
    return lost.lost != "frozen" and other.is_lasting and other.started_at > lost.seen_at
