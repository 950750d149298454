"""Loading and saving whole jobs, a batch at a time, in a fixed number of statements."""

from bisect import insort
from collections.abc import Callable, Collection, Iterator, Sequence
from operator import attrgetter
from typing import TypeVar

from msgspec import DecodeError, json

from makegood.errors import DamagedJobError, UnknownJobError
from makegood.model.job import Job, Schedule, ScheduleState
from makegood.model.spec import JobSpec
from makegood.store.driver import Driver, Row, Table
from makegood.store.entries import Entries, entry_of
from makegood.timing.instants import MINUTE, Instant

JOBS = Table("jobs", ("id", "name", "source", "definition"))
SCHEDULES = Table(
    "schedules",
    (
        *("id", "job_id", "name", "lane", "wake_at", "queue", "queued_at", "lock", "marks"),
        *("lock_limit", "lingering", "state", "written_at"),
    ),
    fixed=3,
)

BOOT = 1
VOIDED = 2
TROUBLED = 4
REMOVED = 8
DAMAGED = 16
OPEN_SLOTS = 32
WAKES = 128
TO_REVIEW = 256
UNMET = 512
NEEDS_A_PERSON = 2**14  # It must stay the highest: searches for trouble take the highest first.
"""The bits of `schedules.marks`, by which the few such schedules are found among millions."""

BATCH = 500
"""The most jobs that are loaded together."""
SET_ASIDE = MINUTE
"""How long a job that cannot be read, or that breaks a step, is left alone."""

T = TypeVar("T")

_SCHEDULE_COLUMNS = ", ".join(f"s.{column}" for column in SCHEDULES.columns)
_id_of = attrgetter("id")
_decode_spec = json.Decoder(JobSpec).decode
_decode_state = json.Decoder(ScheduleState).decode
_encode = json.Encoder().encode


def batches(items: Sequence[T]) -> Iterator[Sequence[T]]:
    return (items[start : start + BATCH] for start in range(0, len(items), BATCH))


def definition_of(spec: JobSpec) -> str:
    return _encode(spec).decode()


def _marks(job: Job, schedule: Schedule) -> int:
    state = schedule.state
    marks = BOOT if schedule.spec.kind == "boot" else 0
    if state.voided or state.void_extras:
        marks |= VOIDED
    if trouble := state.trouble:
        if trouble.holding:
            marks |= TROUBLED | NEEDS_A_PERSON
        elif trouble.failures or trouble.stuck or trouble.trend or trouble.paused_at:
            marks |= TROUBLED
    if state.removed_at is not None:
        marks |= REMOVED
    elif state.open_slots or state.blocked_slots or state.unknown_need:
        marks |= OPEN_SLOTS
    if state.review_from is not None:
        marks |= TO_REVIEW
    if job.spec.wake and (not schedule.halted or schedule.resumes_at):
        marks |= WAKES
    for entry in schedule.open:
        if entry.detail.waiting == "condition":
            marks |= UNMET
    return marks


def _schedule_row(job: Job, schedule: Schedule, written_at: Instant) -> Row:
    return (
        schedule.id,
        job.id,
        schedule.spec.name,
        schedule.lane,
        schedule.wake_at,
        schedule.queue,
        schedule.queued_at,
        job.spec.lock,
        _marks(job, schedule),
        job.spec.lock_limit,
        len(schedule.state.lingering),
        _encode(schedule.state).decode(),
        written_at,
    )


