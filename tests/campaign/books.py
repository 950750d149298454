"""The half of the checker that reads the whole ledger. It uses no makegood code."""

import json
from collections import Counter, defaultdict, namedtuple
from itertools import islice, pairwise

from campaign.listing import (
    DAY,
    HOUR,
    INTERVALS,
    MINUTE,
    PATTERNS,
    SECOND,
    ZONES,
    Calendar,
    Days,
    Grid,
    is_off,
    local,
    reading_of,
)
from campaign.witness import OPEN, OWN, Row, require

FOREVER = 2**62
WIDEST_MOVE = 16 * HOUR
"""Between any two of the campaign's zones."""

Span = namedtuple("Span", "revision listing after until")
"""The slots of `listing` in (`after`, `until`], with the bounds applied."""


class Books:
    def __init__(self, witness):
        self._witness = witness
        sql = "SELECT s.id, j.name, s.name, s.state FROM schedules s JOIN jobs j ON j.id = s.job_id"
        found = witness.sql(sql).fetchall()
        keys = {schedule_id: (job, name) for schedule_id, job, name, _ in found}
        self.states = {(job, name): json.loads(state) for _, job, name, state in found}
        self.rows = list(
            map(Row._make, witness.sql(f"SELECT {', '.join(Row._fields)} FROM entries"))
        )
        self.own = defaultdict(list)
        for row in sorted(self.rows, key=lambda row: row.slot):
            if not row.void and row.trigger in OWN:
                self.own[keys[row.schedule_id]].append(row)

    def hold(self):
        """What is true after every commit."""
        for key, state in self.states.items():
            self._hold_slots(key, state)
            if all(reign.plan.kind != "needs" for reign in self._witness.reigns[key]):
                self._hold_revisions(key, state)
            self._hold_windows(key)
            self._hold_tiling(key)
            self._hold_decisions(key)
            self._hold_edits(key)
            self._hold_all(key)
            self._hold_merged(key)
            self._hold_open_slots(key, state)
            self._hold_exclusions(key)
            require(state["cursor"] <= self._witness.high + 3 * HOUR, "cursor", key, "is ahead")
        extra = Counter()
        for row in self.rows:
            if row.trigger not in OWN:
                extra[self._witness.keys()[row.schedule_id][0], row.trigger] += row.count
        for job, trigger in {*extra, *self._witness.requested}:
            surplus = extra[job, trigger] - self._witness.requested[job, trigger]
            heals = trigger == "backfill" and job in self._witness.with_needs
            require(surplus == 0 or (heals and surplus > 0), "extra runs", job, trigger, surplus)

    def hold_slots(self, note):
        """Too slow for every commit of a campaign, but it finds the guilty one in a trace."""
        for key, state in self.states.items():
            spans = tuple((s["revision"], s["after"], s.get("until")) for s in state["spans"])
            shown = ("cursor", state["cursor"], "armed", state.get("armed"), "revisions", spans)
            if self._witness.shown.get(key) != shown:
                self._witness.shown[key] = shown
                note("state", key, shown)
            self._hold_slots(key, state)

    def _hold_slots(self, key, state):
        """Each slot up to the cursor has one entry, and each entry has only slots."""
        own, spans = self.own[key], spans_of(state)
        for earlier, later in pairwise(own):
            require(earlier.slot < later.first_slot, "double", key, earlier, later)
        revisions, entered = {span.revision for span in spans}, 0
        for row in own:
            if row.revision in revisions:
                held = [span for span in spans if span.revision == row.revision]
                require(
                    count_in(held, row.first_slot - 1, row.slot) == row.count, "count", key, row
                )
                for end in {row.first_slot, row.slot} if row.count > 1 else ():
                    require(count_in(held, end - 1, end), "count", key, row)
                entered += row.count
        due = count_in(spans, -FOREVER, state["cursor"])
        require(entered == due, "hole" if entered < due else "double", key, entered, "of", due)

    def _hold_revisions(self, key, state):
        """The stored revisions are the timings that were loaded, for the time that they held."""
        witness, reigns = self._witness, self._witness.reigns[key]
        reigns[-1].high = max(reigns[-1].high, witness.high)
        spans = state["spans"]
        require(_is_of(spans[-1]["timing"], reigns[-1]), "revision", key, spans[-1], reigns[-1])
        if reigns[0].plan.value in INTERVALS and len(reigns) == len(witness.zones) == 1:
            timing, anchor = spans[0]["timing"], reigns[0].anchor
            begins = anchor and reading_of(anchor, _zone_of(timing))
            require(begins in (None, timing["anchor"]), "revision", key, timing, "begins", begins)
        reached = witness.owed_from[key]
        for span in spans:
            after, until = span["after"], span.get("until", FOREVER)
            require(span is spans[0] or after >= reached, "revision", key, "spans overlap", spans)
            held = [reign for reign in reigns if _is_of(span["timing"], reign)]
            require(held, "revision", key, span, "was never loaded")
            require(after >= min(r.low for r in held) - MINUTE, "revision", key, span, "too early")
            if after > reached:
                self._hold_gap(key, reached, after)
            reached = until

    def _hold_gap(self, key, after, until):
        """No revision is kept for this time, so some timing that held must have had no slot."""
        witness, reigns = self._witness, self._witness.reigns[key]
        if len({(reign.plan.roll, reign.plan.roll and reign.plan.exclude) for reign in reigns}) > 1:
            return  # A slot that has come does not come again on the day that it now rolls to.
        moved = len(witness.zones) > 1 or len({reign.plan.timezone for reign in reigns}) > 1
        for reign in reigns:
            plan = reign.plan
            if (plan.value in PATTERNS and moved) or plan.value in INTERVALS:
                continue
            span = _span_of(reign, witness.zones[0])
            if span is None:
                continue
            low, high = max(after, span.after, reign.low), min(until, span.until, reign.high)
            for slot in islice(span.listing.slots(low, high), 20):
                others = (r for r in reigns if r is not reign)
                excused = any(r.low - MINUTE <= slot <= _reach(r, moved) for r in others)
                # A correction that is undone puts the time before the schedule's creation back.
                excused = excused or slot <= witness.owed_from[key]
                require(excused, "hole", key, slot, "has no revision, like all in", after, until)

    def _hold_windows(self, key):
        """The windows (`since`, `slot`] that the successful attempts were given leave no hole."""
        witness = self._witness
        if witness.corrections:
            return  # Void runs had windows too. `since` is still checked at each start.
        if any(plan.needs and plan.missed == "all" for plan in witness.past_plans[key]):
            return  # The window of a slot that failed is left to its repair.
        launches = [attempt.launch for attempt in witness.successes[key].values()]
        begins = min((row.first_slot for row in self.own[key]), default=FOREVER)
        repairs = [attempt for attempt in witness.repairs[key] if attempt.launch.slot >= begins]
        # Under `all`, a repair with no success before it leaves earlier slots to their own.
        early = [attempt.launch.slot for attempt in repairs if attempt.is_first]
        launches += [attempt.launch for attempt in repairs if not attempt.is_first]
        # An edit may put an `at` before the first window. The time in between was never owed.
        covered = max([(launches[0].since or 0) if launches else 0, *early])
        for launch in sorted(launches, key=lambda launch: launch.since or 0):
            # Under `all` a repair leaves out the window of a slot that is still owed.
            is_left = launch.trigger == "backfill" and any(
                row.required and row.first_slot <= (launch.since or 0) <= row.slot
                for row in self.own[key]
            )
            require((launch.since or 0) <= covered or is_left, "since", launch, covered)
            covered = max(covered, launch.slot)
        own, spans = self.own[key], spans_of(self.states[key])
        if launches and not early and len(witness.reigns[key]) == 1 and spans:
            first = min(launch.since or 0 for launch in launches)
            require(first < own[0].first_slot, "since", key, first, "misses", own[0])
            # A follower's first slot may be from when its leader had `at`, `after` or `boot`.
            is_listed = any(span.revision == own[0].revision for span in spans)
            require(first or not is_listed, "since", key, "is missing after", own[0])

    def _hold_tiling(self, key):
        """No time is given to two runs that count as having succeeded."""
        witness = self._witness
        if witness.corrections or key in witness.may_overlap:
            return
        attempts = (*witness.successes[key].values(), *witness.repairs[key])
        # A one-shot that a person sets back is a deliberate re-run.
        set_by_hand = {plan.value for plan in witness.past_plans[key][1:] if plan.kind == "at"}
        windows = [
            launch
            for launch in (attempt.launch for attempt in attempts)
            if witness.outcome_of(launch.entry_id) == "succeeded"
            and launch.since not in (None, launch.slot)
            and launch.slot not in set_by_hand
        ]
        for earlier, later in pairwise(sorted(windows, key=lambda launch: launch.slot)):
            require(earlier.slot <= later.since, "tiling", earlier, "and", later)

    def _hold_edits(self, key):
        """Only a change of the host's zone gives a timing a slot that it does not list."""
        witness = self._witness
        kinds = {plan.kind for plan in witness.past_plans[key]}
        if len(witness.zones) == 1 and kinds <= {"cron", "quartz", "calendar", "every"}:
            for row in self.own[key]:
                require(row.revision, "edit", key, "fired", row)

    def _hold_decisions(self, key):
        """The ledger says that a person gave up a slot only where one did."""
        witness, plans = self._witness, self._witness.past_plans[key]
        for row in self.own[key]:
            if row.follow_up in ("resolved_done", "resolved_drop"):
                spans = witness.resolved[key, row.follow_up]
                for slot in (row.first_slot, row.slot):
                    require(any(low <= slot <= high for low, high in spans), "resolve", key, row)
            elif row.follow_up == "dropped" and key not in witness.written_off:
                was_one_shot = any(plan.kind == "at" for plan in plans)
                is_ended = row.reason in ("replaced", "cancel", "removed")
                require(was_one_shot and is_ended, "dropped", key, row)
            # A removed schedule that is written off owes nothing more, on its days off either.
            is_retired = key in witness.written_off and row.reason in ("removed", "excluded")
            if len(witness.policies[key]) == 1 and row.outcome != "succeeded" and not is_retired:
                require(row.required == (plans[0].missed == "all"), "required", key, row)

    def _hold_all(self, key):
        if self._witness.policies[key] == {"all"}:
            excuses = {"excluded", "gate", "expired"}
            excuses |= {"needs"} if key[0] in self._witness.with_needs else set()
            excuses |= {"paused", "removed"} if key in self._witness.written_off else set()
            for row in self.own[key]:
                dropped = row.outcome in ("merged", "missed", "skipped")
                require(not dropped or row.reason in excuses, "all", key, row)

    def _hold_open_slots(self, key, state):
        """The count is that of the entries, and no work that `all` asks for is lost unseen."""
        listed = sum(row.count for row in self.own[key] if row.follow_up == "needed")
        require(state.get("open_slots", 0) == listed, "open slots", key, listed, "are listed")
        for row in self.own[key]:
            lost = row.outcome not in (*OPEN, "succeeded")
            if not lost:
                require(row.follow_up is None, "open slots", key, row)
            elif row.required and row.reason not in ("excluded", "gate", "expired", "needs"):
                require(row.follow_up is not None, "open slots", key, row, "is not listed")

    def _hold_merged(self, key):
        """A merged slot is left to a later one, or to a manual run."""
        witness = self._witness
        rows = [row for row in self.own[key] if row.reason != "excluded"]
        if rows and not (witness.corrections or witness.requested[key[0], "manual"]):
            in_the_past = any(reign.plan.kind == "at" for reign in witness.reigns[key])
            require(rows[-1].outcome != "merged" or in_the_past, "merged", key, rows[-1])

    def _hold_exclusions(self, key):
        witness = self._witness
        (day, zone), *others = witness.exclusions[key]
        if key[0] in witness.with_needs:
            return  # It also skips the days that what it needs has off.
        if day is None or others or (zone is None and len(witness.zones) > 1):
            return
        for row in self.own[key]:
            for slot in (row.first_slot, row.slot):
                excluded = is_off(day, local(slot, zone or witness.zones[0]).date())
                require(excluded == (row.reason == "excluded"), "exclude", key, row)

    def hold_settled(self):
        """What is true once the faults have ended and the engines have nothing to do now."""
        witness, machine = self._witness, self._witness.machine
        wall = machine.read().wall
        default_zone = witness.zones[0] if witness.shared else machine.zone_name
        for key, state in self.states.items():
            plan = witness.plans[key]
            if not is_defined(witness, key):
                continue
            horizon = wall - (plan.delay or 0) - (plan.jitter or 0)
            behind = count_in(spans_of(state), state["cursor"], horizon)
            require(not behind, "settle", key, behind, "slots are not entered")
            zone = state["zone"].partition("@")[0]
            require(zone == (plan.timezone or default_zone), "settle", key, "is in", zone)
            self._hold_armed(key, state, plan, horizon)
        for (entry_id, _), (attempt, ending) in witness.attempts.items():
            if ending == "succeeded" and attempt.process.alive:
                require(witness.outcome_of(entry_id) == "succeeded", "result", attempt.launch)

    def _hold_armed(self, key, state, plan, horizon):
        """`at`, `after` and `boot` have their slot, or are waiting for it."""
        witness, own, armed = self._witness, self.own[key], state.get("armed")
        require(armed is None or armed > horizon, "settle", key, armed, "is not entered")
        if plan.kind == "at":
            # Where an earlier timing has a range over that instant, the slot gets a later one.
            moved = len(witness.reigns[key]) > 1
            revision = state["spans"][-1]["revision"]
            entered = any(
                row.first_slot <= plan.value <= row.slot or (moved and row.revision == revision)
                for row in own
            )
            require(entered or armed is not None, "hole", key, "`at` has no entry")
            require(entered or moved or armed == plan.value, "hole", key, "`at` is", armed)
        elif plan.kind == "after" and plan.end is None:
            owed = sum(row.count for row in own if row.outcome in OPEN)
            require(owed or armed is not None, "settle", key, "`after` has stopped")
            latest = max(plan.start or 0, witness.high + 3 * HOUR + plan.value + SECOND)
            require(armed is None or armed <= latest, "settle", key, "`after` waits too long")
            if len(witness.reigns[key]) == 1:
                require(owed + (armed is not None) == 1, "double", key, "`after` owes", owed)
        elif plan.kind == "boot" and len(witness.reigns[key]) == 1:
            boots = witness.machine.boots - witness.booted_since[key]
            entered = sum(row.count for row in own) + (armed is not None)
            require(entered <= boots + (plan.start is not None), "double", key, entered, "boots")
            if boots and not (plan.start or plan.end or plan.node or witness.corrections):
                require(entered, "hole", key, "no boot has a slot")
            require(armed is None or armed <= witness.high + DAY, "settle", key, armed)


