"""One engine among the others on its store: joining, zones, lanes, and the runs of the dead."""

import os
from collections.abc import Callable, Container

from msgspec import Struct
from msgspec.structs import replace

from makegood.engine.absences import Absences
from makegood.engine.store_watch import LastReview
from makegood.errors import TimingError
from makegood.model.attempt import Orphan, Reading
from makegood.model.clock import Meta, TimeContext
from makegood.model.ledger import Outage
from makegood.model.node import Node, Role, split_lane
from makegood.model.spec import JobSpec
from makegood.policy import check_ins
from makegood.policy.attempts import run_key
from makegood.policy.check_ins import HEARTBEAT
from makegood.runners.protocol import Runner
from makegood.store.jobs import BOOT, UNMET
from makegood.store.queues import FORESIGHT
from makegood.store.store import Transaction
from makegood.timing import holiday_data, zones
from makegood.timing.instants import DAY, MILLISECOND, SECOND, Duration, Instant, earliest

FORGOTTEN_AFTER = 30 * DAY
PEER_CHECK = 250 * MILLISECOND
"""The least time between two looks at what the other processes did."""
LANE_RECHECK = FORESIGHT // 2
"""How often an engine that cannot serve every lane asks again, and looks further ahead."""


class NodeState(Struct, frozen=True):
    """What an engine knows of its own node and of the others. Deadlines are in awake time.

    The functions here return a new one, which the engine keeps once their transaction commits.
    """

    node: Node
    joined: bool = False
    enrolled: bool = False
    """Whether the store has this node's id, which changes when a lease is lost."""
    host_zone: str | None = None
    """The zone that this node last gave the store, and empty if that may not have arrived."""
    lanes: int = -1
    """The store's count of lanes when `served` was worked out."""
    served: frozenset[str] = frozenset()
    lanes_at: Duration = 0
    """When to try the lanes that it cannot serve again."""
    peers: frozenset[str] = frozenset()
    dead: frozenset[str] = frozenset()
    """Nodes that have died, whose runs are being ended."""
    others_wrote: bool = True
    """Whether another process may have written since `peers` and `dead` were read."""
    peers_at: Duration = 0
    """The earliest time for reading them again."""
    checks_in: bool = False
    """Whether its engine is stepped on the real clock, so that others can tell if it stalls."""
    watch: LastReview = LastReview()
    absences: Absences = Absences()

    @classmethod
    def new(cls, name: str, role: Role, *, checks_in: bool) -> "NodeState":
        return cls(Node(os.urandom(8).hex(), name, role, os.getpid(), 0, 0), checks_in=checks_in)

    def with_new_id(self) -> "NodeState":
        return replace(self, node=replace(self.node, id=os.urandom(8).hex()), enrolled=False)

    def peer_check_at(self) -> Duration | None:
        return self.peers_at if self.others_wrote or self.dead else None

    def next_at(self) -> Duration | None:
        """When a step is needed for the sake of the other nodes or of the lanes."""
        return earliest(self.peer_check_at(), self.lanes_at if self.node.unserved else None)

    def must_check_in(self, reading: Reading, zone: str) -> bool:
        """Whether the store's record of this node or of its zone is out of date."""
        if abs(reading.wall - self.node.seen_at) >= HEARTBEAT or self.is_late(reading):
            return True
        return self.node.is_scheduling and (zone != self.host_zone or self.watch.is_due(reading))

    def is_late(self, reading: Reading) -> bool:
        """Whether the time that it gave for its next check-in has passed."""
        check_in = self.node.check_in
        return check_in is not None and reading.awake >= check_in.awake + check_ins.PRECISION


def join(tx: Transaction, state: NodeState, ctx: TimeContext) -> tuple[NodeState, Outage | None]:
    """Record the time for which this node or all nodes were down."""
    node = replace(state.node, started_at=ctx.now, seen_at=ctx.now)
    others = [other for other in tx.nodes.all() if other.id != node.id]
    outage = None
    if node.is_scheduling:
        tx.meta.read(lock=True)  # Defining jobs needs it later, and it goes before any job's lock.
        outage = _down(tx, node, others, ctx)
        if outage is not None:
            tx.nodes.record_outage(outage)
        tx.queues.wake_marked(BOOT | UNMET)
        tx.nodes.delete([other.id for other in others if _is_past(other, node)])
    return replace(state, node=node, joined=True), outage


def _is_past(other: Node, node: Node) -> bool:
    old = other.name == node.name or other.seen_at < node.seen_at - FORGOTTEN_AFTER
    return other.stopped and old


def _down(tx: Transaction, node: Node, others: list[Node], ctx: TimeContext) -> Outage | None:
    alive = [other for other in tx.nodes.alive() if other.is_scheduling and other.id != node.id]
    if ctx.meta.clock.implausible or any(other.name == node.name for other in alive):
        return None
    seen = [
        other.draining_since or other.seen_at
        for other in others
        if other.role != "run" and (not alive or other.name == node.name)
    ]
    since = max(seen, default=ctx.now if alive else ctx.meta.clock.created_at)
    if since >= ctx.now or (not seen and ctx.now - since < 5 * SECOND):
        return None
    return Outage("down", since, ctx.now, node.name if alive else None)


