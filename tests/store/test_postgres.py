"""What only the PostgreSQL store does: row locks, time limits, lost connections and hints."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import psycopg
import pytest
from commandline import until
from servers.postgres import PASSWORD, ROLE, url
from servers.relay import Relay

from makegood.config.jobs import build_job
from makegood.errors import StoreError, StoreUnavailableError
from makegood.host.system import SystemHost
from makegood.model.job import AT_ONCE
from makegood.operations.defining import LIBRARY, define
from makegood.operations.session import Session
from makegood.store.postgres import leases
from makegood.store.postgres.transactions import Limits
from makegood.timing.instants import HOUR, SECOND

NODE = "00000000000000aa"


def put(store, *names):
    keys = {"command": "true", "every": "1h", "timezone": "UTC"}
    with Session(store, SystemHost()).write() as (tx, ctx):
        define(tx, ctx, [build_job(name, keys) for name in names], LIBRARY)


def names(store):
    with store.read() as tx:
        return sorted(tx.jobs.some_names())


def hold(store):
    with store.write():
        store.presence.hold(NODE)


@pytest.fixture
def relayed(postgres, direct_address):
    with closing(Relay(postgres.port)) as relay:
        yield relay, direct_address.replace(f":{postgres.port}/", f":{relay.port}/")


def test_a_claim_passes_over_locked_jobs(server_address, opened):
    first, second = opened(server_address), opened(server_address)
    put(first, "a", "b", "c")
    with first.write() as mine, second.write() as theirs:
        claimed = mine.queues.due(AT_ONCE, 2**62, 2, ())
        rest = theirs.queues.due(AT_ONCE, 2**62, 3, ())
    assert (len(claimed), sorted(claimed + rest)) == (2, [1, 2, 3])


def test_a_named_lock_lasts_for_its_transaction_in_its_store(server_address, opened):
    first, second = opened(server_address), opened(server_address)
    neighbour = opened(server_address + "_other")
    with first.write(), second.write(), neighbour.write():
        assert first.driver.try_locks(["a"]) == {"a"}
        assert second.driver.try_locks(["a", "b"]) == {"b"}
        assert neighbour.driver.try_locks(["a"]) == {"a"}
    with second.write():
        assert second.driver.try_locks(["a"]) == {"a"}


def test_statements_do_not_grow_with_the_batch(direct_address, opened):
    store, used = opened(direct_address), []
    put(store, "first")
    for count in (2, 400):
        before = store.driver.statements
        put(store, *(f"job-{count}-{n}" for n in range(count)))
        used.append(store.driver.statements - before)
    assert 5 < used[0] < 20
    assert abs(used[1] - used[0]) <= 2  # The clock may be read again.


def test_a_deadlock_passes_and_says_so(direct_address, opened):
    stores = [opened(direct_address), opened(direct_address)]
    put(stores[0], "a", "b")
    barrier = threading.Barrier(2)

    def cross(n):
        with stores[n].write() as tx:
            tx.jobs.lock([1 + n])
            barrier.wait()
            tx.jobs.lock([2 - n])

    with ThreadPoolExecutor(2) as pool:
        [error] = filter(None, [f.exception() for f in [pool.submit(cross, n) for n in (0, 1)]])
    assert isinstance(error, StoreUnavailableError)
    assert "deadlock detected). Nothing was changed; try again" in str(error)


def test_a_frozen_writer_loses_its_locks(server_address, opened):
    frozen, other = opened(server_address, timeout=0), opened(server_address)
    put(other, "a")
    with pytest.raises(StoreUnavailableError), frozen.write() as tx:
        tx.jobs.delete([1])
        with other.write() as later:
            assert len(later.jobs.load([1])) == 1
    assert names(frozen) == ["a"]


def test_a_dead_nodes_transaction_is_ended(server_address, opened):
    other = opened(server_address)
    put(other, "a")
    earlier = set(threading.enumerate())
    frozen = opened(server_address)
    hold(frozen)
    frozen.driver.leases.renewer.stop()
    for thread in set(threading.enumerate()) - earlier:
        if thread.name == "makegood-lease":
            thread.join()  # A renewal that is under way would keep the lease from the sweeps.
    with pytest.raises(StoreUnavailableError, match="out of reach"), frozen.write() as tx:
        tx.driver.rows("SET LOCAL idle_in_transaction_session_timeout = 0")
        tx.jobs.lock([1])
        for hours in (1, 2, 3):
            with other.write():
                leases.sweep(other.driver._transactions, other.driver.now() + hours * HOUR, 0)
        with other.write() as later:
            later.jobs.lock([1])


def test_a_node_whose_lease_is_gone_cannot_write(direct_address, opened):
    store = opened(direct_address)
    hold(store)
    with opened(direct_address).write() as tx:
        tx.driver.rows("DELETE FROM leases")
    with pytest.raises(StoreUnavailableError, match="lease has run out"):
        put(store, "a")
    assert store.presence.time_left(NODE) == 0


def test_a_lease_is_renewed_while_its_node_is_busy(server_address, opened):
    store, other = opened(server_address), opened(server_address)

    def expiry():
        with other.read() as tx:
            return tx.driver.rows("SELECT expires_at FROM leases")[0][0]

    hold(store)
    first = expiry()
    with store.read():
        until(lambda: expiry() > first + SECOND)


def test_a_connection_that_broke_while_idle_is_replaced(direct_address, postgres, opened):
    store = opened(direct_address)
    end_all = (
        f"SELECT pg_terminate_backend(pid, 9000) FROM pg_stat_activity WHERE usename = '{ROLE}'"
    )
    postgres.sql(end_all)
    put(store, "a")
    with pytest.raises(StoreUnavailableError), store.write() as tx:
        tx.jobs.delete([1])
        postgres.sql(end_all)
        with pytest.raises(StoreUnavailableError):
            tx.jobs.some_names()
        tx.jobs.delete([1])
    assert names(store) == ["a"]


def test_a_password_that_changes_later_is_an_outage(direct_address, postgres, opened):
    store = opened(direct_address)
    postgres.sql(f"ALTER ROLE {ROLE} PASSWORD 'another'")
    try:
        store.driver._connection.close()
        with pytest.raises(StoreUnavailableError, match="authentication failed"):
            names(store)
    finally:
        postgres.sql(f"ALTER ROLE {ROLE} PASSWORD '{PASSWORD}'")
    assert names(store) == []


def test_no_call_waits_for_ever_on_a_server_that_is_cut_off(relayed, opened):
    relay, address = relayed
    store = opened(address)
    transactions = store.driver._transactions
    limits, transactions._limits = transactions._limits, Limits(1, 1, 0.2, 1)
    relay.cut()
    for _ in ("the open connection", "a new one"):
        with pytest.raises(StoreUnavailableError, match="does not answer"):
            put(store, "a")
    transactions._limits = limits
    relay.mend()
    put(store, "b")
    assert names(store) == ["b"]


def test_no_call_may_use_the_end_of_a_lease(relayed, opened, monkeypatch):
    relay, address = relayed
    store = opened(address, timeout=3600)
    hold(store)
    relay.cut()
    monkeypatch.setattr(leases, "RESERVE", leases.LEASE - SECOND)
    with pytest.raises(StoreUnavailableError):
        put(store, "a")
    assert store.presence.time_left(NODE) > 0


def test_a_commit_whose_reply_is_lost_says_that_it_may_have_happened(relayed, opened):
    relay, address = relayed
    store = opened(address)
    relay.lose_reply(b"INSERT INTO jobs")
    with pytest.raises(StoreUnavailableError, match="may or may not have been made"):
        put(store, "a")
    assert names(store) == ["a"]


def test_a_failed_statement_is_never_committed_in_silence(direct_address, opened):
    store = opened(direct_address)
    with (
        pytest.raises(RuntimeError, match="cannot commit"),
        store.write() as tx,
        pytest.raises(RuntimeError, match="division by zero"),
    ):
        tx.driver.rows("SELECT 1 / 0")


def test_commits_are_durable_whatever_the_database_says(postgres, opened):
    name = postgres.new_database()
    postgres.sql(f"ALTER DATABASE {name} SET synchronous_commit = off")
    with opened(url(postgres.port, name)).write() as tx:
        assert tx.driver.rows("SHOW synchronous_commit") == [("on",)]


def test_a_newer_format_is_refused_also_by_a_process_that_is_running(direct_address, opened):
    store = opened(direct_address)
    with store.write() as tx:
        tx.driver.rows("UPDATE format SET version = 99")
    for action in (lambda: put(store, "a"), lambda: opened(direct_address)):
        with pytest.raises(StoreError, match=r"has format 99.*Upgrade makegood"):
            action()


def test_a_command_wakes_a_node_at_once(direct_address, opened):
    node, command, woken = opened(direct_address), opened(direct_address), threading.Event()
    node.driver.listen(woken.set)
    hold(node)
    until(lambda: put(command, "a") or woken.is_set())


def test_nothing_stays_behind_on_a_poolers_connections(postgres, bouncer, opened):
    address = url(bouncer.port, postgres.new_database())
    store = opened(address)
    hold(store)
    put(store, "a")
    until(lambda: store.driver.leases.renewer._listening)
    left = (
        "SELECT name FROM pg_settings WHERE source = 'session' AND name <> 'application_name' "
        "UNION SELECT pg_listening_channels() UNION SELECT name FROM pg_prepared_statements "
        "UNION SELECT mode FROM pg_locks WHERE locktype = 'advisory'"
    )
    clients = [psycopg.connect(address) for _ in range(4)]
    found = [row for client in clients for row in client.execute(left)]
    for client in clients:
        client.close()
    assert found == []


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_leaves_its_parents_connection_and_lease_alone(direct_address, opened):
    store = opened(direct_address)
    hold(store)
    backend = store.driver._connection.raw.backend_pid
    if (pid := os.fork()) == 0:
        try:
            store.close()
        finally:
            os._exit(0)
    os.waitpid(pid, 0)
    renewals = store.driver.leases.renewer.transactions.connection
    before = renewals.statements
    until(lambda: renewals.statements > before + 12)
    assert (names(store), store.driver._connection.raw.backend_pid) == ([], backend)
