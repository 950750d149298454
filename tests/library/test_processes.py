"""Forks, signals and exits, each in a real process."""

import signal
import sys

import pytest
from commandline import until


def test_importing_loads_next_to_nothing(apps):
    apps.script("""
        import sys
        before = set(sys.modules)
        import makegood
        assert set(sys.modules) - before == {"makegood"}
        for name in makegood.__all__:
            getattr(makegood, name)
        with makegood.Scheduler("jobs.db"):
            pass
        heavy = {"asyncio", "celery", "click", "jinja2", "psycopg", "rich", "starlette", "uvicorn"}
        assert not heavy & set(sys.modules), heavy & set(sys.modules)
    """)


@pytest.mark.skipif(sys.platform != "linux", reason="other hosts poll")
def test_an_idle_application_rests_until_another_connection_writes(apps):
    """With a rest that outlasts the test, only being told can have woken it."""
    apps.script("""
        import os, threading, time, makegood
        from makegood.daemon import daemon
        daemon.REST, steps, ended = 3600 * 10**6, [], threading.Event()
        step = daemon.Engine.step
        daemon.Engine.step = lambda engine: steps.append(0) or step(engine)
        with makegood.Scheduler("jobs.db") as scheduler:
            scheduler.on(makegood.Ended)(lambda event: ended.set())
            while steps:
                steps.clear()
                time.sleep(1.2)
            makegood.Scheduler("jobs.db").enqueue(os.getpid)
            assert ended.wait(30)
    """)


def test_a_child_keeps_its_writes_when_the_parent_closes_the_store(apps, scheduler):
    """With an inherited connection the parent would delete the log that the child writes to."""
    apps.script("""
        import gc, os, makegood
        scheduler = makegood.Scheduler("jobs.db")
        scheduler.add("parent", command="true")
        (up, to_parent), (down, to_child) = os.pipe(), os.pipe()
        if (child := os.fork()) == 0:
            scheduler.add("before", command="true")
            os.write(to_parent, b"x")
            os.read(down, 1)
            scheduler.add("after", command="true")
            os._exit(0)
        os.read(up, 1)
        assert scheduler.get("before")
        del scheduler
        gc.collect()
        os.write(to_child, b"x")
        assert os.waitpid(child, 0)[1] == 0
    """)
    assert [job.name for job in scheduler.jobs()] == ["after", "before", "parent"]


def test_a_scheduler_started_before_a_fork_goes_on_in_the_parent(apps, scheduler):
    done = apps.script("""
        import os, sys, time, makegood
        scheduler = makegood.Scheduler("jobs.db", settle="0s")
        scheduler.job(os.getpid, name="tick", every="50ms", missed="all")
        scheduler.job(os.getpid, name="where")
        with scheduler:
            while not scheduler.health():
                time.sleep(0.01)
            for number in range(6):
                if (child := os.fork()) == 0:
                    assert not scheduler.running and scheduler.health()
                    assert scheduler.run("where").summary == str(os.getppid())
                    if number == 5:
                        scheduler.start()
                        while not scheduler.health():
                            time.sleep(0.01)
                        assert sum(node.alive for node in scheduler.status().nodes) == 2
                    sys.exit(0)
                assert os.waitpid(child, 0)[1] == 0
            assert scheduler.run("where").summary == str(os.getpid())
    """)
    assert "Traceback" not in done.stderr
    assert scheduler.audit() and not scheduler.history(outcome=["interrupted", "failed"])


def test_a_job_may_use_a_pool_of_forks(apps):
    apps.script("""
        import multiprocessing, makegood
        scheduler = makegood.Scheduler("jobs.db")

        @scheduler.job(at=scheduler.now())
        def crunch():
            with multiprocessing.get_context("fork").Pool(2) as pool:
                total = sum(pool.map(abs, [-1, -2]))
            scheduler.stop()
            return total

        scheduler.serve()
        assert scheduler.history()[0].summary == "3"
    """)


def test_the_exit_waits_for_a_run_and_not_for_ever(apps, scheduler):
    done = apps.script("""
        import threading, time, makegood
        scheduler = makegood.Scheduler("jobs.db", stop_grace="2s")
        began = threading.Barrier(3)

        @scheduler.job(at=scheduler.now())
        def brief():
            began.wait()
            while scheduler.running:  # Until the exit has begun.
                time.sleep(0.01)

        scheduler.job(lambda: (began.wait(), time.sleep(999)), name="stuck", at=scheduler.now())
        scheduler.start()
        began.wait()
    """)
    assert "Traceback" not in done.stderr
    outcomes = {entry.job: (entry.outcome, entry.attempts) for entry in scheduler.history()}
    assert outcomes == {"brief": ("succeeded", 1), "stuck": ("pending", 1)}


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_second_signal_cuts_the_wait(apps, scheduler, number):
    apps.write(
        "app.py",
        """
        import asyncio, logging, makegood
        logging.basicConfig(level="INFO")
        scheduler = makegood.Scheduler("jobs.db", stop_grace="1h")

        @scheduler.job(at=scheduler.now())
        async def slow():
            await asyncio.sleep(999)

        scheduler.serve()
        """,
    )
    app = apps.start("python", "app.py")
    until(lambda: "slow: started" in apps.read("log"))
    app.send_signal(number)
    until(lambda: "waiting for 1" in apps.read("log"))
    app.send_signal(number)
    assert app.wait(30) == 0
    assert [(entry.outcome, entry.attempts) for entry in scheduler.history()] == [("pending", 1)]


def test_a_start_on_import_survives_workers_and_circular_imports(apps):
    apps.write(
        "app.py",
        """
        import os, makegood
        scheduler = makegood.Scheduler("jobs.db")

        @scheduler.job(process=True)
        def apart():
            return scheduler.running

        scheduler.start()
        """,
    )
    apps.write("tasks.py", "from app import scheduler\ndef later(): return 1")
    apps.script("from app import scheduler\nscheduler.add('later', 'tasks:later')")
    apps.script("""
        from app import scheduler
        assert scheduler.run("later").summary == "1"
        assert scheduler.run("apart").summary == "False"
    """)
