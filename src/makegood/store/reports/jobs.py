"""Finding jobs by name and by trouble, and counting them. Nothing here writes."""

from collections import Counter
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from msgspec import DecodeError, Struct, json

from makegood.model.job import AT_ONCE
from makegood.model.spec import DEFAULT_SCHEDULE, JobSpec
from makegood.store.driver import Driver
from makegood.store.entries import IS_RUNNING
from makegood.store.jobs import DAMAGED, NEEDS_A_PERSON, REMOVED, TROUBLED
from makegood.timing.instants import Instant

SOONEST = 20_000
"""How many of the next schedules to come due are searched for one that no node can run."""

_OWES = "EXISTS (SELECT 1 FROM entries e WHERE e.schedule_id = s.id AND e.stage > 0)"
_IN_FORCE = f"(s.marks & {REMOVED}) = 0"
_EACH = "LIMIT 1 OFFSET 0"
"""Makes PostgreSQL run a subquery for each job, instead of starting from all schedules."""
_IS_LISTED = (
    f"EXISTS (SELECT 1 FROM schedules s WHERE s.job_id = j.id AND ({_IN_FORCE} OR {_OWES}) {_EACH})"
)


@dataclass(frozen=True, slots=True)
class Totals:
    """Totals of the whole store."""

    schedules: int
    running: int
    queued: int
    """Schedules that wait for a worker or a lock."""
    due: int
    """Schedules that an engine should have looked at by now."""
    troubled: int
    """Schedules that need a person, have just failed, or have a backlog that is not shrinking."""


class StoredSchedule(NamedTuple):
    job_id: int
    job: str
    id: int
    name: str


def _spec_of(text: str) -> JobSpec | None:
    try:
        return json.decode(text, type=JobSpec)
    except DecodeError:
        return None


def _holding(text: str) -> str:
    """A LIKE pattern for JSON in which a string holds the text."""
    inner = json.encode(text).decode()[1:-1]
    return "%" + inner.replace("!", "!!").replace("%", "!%").replace("_", "!_") + "%"


def listed(
    driver: Driver,
    after: str,
    limit: int,
    *,
    prefix: str,
    tags: Sequence[str],
    search: str,
    paused: bool,
    removed_too: bool,
    backward: bool,
) -> list[tuple[int, str, JobSpec | None]]:
    """Jobs by name, less the removed ones that owe nothing, unless `removed_too`.

    `tags`, `search` and `paused` are looked for anywhere in a definition or a state, so the caller
    must check each job. A definition that cannot be read is None.
    """
    if backward:
        terms, values = ["j.name < ?", "j.name >= ?"], list[object]((after, prefix))
    else:
        terms, values = ["j.name > ?" if after >= prefix else "j.name >= ?"], [max(after, prefix)]
    if prefix:
        terms.append("j.name < ?")
        values.append(prefix + "\U0010ffff")
    if tags:
        terms.append("(" + " OR ".join(["j.definition LIKE ? ESCAPE '!'"] * len(tags)) + ")")
        values += [f'%"tags":[{_holding(tag)}' for tag in tags]
    # A definition holds the two halves of JOB/SCHEDULE apart.
    for part in search.split("/", 1):
        # SQLite knows the case of no other letters, and no definition spells out `default`.
        if part and part.isascii() and not (part != search and part.lower() in DEFAULT_SCHEDULE):
            terms.append("lower(j.definition) LIKE ? ESCAPE '!'")
            values.append(_holding(part.lower()))
    if paused:
        stopped = f"SELECT 1 FROM schedules s WHERE s.job_id = j.id AND s.state LIKE ? {_EACH}"
        terms.append(f"(j.definition LIKE ? OR EXISTS ({stopped}))")
        values += ['%"enabled":false%', '%"paused":{%']
    if not removed_too:
        terms.append(_IS_LISTED)
    rows = driver.rows(
        f"SELECT j.id, j.name, j.definition FROM jobs j WHERE {' AND '.join(terms)} "
        f"ORDER BY j.name {'DESC' if backward else 'ASC'} LIMIT ?",
        (*values, limit),
    )
    return [(job_id, name, _spec_of(text)) for job_id, name, text in rows]


class _Tagged(Struct):
    tags: tuple[str, ...] = ()


def tag_counts(driver: Driver, among: int) -> Counter[str]:
    """How many listed jobs have each tag, of the `among` that were stored first."""
    texts = driver.column(
        "SELECT j.definition FROM (SELECT id, definition FROM jobs ORDER BY id LIMIT ?) j "
        f"WHERE j.definition LIKE ? AND {_IS_LISTED}",
        (among, '%"tags":[%'),
    )
    decode, tags = json.Decoder(_Tagged).decode, list[str]()
    for text in texts:
        with suppress(DecodeError):
            tags += decode(text).tags
    return Counter(tags)


def former_names(driver: Driver) -> set[str]:
    """The `renamed_from` of every job that has one. It reads all definitions."""
    sql = "SELECT definition FROM jobs WHERE definition LIKE ?"
    specs = map(_spec_of, driver.column(sql, ('%"renamed_from":%',)))
    return {spec.renamed_from for spec in specs if spec and spec.renamed_from}


