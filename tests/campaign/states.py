"""Whether each slot's work was done, by the table in docs/guarantees.md. It uses no makegood code.

States are worked out from the outcomes of runs. Of what the engine notes beside those, only a
person's decisions and `required` are read, and each of these is checked where it is written.
"""

import json
from collections import Counter, namedtuple
from itertools import pairwise

from campaign.books import FOREVER, Row, is_defined, spans_of
from campaign.witness import OPEN, OWN, require

Piece = namedtuple("Piece", "after until count state ended row")
"""The `count` slots of a row in (`after`, `until`]. `ended` is their state if no backfill waits."""


class Slots:
    """One schedule's slots, as the ledger has them now."""

    def __init__(self, witness, key):
        self._witness, self.key = witness, key
        ids = [id_ for id_, other in witness.keys().items() if other[0] == key[0]]
        [own_id] = [id_ for id_ in ids if witness.keys()[id_] == key]
        [(state,)] = witness.sql("SELECT state FROM schedules WHERE id = ?", (own_id,))
        self.stored = json.loads(state)
        self.spans = spans_of(self.stored)
        where = f"void = 0 AND schedule_id IN ({', '.join(map(str, ids))})"
        sql = f"SELECT {', '.join(Row._fields)} FROM entries WHERE {where} ORDER BY slot, id"
        of_job = list(map(Row._make, witness.sql(sql)))
        rows = [row for row in of_job if row.schedule_id == own_id]
        self.own = [row for row in rows if row.trigger in OWN]
        self.backfills = [row for row in rows if row.trigger == "backfill"]
        later = [row.slot for row in rows if row.outcome == "succeeded" and row.trigger != "manual"]
        manual = [r.started for r in of_job if (r.outcome, r.trigger) == ("succeeded", "manual")]
        # One from before the schedule was made counts only if it was still going then.
        made, noted = self.stored["created_at"], self.stored.get("covered", -FOREVER)
        later += [started for started in manual if started >= made or started <= noted]
        self._covered = max(later, default=-FOREVER)

    def awaits_zone(self):
        """Whether an engine has yet to move it to the host's zone, which may give it a slot.

        No command does that for a schedule that others need, but `report` counts the slot as due.
        """
        if self._witness.plans[self.key].timezone or not self.stored.get("needed"):
            return False
        zone = self.stored["zone"].partition("@")[0]
        return zone != self._witness.meta().get("host_zone", "UTC")

    def pieces(self, after=-FOREVER, until=FOREVER):
        found, stand_in = [], None
        for row in reversed(self.own):
            if row.outcome != "merged" and row.reason != "excluded":
                stand_in = row
            if row.slot > after and row.first_slot <= until:
                is_left = row.outcome == "merged" and stand_in and stand_in.outcome in OPEN
                found += reversed(list(self._pieces_of(row, after, until, is_left)))
        return found[::-1]

    def _pieces_of(self, row, after, until, is_left):
        near = [b for b in self.backfills if b.first_slot <= row.slot and row.first_slot <= b.slot]
        bounds, listing = {row.first_slot - 1, row.slot}, self.listing_of(row)
        if listing is not None and row.count > 1:
            cuts = [after, until, self._covered]
            cuts += [at for b in near for at in (b.first_slot - 1, b.slot)]
            bounds |= {at for at in cuts if row.first_slot <= at < row.slot}
        for low, high in pairwise(sorted(bounds)):
            count = row.count if len(bounds) == 2 else listing.count(low, high)
            if count and high > after and low < until:
                runs = {b.outcome for b in near if b.first_slot <= high and low < b.slot}
                repaired = "succeeded" in runs
                if count > 1 and listing is None:  # Retention has folded slots that nothing lists.
                    made = sum(b.count for b in near if b.outcome == "succeeded")
                    repaired = made >= count and row.follow_up == "backfilled"
                ended = self._state(row, high, repaired, is_left)
                yield Piece(low, high, count, "owed" if runs & {*OPEN} else ended, ended, row)

    def _state(self, row, slot, repaired, is_left):
        if row.outcome in OPEN:
            return "owed"
        if row.outcome == "succeeded" or repaired or row.follow_up == "resolved_done":
            return "done"
        passed_over = row.outcome == "skipped" and row.reason in ("gate", "excluded")
        if passed_over or row.follow_up in ("not_needed", "dropped", "resolved_drop"):
            return "not_needed"
        if not row.required and slot <= self._covered:
            return "done"
        if is_left:
            return "owed"
        removed = not is_defined(self._witness, self.key)
        return "not_needed" if removed and self.is_one_shot(row) else "open"

    def state_until(self, piece, slot):
        """That of its slots up to there. A folded range that nothing lists is never cut."""
        waiting = (b for b in self.backfills if b.outcome in OPEN and b.slot > piece.after)
        state = piece.state if any(b.first_slot <= slot for b in waiting) else piece.ended
        is_covered = not piece.row.required and slot <= self._covered
        return "done" if state == "open" and is_covered else state

    def listing_of(self, row):
        return next((span.listing for span in self.spans if span.revision == row.revision), None)

    def is_one_shot(self, row):
        in_force = row.revision == self.stored["spans"][-1]["revision"]
        return in_force and self._witness.plans[self.key].kind == "at"

    def needing_a_person(self):
        """The pieces that nothing will make up for, and that nobody has said may be dropped."""
        may_expire = any(plan.max_age for plan in self._witness.past_plans[self.key])
        return [
            piece
            for piece in self.pieces()
            if piece.state == "open"
            and (piece.row.required or self.is_one_shot(piece.row))
            and not (may_expire and piece.row.reason in ("expired", "needs"))
        ]

    def hold_report(self, reported):
        """`reported` is what `report` counts for each state."""
        counted = Counter()
        for piece in self.pieces():
            counted[piece.state] += piece.count
        require(counted == +Counter(reported), "report", self.key, reported, "is", dict(counted))

    def hold_status(self, kinds):
        """`kinds` is what `status` says needs a person about the schedule."""
        if is_defined(self._witness, self.key) and (undone := self.needing_a_person()):
            require(kinds & {"open_slots", "blocked"}, "needs a person", self.key, undone[0], kinds)
        if kinds & {"open_slots", "blocked"}:
            # No run makes up for a required slot, though it is owed while its stand-in is.
            undone = (p for p in self.pieces() if p.ended in ("open", "owed"))
            is_true = any(p.ended == "open" or p.row.outcome == "merged" for p in undone)
            require(is_true, "false alarm", self.key, kinds)

    def hold_resolved(self, before, first, last):
        """`resolve` has closed the open slots of its span, and no others. `before` is `pieces`."""
        for piece in self.pieces(first - 1, last):
            is_whole = first <= piece.after + 1 and piece.until <= last
            require(piece.state != "open" or not is_whole, "resolve", self.key, "left", piece)
        for old in before:
            is_within = old.until >= first and old.after < last
            if old.row.outcome not in OPEN and old.state != "owed":
                for new in self.pieces(old.after, old.until):
                    may_change = old.state == "open" and (is_within or new.state == "owed")
                    require(new.state == old.state or may_change, "resolve", self.key, old, new)

    def hold_backfills(self):
        """No slot is queued twice. Ranges of two timings may overlap and yet share no slot."""
        going = [row for row in (*self.own, *self.backfills) if row.outcome in OPEN]
        for earlier, later in pairwise(sorted(going, key=lambda row: row.first_slot)):
            is_apart = earlier.slot < later.first_slot
            if len(self._witness.reigns[self.key]) > 1 or len(self._witness.zones) > 1:
                is_apart = not {earlier.first_slot, earlier.slot} & {later.first_slot, later.slot}
            require(is_apart, "queued twice", self.key, earlier, later)


def is_knowable(witness, key):
    """A void success makes up for earlier slots or not, by the instant of the correction."""
    return key[0] not in witness.void_jobs
