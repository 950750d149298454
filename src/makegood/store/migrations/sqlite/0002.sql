-- The three busiest tables are made anew without AUTOINCREMENT, whose counter costs each commit a page.
-- An id must still never be used twice, so a trigger writes the counter when the highest is deleted.
ALTER TABLE jobs RENAME TO old_jobs;
ALTER TABLE schedules RENAME TO old_schedules;
ALTER TABLE entries RENAME TO old_entries;

CREATE TABLE jobs (
    id INTEGER PRIMARY KEY,
    name TEXT NOT NULL UNIQUE,
    source TEXT NOT NULL,
    definition TEXT NOT NULL
);
INSERT INTO jobs SELECT * FROM old_jobs;

CREATE TABLE schedules (
    id INTEGER PRIMARY KEY,
    job_id INTEGER NOT NULL,
    name TEXT NOT NULL,
    lane TEXT NOT NULL,
    wake_at INTEGER,
    queue INTEGER,
    queued_at INTEGER,
    lock TEXT,
    marks INTEGER NOT NULL,
    state TEXT NOT NULL,
    written_at INTEGER NOT NULL,
    -- How many runs may hold the schedule's lock, and how many of its ended attempts still do.
    lock_limit INTEGER NOT NULL DEFAULT 1,
    lingering INTEGER NOT NULL DEFAULT 0,
    UNIQUE (job_id, name)
);
INSERT INTO schedules SELECT *, 1, 0 FROM old_schedules;

CREATE TABLE entries (
    id INTEGER PRIMARY KEY,
    schedule_id INTEGER NOT NULL,
    revision INTEGER NOT NULL,
    first_slot INTEGER NOT NULL,
    slot INTEGER NOT NULL,
    count INTEGER NOT NULL,
    outcome TEXT NOT NULL,
    reason TEXT,
    trigger TEXT NOT NULL,
    since INTEGER,
    attempts INTEGER NOT NULL,
    exit_code INTEGER,
    started INTEGER,
    finished INTEGER,
    node TEXT,
    void INTEGER NOT NULL,
    stage INTEGER NOT NULL,
    owner TEXT,
    lock TEXT,
    aged_from INTEGER,
    detail TEXT NOT NULL,
    -- The states of slots. `slot_states.py` fills these columns in for the entries that exist.
    required INTEGER NOT NULL DEFAULT 0,
    follow_up TEXT,
    repair INTEGER NOT NULL DEFAULT 0,
    sent INTEGER NOT NULL DEFAULT 0,
    kept_until INTEGER
);
INSERT INTO entries SELECT *, 0, NULL, 0, 0, NULL FROM old_entries;

INSERT INTO sqlite_sequence (name, seq)
SELECT column1, coalesce((SELECT seq FROM sqlite_sequence WHERE name = 'old_' || column1), 0)
FROM (VALUES ('jobs'), ('schedules'), ('entries'));
DROP TABLE old_jobs;
DROP TABLE old_schedules;
DROP TABLE old_entries;
CREATE TRIGGER jobs_last_id BEFORE DELETE ON jobs WHEN old.id = (SELECT max(id) FROM jobs)
BEGIN UPDATE sqlite_sequence SET seq = max(seq, old.id) WHERE name = 'jobs'; END;
CREATE TRIGGER schedules_last_id BEFORE DELETE ON schedules WHEN old.id = (SELECT max(id) FROM schedules)
BEGIN UPDATE sqlite_sequence SET seq = max(seq, old.id) WHERE name = 'schedules'; END;
CREATE TRIGGER entries_last_id BEFORE DELETE ON entries WHEN old.id = (SELECT max(id) FROM entries)
BEGIN UPDATE sqlite_sequence SET seq = max(seq, old.id) WHERE name = 'entries'; END;

CREATE INDEX jobs_by_source ON jobs (source) WHERE source <> '';
CREATE INDEX schedules_due ON schedules (wake_at, lane, job_id) WHERE wake_at IS NOT NULL;
CREATE INDEX schedules_queued ON schedules (queue, queued_at) WHERE queue IS NOT NULL;
CREATE INDEX schedules_marked ON schedules (marks) WHERE marks > 0;
CREATE INDEX schedules_wanting_a_lock ON schedules (lock, lock_limit) WHERE queue IS NOT NULL AND lock IS NOT NULL;
CREATE INDEX schedules_lingering ON schedules (lingering) WHERE lingering > 0;

