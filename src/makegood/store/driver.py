"""What a database must offer the store.

Queries use `?` for parameters, and these placeholders for what the dialects spell differently:

- `{in_ints}`, `{in_texts}`: is a member of the parameter, which is a collection.
- `{locked}`: lock the selected rows, waiting for them.
- `{claim_join}`, `{claimed}`: with `schedules s`, lock each row's job and pass over locked ones.
"""

from collections.abc import Awaitable, Callable, Collection, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple, Protocol

from makegood.timing.instants import Duration, Instant

Row = tuple[Any, ...]


class Table(NamedTuple):
    name: str
    columns: tuple[str, ...]
    key: int = 1
    """How many of the first columns make the primary key."""
    fixed: int = 1
    """How many of the first columns never change."""


class Presence(Protocol):
    """Tells which nodes are alive, and keeps this process's own so."""

    def hold(self, node_id: str) -> None:
        """Begin to count as alive. Called in the transaction that adds the node's row."""

    def release(self, node_id: str) -> None: ...

    def time_left(self, node_id: str) -> Duration | None:
        """How much longer this process's node is sure to count as alive, sleep included. None if
        that has no end, or the node is not held. It never blocks."""

    def dead(self, node_ids: Collection[str]) -> set[str]:
        """Those that will never write again, so that their runs can be taken over.

        Call it and `lapsed` in a transaction.
        """

    def lapsed(self, node_ids: Collection[str]) -> set[str]:
        """Those that do not count as alive. A lease lapses some time before its node is `dead`."""

    def has_lost(self, node_ids: Collection[str]) -> bool:
        """Whether one has died in a way that `Driver.changed` does not show. It never blocks."""


class Borrowed(Protocol):
    """An application's connection, in whatever transaction that has open."""

    def post(self, record: bytes) -> int:
        """Write a row to the inbox, and return its id."""

    def withdraw(self, ids: Collection[int]) -> None:
        """Delete rows that the same transaction has written."""


class Awaited(NamedTuple):
    """An async connection, and how another thread waits for something on its event loop."""

    connection: Any
    wait: Callable[[Awaitable[Any]], Any]


class Driver(Protocol):
    """One connection, used by one thread at a time. It raises only `StoreError`s for outages."""

    shared: bool
    """Whether several hosts use it. If so, its clock says what is due."""
    name: str
    """Its address without any secret."""
    presence: Presence
    batch_window: Duration
    """How long it pays to hold results back, so that one transaction writes many."""
    last_in_inbox: int | None = None
    """The id of the newest row of `inbox` when the latest transaction began."""

    def begin(self, *, write: bool) -> None: ...

    def commit(self) -> None: ...

    def rollback(self) -> None:
        """Never raises."""

    def rows(self, sql: str, parameters: Sequence[Any] = ()) -> list[Row]: ...

    def column(self, sql: str, parameters: Sequence[Any] = ()) -> list[Any]:
        """The values of a query that selects one column."""
        return [value for (value,) in self.rows(sql, parameters)]

    def insert(self, table: Table, rows: Sequence[Row]) -> None: ...

    def update(self, table: Table, rows: Sequence[Row]) -> None: ...

    def update_changed(self, table: Table, changes: Sequence[tuple[Row | None, Row]]) -> None:
        """Each change is a row as it is stored, if that is known, and as it is to be."""

    def upsert(self, table: Table, rows: Sequence[Row]) -> None: ...

    def new_ids(self, table: Table, count: int) -> Sequence[int]:
        """Rising ids that no committed row has ever had. The rows must be inserted next."""

    def last_id(self, table: Table) -> int:
        """The highest id that has been given out, or 0."""

    def set_last_id(self, table: Table, last: int) -> None: ...

    def lock_jobs(self, ids: Collection[int]) -> None:
        """Keep other writing transactions from these jobs until this one ends."""

    def now(self) -> Instant | None:
        """The database's clock if the store is shared."""

    def try_locks(self, names: Collection[str]) -> set[str]:
        """Keep other transactions from these names until this one ends. Returns those it got."""

    def changed(self) -> bool:
        """Whether another connection may have written since the last call."""

    def changing_files(self) -> Sequence[str] | None:
        """Files of which one changes after every commit. None if there are no such."""
        return None

    def announce(self) -> None:
        """Hint to other processes that this transaction has something for them."""

    def listen(self, wake: Callable[[], None]) -> None:
        """Call `wake`, from any thread, at each such hint."""

    def borrow(self, connection: object, guard: AbstractContextManager[object]) -> Borrowed:
        """Take an application's connection, to write to the inbox. Call it outside a transaction.

        It raises `InputError` if that is not possible, and leaves the connection fit for use.
        `guard` is held only while this driver's own connection is used.
        """

    def close(self) -> None: ...