def heartbeat(tx: Transaction, state: NodeState, ctx: TimeContext) -> NodeState:
    is_fresh = abs(ctx.now - state.node.seen_at) < HEARTBEAT and not state.is_late(ctx.reading)
    if state.enrolled and is_fresh:
        return state
    check_in = check_ins.next_check_in(ctx.reading, None) if state.checks_in else None
    node = replace(state.node, seen_at=ctx.now, check_in=check_in)
    tx.nodes.put(node)
    if not state.enrolled:
        tx.nodes.hold(node.id)
        tx.announce()
    return replace(state, node=node, enrolled=True)


def plan_check_in(
    tx: Transaction, state: NodeState, wake_at: Instant | None, ctx: TimeContext
) -> NodeState:
    """Tell the others when this node next has work, so that they can see if it fails to do it."""
    new = check_ins.next_check_in(ctx.reading, wake_at)
    if not check_ins.must_replace(state.node, new, ctx.reading):
        return state
    node = replace(state.node, seen_at=ctx.now, check_in=new)
    tx.nodes.put(node)
    return replace(state, node=node)


def mark_stopped(tx: Transaction, node: Node) -> None:
    if node.role == "run":
        tx.nodes.delete([node.id])
    else:
        tx.nodes.put(replace(node, stopped=True))


def must_adopt_zone(tx: Transaction, state: NodeState, meta: Meta, zone: str) -> bool:
    """Whether the host's zone has changed, or the store has one that the host no longer has.

    Only one engine mends the latter, so that two with different `TZ` do not take turns for ever.
    """
    if not state.node.is_scheduling:
        return False
    if zone != state.host_zone:
        return True
    return tx.meta.has_other_zone(meta, zone) and all(state.node.id < peer for peer in state.peers)


def adopt_zone(tx: Transaction, state: NodeState, meta: Meta, zone: str) -> tuple[NodeState, Meta]:
    """Make this host's zone the store's, and at the start take up new zone and holiday data."""
    names = {zone, *(meta.zones if state.host_zone is None else ())}
    before = meta
    meta = tx.meta.pin_zones(meta, [name for name in names if _is_installed(zones.pin, name)])
    if state.host_zone is None:
        calendars = [name for name in meta.holidays if _is_installed(holiday_data.pin, name)]
        meta = tx.meta.pin_holidays(meta, calendars)
    if moved := tx.meta.has_other_zone(meta, zone):
        meta = replace(meta, host_zone=zone)
        tx.meta.write(meta)
    renewed = any(meta.zones[name] != key for name, key in before.zones.items())
    if moved or renewed or meta.holidays != before.holidays:
        tx.queues.wake_all()
    return replace(state, host_zone=zone), meta


def _is_installed(pin: Callable[[str], str], name: str) -> bool:
    try:
        pin(name)
    except TimingError:
        return False
    return True


def sort_lanes(tx: Transaction, state: NodeState, ctx: TimeContext, runner: Runner) -> NodeState:
    """Work out which lanes this node can run, if that may have changed, and tell the others."""
    node, awake = state.node, ctx.reading.awake
    if state.lanes == ctx.meta.lanes and not (node.unserved and awake >= state.lanes_at):
        return state
    served: set[str] = set()
    unserved: set[str] = set()
    for lane in tx.meta.lanes():
        need, names = split_lane(lane)
        can_run = (not names or node.name in names) and runner.can_run(need)
        (served if can_run else unserved).add(lane)
    if unserved != set(node.unserved):
        node = replace(node, unserved=tuple(sorted(unserved)))
        tx.nodes.put(node)
    return replace(
        state,
        node=node,
        lanes=ctx.meta.lanes,
        served=frozenset(served),
        lanes_at=awake + LANE_RECHECK,
    )


def find_orphans(
    tx: Transaction, state: NodeState, ctx: TimeContext
) -> tuple[NodeState, list[Orphan]]:
    """The attempts of dead nodes. A dead node that has none left is marked as stopped."""
    nodes = {n.id: n for n in tx.nodes.all() if not n.stopped and n.id != state.node.id}
    dead = tx.nodes.dead(nodes)
    running = tx.entries.running(dead) if dead else []
    lingering = _lingering_of(tx, dead) if dead else []
    busy = {entry.owner for _, entry in running} | {orphan.owner for orphan in lingering}
    for node_id in sorted(dead - busy):
        mark_stopped(tx, replace(nodes[node_id], lost="silent" if tx.nodes.by_lease else None))
    specs = {job.id: job.spec for job in tx.jobs.load({j for j, _ in running}, locked=True)}
    # What survives of a damaged job's attempt is ended too, though its end cannot be recorded.
    orphans = [
        Orphan(
            job_id,
            entry.id,
            entry.attempts,
            entry.owner or "",
            run_key(ctx.meta.store_id, entry),
            entry.detail.process,
            specs.get(job_id) or JobSpec("", ()),
        )
        for job_id, entry in running
    ]
    specs |= {orphan.job_id: orphan.job for orphan in lingering}
    orphans += lingering
    state = replace(
        state,
        peers=frozenset(nodes.keys() - dead),
        dead=frozenset(orphan.owner for orphan in orphans if orphan.job_id in specs),
        others_wrote=False,
        peers_at=ctx.reading.awake + PEER_CHECK,
    )
    return state, orphans


def _lingering_of(tx: Transaction, dead: Container[str]) -> list[Orphan]:
    """The attempts whose threads were still going when their node died.

    They have no processes, so any key will do that no process has.
    """
    return [
        Orphan(job.id, each.entry_id, each.attempt, each.owner, each.owner, None, job.spec)
        for job in tx.jobs.load(tx.jobs.with_lingering(), locked=True)
        for schedule in job.schedules
        for each in schedule.state.lingering
        if each.owner in dead
    ]
