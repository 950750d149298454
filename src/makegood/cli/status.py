"""`status`."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from datetime import datetime
from functools import partial

import click

from makegood.cli import output
from makegood.cli.arguments import job_argument
from makegood.cli.context import Context, current
from makegood.cli.output import Cell
from makegood.errors import InputError
from makegood.model.digests import digest_of
from makegood.model.ledger import SENT_NOTE, outcome_in_words
from makegood.model.waiting import wait_in_short
from makegood.operations import status as operation
from makegood.operations.results import to_json
from makegood.operations.session import Session
from makegood.operations.status import ScheduleStatus, Status
from makegood.store.reports.jobs import defined_by
from makegood.text import counted, label, listed, quoted

SHOWN = 200
ALERTS_SHOWN = 3
_COLOURS = {
    **dict.fromkeys(("paused", "held", "behind", "due", "blocked"), "yellow"),
    **dict.fromkeys(("removed", "disabled", "manual", "finished"), "dim"),
    "running": "blue",
    "waiting": "cyan",
    "failing": "red",
}


@click.command()
@job_argument(required=False)
@click.option("--tag", "tags", multiple=True, help="Only the jobs with this tag.")
@click.option("--check", is_flag=True, help="Show only what needs a person, and exit 1 if any.")
@click.option("--all", "whole", is_flag=True, help=f"All jobs, not just the first {SHOWN}.")
@output.json_option
def status(
    target: str | None, tags: tuple[str, ...], check: bool, whole: bool, as_json: bool
) -> None:
    """Show each schedule's state, last outcome and success, next slot and backlog."""
    context = current()
    whole = whole or as_json
    with context.reading(target) as session:
        page = partial(
            operation.status,
            session,
            job=target,
            tags=tags,
            limit=operation.MAX_JOBS if whole else SHOWN,
            attention_only=check and not as_json,
            program=output.program(),
        )
        found = _all_pages(page) if whole else page()
        if check and tags and found.ok and not page(attention_only=False, limit=1).schedules:
            # A monitor would stay green after a tag was renamed.
            raise InputError(f"no job has the tag {listed([quoted(tag) for tag in tags], 'or')}")
        if not found.daemon:
            _warn_of_the_file(context, session)
    zone = context.host.zone()
    if as_json:
        output.print_json(to_json(found))
    elif check:
        _attention(found)
        if found.ok:
            output.say("Nothing needs a person.", "green")
    else:
        _schedules(found, zone)
        click.echo()
        _nodes(found, zone)
        _alerts(found, zone)
        if found.attention:
            click.echo()
            _attention(found)
    if check and not found.ok:
        raise click.exceptions.Exit(1)


def _all_pages(page: Callable[..., Status]) -> Status:
    found = page()
    rows, attention = list(found.schedules), list(found.attention)
    told = {(item.job, item.schedule) for item in attention}
    while found.next is not None:
        found = page(after=found.next)
        rows += found.schedules
        for row in found.schedules:
            attention += () if (row.job, row.schedule) in told else row.attention
    return replace(found, schedules=tuple(rows), attention=tuple(attention), ok=not attention)


def _warn_of_the_file(context: Context, session: Session) -> None:
    """Warn if the store lags behind the jobs file, since with no daemon nobody else will."""
    if context.file is not None or (file := context.file_on_disk) is None:
        return
    if file.faults:
        output.note(f"warning: {context.path} is not valid; see `{output.command('check')}`")
        return
    with session.read() as (tx, _):
        stored = defined_by(tx.driver, file.path, len(file.jobs) + 1)
    if digest_of(stored) != digest_of(file.jobs):
        output.note(f"warning: {context.path} has changes that no daemon has loaded yet")