class Jobs:
    def __init__(self, driver: Driver, entries: Entries, write: bool) -> None:
        self._driver = driver
        self._entries = entries
        self._write = write
        self._specs: dict[int, tuple[str, JobSpec]] = {}
        self._rows: dict[int, Row] = {}
        self.damaged: dict[int, str] = {}
        """For each job that this transaction could not load, what to tell a person."""

    def lock(self, ids: Collection[int]) -> None:
        if ids and self._write:
            self._driver.lock_jobs(ids)

    def load(self, ids: Collection[int], *, locked: bool = False) -> list[Job]:
        """The jobs that exist, with their open entries. A writing transaction locks them first.

        A job whose rows cannot be read is left out, and noted in `damaged`.
        """
        if not ids:
            return []
        if not locked:
            self.lock(ids)
        rows = self._driver.rows(
            f"SELECT {_SCHEDULE_COLUMNS}, j.source, j.definition, j.name "
            "FROM jobs j JOIN schedules s ON s.job_id = j.id WHERE j.id {in_ints}",
            (ids,),
        )
        jobs: dict[int, Job] = {}
        schedules: dict[int, tuple[Schedule, Row]] = {}
        for row in rows:
            try:
                schedules[row[0]] = self._add_schedule(jobs, row), row
            except (DecodeError, LookupError) as error:
                self.note_damage(row[1], row[-1], error)
        for entry_row in self._entries.open_rows(schedules):
            schedule, row = schedules[entry_row[1]]
            try:
                schedule.open.append(entry_of(entry_row))
            except DamagedJobError as error:
                self.note_damage(row[1], row[-1], error.__cause__)
        return [job for job in jobs.values() if job.id not in self.damaged]

    def one(self, job_id: int) -> Job:
        """For a request about this job, to which its damage is the answer."""
        jobs = self.load([job_id])
        if job_id in self.damaged:
            raise DamagedJobError(self.damaged[job_id])
        if not jobs:
            raise UnknownJobError("the job has just been dropped")
        return jobs[0]

    def change_each(self, jobs: Sequence[Job], change: Callable[[Schedule], None]) -> list[Job]:
        """Change the schedules of jobs, for the sake of the whole store. Returns the jobs to save.

        A job whose stored values make the change fail counts as damaged, and holds up no other.
        """
        changed = []
        for job in jobs:
            try:
                for schedule in job.schedules:
                    change(schedule)
            except (DamagedJobError, ArithmeticError, LookupError, TypeError, ValueError) as error:
                self.note_damage(job.id, job.spec.name, error)
            else:
                changed.append(job)
        return changed

    def note_damage(self, job_id: int, name: str, cause: BaseException | None) -> None:
        self.damaged[job_id] = (
            f"job {name!r} is damaged in the store {self._driver.name} ({cause}) and is set aside. "
            f"Restore a backup, or drop it with `makegood remove --forget` and define it again"
        )

    def set_aside(self, ids: Collection[int], now: Instant) -> None:
        """Mark the jobs as damaged and have them tried again later, without reading them."""
        where = (
            "WHERE job_id {in_ints} "
            "AND ((marks & ?) = 0 OR wake_at IS NULL OR wake_at <= ? OR wake_at > ?)"
        )
        values = (ids, DAMAGED, now, now + SET_ASIDE)
        # In PostgreSQL even a lock is a write, which would wake every engine for another look.
        if ids and self._driver.rows(f"SELECT 1 FROM schedules {where}", values):
            self.lock(ids)
            self._driver.rows(
                f"UPDATE schedules SET wake_at = ?, queue = NULL, marks = marks | ? {where}",
                (now + SET_ASIDE, DAMAGED, *values),
            )

    def _add_schedule(self, jobs: dict[int, Job], row: Row) -> Schedule:
        own_id, job_id, name, lane, wake_at, queue, queued_at = row[:7]
        text, _, source, definition, _ = row[-5:]
        state = _decode_state(text)
        if (job := jobs.get(job_id)) is None:
            job = jobs[job_id] = Job(job_id, source, _decode_spec(definition))
            self._specs[job_id] = (source, job.spec)
        spec = state.retired or state.effective or job.spec.schedules[0]
        if spec.name != name:
            spec = {spec.name: spec for spec in job.spec.schedules}[name]
        schedule = Schedule(own_id, spec, state, lane, wake_at, queue, queued_at)
        insort(job.schedules, schedule, key=_id_of)
        self._rows[own_id] = row[:-3]
        return schedule

    def save(self, jobs: Sequence[Job], now: Instant) -> None:
        """Write what differs, and give ids to what is new. Load a job anew to change it again."""
        self._save_definitions(jobs)
        if new := [(job, each) for job in jobs for each in job.schedules if not each.id]:
            ids = self._driver.new_ids(SCHEDULES, len(new))
            for (_, schedule), own_id in zip(new, ids, strict=True):
                schedule.id = own_id
            self._driver.insert(SCHEDULES, [_schedule_row(*pair, now) for pair in new])
        written = self._entries.save([schedule for job in jobs for schedule in job.schedules])
        changed: list[tuple[Row | None, Row]] = []
        for job in jobs:
            for schedule in job.schedules:
                if stored := self._rows.get(schedule.id):
                    row = _schedule_row(job, schedule, max(now, schedule.state.cursor))
                    if row[:-1] != stored[:-1] or (schedule.id in written and row != stored):
                        changed.append((stored, row))
                        self._rows[schedule.id] = row
        self._driver.update_changed(SCHEDULES, changed)

    def _save_definitions(self, jobs: Sequence[Job]) -> None:
        new, changed = [], []
        for job in jobs:
            if not job.id:
                new.append(job)
                continue
            source, spec = self._specs.pop(job.id)
            if spec is not job.spec or source != job.source:
                changed.append((job.id, job.spec.name, job.source, definition_of(job.spec)))
        if changed:
            self._driver.update(JOBS, changed)
        if new:
            for job, job_id in zip(new, self._driver.new_ids(JOBS, len(new)), strict=True):
                job.id = job_id
            rows = [(job.id, job.spec.name, job.source, definition_of(job.spec)) for job in new]
            self._driver.insert(JOBS, rows)

    def definitions(self, names: Collection[str]) -> dict[str, tuple[int, str, str]]:
        """For each of the names that exists: its id, its source and its stored definition."""
        sql = "SELECT name, id, source, definition FROM jobs WHERE name {in_texts}"
        rows = self._driver.rows(sql, (names,))
        return {name: (job_id, source, text) for name, job_id, source, text in rows}

    def from_source(self, source: str) -> dict[str, int]:
        sql = "SELECT name, id FROM jobs WHERE source <> '' AND source = ?"
        return dict(self._driver.rows(sql, (source,)))

    def change_source(self, old: str, new: str) -> None:
        self.lock(sorted(self.from_source(old).values()))
        self._driver.rows(
            "UPDATE jobs SET source = ? WHERE source <> '' AND source = ?", (new, old)
        )

    def marked(self, mark: int, among: Collection[int] | None = None) -> set[int]:
        """The ids of the jobs that have a schedule with that mark."""
        sql = "SELECT job_id FROM schedules WHERE marks > 0 AND (marks & ?) > 0"
        if among is None:
            return set(self._driver.column(sql, (mark,)))
        sql = "SELECT job_id FROM schedules WHERE (marks & ?) > 0 AND job_id {in_ints}"
        return set(self._driver.column(sql, (mark, among)))

    def with_lingering(self) -> set[int]:
        return set(self._driver.column("SELECT job_id FROM schedules WHERE lingering > 0"))

    def to_review(self, limit: int) -> set[int]:
        """Some of the jobs whose entries retention is to look at again."""
        where = "marks > 0 AND marks >= ? AND (marks & ?) = ?"
        sql = f"SELECT job_id FROM schedules WHERE {where} LIMIT ?"
        return set(self._driver.column(sql, (TO_REVIEW, TO_REVIEW | DAMAGED, TO_REVIEW, limit)))

    def written_after(self, instant: Instant) -> list[int]:
        sql = "SELECT DISTINCT job_id FROM schedules WHERE written_at > ? ORDER BY job_id"
        return self._driver.column(sql, (instant,))

    def page(self, after_id: int, limit: int) -> list[int]:
        sql = "SELECT id FROM jobs WHERE id > ? ORDER BY id LIMIT ?"
        return self._driver.column(sql, (after_id, limit))

    def delete(self, ids: Collection[int]) -> None:
        """Drop locked jobs with all their history."""
        schedules = "SELECT id FROM schedules WHERE job_id {in_ints}"
        entries = f"SELECT id FROM entries WHERE schedule_id IN ({schedules})"
        for sql in (
            f"DELETE FROM outputs WHERE entry_id IN ({entries})",
            f"DELETE FROM entries WHERE schedule_id IN ({schedules})",
            f"DELETE FROM waits WHERE schedule_id IN ({schedules})",
            f"UPDATE waits SET fired = 1 WHERE upstream_id IN ({schedules}) AND fired = 0",
            "DELETE FROM needs WHERE job_id {in_ints}",
            "DELETE FROM schedules WHERE job_id {in_ints}",
            "DELETE FROM changes WHERE job_id {in_ints}",
            "DELETE FROM jobs WHERE id {in_ints}",
        ):
            self._driver.rows(sql, (ids,))

    def some_names(self) -> list[str]:
        """Enough names to suggest one for a misspelling."""
        return self._driver.column("SELECT name FROM jobs LIMIT 2000")
