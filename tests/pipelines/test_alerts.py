"""Who is told when a pipeline is held up."""

import pytest
from alerts.post import Post
from rig import at

from makegood.engine.linking import link
from makegood.operations import control
from makegood.operations.backfill import backfill
from makegood.operations.defining import load_file
from makegood.operations.states import resolve


def pipeline(folder, missed="all", extract="", report=""):
    return Post(
        folder,
        f'[defaults]\ncommand = "true"\nmissed = "{missed}"\nnotify = "json://hook/data"\n'
        f'[jobs.extract]\ncron = "0 * * * *"\n{extract}\n'
        '[jobs.load]\nneeds = "extract"\n'
        f'[jobs.report]\nneeds = "load"\n{report}\n',
    )


def told(post):
    """Each receiver, with the kind of its alert."""
    sent = (message for _, message, _ in post.got if message.channel == "notify")
    return [(message.address.rpartition("/")[2], message.content.kind) for message in sent]


def fail_twice(post):
    post.failing.add("extract")
    post.advance("125m")
    post.failing.clear()
    post.advance("2h")


def repair(post):
    backfill(post.session, "extract", at("01:00"), at("02:00"), only="failed")
    post.advance("2h")


def test_one_alert_names_the_cause_and_counts_what_it_blocks(tmp_path):
    post = pipeline(tmp_path)
    fail_twice(post)
    [text] = post.texts()
    assert text.startswith("extract is failing")
    assert "it blocks 2 jobs: load and report" in text
    repair(post)
    assert told(post) == [("data", "failing"), ("data", "recovered")]


def test_a_blocked_job_with_other_receivers_tells_them(tmp_path):
    post = pipeline(tmp_path, report='notify = "json://hook/sales"')
    fail_twice(post)
    assert told(post) == [("data", "failing"), ("sales", "blocked")]
    assert "blocked by extract, whose slot of 2027-01-11 01:00:00 UTC failed" in post.texts()[1]
    repair(post)
    assert sorted(told(post)[2:]) == [("data", "recovered"), ("sales", "recovered")]


def test_a_cause_with_no_receiver_is_told_of_by_the_next_job(tmp_path):
    post = pipeline(tmp_path, extract="notify = []")
    fail_twice(post)
    [text] = post.texts()
    assert text.startswith("load is blocked")
    assert "by extract" in text and "it blocks 1 job: report" in text


@pytest.mark.parametrize("missed", ["once", "skip"])
def test_a_paused_cause_that_skips_its_slots_is_told_of_at_once(tmp_path, missed):
    post = pipeline(tmp_path, missed)
    control.pause(post.session, "extract")
    post.advance("3h")
    [text] = post.texts()
    assert text.startswith("load is blocked") and "was skipped (paused)" in text
    control.resume(post.session, "extract")
    post.advance("2h")
    assert post.kinds() == ["blocked", "recovered"]


def test_a_paused_cause_that_owes_its_slots_is_told_of_when_the_wait_is_stuck(tmp_path):
    post = pipeline(tmp_path)
    control.pause(post.session, "extract")
    post.advance("24h")
    assert post.kinds() == []
    post.advance("2h")
    [text] = post.texts()
    assert "load: has waited 1d for extract" in text
    control.resume(post.session, "extract")
    post.advance("1h")
    assert post.kinds() == ["stuck", "recovered"]


def test_a_job_whose_leader_is_missing_tells_so_after_a_while(tmp_path):
    post = pipeline(tmp_path)
    with post.session.write() as (tx, ctx):
        tx.jobs.delete([tx.jobs.definitions(["extract"])["extract"][0]])
        link(tx, ["extract"], ctx)
    post.advance("9m")
    assert told(post) == []
    post.advance("5m")
    [text] = post.texts()
    assert "it needs 'extract', which is not defined" in text
    with post.session.write() as (tx, ctx):
        load_file(tx, ctx, post.file)
    post.advance("2h")
    assert told(post) == [("data", "blocked"), ("data", "recovered")]


def test_a_paused_job_tells_of_its_blocked_slots_once_their_cause_no_longer_does(tmp_path):
    post = pipeline(tmp_path)
    fail_twice(post)
    control.pause(post.session, "load")
    repair(post)
    assert ("data", "blocked") in told(post)


def test_a_step_does_not_recover_while_it_has_blocked_slots(tmp_path):
    post = pipeline(tmp_path)
    fail_twice(post)
    post.failing.add("report")
    control.request_run(post.session, "report")
    post.advance("1m")
    post.failing.clear()
    post.advance("2h")
    assert post.kinds() == ["failing", "failing"]
    repair(post)
    names = [line.name for alert in post.contents()[2:] for line in alert.lines]
    assert ({*post.kinds()[2:]}, sorted(names)) == ({"recovered"}, ["extract", "report"])


def test_a_recovery_waits_for_the_run_that_makes_up_for_a_blocked_slot(tmp_path):
    post = pipeline(tmp_path, missed="once")
    post.failing.add("report")
    post.advance("65m")
    post.failing = {"extract"}
    post.advance("1h")
    resolve(post.session, "report", "drop", at("01:00"), at("01:00"))
    post.advance("5m")
    assert post.kinds() == ["failing", "failing"]
    post.failing.clear()
    post.advance("1h")
    names = [line.name for alert in post.contents()[2:] for line in alert.lines]
    assert ({*post.kinds()[2:]}, sorted(names)) == ({"recovered"}, ["extract", "report"])


def test_the_alert_about_an_earlier_cause_does_not_speak_for_a_later_one(tmp_path):
    def jobs(extract):
        return (
            '[defaults]\ncommand = "true"\nnotify = "json://hook/data"\n'
            f'[jobs.extract]\ncron = "0 * * * *"\n{extract}\n'
            '[jobs.load]\nneeds = "extract"\nmissed = "all"\n'
        )

    post = Post(tmp_path, jobs('missed = "all"'))
    post.failing.add("extract")
    post.advance("65m")
    post.failing.clear()
    post.takes["load"] = "2h"
    backfill(post.session, "extract", at("01:00"), at("01:00"), only="failed")
    post.advance("5m")
    post.load(jobs("notify_after = 5"))
    post.failing.add("extract")
    post.advance("1h")
    assert post.kinds() == ["failing", "recovered", "blocked"]
