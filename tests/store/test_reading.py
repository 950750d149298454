"""The queries behind the reports and the page give the same answers in both dialects."""

from queries import ask_all
from rig import Rig, at

from makegood.host.system import SystemHost
from makegood.operations.backfill import backfill
from makegood.operations.copying import copy_store

JOBS = """
[defaults]
command = "true"
timezone = "UTC"
[jobs.busy]
cron = "*/5 * * * *"
lock = "disk"
[jobs.doomed]
cron = "*/10 * * * *"
missed = "skip"
tags = ["100%"]
"""


def in_any_order(answer):
    if isinstance(answer, tuple):
        return tuple(map(in_any_order, answer))
    return sorted(map(repr, answer)) if isinstance(answer, list) else answer


def test_postgres_answers_as_sqlite_does(tmp_path, server_address, opened):
    rig = Rig(tmp_path, JOBS)
    rig.failing.add("doomed")
    rig.advance("21m")
    rig.sleep("1h")
    rig.advance("20m")
    rig.failing.clear()
    backfill(rig.session, "doomed", at("00:10:00"), at("00:50:00"))
    rig.takes["busy"] = "1h"
    rig.advance("5m")
    copy_store(rig.address, server_address, SystemHost())

    def answers(store):
        with store.read() as tx:
            return [
                (name, answer if name in ("page", "listed") else in_any_order(answer))
                for schedule in (1, 2)
                for name, answer in ask_all(tx, schedule, at("00:00:00"), at("01:41:00"))
            ]

    expected = answers(rig.session.store)
    assert len({name for name, answer in expected if answer}) > 18
    assert answers(opened(server_address)) == expected
