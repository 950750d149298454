"""`resolve`: close open slots by hand, and say what became of the others."""

import click

from makegood.cli import output
from makegood.cli.arguments import job_argument, midnight_remark, read_instant
from makegood.cli.context import current
from makegood.operations import states
from makegood.operations.report import Report, report, span_to_resolve
from makegood.operations.results import to_json
from makegood.operations.states import Resolved
from makegood.text import counted, listed
from makegood.timing.offsets import FIRST, LAST


@click.command()
@job_argument()
@click.option("--at", metavar="T", help="Just this slot, in place of --from and --to.")
@click.option("--from", "first", metavar="T", help="The first slot, or a time before it.")
@click.option("--to", "last", metavar="T", help="The last slot, or a time after it.")
@click.option("--done", is_flag=True, help="The work was done by other means.")
@click.option("--drop", is_flag=True, help="The work is not needed.")
@click.option("--note", metavar="TEXT", help="Why, for the record.")
@output.json_option
def resolve(
    target: str,
    at: str | None,
    first: str | None,
    last: str | None,
    done: bool,
    drop: bool,
    note: str | None,
    as_json: bool,
) -> None:
    """Close open slots of JOB or JOB/SCHEDULE: all of them, unless a time is given.

    Nothing is run, and no outcome is rewritten. Who did it, when, and the note are recorded.
    """
    if done == drop:
        raise click.UsageError("Give either --done or --drop.")
    context = current()
    now, zone = context.host.read().wall, context.host.zone()
    slot = None if at is None else read_instant("--at", at, now, zone, past=True)
    low = None if first is None else read_instant("--from", first, now, zone, past=True)
    high = None if last is None else read_instant("--to", last, now, zone, since=low)
    with context.changing() as session:
        span = span_to_resolve(session, target, slot, low, high)
        resolved = states.resolve(session, target, "done" if done else "drop", *span, note=note)
        if as_json:
            output.print_json(to_json(resolved))
            return
        after = report(session, target, max(span[0], FIRST), min(span[1], LAST))
    then = "" if at is None and first is None else " then"
    _tell(target, resolved, after, "done" if done else "not needed", then, zone)
    if remark := midnight_remark(last):
        output.say(remark)


def _tell(target: str, resolved: Resolved, after: Report, state: str, then: str, zone: str) -> None:
    done, not_needed, owed, left = (
        sum(getattr(each, key) for each in after.schedules)
        for key in ("done", "not_needed", "owed", "open")
    )
    counts = {"done": done, "not needed": not_needed, "owed": owed, "open": left}
    if parts := resolved.ranges:
        span = output.span(min(p.first_slot for p in parts), max(p.slot for p in parts), zone)
        output.say(f"Resolved {counted(resolved.count, 'slot')} of {target} as {state}: {span}.")
    elif resolved.failures:
        output.say(f"No slot of {target} was open{then}. It no longer counts as failing.")
    elif summary := listed([f"{count:,} {word}" for word, count in counts.items() if count]):
        output.say(f"Nothing was resolved. The slots of {target}{then}: {summary}.")
    else:
        output.say(f"Nothing was resolved. No slot of {target} has come due{then}.")
    if owed:
        output.say(f"Only open slots are resolved. Still waiting or running: {owed:,}.")
        output.say(f"To end runs and backfills: {output.command('cancel', target)}")
        output.say(f"To drop all that wait: {output.command('resume', target, '--skip-owed')}")
    for part in (part for each in after.schedules for part in each.open_slots):
        slots, span = (
            counted(part.count, "open slot"),
            output.span(part.first_slot, part.slot, zone),
        )
        if part.hole:
            output.say(f"{slots} cannot be resolved, having no entry. See `makegood audit`.")
        elif any(each.estimated for each in after.schedules):
            output.say(f"{slots} past `keep` can be resolved only together: {span}.")