-- Every run writes to these four indexes of the ledger.
-- A slot has one entry of its own. Extra runs and void entries stand beside it.
CREATE UNIQUE INDEX entries_by_slot ON entries (
    schedule_id, slot,
    (CASE WHEN void = 0 AND (trigger = 'schedule' OR trigger = 'catchup') THEN 0 ELSE id END)
);
-- It is small, so what is running, and the ranges that wait, are found by reading all of it.
CREATE INDEX entries_open ON entries (schedule_id, stage, outcome, count) WHERE stage > 0;
CREATE INDEX entries_by_age ON entries (aged_from) WHERE aged_from IS NOT NULL;
-- The condition is always true. It keeps this index from every query that does not state it, such as
-- one for a single schedule, which would pass over all the others' entries.
CREATE INDEX entries_in_order ON entries (slot, id) WHERE revision >= 0;

-- A run that succeeds on time is in none of the others, unless its job has a `lock` or a `keep`.
CREATE INDEX entries_holding_a_lock ON entries (lock) WHERE outcome = 'running' AND lock IS NOT NULL;
CREATE INDEX entries_kept ON entries (kept_until, schedule_id) WHERE kept_until IS NOT NULL;
-- Only final ranges, since one that is being worked off changes with every run.
CREATE INDEX entries_ranges ON entries (schedule_id, slot, first_slot) WHERE count > 1 AND stage < 1;
CREATE INDEX entries_unusual ON entries (schedule_id, outcome, slot)
    WHERE stage = 0 AND outcome <> 'succeeded';
CREATE INDEX entries_needing_a_person ON entries (schedule_id, required, slot) WHERE follow_up = 'needed';
CREATE INDEX entries_blocked ON entries (schedule_id, slot) WHERE follow_up = 'blocked';
-- History lists the range of a removed job under its first slot.
CREATE INDEX entries_while_removed ON entries (first_slot) WHERE reason = 'removed';
-- Every final entry but a single slot that succeeded on time, in the order in which a report
-- groups them. It holds every column that a report names, so that no row is read.
CREATE INDEX entries_notable ON entries (
    schedule_id, revision, outcome, reason, required, follow_up, sent, slot, first_slot, count, trigger, void, stage
) WHERE stage = 0
    AND (outcome <> 'succeeded' OR reason IS NOT NULL OR count > 1 OR trigger <> 'schedule' OR void > 0 OR sent > 0);

-- Who changed what. The latest of each job's `series` are kept.
CREATE TABLE changes (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    job_id INTEGER NOT NULL,
    series TEXT NOT NULL,
    record TEXT NOT NULL
);
CREATE INDEX changes_by_job ON changes (job_id, series, id);

-- The answers to requests that came with an idempotency key.
CREATE TABLE requests (
    key TEXT PRIMARY KEY,
    made_at INTEGER NOT NULL,
    digest TEXT NOT NULL,
    answer TEXT NOT NULL
);
CREATE INDEX requests_by_age ON requests (made_at);

-- Changes that applications have committed in their own transactions, and that are yet to be made.
CREATE TABLE inbox (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    made_at INTEGER NOT NULL,
    record TEXT NOT NULL
);

-- An attempt's output is any number of rows, each with the offset at which its bytes start.
ALTER TABLE outputs RENAME TO old_outputs;
CREATE TABLE outputs (
    entry_id INTEGER NOT NULL,
    attempt INTEGER NOT NULL,
    start INTEGER NOT NULL,
    data BLOB NOT NULL,
    PRIMARY KEY (entry_id, attempt, start)
);
INSERT INTO outputs SELECT entry_id, attempt, 0, head FROM old_outputs WHERE length(head) > 0;
INSERT INTO outputs SELECT entry_id, attempt, total - length(tail), tail FROM old_outputs WHERE length(tail) > 0;
DROP TABLE old_outputs;

-- Pipelines. `needs` has a row for each name that a job needs, whether or not such a job exists.
CREATE TABLE needs (
    name TEXT NOT NULL,
    job_id INTEGER NOT NULL,
    PRIMARY KEY (name, job_id)
);
CREATE INDEX needs_by_job ON needs (job_id);
-- Slots that are to be judged again when an upstream schedule changes: see `store/needs.py`.
CREATE TABLE waits (
    upstream_id INTEGER NOT NULL,
    blocked INTEGER NOT NULL,
    last_slot INTEGER NOT NULL,
    since INTEGER NOT NULL,
    schedule_id INTEGER NOT NULL,
    first_slot INTEGER NOT NULL,
    fired INTEGER NOT NULL,
    PRIMARY KEY (upstream_id, blocked, last_slot, since, schedule_id, first_slot)
) WITHOUT ROWID;
CREATE INDEX waits_blocked ON waits (upstream_id, since) WHERE blocked = 1;
CREATE INDEX waits_by_schedule ON waits (schedule_id, fired);
CREATE INDEX waits_fired ON waits (schedule_id) WHERE fired = 1;
