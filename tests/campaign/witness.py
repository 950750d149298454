"""The half of the checker that sees each start, end and commit as it happens.

It knows the plans, the machine's clocks and the store's tables, and uses no makegood code.
"""

import json
from collections import Counter, defaultdict, namedtuple
from dataclasses import dataclass, replace

from campaign.listing import DAY, HOUR, INTERVALS, MINUTE, SECOND, local

OWN = ("schedule", "catchup")
OPEN = ("pending", "running")
IS_OWN = "void = 0 AND trigger IN ('schedule', 'catchup')"

Row = namedtuple(
    "Row",
    "id schedule_id revision first_slot slot count outcome reason trigger since void "
    "required follow_up attempts started repair",
)


def short(word):
    """Launches and instants as a person would want to read them."""
    if hasattr(word, "entry_id"):
        name = f"{word.job.name}/{word.schedule} #{word.entry_id}.{word.attempt}"
        return f"{name} {word.trigger} {short(word.slot)} since {short(word.since)}"
    if isinstance(word, tuple):
        return " ".join(map(short, word))
    if isinstance(word, int) and 10**15 < word < 10**16:
        return f"{local(word, 'UTC'):%y-%m-%dT%H:%M:%S}"
    return "-" if word is None else str(word)


class Violation(AssertionError):
    def __init__(self, rule, *details):
        super().__init__(f"{rule}: {' '.join(map(short, details))}")
        self.rule = rule


def require(holds, rule, *details):
    if not holds:
        raise Violation(rule, *details)


@dataclass(slots=True)
class Reign:
    """A schedule's timing, and the lowest and highest that the clock stood at while it held."""

    plan: object
    anchor: int | None
    low: int
    high: int
    start_may_move: bool
    """Its `start` is, or is kept from, that of a calendar interval in the host's zone."""


def timing_of(plan):
    return (
        plan.kind,
        plan.value,
        plan.timezone,
        plan.start,
        plan.end,
        plan.roll,
        plan.roll and plan.exclude,
    )


def _run_of(entry_id, trigger, slot):
    """A range keeps its id as slots are taken from it, and a correction renames a manual run."""
    return entry_id, None if trigger == "manual" else slot


