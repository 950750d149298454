"""Replies, results and workers that get lost, and what only looks so."""

import os
import signal
from pathlib import Path

import pytest
import redis
from commandline import until
from runners.rig import launch_of
from servers.relay import Relay

from makegood.model.attempt import Reading
from makegood.runners import celery, celery_search
from makegood.runners.celery_search import Search, Trail
from makegood.timing.instants import DAY, HOUR, SECOND


@pytest.fixture
def stays(monkeypatch):
    """Speeds up the search, and gives a check that no run ends in several times what it takes."""
    monkeypatch.setattr(celery, "SEARCH_SECONDS", 0.05)
    monkeypatch.setattr(celery, "MAX_POLL_SECONDS", 0.05)
    monkeypatch.setattr(celery_search, "MISSES_OF_A_LOST_TASK", 3)
    looks, look = [], Search.lost
    monkeypatch.setattr(Search, "lost", lambda *args: looks.append(1) or look(*args))

    def stays(rig):
        enough = len(looks) + 25
        until(lambda: len(looks) >= enough or not rig.reports.empty())
        assert rig.reports.empty(), rig.next()

    return stays


@pytest.fixture
def client(redis_server):
    with redis.Redis.from_url(redis_server.url) as client:
        yield client


@pytest.fixture
def relay(redis_server):
    relay = Relay(redis_server.port)
    relay.url = redis_server.url.replace(str(redis_server.port), str(relay.port))
    yield relay
    relay.close()


@pytest.fixture
def go(tmp_path):
    return tmp_path / "go"


def begin(fleet, rig, go, *options, task="await_file"):
    worker = fleet.start_worker(*options)
    rig.start(task=task, args={"path": str(go)})
    until(fleet.notes)
    return worker


@pytest.mark.parametrize("delivered", [True, False])
def test_a_publish_without_a_reply_is_queued_once(connect, relay, client, delivered):
    _, rig = connect(broker=relay.url)
    relay.hang_up_at(b"makegood_slot", delivered=delivered)
    assert rig.run(task="unheard").ending == "succeeded"
    assert (relay.hang_ups, client.llen("celery")) == (1, 1)


def test_a_task_whose_reply_was_lost_is_awaited(connect, relay, client, stays):
    fleet, rig = connect(broker=relay.url)
    relay.hang_up_at(b"makegood_slot", delivered=True)
    rig.start(task="record")
    stays(rig)
    assert (relay.hang_ups, client.llen("celery")) == (1, 1)
    fleet.start_worker()
    assert rig.next().ending == "succeeded"


def test_a_refusal_is_unstarted_and_a_reply_leaves_no_receipt(connect, client):
    _, rig = connect()
    assert rig.run(task="unheard").ending == "succeeded"
    assert client.keys("*makegood*") == []
    client.config_set("maxmemory", 1)
    assert rig.run(task="unheard").ending == "unstarted"


def test_without_scripts_a_lost_reply_is_not_repeated(connect, relay, client):
    _, rig = connect(broker=relay.url)
    client.execute_command("ACL SETUSER default -eval")
    assert rig.run(task="unheard").ending == "succeeded"
    relay.hang_up_at(b"$5\r\nLPUSH", delivered=True)
    result = rig.run(task="unheard")
    assert (result.ending, result.reason, client.llen("celery")) == ("interrupted", "broker", 2)


def test_a_task_waits_in_a_long_queue_until_that_is_purged(connect, client, stays):
    _, rig = connect(broker_transport_options={"global_keyprefix": "shop:"})
    rig.start(task="record")
    until(lambda: client.llen("shop:celery"))
    client.lpush("shop:celery", *["{}"] * 2500)
    stays(rig)
    client.delete("shop:celery")
    result = rig.next()
    assert (result.ending, result.reason) == ("interrupted", "lost")


@pytest.mark.parametrize("pool", ["prefork", "solo"])
def test_a_long_task_goes_on_until_its_worker_is_killed(connect, stays, go, client, pool):
    fleet, rig = connect()
    begin(fleet, rig, go, "--pool", pool)
    stays(rig)
    fleet.stop()
    result = rig.next()
    assert (result.ending, result.reason) == ("interrupted", "lost")
    assert not client.exists("unacked", "unacked_index", "celery")


def test_a_killed_child_fails_the_run(connect, go):
    fleet, rig = connect()
    begin(fleet, rig, go)
    os.kill(fleet.notes()[0]["pid"], signal.SIGKILL)
    assert rig.next().summary.startswith("WorkerLostError")


def test_a_task_that_ends_without_a_result_was_not_cut_off(connect, stays, go, client):
    fleet, rig = connect()
    begin(fleet, rig, go, task="vanish")
    stays(rig)
    go.touch()
    result = rig.next()
    assert (result.ending, result.reason) == ("failed", "error")
    assert "its result is lost" in result.summary
    until(lambda: not client.keys("*makegood*"))


def test_a_warm_shutdown_loses_nothing(connect, stays, go, client):
    fleet, rig = connect()
    begin(fleet, rig, go).terminate()
    until(lambda: not client.pubsub_numpat())
    stays(rig)
    fleet.start_worker("--hostname", "successor")
    until(client.pubsub_numpat)
    stays(rig)
    go.touch()
    assert rig.next().ending == "succeeded"


def test_a_worker_without_remote_control_loses_nothing(connect, stays, go):
    fleet, rig = connect(worker_enable_remote_control=False)
    begin(fleet, rig, go)
    stays(rig)


