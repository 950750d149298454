"""A SQLite store's file and its write-ahead log, the `-wal` file, kept as a pair.

SQLite applies whatever log it finds beside a file, so a backup that is put in a store's place is
corrupted by the log that was there. To tell the two apart, the store holds a random stamp. The
first commit after each checkpoint replaces it, and names both the old stamp and the new. A log
belongs to a file if it names the file's stamp. This goes by content alone, so the two may be
moved or copied together.

Invariants:
- A process holds a shared `flock` on the log while it is connected. SQLite never locks that file.
- The store's file is opened only through SQLite, since closing any other descriptor of it would
  drop this process's locks.
"""

import logging
import os
import re
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from makegood.errors import StoreError, StoreReplacedError, StoreUnavailableError
from makegood.host import locks

# The stamp is a spare row of SQLite's table of counters. That is outside the store's format, and
# is left behind by `store copy`.
_READ_STAMP = "SELECT substr(name, -16) FROM sqlite_sequence WHERE name GLOB 'makegood-stamp *'"
_ADD_STAMP = "INSERT INTO sqlite_sequence (name, seq) VALUES (?, 0)"
_CHANGE_STAMP = "UPDATE sqlite_sequence SET name = ? WHERE name GLOB 'makegood-stamp *'"
_STAMPS = re.compile(rb"makegood-stamp ([0-9a-f]{16}) ([0-9a-f]{16})")
_NO_STAMP = "0" * 16

log = logging.getLogger("makegood")


def code_of(error: sqlite3.Error) -> int:
    """SQLite's primary result code."""
    return int(getattr(error, "sqlite_errorcode", 0)) & 0xFF


class StoreFiles:
    def __init__(self, path: str, *, create: bool) -> None:
        self._path, self._log_path = path, f"{path}-wal"
        self._uri = Path(path).as_uri()
        self._inode = _prepare_file(Path(path), create=create)
        self._log: BinaryIO | None = None
        self._log_inode = 0
        self._checked: tuple[int, int] | None = None
        """The file's size and time of change when it was last found to belong to the log."""
        self._stamp: str | None = None
        """The file's stamp at that time."""
        self._outdated_stamp: str | None = None
        """A stamp that the log is known to have replaced."""

    def connect(self, options: str = "mode=rw") -> sqlite3.Connection:
        """A connection that has read nothing yet, and so has not touched the log."""
        uri = f"{self._uri}?{options}"
        return sqlite3.connect(
            uri, timeout=0, isolation_level=None, check_same_thread=False, uri=True
        )

    def hold_log(self) -> None:
        """Call this once the connection has read in WAL mode, after which SQLite keeps the log."""
        if self._log is None:
            self._log = self._open_log()
            if self._log is not None:
                self._log_inode = os.fstat(self._log.fileno()).st_ino
                locks.lock_shared(self._log.fileno())
                self.check()

    def touch_log(self) -> None:
        """Wake a daemon that watches the log. Its writes do so too, but before they can be read."""
        if self._log is not None:
            with suppress(OSError):  # The daemon also looks by itself, every few seconds.
                os.utime(self._log.fileno())

    def log_size(self) -> int:
        return 0 if self._log is None else os.fstat(self._log.fileno()).st_size

    def check(self) -> bool:
        """Raise if the files are no longer those that were opened. At rest it costs two `stat`s.

        Returns whether the file has changed beside an empty log, which SQLite does not notice.
        """
        found = _stat(self._path)
        if found is None or found.st_ino != self._inode:
            raise self._replaced()
        if self._log is None:
            return False
        log_found = _stat(self._log_path)
        if log_found is None or log_found.st_ino != self._log_inode:
            raise self._replaced()
        before, now = self._checked, (found.st_size, found.st_ctime_ns)
        if now != before and self._is_foreign(self._log):
            raise self._replaced()
        self._checked = now
        return before not in (None, now) and not log_found.st_size

    def _replaced(self) -> StoreReplacedError:
        return StoreReplacedError(
            f"the store {self._path} was moved, deleted or replaced. Put it back, or restart"
        )

    def stamp(self, connection: sqlite3.Connection) -> bool:
        """Renew the stamp, if the file has it: the commit that follows may then begin a new log."""
        if self._stamp == self._outdated_stamp:
            return False
        if (old := _stamp_in(connection)) != self._stamp:
            self._outdated_stamp = self._stamp
            return False
        text = f"makegood-stamp {old} {os.urandom(8).hex()}"
        connection.execute(_ADD_STAMP if old == _NO_STAMP else _CHANGE_STAMP, (text,))
        return True

    def set_foreign_log_aside(self) -> None:
        """Before connecting, rename a log that an earlier file of this name has left."""
        if (found := self._open_log()) is None:
            return
        with found:
            if not self._is_foreign(found):
                return
            try:
                locks.lock_exclusively(found.fileno())
            except BlockingIOError:
                locks.lock_shared(found.fileno())  # Waits for one that is renaming it just now.
                if _is_named(found, self._log_path):
                    raise StoreReplacedError(
                        f"the store {self._path} was replaced while in use. "
                        "Stop the daemon or application that has the earlier one open"
                    ) from None
            if _is_named(found, self._log_path):
                self._rename_log()

    def _rename_log(self) -> None:
        aside = f"{self._log_path}.{os.urandom(4).hex()}"
        try:
            Path(f"{self._path}-shm").unlink(missing_ok=True)
            os.rename(self._log_path, aside)
        except OSError as error:
            raise StoreError(
                f"{self._log_path} is left from an earlier store, and cannot be moved away: "
                f"{error.strerror}"
            ) from error
        log.warning(
            "the store %s was replaced. The earlier one's last commits were moved to %s",
            self._path,
            aside,
        )

    @contextmanager
    def disconnecting(self) -> Iterator[None]:
        """Close the connection inside this, so that it writes no log into a file that is another's.

        The last connection to close makes a checkpoint, unless it is read-only or the file has
        been moved. So a file that was overwritten gets a read-only one, which closes last.
        """
        found, reader = _stat(self._path), None
        if self._log is not None and self._log.closed:  # The garbage collector was there first.
            self._log = self._open_log()
        try:
            if self._log and found and found.st_ino == self._inode and self._is_foreign(self._log):
                with suppress(sqlite3.Error):
                    reader = self.connect("mode=ro")
                    reader.executescript("BEGIN; PRAGMA user_version")
            yield
        finally:
            if reader is not None:
                reader.close()
            if self._log is not None:
                self._log.close()
            self._log = self._checked = self._outdated_stamp = None

    def _open_log(self) -> BinaryIO | None:
        try:
            return open(self._log_path, "rb", buffering=0)
        except FileNotFoundError:
            return None
        except OSError as error:
            raise StoreUnavailableError(f"{self._log_path}: {error.strerror}") from error

    def _is_foreign(self, log_file: BinaryIO) -> bool:
        """Whether the log is sure to be another file's. One without stamps may be any file's."""
        # Twice, since another process's checkpoint may come between reading the file and the log.
        for _ in range(2):
            self._stamp, foreign = self._read_stamp(), False
            for stamps in _stamps_of_log(log_file.fileno()):
                if not (foreign := self._stamp not in (None, *stamps)):
                    break
            if not foreign:
                return False
        return True

    def _read_stamp(self) -> str | None:
        """The stamp of the file without its log. None if it cannot be read."""
        try:
            with closing(self.connect("mode=ro&immutable=1")) as connection:
                # Else a file that is shorter than it says, as in mid-checkpoint, is refused.
                connection.execute("PRAGMA writable_schema = ON")
                return _stamp_in(connection)
        except sqlite3.Error as error:
            has_no_tables = code_of(error) in (sqlite3.SQLITE_ERROR, sqlite3.SQLITE_NOTADB)
            return _NO_STAMP if has_no_tables else None