class Witness:
    def __init__(self, sql, machine, settings, *, shared):
        self.sql, self.machine, self._settings, self.shared = sql, machine, settings, shared
        self.jobs = {}
        """The plans in force. A removed job has none."""
        self.plans = {}
        """The last plan of each (job, schedule), removed or not."""
        self.past_plans = defaultdict(list)
        self.with_needs, self.once_removed, self.void_jobs = set(), set(), set()
        """The jobs that ever had `needs`, were removed, or ran at a time that was taken back."""
        self.may_overlap = set()
        """The schedules whose runs have ever been allowed to go at once, out of order."""
        self.set_back = defaultdict(set)
        """For each schedule, the times that had passed when an edit made them its `at`."""
        self.resolved = defaultdict(list)
        """For each schedule and way of resolving, the spans that a person has given."""
        self.repairs = defaultdict(list)
        """For each schedule, the attempts at repairs that succeeded."""
        self._keys = {}
        self._written_starts = {}
        self.reigns = defaultdict(list)
        self.policies, self.exclusions = defaultdict(set), defaultdict(set)
        self._reruns = defaultdict(bool)
        """What each schedule has ever been set to."""
        self.zones = [machine.zone_name]
        self.paused, self.written_off = {}, set()
        """`paused` has the end of each pause, or None."""
        self.requested = Counter()
        self.accepting = False
        self.shown = {}
        self.going = []
        self.attempts = {}
        """Every attempt that began, by entry and number, with how it ended."""
        self.successes = defaultdict(dict)
        """For each schedule, the attempt at each slot that succeeded and counts."""
        self._void_successes = []
        self._consents, self._refusals = set(), set()
        self._latest = {}
        self._outcomes = {}
        self.now = self.high = self._highest = self._created = machine.read().wall
        self.corrections = 0
        self.clock_steps = 0
        self.sleeps = []
        """The start and the end of each sleep since the clock was last stepped."""
        self.implausible = False
        self._clock = self._setting()
        self._watchers = set()
        """The engines that have committed since the clock was last stepped."""
        self._yet_to_look = set()
        """On a shared store, engines that will notice a step that another process met first."""
        self.owed_from, self.booted_since = {}, {}

    def outcome_of(self, entry_id):
        return self._outcomes.get(entry_id)

    def keys(self):
        """The job and the name of each schedule, by its id."""
        if len(self._keys) != len(self.plans) or not self._keys:
            sql = "SELECT s.id, j.name, s.name FROM schedules s JOIN jobs j ON j.id = s.job_id"
            self._keys = {id_: (job, name) for id_, job, name in self.sql(sql)}
        return self._keys

    def meta(self):
        return json.loads(self.sql("SELECT record FROM meta").fetchone()[0])

    def is_halted(self, key):
        """By its definition, or by a pause of any kind."""
        job = self.jobs[key[0]]
        if job is None or key[1] not in job.schedules or not self.plans[key].enabled:
            return True
        [id_] = [id_ for id_, other in self.keys().items() if other == key]
        [(state,)] = self.sql("SELECT state FROM schedules WHERE id = ?", (id_,))
        return json.loads(state).get("paused") is not None

    def defined(self, name, job):
        self.jobs[name] = job
        self.once_removed.update([] if job else [name])
        for schedule, plan in job.schedules.items() if job else ():
            key = (name, schedule)
            before = self.plans.get(key)
            plan = self._with_start_in_force(key, before, plan)
            self.plans[key] = plan
            self.past_plans[key].append(plan)
            self.with_needs.update([name] if plan.needs else [])
            if job.overlap == "allow" and plan.missed != "all":
                self.may_overlap.add(key)
            self.policies[key].add(plan.missed)
            self.exclusions[key].add((plan.exclude, plan.timezone))
            if before and before.kind == plan.kind == "at" and before.value != plan.value:
                self._see_move(key, before)
            if before and plan.kind == "at" and before.value != plan.value <= self.high:
                self.set_back[key].add(plan.value)
            reruns = job.rerun_interrupted
            self._reruns[key] |= plan.missed != "skip" if reruns is None else reruns
            if before is None or timing_of(before) != timing_of(plan):
                self._begin_reign(key, before, plan, job.schedules[schedule].start)
            if before is None or before.missed != plan.missed or plan.kind == "at":
                self._latest.pop(key, None)

    def _see_move(self, key, before):
        """The slot of a one-shot that waits is replaced by the new one."""
        [id_] = [id_ for id_, other in self.keys().items() if other == key]
        sql = f"SELECT id FROM entries WHERE schedule_id = ? AND slot = ? AND {IS_OWN}"
        left = self.sql(f"{sql} AND outcome = 'pending'", (id_, before.value)).fetchone()
        is_its_own = all(plan.kind == "at" for plan in self.past_plans[key])
        require(left is None or not is_its_own, "one-shot", key, "was moved, and still owes", left)

    def _with_start_in_force(self, key, before, plan):
        """A `start` that is moved up to about now leaves a schedule that has begun as it is."""
        written, self._written_starts[key] = self._written_starts.get(key), plan.start
        if before is None or None in (before.start, plan.start):
            return plan
        about_now = max(before.start, self.now - 10 * MINUTE) <= plan.start <= self.now + SECOND
        kept = plan.start == written or (about_now and before.start <= self.now)
        return replace(plan, start=before.start) if kept else plan

    def _begin_reign(self, key, before, plan, written_start):
        anchor = written_start or (None if self.implausible else self.now - self.now % SECOND)
        start_may_move = plan.value in INTERVALS and not plan.timezone
        if before is not None:
            last = self.reigns[key][-1]
            start_may_move |= last.start_may_move and plan.start == before.start
            last.high = max(last.high, self.high)
            same_grid = (before.kind, before.value) == (plan.kind, plan.value)
            if same_grid and plan.start in (None, before.start):
                anchor = last.anchor
        low = min(self.now, plan.start - 1) if before is None and plan.start else self.now
        self.reigns[key].append(Reign(plan, anchor, low, self.high, start_may_move))
        self.owed_from.setdefault(key, low)
        self.booted_since[key] = self.machine.boots

    def read_by_engine(self):
        """An engine remembers a reading even if it commits nothing."""
        self._highest = max(self._highest, self.machine.now + self.machine.error)

    # Commits

    def committed(self, rows, engine):
        """`engine` is the process whose step it was, or None for a command."""
        machine = self.machine
        wall = machine.now + machine.error
        before, corrections = self._clock, self.corrections
        # A command goes by a stored reading, and may leave a narrow correction to an engine.
        far_back = wall < max(self.high, self._highest) - 3 * HOUR
        if self.implausible or self.accepting or far_back or self._clock != self._setting():
            self._see_step(wall, watched=engine in self._watchers)
        else:
            self.now = wall
            self.high = max(self.high, self.now)
        if engine in self._yet_to_look:
            self._yet_to_look.remove(engine)
            self._see_cursors(wall)
        if self._clock != before:
            self._yet_to_look |= self._watchers - {engine} if self.shared else set()
            self._watchers.clear()
        self._watchers.update([engine] if engine else [])
        for key in [key for key, until in self.paused.items() if until and until <= self.now]:
            del self.paused[key]
        if self.corrections > corrections:
            # The past part of a range that was cut is a new row, but no new decision.
            cut = {row.schedule_id for row in rows if row.void and row.reason == "overlap"}
            for row in rows:
                if row.schedule_id in cut and row.reason == "overlap":
                    self._outcomes.setdefault(row.id, row.outcome)
        for row in rows:
            self._see_row(row)

    def _see_row(self, row):
        entry_id, outcome = row.id, row.outcome
        if row.void and row.attempts:
            self.void_jobs.add(self.keys()[row.schedule_id][0])
        before = self._outcomes.get(entry_id)
        if before == outcome:
            return
        self._outcomes[entry_id] = outcome
        require(before is None or before in OPEN, "final", entry_id, before, "became", outcome)
        if row.trigger in OWN and outcome in ("skipped", "interrupted") and not row.void:
            self._hold_given_up(row, self.keys()[row.schedule_id])
        if before is None:
            return
        if outcome == "succeeded":
            seen = self.attempts.get((entry_id, row.attempts))
            require(seen and seen[1] == "succeeded", "truth", entry_id, "never succeeded")
        elif outcome == "failed" and row.reason != "gate" and row.count == 1:
            require((entry_id, row.attempts) in self.attempts, "truth", entry_id, "never began")
        elif outcome == "skipped" and row.reason == "gate" and row.follow_up != "not_needed":
            require(self.was_refused(row), "gate", entry_id, "was never refused")
        if before == "running":
            going = any(attempt.launch.entry_id == entry_id for attempt in self.going)
            require(not going, "truth", entry_id, "is still going")

    def _hold_given_up(self, row, key):
        """A pause, a sleep and a clean stop cost no run."""
        plans, job = self.past_plans[key], self.jobs.get(key[0])
        if not plans or not job:
            return
        if row.reason == "paused" and all(plan.kind == "at" for plan in plans):
            require(row.follow_up == "dropped", "one-shot", key, "was skipped for a pause", row)
        elif row.reason == "overlap" and self.policies[key] == {"once"}:
            delays = {plan.delay or 0 for plan in plans}
            if len(delays) == 1 and not any(plan.jitter for plan in plans):
                due = row.slot + delays.pop()
                # A change of zone gives its slot the whole second in which it happened.
                latest = due + (0 if row.revision else SECOND)
                slept = any(start < due and latest < end for start, end in self.sleeps)
                require(not slept, "sleep", key, "came due in one, and was skipped", row)
        elif row.reason == "stop" and self.policies[key] == {"all"} and not self.corrections:
            may_end = job.gate or job.rerun_interrupted is False or row.follow_up == "dropped"
            may_end = may_end or any(plan.max_age or plan.needs for plan in plans)
            require(may_end, "stop", key, "was given up", row)

    def was_refused(self, row):
        return _run_of(row.id, row.trigger, row.slot) in self._refusals

    def _setting(self):
        """Changes with a boot or a step, but not with time or sleep."""
        machine = self.machine
        return machine.boots, machine.now + machine.error - machine.uptime

    def may_undo(self):
        """Whether the next commit is the first since a forward step that follows a correction."""
        return self.corrections > 0 and self._setting() > self._clock

    def _see_step(self, wall, *, watched):
        clock = self.meta()["clock"]
        if self.accepting and (wall < self._created - DAY or clock["created_at"] == wall):
            self._created = min(self._created, wall)
        unsure = self._clock[0] != self.machine.boots and not self.machine.synchronised
        unsure = unsure and not self.shared  # A server's clock is always believed.
        # The stored reading may be a minute old, and the checker's is not.
        high = clock["high"] if abs(clock["high"] - self.high) < 2 * MINUTE else self.high
        high = max(high, clock["high"]) if clock.get("implausible") else high
        dead = unsure and not self.accepting and wall < high - 3 * HOUR
        self.implausible = wall < self._created - DAY or dead
        require(self.implausible == clock.get("implausible", False), "clock", "implausible?", wall)
        if self.implausible:
            self.now = clock["high"]
            self.high = max(self.high, self.now)
            return
        (boot, setting), self._clock = self._clock, self._setting()
        for reigns in self.reigns.values():
            reigns[-1].low = min(reigns[-1].low, wall)
            reigns[-1].high = max(reigns[-1].high, self.high)
        if clock.get("corrections", 0) > self.corrections:
            if self.accepting and boot == self._clock[0] and self._clock[1] > setting:
                # One transaction has undone a correction, which put cursors up to three hours
                # ahead, and then accepted the clock as it is.
                self.high = max(self.high, wall + 3 * HOUR)
            require(
                wall < max(self._highest, self.high) - (0 if self.accepting else 3 * HOUR),
                "clock",
                "corrected at",
                wall,
                self._highest,
                self.high,
            )
            self._correct(wall)
        else:
            # The stored reading may be a minute old.
            require(wall >= self.high - 3 * HOUR - 2 * MINUTE, "clock", "no correction at", wall)
            # A shared store keeps no reading, so only an engine that made one can tell a step.
            is_seen = boot == self._clock[0] and (watched or not self.shared)
            if is_seen and self._clock[1] - setting > 3 * HOUR + MINUTE:
                self._undo(wall)
            if boot == self._clock[0] and self._clock[1] > setting:
                self._see_cursors(wall)
        self.now, self.high = wall, max(self.high, wall)

    def _see_cursors(self, wall):
        """Cursors that an undone correction has put back ahead of the clock count as read."""
        high = self.meta()["clock"]["high"]
        require(high <= max(self._highest, self.high, wall + 3 * HOUR), "clock", "high")
        self.high = max(self.high, high)

    def _correct(self, wall):
        self.corrections += 1
        self.high = self._highest = wall
        self._latest.clear()
        sql = "SELECT schedule_id FROM entries WHERE trigger = 'manual' AND started >= ?"
        self.void_jobs.update(self.keys()[id_][0] for (id_,) in self.sql(sql, (wall - 1,)))
        void_from = self._uncut_ranges(wall)
        for key, successes in self.successes.items():
            for slot in [slot for slot in successes if slot >= void_from.get(key, wall + 1)]:
                self._void_successes.append((key, slot, successes.pop(slot)))

    def _uncut_ranges(self, wall):
        """Where each void range begins that holds `wall`, and whose slots no timing lists."""
        rows = self.sql(
            "SELECT s.id, s.state, e.revision, e.first_slot FROM entries e JOIN schedules s "
            "ON s.id = e.schedule_id WHERE e.void > 0 AND e.first_slot <= ? AND e.slot > ?",
            (wall, wall),
        ).fetchall()
        return {
            self.keys()[id_]: first
            for id_, state, revision, first in rows
            for span in json.loads(state)["spans"]
            if span["revision"] == revision and span["timing"]["kind"] in ("after", "boot", "needs")
        }

    def _undo(self, wall):
        """The void runs that the step passed over count again."""
        for key, slot, attempt in self._void_successes:
            entry_id = attempt.launch.entry_id
            passed = self.high < slot <= wall and self._outcomes[entry_id] == "succeeded"
            if passed and not self._was_attempted_since(key, entry_id, slot):
                self.successes[key].setdefault(slot, attempt)
        self._void_successes = [found for found in self._void_successes if found[1] > wall]

    def _was_attempted_since(self, key, entry_id, slot):
        """Even with no work begun: a gate broke, or a start reached the disk before a crash."""
        sql = (
            "SELECT schedule_id FROM entries"
            " WHERE id > ? AND slot = ? AND trigger IN ('schedule', 'catchup') AND attempts > 0"
        )
        return any(self.keys()[id_] == key for (id_,) in self.sql(sql, (entry_id, slot)).fetchall())

    # The runner

    def answered(self, launch, gates, answer):
        if answer == "go" and (gates or not launch.job.gate):
            self._consents.add(_run_of(launch.entry_id, launch.trigger, launch.slot))
        elif answer == "skip":
            self._refusals.add(_run_of(launch.entry_id, launch.trigger, launch.slot))

    def told_to_end(self, attempt):
        """Only a timeout, a stop, `cancel` and `replace` end a run. A hand-over does not."""
        launch = attempt.launch
        [(detail,)] = self.sql("SELECT detail FROM entries WHERE id = ?", (launch.entry_id,))
        timed_out = launch.job.timeout and self.machine.awake - attempt.began >= launch.job.timeout
        has_cause = timed_out or attempt.process.signalled or json.loads(detail).get("cancel")
        require(has_cause, "cut short", launch)

    def ended(self, attempt, ending):
        launch, process = attempt.launch, attempt.process
        self.going.remove(attempt)
        ending = "ended" if attempt.told_to_end else ending if process.alive else "orphaned"
        self.attempts[launch.entry_id, launch.attempt] = (attempt, ending)
        if launch.job.timeout and process.alive and process.frozen_until <= attempt.began:
            lasted = self.machine.awake - attempt.began
            require(lasted <= launch.job.timeout + 10 * SECOND, "timeout", launch)
        if ending == "succeeded":
            sql = "SELECT void, repair FROM entries WHERE id = ?"
            [(void, repair)] = self.sql(sql, (launch.entry_id,))
            if launch.trigger in OWN and not void:
                self.successes[launch.job.name, launch.schedule][launch.slot] = attempt
            elif repair and not void:
                repairs = self.repairs[launch.job.name, launch.schedule]
                repairs[:] = [each for each in repairs if each.launch.entry_id != launch.entry_id]
                repairs.append(attempt)

    def started(self, attempt):
        launch, machine = attempt.launch, self.machine
        key, name = (launch.job.name, launch.schedule), (launch.entry_id, launch.attempt)
        job = self.jobs[key[0]]
        require(job and key[1] in job.schedules, "removed", launch)
        require(not attempt.process.stopping and not self.implausible, "halt", launch)
        require(name not in self.attempts, "twice", launch)
        self.attempts[name] = (attempt, None)
        columns = "outcome, attempts, first_slot, slot, void, schedule_id"
        sql = f"SELECT {columns} FROM entries WHERE id = ?"
        *row, schedule_id = self.sql(sql, name[:1]).fetchone() or [None]
        on_disk = ["running", launch.attempt, launch.slot, launch.slot, 0]
        require(row == on_disk and self._outcomes.get(name[0]) == "running", "on disk", launch, row)
        plan = job.schedules[key[1]]
        self._hold_limits(attempt, job, plan)
        if job.gate or job.wait_for:
            run = _run_of(launch.entry_id, launch.trigger, launch.slot)
            require(run in self._consents, "gate", launch)
        require(plan.node in (None, attempt.process.name), "node", launch)
        if launch.trigger in OWN:
            self._hold_time(launch, key, plan, machine.now + machine.error)
            self._hold_history(launch, key, plan, schedule_id)
        elif launch.trigger == "backfill":
            has_none = self._last_window(schedule_id, launch.slot) is None
            attempt.is_first = has_none and plan.missed == "all"
        self.going.append(attempt)

    def _hold_limits(self, attempt, job, plan):
        launch, settings = attempt.launch, self._settings
        mine = catching_up = 0
        holders = [other.launch for other in self.going if other.launch.job.lock == job.lock]
        if job.lock is not None and holders:
            limits = (self._limit_of(holder.job) for holder in holders)
            require(len(holders) < min(job.lock_limit, *limits), "lock", launch, *holders)
        for other in self.going:
            going = other.launch
            require(going.entry_id != launch.entry_id, "twice", launch)
            if going.job.name == launch.job.name:
                same = going.schedule == launch.schedule
                allowed = job.overlap == "allow" or (job.independent and not same)
                require(allowed, "overlap", launch, going)
            if other.process is attempt.process:
                mine += 1
                catching_up += going.trigger in ("catchup", "backfill")
        require(mine < settings.workers, "workers", launch)
        may_borrow = plan.missed == "all" or plan.kind == "at"
        is_limited = launch.trigger == "backfill" or (
            launch.trigger == "catchup" and not may_borrow
        )
        if is_limited and settings.catchup_workers:
            require(catching_up < settings.catchup_workers, "catch-up workers", launch)

    def _limit_of(self, holder):
        """That with which the run began, or a higher one that its job has been given since."""
        job = self.jobs[holder.name]
        return max(holder.lock_limit, job.lock_limit if job else 1)

    def _hold_time(self, launch, key, plan, wall):
        require(plan.enabled and key not in self.paused, "paused", launch)
        late = wall - launch.slot - (plan.delay or 0)
        require(late >= 0, "early", launch)
        if plan.max_age is not None:
            require(late <= plan.max_age + (plan.jitter or 0), "max_age", launch)
        if plan.window is not None:
            hour = local(wall, plan.timezone or self.machine.zone_name).hour
            opens, closes = plan.window
            require((hour - opens) % 24 < (closes - opens) % 24, "window", launch)

    def _last_window(self, schedule_id, before, condition=""):
        sql = (
            "SELECT max(slot) FROM entries WHERE schedule_id = ? AND slot < ? AND void = 0 "
            "AND outcome = 'succeeded' AND (repair = 1 OR trigger IN ('schedule', 'catchup')) "
            + condition
        )
        return self.sql(sql, (schedule_id, before)).fetchone()[0]

    def _hold_history(self, launch, key, plan, schedule_id):
        if self._void_successes:
            self._void_successes = [v for v in self._void_successes if v[:2] != (key, launch.slot)]
        before = self.attempts.get((launch.entry_id, launch.attempt - 1))
        if before and before[1] == "orphaned" and not self._reruns[key]:
            raise Violation("at most once", launch)
        done = self.successes[key].pop(launch.slot, None)
        if done is not None:
            # Work happens at least once: only a success that died with its process is made again.
            lost = not done.process.alive and self._outcomes[done.launch.entry_id] != "succeeded"
            require(lost, "again", launch, "after", done.launch)
        own = f"FROM entries WHERE schedule_id = ? AND slot < ? AND {IS_OWN}"
        place = (schedule_id, launch.slot)
        if plan.missed == "all":
            earlier = self.sql(f"SELECT id {own} AND stage > 0", place).fetchone()
            require(earlier is None, "order", launch, "before entry", earlier)
            require(launch.slot >= self._latest.get(key, 0), "order", launch)
            self._latest[key] = launch.slot
        if launch.since == launch.slot:
            holds = f"AND repair = 1 AND {launch.slot} BETWEEN coalesce(since, 0) + 1 AND slot"
            require(self._last_window(schedule_id, 2**62, holds), "since", launch, "is empty")
            return
        last = self._last_window(schedule_id, launch.slot)
        has_run = self.sql(f"SELECT 1 {own} AND outcome = 'succeeded'", place).fetchone()
        if has_run and not (plan.needs and plan.missed == "all"):
            require(launch.since is not None and launch.since <= last, "since", launch, last)
            is_rerun = launch.slot in self.set_back[key]
            read = self._last_window(schedule_id, launch.slot, "AND coalesce(since, 0) < slot")
            require(launch.since >= read or is_rerun, "tiling", launch, "reads", read, "again")
        elif plan.needs and plan.missed == "all" and launch.since is not None:
            [(before,)] = self.sql(f"SELECT max(slot) {own}", place)
            require(launch.since <= (before or launch.since), "since", launch, "misses", before)
        require(launch.since is None or launch.since < launch.slot, "since", launch)
