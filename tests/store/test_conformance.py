"""What every store must do alike: SQLite, PostgreSQL, and PostgreSQL behind PgBouncer."""

from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import pytest
from commandline import until
from msgspec.structs import replace
from steered import cluster  # noqa: F401

from makegood.config.jobs import build_job
from makegood.errors import StoreError, StoreUnavailableError
from makegood.host.system import SystemHost
from makegood.model.job import AT_ONCE
from makegood.model.ledger import Entry, Outage
from makegood.model.node import Node
from makegood.operations import control
from makegood.operations.defining import LIBRARY, define, forget
from makegood.operations.session import Session
from makegood.store.entries import ENTRIES
from makegood.store.jobs import JOBS, SET_ASIDE
from makegood.store.nodes import NODES
from makegood.store.outputs import OUTPUTS

AWKWARD = ["", "NULL", "a,b", "{x}", 'q"uote', "it's", "back\\slash", "\\u0000", "$1 ? %s", "é\n🕰"]


def spec(name, **keys):
    return build_job(name, {"command": "true", "every": "1h", "timezone": "UTC"} | keys)


def put(store, *specs):
    with Session(store, SystemHost()).write() as (tx, ctx):
        return define(tx, ctx, specs, LIBRARY)


def job_names(store):
    with store.read() as tx:
        return [name for (name,) in tx.driver.rows("SELECT name FROM jobs ORDER BY name")]


def entry_row(entry_id, slot, trigger="schedule", void=0):
    entry = Entry(entry_id, 1, 1, slot, slot, trigger=trigger, void=void)
    return (*(getattr(entry, column) for column in ENTRIES.columns[:-1]), "{}")


def at_once(count, action):
    barrier = Barrier(count)
    with ThreadPoolExecutor(count) as pool:
        return list(pool.map(lambda n: (barrier.wait(), action(n))[1], range(count)))


def test_a_store_that_is_not_there_is_made_only_on_request(address, opened):
    with pytest.raises(StoreError) as raised:
        opened(address, create=False)
    assert not isinstance(raised.value, StoreUnavailableError)
    put(opened(address), spec("a"))
    assert job_names(opened(address, create=False)) == ["a"]


def test_processes_that_start_together_make_one_store(address, opened):
    def store_id(_):
        with opened(address).read() as tx:
            return tx.meta.read().store_id

    assert len(set(at_once(6, store_id))) == 1


def test_processes_that_define_one_new_job_together_make_it_once(address, opened):
    sessions = [Session(opened(address), SystemHost()) for _ in range(4)]

    def add(session, name):
        with session.write() as (tx, ctx):
            return define(tx, ctx, [spec(name)], LIBRARY).added

    for name in "abcde":
        added = at_once(4, lambda n, name=name: add(sessions[n], name))
        assert sorted(added) == [[], [], [], [name]]


def test_a_transaction_that_raises_leaves_nothing(address, opened):
    store = opened(address)
    with pytest.raises(KeyError), Session(store, SystemHost()).write() as (tx, ctx):
        define(tx, ctx, [spec("a")], LIBRARY)
        raise KeyError
    assert job_names(store) == []


def test_a_reader_sees_one_instant_and_holds_up_no_writer(address, opened):
    reader, writer = opened(address), opened(address, timeout=0)
    put(writer, spec("a"))
    with reader.read() as tx:
        assert tx.jobs.some_names() == ["a"]
        put(writer, spec("b"))
        assert tx.jobs.some_names() == ["a"]
    assert job_names(reader) == ["a", "b"]


def test_a_locked_job_is_a_passing_error(address, opened):
    first, second = opened(address), opened(address, timeout=0)
    put(first, spec("a"))
    with first.write() as tx:
        tx.jobs.load([1])
        with pytest.raises(StoreUnavailableError), second.write() as other:
            other.jobs.load([1])
    with second.write() as other:
        assert other.jobs.load([1])[0].spec.name == "a"


def test_text_stays_text(address, opened):
    with opened(address).write() as tx:
        driver = tx.driver
        driver.insert(JOBS, [(n, text, text, text) for n, text in enumerate(AWKWARD, 1)])
        for text in AWKWARD:
            assert driver.rows("SELECT source FROM jobs WHERE name = ?", (text,)) == [(text,)]
            assert list(tx.jobs.definitions([text, "absent"])) == [text]
        in_order = driver.rows("SELECT name FROM jobs ORDER BY name")
    assert [name for (name,) in in_order] == sorted(AWKWARD)


def test_nul_cuts_no_text_short(address, opened):
    store = opened(address)
    put(store, replace(spec("a"), stdin="x\0y"))
    with store.write() as tx:
        assert tx.jobs.load([1])[0].spec.stdin == "x\0y"
        assert tx.jobs.from_source("\0") == {}
        assert tx.driver.rows("SELECT 1 FROM jobs WHERE name = ?", ("a\0b",)) == []
        tx.driver.insert(NODES, [("n", "x\0y")])
        [(kept,)] = tx.driver.rows("SELECT record FROM nodes")
    assert (kept[0], kept[2:]) == ("x", "y")


def test_bytes_and_the_widest_numbers_come_back(address, opened):
    everything = bytes(range(256)) * 512
    rows = [(n, 1, 2**63 - 1, everything) for n in range(1, 41)]
    with opened(address).write() as tx:
        tx.driver.upsert(OUTPUTS, [(1, 1, 2**63 - 1, b"old")])
        tx.driver.upsert(OUTPUTS, [*rows, (41, 1, AT_ONCE, b""), (41, 1, AT_ONCE, b"\0\\x00")])
        found = tx.driver.rows("SELECT * FROM outputs ORDER BY entry_id")
        [(total,)] = tx.driver.rows("SELECT sum(entry_id) FROM outputs")
    assert found == [*rows, (41, 1, AT_ONCE, b"\0\\x00")]
    assert (total, type(total)) == (861, int)


