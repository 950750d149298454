"""The checker's rules for `needs`, from docs/pipelines.md. It uses no makegood code."""

from campaign.books import FOREVER, count_in, is_defined
from campaign.states import Slots, is_knowable
from campaign.witness import OWN, require


def upstream_of(witness, key):
    return [
        (job, name)
        for need in witness.plans[key].needs or ()
        for job, _, wanted in [need.partition("/")]
        for name in witness.jobs[job].schedules
        if wanted in ("", name)
    ]


def _needed(upstream, since, slot):
    """The pieces in the window, or else the latest before it."""
    found = upstream.pieces(since, slot) if since is not None and since < slot else []
    return found or upstream.pieces(-FOREVER, slot)[-1:]


def _still_to_come(witness, upstream, slot):
    """One with no timing may lag behind its leader, if no timing lists that one's slots."""
    span, armed = upstream.stored["spans"][-1], upstream.stored.get("armed", FOREVER)
    if span["timing"]["kind"] == "needs" and is_defined(witness, upstream.key):
        leader = Slots(witness, upstream_of(witness, upstream.key)[0])
        taken = max([span["after"], *(row.slot for row in upstream.own)])
        if any(taken < row.slot <= slot for row in leader.own):
            return True
    return armed <= slot or count_in(upstream.spans, upstream.stored["cursor"], slot)


def hold_start(witness, launch):
    """No step starts before its needs, and under `all` it reads no other slot's window."""
    key = launch.job.name, launch.schedule
    plan = witness.plans[key]
    if not plan.needs or launch.trigger == "manual":
        return
    for other in upstream_of(witness, key):
        upstream = Slots(witness, other)
        require(
            not _still_to_come(witness, upstream, launch.slot), "needs", launch, other, "is to come"
        )
        needed = _needed(upstream, launch.since, launch.slot)
        for piece in needed if is_knowable(witness, other) else ():
            state = upstream.state_until(piece, launch.slot)
            require(state in ("done", "not_needed"), "needs", launch, other, piece)
    if plan.missed == "all" and launch.since is not None and launch.trigger in OWN:
        _hold_own_window(witness, key, launch)


def _hold_own_window(witness, key, launch):
    """It takes in no required slot, and does not begin after one that was left to this run."""
    if not is_knowable(witness, key):
        return
    own = Slots(witness, key)
    for piece in own.pieces(launch.since, launch.slot - 1):
        is_spare = piece.ended == "not_needed" or not piece.row.required
        require(is_spare, "since", launch, "takes in", piece)
    for piece in own.pieces(launch.since - 1, launch.since):
        require(piece.state != "open" or piece.row.required, "since", launch, piece)


def hold_passed_over(witness, row):
    """Slots have just been skipped as not needed, with no gate or `exclude` of their own."""
    key, first, last = witness.keys()[row.schedule_id], row.slot, row.slot
    if not is_defined(witness, key) or witness.jobs[key[0]].gate:
        return
    upstreams = [Slots(witness, other) for other in upstream_of(witness, key)]
    if all(upstream.pieces(-FOREVER, first) for upstream in upstreams):
        for upstream in (each for each in upstreams if is_knowable(witness, each.key)):
            for piece in upstream.pieces(first - 1, last):
                require(piece.state == "not_needed", "not needed", key, first, upstream.key, piece)


def waits_for_good(witness, key, slot):
    """Whether something that the slot needs is owed by a schedule that is halted for good."""
    for other in upstream_of(witness, key):
        slots = Slots(witness, other)
        owed = [p.until for p in slots.pieces(-FOREVER, slot) if p.state == "owed"]
        # A backfill may be of a slot that the ledger does not owe, such as one past `end`.
        queued = (b for b in slots.backfills if b.outcome == "pending")
        owed += [b.first_slot for b in queued if b.first_slot <= slot]
        if owed and (witness.is_halted(other) or waits_for_good(witness, other, owed[0])):
            return True
    return False


def hold_healed(witness, key):
    """At rest under `all`, a blocked slot that has had no run still has a cause."""
    plans = witness.past_plans[key]
    if any(plan.missed != "all" or plan.max_age for plan in plans) or witness.is_halted(key):
        return
    others = upstream_of(witness, key)
    if not all(is_knowable(witness, each) for each in (key, *others)):
        return
    own, upstreams = Slots(witness, key), [Slots(witness, other) for other in others]
    since = own.stored.get("origin")
    for piece in own.pieces():
        row = piece.row
        tried = any(
            b.first_slot <= piece.until and piece.after < b.slot and b.reason != "needs"
            for b in own.backfills
        )
        # A piece may end between two slots, where a backfill begins.
        listing = own.listing_of(row)
        slots = list(listing.slots(piece.after, piece.until) if listing else ()) or [piece.until]
        was_blocked = (row.outcome, row.reason) == ("skipped", "needs")
        if piece.state == "open" and was_blocked:
            slot = slots[0]
            causes = {p.state for each in upstreams for p in _needed(each, since, slot)}
            is_early = any(_still_to_come(witness, each, slot) for each in upstreams)
            require(tried or is_early or causes & {"open", "owed"}, "healing", key, piece)
        if piece.state != "not_needed" or (was_blocked and row.follow_up == "resolved_drop"):
            since = slots[-1]


def hold_followed(witness, key):
    """A schedule with no timing has the slots of the first that it needs, bar an `at` set back."""
    plans = witness.past_plans[key]
    is_steady = len({(plan.kind, plan.needs, plan.start, plan.end) for plan in plans}) == 1
    if plans[-1].kind != "needs" or not is_steady or not is_defined(witness, key):
        return
    if witness.corrections or key[0] in witness.once_removed:
        return
    own, leader = Slots(witness, key), Slots(witness, upstream_of(witness, key)[0])
    if any(not is_defined(witness, other) for other in witness.plans if other[0] == leader.key[0]):
        return  # It may have followed that one until it was removed.
    if own.own and leader.own:
        after = own.own[0].first_slot - 1
        until = min(own.own[-1].slot, leader.own[-1].slot)
        ours, theirs = own.pieces(after, until), leader.pieces(after, until)
        if all(after <= piece.after and piece.until <= until for piece in (*ours, *theirs)):
            counts = [sum(piece.count for piece in pieces) for pieces in (ours, theirs)]
            behind = sum(after < slot <= until for slot in witness.set_back[leader.key])
            require(0 <= counts[1] - counts[0] <= behind, "follower", key, *counts, "up to", until)
