"""The SQLite driver: WAL, every commit on disk, one writer at a time.

Invariant: no checkpoint runs while another connection can commit. Before 3.51.3, 3.50.7 and 3.44.6,
SQLite loses commits if one begins the log anew just as a checkpoint starts: see "The WAL-Reset Bug"
in https://sqlite.org/wal.html. So automatic checkpoints are off, and `_checkpoint` holds the write
lock. The checkpoint at closing is safe, since SQLite makes it only with the whole file locked.
"""

import os
import random
import sqlite3
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import AbstractContextManager, closing, nullcontext, suppress
from functools import cache, cached_property, lru_cache
from itertools import compress, count, repeat
from operator import is_not, itemgetter, ne
from threading import Event
from time import monotonic
from types import NoneType
from typing import Any

from msgspec import json

from makegood.errors import InputError, StoreError, StoreUnavailableError
from makegood.store import migrations
from makegood.store.driver import Borrowed, Driver, Row, Table
from makegood.store.nodes import Nodes
from makegood.store.presence import FilePresence, MemoryPresence
from makegood.store.sqlite_files import StoreFiles, code_of

MEMORY = ":memory:"
APPLICATION_ID = int.from_bytes(b"mkgd")
LOG_LIMIT = 4 * 2**20
"""A longer log gets a checkpoint. SQLite cuts it back to this size when it begins it anew."""

_PASSING = {
    sqlite3.SQLITE_BUSY,
    sqlite3.SQLITE_LOCKED,
    sqlite3.SQLITE_FULL,
    sqlite3.SQLITE_IOERR,
    sqlite3.SQLITE_CANTOPEN,
    sqlite3.SQLITE_READONLY,
    sqlite3.SQLITE_PROTOCOL,
    sqlite3.SQLITE_NOMEM,
}
_BUSY_PAUSE = 0.001
_MIGRATION_WAIT = 2.0
"""Seconds that a migration waits for other connections to close, as those of commands soon do."""
_SCALAR = (int, str, bytes, float, NoneType)
_MEMBER = "IN (SELECT value FROM json_each(?))"

Narrowed = tuple[str, Callable[[Row], Row]]
"""A statement that names only some columns, and what picks those from a row. They are chosen by a
mask with one byte for each column of the table."""


@cache
def _to_sqlite(sql: str) -> str:
    return sql.format(in_ints=_MEMBER, in_texts=_MEMBER, locked="", claim_join="", claimed="")


@lru_cache(1024)
def _insert(table: Table, verb: str) -> str:
    marks = ", ".join("?" * len(table.columns))
    return f"{verb} INTO {table.name} ({', '.join(table.columns)}) VALUES ({marks})"


@lru_cache(1024)
def _update(table: Table) -> str:
    terms = [f"{column} = ?{n}" for n, column in enumerate(table.columns, 1)]
    sets, key = ", ".join(terms[table.fixed :]), " AND ".join(terms[: table.key])
    return f"UPDATE {table.name} SET {sets} WHERE {key}"


@lru_cache(1024)
def _narrow_insert(table: Table, used: bytes) -> Narrowed:
    pick = itemgetter(*compress(count(), used)) if not all(used) else tuple
    return _insert(Table(table.name, pick(table.columns)), "INSERT"), pick


@lru_cache(1024)
def _narrow_update(table: Table, differs: bytes) -> Narrowed:
    pick = itemgetter(0, *compress(count(), differs))
    return _update(Table(table.name, pick(table.columns))), pick


@cache
def _last_id(table: Table) -> str:
    counter = f"SELECT seq FROM sqlite_sequence WHERE name = '{table.name}'"
    return f"SELECT max(coalesce(({counter}), 0), coalesce(max(id), 0)) FROM {table.name}"


def _bound(value: Any) -> Any:
    return value if isinstance(value, _SCALAR) else json.encode(list(value)).decode()


def _configured(files: StoreFiles) -> sqlite3.Connection:
    connection = files.connect()
    try:
        files.check()  # Only now is it settled which file the connection has.
        connection.executescript(
            "PRAGMA synchronous = FULL; PRAGMA fullfsync = ON; PRAGMA wal_autocheckpoint = 0; "
            f"PRAGMA journal_size_limit = {LOG_LIMIT}"
        )
    except BaseException:
        connection.close()
        raise
    return connection