def totals(driver: Driver, now: Instant, most: int) -> Totals:
    """Count the schedules and runs. `queued` and `due` stop at `most`."""
    marked = "SELECT count(*) FROM schedules WHERE marks > 0 AND (marks & ?) = ?"
    [(total, removed, *others)] = driver.rows(
        f"SELECT (SELECT count(*) FROM schedules), ({marked}), "
        f"(SELECT count(*) FROM entries e WHERE {IS_RUNNING}), "
        "(SELECT count(*) FROM (SELECT 1 FROM schedules WHERE queue IS NOT NULL LIMIT ?) q), "
        "(SELECT count(*) FROM (SELECT 1 FROM schedules WHERE wake_at > ? AND wake_at <= ? "
        f"LIMIT ?) d), ({marked})",
        (REMOVED, REMOVED, most, AT_ONCE, now, most, TROUBLED | REMOVED, TROUBLED),
    )
    return Totals(total - removed, *others)


def troubled(driver: Driver, limit: int) -> list[int]:
    """Those that are known to need a person come first, since theirs is the highest mark."""
    sql = "SELECT job_id FROM schedules WHERE marks > 0 AND (marks & ?) = ? ORDER BY marks DESC"
    return driver.column(sql + " LIMIT ?", (TROUBLED | REMOVED, TROUBLED, limit))


def set_aside(driver: Driver, limit: int) -> list[int]:
    """The jobs that an engine has found damaged."""
    sql = "SELECT job_id FROM schedules WHERE marks > 0 AND marks >= ? AND (marks & ?) > 0 LIMIT ?"
    return driver.column(sql, (DAMAGED, DAMAGED, limit))


def removed_owing(driver: Driver, limit: int) -> list[int]:
    """Those that were removed with runs that are owed, or with open slots."""
    sql = "SELECT s.job_id FROM schedules s WHERE s.marks > 0 AND (s.marks & ?) > 0"
    sql += f" AND (s.marks >= ? OR {_OWES}) LIMIT ?"
    return driver.column(sql, (REMOVED, NEEDS_A_PERSON, limit))


def with_work_due(driver: Driver, now: Instant, limit: int) -> list[int]:
    """Some of the jobs that are due, some that were just changed, and some that are under way."""
    waking = "SELECT job_id FROM schedules WHERE wake_at >= ? AND wake_at <= ? ORDER BY wake_at"
    running = "SELECT (SELECT job_id FROM schedules WHERE id = e.schedule_id) FROM entries e"
    return [
        *driver.column(waking + " LIMIT ?", (AT_ONCE + 1, now, limit)),
        *driver.column(waking + " LIMIT ?", (AT_ONCE, AT_ONCE, limit)),
        *driver.column("SELECT job_id FROM schedules WHERE queue IS NOT NULL LIMIT ?", (limit,)),
        *driver.column(f"{running} WHERE {IS_RUNNING} LIMIT ?", (limit,)),
    ]


def in_lanes(driver: Driver, lanes: Collection[str], limit: int) -> list[int]:
    soonest = "SELECT lane, job_id FROM schedules WHERE wake_at IS NOT NULL ORDER BY wake_at"
    queued = "SELECT lane, job_id FROM schedules WHERE queue IS NOT NULL"
    found = []
    for source in (soonest, queued):
        sql = f"SELECT job_id FROM ({source} LIMIT ?) s WHERE lane {{in_texts}} LIMIT ?"
        found += driver.column(sql, (SOONEST, lanes, limit))
    return found


def sources(driver: Driver) -> list[str]:
    """The files that jobs came from, with one read of the index for each."""
    following = "SELECT min(source) FROM jobs WHERE source <> '' AND source >"
    return driver.column(
        f"WITH RECURSIVE found (path) AS (SELECT ({following} '') UNION ALL "
        f"SELECT ({following} path) FROM found WHERE path IS NOT NULL) "
        "SELECT path FROM found WHERE path IS NOT NULL"
    )


def defined_by(driver: Driver, source: str, limit: int) -> list[JobSpec]:
    rows = driver.rows(
        "SELECT j.definition FROM jobs j WHERE j.source <> '' AND j.source = ? AND EXISTS "
        f"(SELECT 1 FROM schedules s WHERE s.job_id = j.id AND {_IN_FORCE} {_EACH}) LIMIT ?",
        (source, limit),
    )
    return [spec for (text,) in rows if (spec := _spec_of(text))]


def names_of(driver: Driver, schedule_ids: Collection[int]) -> dict[int, tuple[str, str]]:
    """For each schedule, its job's name and its own."""
    rows = driver.rows(
        "SELECT s.id, j.name, s.name FROM schedules s JOIN jobs j ON j.id = s.job_id "
        "WHERE s.id {in_ints}",
        (schedule_ids,),
    )
    return {schedule_id: (job, name) for schedule_id, job, name in rows}


def schedules_of(driver: Driver, job_ids: Collection[int]) -> list[StoredSchedule]:
    """The ids and names of the jobs' schedules, which can be read even if a job is damaged."""
    rows = driver.rows(
        "SELECT j.id, j.name, s.id, s.name FROM jobs j JOIN schedules s ON s.job_id = j.id "
        "WHERE j.id {in_ints}",
        (job_ids,),
    )
    return sorted(map(StoredSchedule._make, rows))


def jobs_of(driver: Driver, schedule_ids: Collection[int]) -> set[int]:
    return set(driver.column("SELECT job_id FROM schedules WHERE id {in_ints}", (schedule_ids,)))


def specs_named(driver: Driver, names: Collection[str]) -> list[JobSpec]:
    """Those that exist and can be read."""
    texts = driver.column("SELECT definition FROM jobs WHERE name {in_texts}", (names,))
    return list(filter(None, map(_spec_of, texts)))