def test_an_update_changes_only_its_rows_and_no_fixed_column(address, opened):
    with opened(address).write() as tx:
        tx.driver.insert(ENTRIES, [entry_row(1, 10), entry_row(2, 20)])
        tx.driver.update(ENTRIES, [(2, 9, 9, *entry_row(2, 30)[3:]), entry_row(3, 40)])
        found = [(e.id, e.schedule_id, e.slot) for e in tx.entries.all()]
    assert found == [(1, 1, 10), (2, 1, 30)]


def test_the_schema_keeps_a_slot_unique(address, opened):
    store = opened(address)
    beside = [entry_row(2, 10, "manual"), entry_row(3, 10, "backfill"), entry_row(4, 10, void=1)]
    with store.write() as tx:
        tx.driver.insert(ENTRIES, [entry_row(1, 10), *beside])
    with pytest.raises(RuntimeError, match="refused"), store.write() as tx:
        tx.driver.insert(ENTRIES, [entry_row(5, 10, "catchup")])
    with store.read() as tx:
        assert len(tx.entries.all()) == 4


def test_an_id_is_never_used_again(address, opened):
    store = opened(address)
    put(store, spec("a"), spec("b"))
    with store.write() as tx:
        forget(tx, "b")
    put(store, spec("c"))
    with store.read() as tx:
        assert tx.jobs.page(0, 10) == [1, 3]
        assert tx.driver.column("SELECT id FROM schedules ORDER BY id") == [1, 3]


def test_the_ids_of_deleted_entries_are_never_used_again(address, opened):
    with opened(address).write() as tx:
        ids = tx.driver.new_ids(ENTRIES, 3)
        tx.driver.insert(ENTRIES, [entry_row(entry_id, entry_id) for entry_id in ids])
        for entry_id in (ids[2], ids[0], ids[1]):
            tx.driver.rows("DELETE FROM entries WHERE id = ?", (entry_id,))
        assert list(tx.driver.new_ids(ENTRIES, 1)) == [ids[2] + 1]


def test_what_is_due_comes_in_order_and_by_lane(address, opened):
    store = opened(address)
    put(store, spec("a", every="3h"), spec("b", every="1h"), spec("c", every="2h", node="far"))
    with store.write() as tx:
        far = [lane for lane in tx.meta.lanes() if "far" in lane]
        for job_id, wake_at in ((1, 30), (2, 10), (3, 20)):
            tx.jobs.set_aside([job_id], wake_at - SET_ASIDE)
        assert tx.queues.due(AT_ONCE, 30, 2, ()) == [2, 3]
        assert tx.queues.due(11, 30, 5, far) == [1]
        assert tx.queues.next_work((), 0) == (10, (), False)
        tx.queues.wake_all()
        assert sorted(tx.queues.due(AT_ONCE, AT_ONCE, 5, ())) == [1, 2, 3]


def test_outages_are_found_by_span_and_cut(address, opened):
    with opened(address).write() as tx:
        for outage in (Outage("down", 30, 40, "n"), Outage("asleep", 10, 20)):
            tx.nodes.record_outage(outage)
        assert tx.nodes.outages(20, 29) == [Outage("asleep", 10, 20)]
        tx.nodes.cut_outages(15)
        assert tx.nodes.outages(0, 100) == [Outage("asleep", 10, 15)]


def test_a_node_is_alive_from_its_commit(address, opened):
    mine, other = opened(address), opened(address)
    node = Node("00000000000000aa", "n", "serve", 1, 0, 0)
    with mine.write() as tx:
        tx.nodes.put(node)
        tx.nodes.put(Node("00000000000000bb", "never held", "serve", 1, 0, 0))
        mine.driver.presence.hold(node.id)
    with other.read() as tx:
        assert tx.nodes.alive() == [node]
        assert other.driver.presence.dead([node.id, "00000000000000bb"]) == {"00000000000000bb"}
    mine.driver.presence.release(node.id)


def test_another_connections_write_is_noticed(address, opened):
    watcher = opened(address)
    for name in "ab":
        until(lambda: not watcher.changed())
        put(opened(address), spec(name))
        until(watcher.changed, 5)


def test_two_engines_share_the_work_and_a_lock(address, cluster):  # noqa: F811
    rig = cluster(address)
    rig.load(
        '[jobs.a]\ncommand = "a"\ncron = "*/10 * * * * *"\nlock = "disk"\n'
        '[jobs.b]\ncommand = "b"\ncron = "*/10 * * * * *"\nlock = "disk"\n'
        "[scheduler]\nworkers = 1"
    )
    rig.takes = {"a": "3s", "b": "3s"}
    rig.start(), rig.start()
    rig.advance("18s")
    control.request_run(rig.session, "a")
    control.pause(rig.session, "b")
    rig.advance("10s")

    assert rig.ledger("a") == [
        "00:00:40 succeeded",
        "00:00:48 succeeded manual",
        "00:00:50 succeeded",
    ]
    assert rig.ledger("b") == ["00:00:40 succeeded", "00:00:50 pending paused"]
    runs = sorted((e.started, e.finished) for e in rig.entries() if e.started)
    assert all(runs[n][1] <= runs[n + 1][0] for n in range(3))
    assert rig.findings() == []