def _stamp_in(connection: sqlite3.Connection) -> str:
    rows = connection.execute(_READ_STAMP).fetchall()
    return str(rows[0][0]) if rows else _NO_STAMP


def _stamps_of_log(descriptor: int) -> Iterator[tuple[str, str]]:
    """Each old and new stamp that the log names.

    A log is a header of 32 bytes and then frames, each a header of 24 bytes and a page. Frames
    that lack the salt of the log's header are left from before it was last begun anew.
    """
    header = os.pread(descriptor, 32, 0)
    size, salt = 24 + min(int.from_bytes(header[8:12]), 65536), header[16:24]
    for offset in range(32, os.fstat(descriptor).st_size, size):
        frame = os.pread(descriptor, size, offset)
        if frame[8:16] != salt:
            return
        for old, new in _STAMPS.findall(frame):
            yield old.decode(), new.decode()


def _stat(path: str) -> os.stat_result | None:
    try:
        return os.stat(path)
    except OSError:
        return None


def _is_named(file: BinaryIO, path: str) -> bool:
    found = _stat(path)
    return found is not None and os.path.samestat(found, os.fstat(file.fileno()))


def _prepare_file(path: Path, *, create: bool) -> int:
    """Make the file, for its owner alone, if it is wanted and absent. Returns its inode."""
    try:
        if create and not path.exists():
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            # Closing any descriptor drops this process's locks, so never open a file that exists.
            with suppress(FileExistsError):
                os.close(os.open(path, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600))
        inode = path.stat().st_ino
    except OSError as error:
        verb = "create" if create else "open"
        raise StoreError(
            f"cannot {verb} the store {path}: {error.strerror}. Name another with --store"
        ) from error
    if not path.is_file():
        raise StoreError(f"the store {path} is not a file. Name one with --store")
    for place in (path, path.parent):
        if not os.access(place, os.W_OK):
            raise StoreError(f"cannot use the store {path}: {place} is read-only for this user")
    return inode