class SqliteDriver(Driver):
    shared = False
    batch_window = 0
    _files: StoreFiles | None = None
    _may_have_inbox = True
    """Rows come there only with a copy of another store, so an empty inbox stays empty."""

    def __init__(self, path: str, *, create: bool, timeout: float) -> None:
        """`timeout` is how many seconds to wait for another writer."""
        self.name = path if path == MEMORY else os.path.realpath(path)
        self.presence = MemoryPresence()
        self._version = -1
        self._timeout, self._closed = timeout, False
        self._writing = self._has_stamped = self._announces = False
        if path != MEMORY:
            self._files = StoreFiles(self.name, create=create)
            self.presence = FilePresence(f"{self.name}-nodes")
        try:
            self._migrate()
        except BaseException:
            self.close()
            raise

    @cached_property
    def _connection(self) -> sqlite3.Connection:
        if self._closed:
            raise StoreError(f"the store {self.name} has been closed")
        if self._files is None:
            return sqlite3.connect(MEMORY, isolation_level=None, check_same_thread=False)
        self._files.check()
        self._files.set_foreign_log_aside()
        return _configured(self._files)

    def disconnect(self) -> bool:
        """Close the connection until its next use, as before a fork. False inside a transaction."""
        if "_connection" in vars(self):
            if self._connection.in_transaction:
                return False
            with self._files.disconnecting() if self._files else nullcontext():
                vars(self).pop("_connection").close()
            self._version = -1
        return True

    def _format(self) -> int:
        [(application, version, tables)] = self.rows(
            "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_master) "
            "FROM pragma_application_id, pragma_user_version"
        )
        if application != APPLICATION_ID and (application or tables):
            raise StoreError(
                f"{self.name} is another program's database, and was left as it is. "
                f"Give makegood a file of its own with --store"
            )
        return int(version)

    def _migrate(self) -> None:
        deadline = monotonic() + _MIGRATION_WAIT
        while True:
            pending = migrations.scripts("sqlite", found := self._format(), self.name)
            self.rows("PRAGMA journal_mode = WAL")
            if not pending:
                return
            if not found:
                self.rows("BEGIN IMMEDIATE")
                break
            at_work = Nodes(self).alive()
            if not at_work and self._begin_alone():
                break
            if at_work or monotonic() >= deadline:
                raise migrations.held_up(self.name, found, at_work)
            # Two processes that both want to migrate must not keep meeting.
            self.disconnect()
            Event().wait(random.uniform(0.01, 0.1))
        self._run_migrations()
        if found:
            self.disconnect()

    def _begin_alone(self) -> bool:
        """Lock the whole file until disconnecting. It fails if any other connection has it open."""
        try:
            self._connection.executescript("PRAGMA locking_mode = EXCLUSIVE; BEGIN IMMEDIATE")
        except sqlite3.Error as error:
            if code_of(error) != sqlite3.SQLITE_BUSY:
                raise self._explain(error) from error
        return self._connection.in_transaction

    def _run_migrations(self) -> None:
        try:
            for script in migrations.scripts("sqlite", self._format(), self.name):
                for statement in script.split(";\n"):
                    self.rows(statement)
            self.rows(f"PRAGMA application_id = {APPLICATION_ID}")
            self.rows(f"PRAGMA user_version = {migrations.FORMAT}")
            self.rows("COMMIT")
        finally:
            self.rollback()

    def _explain(self, error: sqlite3.Error) -> Exception:
        code = code_of(error)
        if code in _PASSING:
            return StoreUnavailableError(f"the store {self.name} cannot be used now: {error}")
        if code == sqlite3.SQLITE_NOTADB:
            return StoreError(f"{self.name} is not a makegood store, and was left as it is")
        if code == sqlite3.SQLITE_CORRUPT:
            return StoreError(
                f"the store {self.name} is damaged ({error}), and was left as it is. "
                f"Restore a backup, or move it away to start afresh"
            )
        return RuntimeError(f"the store refused a statement: {error}")

    def begin(self, *, write: bool) -> None:
        self._check_files()
        self.rows("BEGIN IMMEDIATE" if write else "BEGIN")
        self._writing, self._announces = write, False
        if self._files is not None:
            migrations.require_current(self.rows("PRAGMA user_version")[0][0], self.name)
            self._files.hold_log()
            if self._may_have_inbox:
                [(self.last_in_inbox,)] = self.rows("SELECT max(id) FROM inbox")
                self._may_have_inbox = self.last_in_inbox is not None

    def _check_files(self) -> None:
        """SQLite would go on with a file that is deleted or overwritten."""
        if self._files is not None and self._files.check():
            self.disconnect()  # The pages that it has cached may be another store's.

    def commit(self) -> None:
        files = self._files
        if files is None or not self._writing:
            self.rows("COMMIT")
            return
        files.check()
        try:
            stamped = files.stamp(self._connection)
        except sqlite3.Error as error:
            raise self._explain(error) from error
        self.rows("COMMIT")
        if self._announces:
            files.touch_log()
        # Until its first checkpoint, the file cannot be told from a copy made while it was closed.
        if (stamped and not self._has_stamped) or files.log_size() > LOG_LIMIT:
            self._checkpoint(files)
        self._has_stamped |= stamped

    def _checkpoint(self, files: StoreFiles) -> None:
        """Copy the log into the file. It waits for nobody: if it fails, the next commit tries.

        A connection cannot make a checkpoint in a transaction, so a second one does. The modes that
        take the write lock themselves will not do, since they go on without it when it is busy.
        """
        try:
            with suppress(sqlite3.Error, StoreError):
                self._connection.execute("BEGIN IMMEDIATE")
                with closing(_configured(files)) as other:
                    other.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchall()
        finally:
            self.rollback()

    def rollback(self) -> None:
        if "_connection" in vars(self):
            with suppress(sqlite3.Error):  # The next BEGIN reports what is wrong.
                self._connection.rollback()

    def rows(self, sql: str, parameters: Sequence[Any] = ()) -> list[Row]:
        bound, deadline = tuple(map(_bound, parameters)), None
        while True:
            try:
                return self._connection.execute(_to_sqlite(sql), bound).fetchall()
            except sqlite3.Error as error:
                deadline = deadline or monotonic() + self._timeout
                if code_of(error) != sqlite3.SQLITE_BUSY or monotonic() >= deadline:
                    raise self._explain(error) from error
            # SQLite's own handler backs off to 100 ms, and so starves behind a busy engine.
            Event().wait(_BUSY_PAUSE)

    def _each(self, sql: str, rows: Iterable[Row]) -> None:
        try:
            self._connection.executemany(sql, rows)
        except sqlite3.Error as error:
            raise self._explain(error) from error

    def insert(self, table: Table, rows: Sequence[Row]) -> None:
        """Only the columns that have a value, since binding None is several times as slow."""
        groups: dict[bytes, list[Row]] = defaultdict(list)
        for row in rows:
            groups[bytes(map(is_not, row, repeat(None)))].append(row)
        for used, alike in groups.items():
            sql, pick = _narrow_insert(table, used)
            self._each(sql, map(pick, alike))

    def update(self, table: Table, rows: Sequence[Row]) -> None:
        self._each(_update(table), rows)

    def update_changed(self, table: Table, changes: Sequence[tuple[Row | None, Row]]) -> None:
        """Only the columns that differ, since SQLite rewrites the index of each that is set."""
        groups: dict[bytes, list[Row]] = defaultdict(list)
        for stored, row in changes:
            groups[b"" if stored is None else bytes(map(ne, stored, row))].append(row)
        for differs, alike in groups.items():
            sql, pick = _narrow_update(table, differs) if differs else (_update(table), tuple)
            self._each(sql, map(pick, alike))

    def upsert(self, table: Table, rows: Sequence[Row]) -> None:
        self._each(_insert(table, "REPLACE"), rows)

    def new_ids(self, table: Table, count: int) -> Sequence[int]:
        first = self.last_id(table) + 1
        return range(first, first + count)

    def last_id(self, table: Table) -> int:
        """The counter of a busy table is written only when its highest row is deleted."""
        return int(self.rows(_last_id(table))[0][0])

    def set_last_id(self, table: Table, last: int) -> None:
        self.rows("DELETE FROM sqlite_sequence WHERE name = ?", (table.name,))
        self.rows("INSERT INTO sqlite_sequence (name, seq) VALUES (?, ?)", (table.name, last))

    def lock_jobs(self, ids: Collection[int]) -> None:
        """The one write lock covers all jobs."""

    def now(self) -> None:
        return None

    def try_locks(self, names: Collection[str]) -> set[str]:
        return set(names)

    def changed(self) -> bool:
        self._check_files()
        before, self._version = self._version, self.rows("PRAGMA data_version")[0][0]
        return bool(before != self._version)

    def changing_files(self) -> Sequence[str] | None:
        return None if self._files is None else (self.name, f"{self.name}-wal")

    def announce(self) -> None:
        """A daemon at rest watches the log. Other processes poll `changed`."""
        self._announces = True

    def listen(self, wake: Callable[[], None]) -> None:
        """SQLite gives no hints."""

    def borrow(self, connection: object, guard: AbstractContextManager[object]) -> Borrowed:
        raise InputError("connection: needs a PostgreSQL store. Add the job after your commit")

    def close(self) -> None:
        self._closed = True
        self.rollback()
        self.disconnect()

    def __del__(self) -> None:
        """A connection that is merely collected would make a checkpoint into any file."""
        if self._files is not None:
            self.close()