def _reach(reign, moved):
    """How far it may account for. After a move west, fixed times are not passed a second time."""
    pattern = PATTERNS.get(reign.plan.value)
    return reign.high + 3 * HOUR + (WIDEST_MOVE if moved and pattern and pattern.fixed_time else 0)


def is_defined(witness, key):
    job = witness.jobs[key[0]]
    return job is not None and key[1] in job.schedules


def _bounded(revision, listing, after, until, start, end):
    return Span(revision, listing, max(after, (start or -FOREVER) - 1), min(until, end or FOREVER))


def _text_of(timing):
    length = timing.get("days", 0), timing.get("months", 0)
    return next((text for text in INTERVALS if INTERVALS[text] == length), timing.get("expression"))


def _zone_of(timing):
    return timing.get("zone", "UTC").partition("@")[0]


def _roll_of(timing):
    if "roll" not in timing:
        return None, None
    [(first, last)] = timing["roll"]["exclude"]
    return timing["roll"]["direction"], first if first == last else f"{first}..{last}"


def spans_of(state):
    found = []
    for span in state["spans"]:
        timing = span["timing"]
        text, zone, roll = _text_of(timing), _zone_of(timing), _roll_of(timing)
        if text in INTERVALS or roll[0]:
            listing = Days(text, zone, timing.get("anchor", 0), *roll)
        elif timing["kind"] == "every":
            listing = Grid(timing["anchor"], timing["interval"])
        elif text in PATTERNS:
            listing = Calendar(text, zone)
        else:
            continue
        after, until = span["after"], span.get("until", FOREVER)
        bounds = timing.get("start"), timing.get("end")
        found.append(_bounded(span["revision"], listing, after, until, *bounds))
    return found


