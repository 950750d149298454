"""The present as a reading transaction sees it: the clock, and which processes can run what."""

from collections.abc import Sequence
from functools import partial

from msgspec.structs import replace

from makegood.engine.clock_reading import with_outages
from makegood.model.clock import TimeContext
from makegood.model.job import Job, Schedule
from makegood.model.ledger import Entry
from makegood.model.node import Node, split_lane
from makegood.operations.session import raise_if_damaged
from makegood.policy import advance
from makegood.policy.absence import Absence, absence_of
from makegood.policy.clock import rules as clock_rules
from makegood.store.store import Transaction
from makegood.timing.instants import MINUTE


class Snapshot:
    def __init__(self, tx: Transaction, ctx: TimeContext) -> None:
        self.tx = tx
        # With no daemon, nobody has applied the clock rules to this reading yet.
        stored = ctx.meta.clock
        seen = clock_rules.observe(stored, stored.sample, ctx.reading, watching=False)
        self.clock = seen.clock
        self.nodes = tx.nodes.all()
        self.alive = {node.id: node for node in tx.nodes.alive()}
        self.daemons = [node for node in self.alive.values() if node.is_scheduling]
        self.draining = [node for node in self.alive.values() if node.draining_since is not None]
        self.now = ctx.now
        self.ctx = replace(
            ctx,
            meta=replace(ctx.meta, clock=self.clock),
            joined_at=min((node.started_at for node in self.daemons), default=ctx.now),
        )

    @property
    def is_clock_behind(self) -> bool:
        """Whether a step back keeps schedules waiting for long enough to tell a person."""
        return self.clock.behind(self.now) > MINUTE

    @property
    def past_daemons(self) -> list[Node]:
        """The nodes that take slots or once did, each as last seen doing so."""
        nodes = (node for node in self.nodes if node.role != "run")
        return [replace(node, seen_at=node.draining_since or node.seen_at) for node in nodes]

    def project(self, jobs: Sequence[Job]) -> list[Job]:
        """Bring working copies to where an engine would have them. They must not be saved.

        Returns the jobs for which that worked. The others are noted in `tx.jobs.damaged`.
        """
        if not self.clock.implausible:
            ctx = with_outages(self.tx, self.ctx, jobs)
            for job in jobs:
                self.tx.jobs.change_each([job], partial(advance.to_now, job, ctx=ctx))
        return [job for job in jobs if job.id not in self.tx.jobs.damaged]

    def project_one(self, job: Job) -> None:
        self.project([job])
        raise_if_damaged(self.tx, job)

    def absence(self, lane: str) -> Absence | None:
        return absence_of(lane, self.daemons)

    def is_orphan(self, entry: Entry) -> bool:
        """Whether the ledger has it as running although its owner is dead."""
        return entry.outcome == "running" and entry.owner not in self.alive

    def is_awaited_by_command(self, entry: Entry) -> bool:
        """Whether it is a manual run for which a `makegood run` may be waiting, daemon or not."""
        return entry.trigger == "manual" and any(n.role == "run" for n in self.alive.values())

    def is_held(self, schedule: Schedule) -> bool:
        """Whether its backlog waits for someone to confirm an outage of more than a year."""
        held_from = self.clock.held_from
        return (
            held_from is not None
            and schedule.spec.missed == "all"
            and schedule.state.created_at <= held_from
            and any(e.outcome == "pending" and e.trigger == "catchup" for e in schedule.open)
        )

    def last_seen(self, lane: str) -> Node | None:
        """Of the nodes that may run the lane, the one that gave the latest sign of life."""
        pinned = split_lane(lane)[1]
        known = [node for node in self.past_daemons if not pinned or node.name in pinned]
        return max(known, key=lambda node: node.seen_at, default=None)
