"""An engine's watch over the store as a whole: stalled nodes, damaged jobs, and daily reminders.

Invariant: what was alerted when is in the store's own record, which is changed under its lock in
the transaction that posts the alerts. So they leave once, whichever node raises them.
"""

from collections.abc import Container, Sequence

from msgspec import Struct
from msgspec.structs import replace

from makegood.host.processes import find_process
from makegood.model.attempt import Reading
from makegood.model.clock import Meta, TimeContext
from makegood.model.node import Node
from makegood.policy import check_ins
from makegood.policy.alerts import store_wide
from makegood.policy.alerts.rules import Raised
from makegood.policy.alerts.store_wide import Concern
from makegood.store.reports.jobs import defined_by, schedules_of, set_aside
from makegood.store.store import Transaction
from makegood.timing.instants import SECOND, Duration, earliest

CONFIRM = 10 * SECOND
"""How long a stall is watched before its alert. All nodes are late after an outage of the store."""
REVIEW_EVERY = check_ins.HEARTBEAT // 2
"""The first step after this time makes a review. No step is made for the sake of that."""
DAMAGED_SHOWN = 10


class LastReview(Struct, frozen=True):
    """What an engine remembers between two reviews. Times are awake times."""

    reviewed_at: Duration | None = None
    review_at: Duration | None = None
    """When a node will have stalled, unless it checks in before."""
    suspects: dict[str, Duration] = {}
    """For the id of each stalled node, when it was first seen so."""

    def is_due(self, reading: Reading) -> bool:
        return self.review_at is not None and self.review_at <= reading.awake

    def is_stale(self, reading: Reading) -> bool:
        last = self.reviewed_at
        return last is None or reading.awake - last >= REVIEW_EVERY or self.is_due(reading)


def expected_nodes(
    nodes: Sequence[Node], alive: Container[str], reading: Reading, *, by_lease: bool
) -> list[Node]:
    """The nodes that ought to check in, less those whose process is known to be gone."""
    if by_lease:
        nodes = [_examined(node, reading) for node in nodes]
        alive = {node.id for node in nodes if node.id in alive and not node.stopped}
    return check_ins.expected(nodes, alive, by_lease=by_lease)


def _examined(node: Node, reading: Reading) -> Node:
    """A lease cannot tell a frozen node from a dead one, but that node's own host can."""
    is_here = node.check_in is not None and node.check_in.boot_id == reading.boot_id
    if not is_here or (node.stopped and node.lost is None):
        return node
    if (process := find_process(node.pid)) is not None and process.alive:
        return replace(node, lost="frozen")
    return replace(node, stopped=True, lost=None)


def stall_in_words(node: Node, alive: Container[str]) -> str:
    return store_wide.stall_in_words(node, has_process=node.id in alive or node.lost == "frozen")


def review(
    tx: Transaction, watch: LastReview, own: Node, ctx: TimeContext
) -> tuple[LastReview, Meta]:
    """Raise the alerts that are due. Call it before any job is locked."""
    meta, wall = ctx.meta, ctx.reading.wall
    watch, concerns = _concerns(tx, watch, own, ctx)
    alerted, due = store_wide.review(meta.alerted, concerns, wall)
    if alerted == meta.alerted:
        return watch, meta
    meta = tx.meta.read(lock=True)
    if meta.alerted != ctx.meta.alerted:  # Another node was quicker.
        return watch, meta
    meta = replace(meta, alerted=alerted)
    tx.meta.write(meta)
    from makegood.engine.save import alert_everyone

    for subject, alert in due:
        alert_everyone(tx, subject, alert, ctx)
    return watch, meta


def _concerns(
    tx: Transaction, watch: LastReview, own: Node, ctx: TimeContext
) -> tuple[LastReview, dict[str, Concern]]:
    concerns = store_wide.of_doubt(ctx.meta.clock, ctx.reading.wall)
    if damaged := set_aside(tx.driver, DAMAGED_SHOWN):
        names = {schedule.job for schedule in schedules_of(tx.driver, damaged)}
        concerns |= store_wide.of_damage(sorted(names))
    for path, state in ctx.meta.files.items():
        if state.problems and (path == own.source or _is_in_use(tx, path)):
            alert = Raised("invalid", state.problems[0])
            concerns[f"file {path}"] = store_wide.about_file(path, alert)
    if own.check_in is None:  # On a virtual clock, nodes neither check in nor stall.
        return LastReview(ctx.reading.awake), concerns
    watch, stalls = _stalls(tx, watch, own, ctx)
    return watch, concerns | stalls


def _is_in_use(tx: Transaction, path: str) -> bool:
    return bool(defined_by(tx.driver, path, 1)) or any(n.source == path for n in tx.nodes.alive())


def _stalls(
    tx: Transaction, watch: LastReview, own: Node, ctx: TimeContext
) -> tuple[LastReview, dict[str, Concern]]:
    reading, by_lease, nodes = ctx.reading, tx.nodes.by_lease, tx.nodes.all()
    for node in nodes:
        if node.stopped and (known := _examined(node, reading)) != node:
            tx.nodes.put(known)  # For the nodes on other hosts.
    others = {node.id for node in nodes if not node.stopped} - {own.id}
    alive = others - tx.nodes.lapsed(others)
    suspects, stalls, review_at = {}, {}, None
    for node in expected_nodes(nodes, alive, reading, by_lease=by_lease):
        name, left = store_wide.name_of(node), check_ins.time_left(node, reading, by_lease=by_lease)
        if node.id == own.id:
            continue
        if left > 0:
            # On a shared store a check-in wakes nobody, so this time would come also at rest.
            if not (by_lease and node.id in alive):
                review_at = earliest(review_at, reading.awake + left)
            continue
        since = suspects[node.id] = watch.suspects.get(node.id, reading.awake)
        if name in ctx.meta.alerted or reading.awake >= since + CONFIRM:
            stalls[name] = Concern(name, Raised("stalled", stall_in_words(node, alive)))
        else:
            review_at = earliest(review_at, since + CONFIRM)
    return LastReview(reading.awake, review_at, suspects), stalls