def _span_of(reign, host_zone):
    plan = reign.plan
    if plan.kind == "every" and reign.anchor is not None:
        listing = Grid(reign.anchor, plan.value)
    elif plan.roll:
        listing = Days(plan.value, plan.timezone or host_zone, 0, plan.roll, plan.exclude)
    elif plan.value in PATTERNS:
        listing = Calendar(plan.value, plan.timezone or host_zone)
    else:
        return None
    return _bounded(0, listing, -FOREVER, FOREVER, plan.start, plan.end)


def count_in(spans, after, until):
    return sum(s.listing.count(max(after, s.after), min(until, s.until)) for s in spans)


def _has_moved_east(timing, reign):
    """A calendar interval keeps its local time, so in the host's new zone it may begin sooner."""
    start, plan = timing.get("start"), reign.plan
    if not (reign.start_may_move and start and plan.start):
        return False
    moved, written = ({reading_of(at, zone) for zone in ZONES} for at in (start, plan.start))
    is_anchored = plan.value not in INTERVALS or timing["anchor"] in moved & written
    return start < plan.start and bool(moved & written) and is_anchored


def _is_of(timing, reign):
    plan = reign.plan
    if (timing["kind"], timing.get("end")) != (plan.kind, plan.end):
        return False
    if timing.get("start") != plan.start and not _has_moved_east(timing, reign):
        return False
    if _roll_of(timing) != (plan.roll, plan.roll and plan.exclude):
        return False
    if plan.value in PATTERNS or plan.value in INTERVALS:
        return _text_of(timing) == plan.value and plan.timezone in (None, _zone_of(timing))
    if plan.kind == "every" and reign.anchor not in (None, timing["anchor"]):
        return False
    return timing.get("anchor" if plan.kind == "at" else "interval", 0) == plan.value