def test_a_solo_task_outlasts_a_restart_of_the_broker(connect, stays, go, redis_server):
    fleet, rig = connect()
    begin(fleet, rig, go, "--pool", "solo")
    stays(rig)
    redis_server.kill()
    redis_server.start()
    stays(rig)
    go.touch()
    assert rig.next().ending == "succeeded"


def test_a_solo_worker_that_is_never_idle_hides_no_loss(connect, client, stays):
    fleet, rig = connect(task_routes={"record": "unserved"}, worker_prefetch_multiplier=1)
    for _ in range(100):
        assert rig.run(task="nap").ending == "succeeded"
    fleet.start_worker("--pool", "solo", "--concurrency", "1")
    until(fleet.notes)
    rig.start(task="record")
    until(lambda: client.delete("unserved"))
    assert rig.next().reason == "lost"
    assert client.llen("celery")


def test_a_task_that_a_rate_limit_holds_back_is_not_lost(connect, stays):
    fleet, rig = connect(task_default_rate_limit="1/h")
    fleet.start_worker()
    assert rig.run(task="record").ending == "succeeded"
    rig.start(task="record")
    stays(rig)


def test_acks_late_has_a_killed_workers_task_delivered_again(connect, stays, go, client):
    fleet, rig = connect(task_acks_late=True, broker_transport_options={"global_keyprefix": "a:"})
    begin(fleet, rig, go)
    fleet.stop()
    until(lambda: client.llen("a:celery"))
    stays(rig)
    go.touch()
    fleet.start_worker()
    assert rig.next().ending == "succeeded"
    assert len(fleet.notes()) == 2


def test_a_retry_into_another_queue_is_found(connect, stays, client):
    fleet, rig = connect()
    fleet.start_worker()
    rig.start(task="move")
    until(lambda: client.llen("other"))
    stays(rig)


def test_another_broker_misses_a_task_once_its_worker_is_back(
    connect, stays, go, tmp_path, monkeypatch
):
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[1]))
    folders = dict.fromkeys(("data_folder_in", "data_folder_out"), str(tmp_path / "messages"))
    (tmp_path / "messages").mkdir()
    options = folders | {"control_folder": str(tmp_path / "control"), "polling_interval": 0.05}
    fleet, rig = connect(
        broker="",
        broker_transport="runners.folder_broker:Transport",
        broker_transport_options=options,
    )
    begin(fleet, rig, go)
    tasks = rig.runner._tasks
    until(lambda: any(trail.holder for trail in list(tasks._awaited.values())))
    fleet.stop()
    fleet.start_worker()
    assert "went away with the task" in rig.next().summary


def at(time):
    return Reading(0, time, time, "boot")


def test_silence_is_borne_for_a_day_or_until_the_timeout():
    plain = Trail(launch_of(task="t"), "id", None, 0, 0)
    assert not plain.is_lost(at(DAY - 1)) and plain.is_lost(at(DAY))
    assert not Trail(launch_of(task="t", timeout=3 * DAY), "id", None, 0, 0).is_lost(at(2 * DAY))


@pytest.mark.parametrize("started", [-60, -1.1, 0.1, 0.4, 1, 20])
@pytest.mark.parametrize("replied", [25, 25.3, 25.5, 25.9])
def test_a_worker_that_is_back_at_once_is_not_taken_for_the_holder(started, replied):
    trail = Trail(launch_of(task="t"), "id", None, 0, 0, holder="w", held_at=HOUR)
    is_up = trail.is_holder_still_up(round(replied - started), at(HOUR + int(replied * SECOND)))
    assert is_up == (started < 0)


@pytest.mark.parametrize(("idle", "reaches_all"), [(7200, True), (60, False), (20, True)])
def test_only_a_connection_that_fell_idle_with_the_task_may_hide_it(idle, reaches_all):
    trail = Trail(launch_of(task="t"), "id", None, 2 * HOUR, 0, unfound_at=3 * HOUR)
    assert trail.note_question(1, [0, idle], at(3 * HOUR + 60 * SECOND)) == reaches_all


def test_a_result_that_came_while_the_daemon_was_dead_counts(make_fleet, serve, client, go):
    fleet = make_fleet()
    fleet.start_worker()
    jobs = f'celery = "{fleet.app}"\n[jobs.a]\ntask = "await_file"\nargs = {{ path = "{go}" }}\n'
    jobs += "at = 2020-01-01T00:00:00Z\n"
    daemon = serve(jobs)
    until(fleet.notes)
    daemon.process.kill()
    daemon.process.wait()
    go.touch()
    until(lambda: client.keys("celery-task-meta-*"))
    (entry,) = serve(jobs).finished("a")
    assert (entry["outcome"], entry["attempts"], len(fleet.notes())) == ("succeeded", 1, 1)


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
def test_a_restart_of_the_daemon_leaves_one_message_in_the_queue(make_fleet, serve, client, number):
    jobs = f'celery = "{make_fleet().app}"\nstop_grace = "0s"\n'
    jobs += '[jobs.a]\ntask = "record"\nat = 2020-01-01T00:00:00Z\n'
    daemon = serve(jobs)
    until(lambda: client.llen("celery"))
    daemon.process.send_signal(number)
    daemon.process.wait()
    serve(jobs)
    until(lambda: b'"makegood_attempt": 2' in (client.lindex("celery", 0) or b""))
    assert client.llen("celery") == 1