def _schedules(found: Status, zone: str) -> None:
    rows = [_row(row, found.now, zone) for row in found.schedules]
    output.table(("JOB", "STATE", "LAST", "SUCCEEDED", "NEXT", "SCHEDULE"), rows, long_names=True)
    if not rows:
        output.say("There is no job to show.")
    if found.next is not None:
        more = f"The first {SHOWN} jobs, of {counted(found.totals.schedules, 'schedule')}."
        output.say(f"{more} --all shows the rest.", "dim")
    notes = [(row, "; ".join(_notes(row, found.now, zone))) for row in found.schedules]
    if notes := [(row, text) for row, text in notes if text]:
        click.echo()
    for row, text in notes:
        output.say(f"{row.target}: {text}.")


def _row(row: ScheduleStatus, now: datetime, zone: str) -> list[Cell | str]:
    last = None if row.last is None else outcome_in_words(row.last.outcome, row.last.sent)
    return [
        row.target,
        Cell(row.state, _COLOURS.get(row.state)),
        "-" if last is None else Cell(last, output.COLOURS[last]),
        "never" if row.succeeded_at is None else output.near(row.succeeded_at, now, zone),
        "-" if row.next_slot is None else output.near(row.next_slot, now, zone),
        row.timing,
    ]


def _notes(row: ScheduleStatus, now: datetime, zone: str) -> Iterator[str]:
    backlog = row.backlog_detail
    if row.paused_until is not None:
        yield f"paused until {output.near(row.paused_until, now, zone)}"
    if row.only_sent:
        yield f"its last success was only sent: {SENT_NOTE}"
    if backlog.owed > 1 or (backlog.owed and row.state not in ("running", "waiting")):
        since = output.near(backlog.oldest or now, now, zone)
        yield f"owes {counted(backlog.owed, 'run')}, from {since}"
    if backlog.backfill_left:
        goes_on = ", which the pause does not stop" if row.state in ("paused", "disabled") else ""
        yield f"{counted(backlog.backfill_left, 'run')} of a backfill to go{goes_on}"
    if backlog.total > 1 and backlog.done_at is not None:
        left = output.time_left(backlog.done_at, now)
        yield f"done in about {left}, at {output.near(backlog.done_at, now, zone)}"
    if row.waiting and not row.running and row.state in ("waiting", "behind"):
        yield f"waiting for {wait_in_short(row.waiting, row.waiting_for)}"


def _nodes(found: Status, zone: str) -> None:
    near = partial(output.near, now=found.now, zone=zone)
    for node in found.nodes:
        if node.draining:
            what = "it starts nothing more, and exits when its runs have ended"
            output.say(f"Node {node.name} is draining ({node.role}, pid {node.pid}): {what}.")
    others = [node for node in found.nodes if not node.draining]
    if not found.daemon:
        last = max((node.seen_at for node in others), default=None)
        seen = "" if last is None else f" The last was seen at {near(last)}."
        output.say(f"No daemon is running.{seen} Times are in {zone}.", "yellow")
        return
    for node in others:
        if node.alive:
            since = f"({node.role}, pid {node.pid}) since {near(node.started_at)}"
            differs = " Its jobs differ from those that were loaded last." if node.differs else ""
            output.say(f"Node {node.name} is alive {since}.{differs}")
        else:
            seen = near(node.seen_at)
            output.say(f"Node {node.name} is down. It was last seen at {seen}.", "yellow")
    output.say(f"Times are in {zone}.", "dim")


def _alerts(found: Status, zone: str) -> None:
    if found.alerts:
        click.echo()
    for alert in found.alerts[:ALERTS_SHOWN]:
        output.say(f"Alert at {output.near(alert.raised_at, found.now, zone)}: {alert.title}")
    if len(found.alerts) > ALERTS_SHOWN:
        output.say("--json has the last day's other alerts.", "dim")


def _attention(found: Status) -> None:
    for item in found.attention:
        about = "" if item.job is None else f"{label(item.job, item.schedule or 'default')}: "
        output.say(f"! {about}{item.text}", "red")
        if item.command:
            output.show_command(item.command, indent="    ")
    if found.more_attention:
        output.say("More jobs may need a person. Narrow it down by job or --tag.", "dim")
