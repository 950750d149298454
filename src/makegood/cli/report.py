"""`report`: whether the work was done, as a table, CSV or JSON."""

import csv
import sys
from collections.abc import Sequence
from operator import attrgetter
from textwrap import TextWrapper

import click

from makegood.cli import output
from makegood.cli.arguments import job_argument, midnight_remark, read_instant
from makegood.cli.context import current
from makegood.model.ledger import SENT_NOTE
from makegood.operations import report as operation
from makegood.operations.changes import Change
from makegood.operations.report import OpenRange, Report, ScheduleReport
from makegood.operations.results import to_json
from makegood.text import counted, label, printable

_STATES = ("due", "done", "not_needed", "owed", "open")
_DONE = ("on_time", "late", "covered", "repaired", "resolved")
_COLUMNS = 80
_SHOWN = 20
"""The most open ranges, and the most changes, that the table lists for a schedule."""


@click.command()
@job_argument(required=False)
@click.option("--from", "first", metavar="T", required=True, help="No slot before this.")
@click.option("--to", "last", metavar="T", required=True, help="No slot after this.")
@click.option("--tag", "tags", multiple=True, help="Only jobs with this tag. May be repeated.")
@click.option(
    "--format",
    "form",
    type=click.Choice(["table", "csv", "json"], case_sensitive=False),
    help="The default is table.",
)
@output.json_option
def report(
    target: str | None,
    first: str,
    last: str,
    tags: tuple[str, ...],
    form: str | None,
    as_json: bool,
) -> None:
    """Count the slots of a span: done, not needed, owed and open. Both bounds are inclusive.

    The exit status is 1 if a slot is open, or if some could not be counted.
    """
    if as_json and form not in (None, "json"):
        raise click.UsageError(f"Give --json or --format {form}, not both.")
    context = current()
    now, zone = context.host.read().wall, context.host.zone()
    low = read_instant("--from", first, now, zone, past=True)
    high = read_instant("--to", last, now, zone, since=low)
    with context.reading(target) as session:
        found = operation.report(session, target, low, high, tags)
    if as_json or form == "json":
        output.print_json(to_json(found))
    elif form == "csv":
        _write_csv(found)
    else:
        _tell(found, zone)
    output.warn(found.problems)
    if remark := midnight_remark(last):
        output.note(remark, "dim")
    if not found.ok:
        raise click.exceptions.Exit(1)


def _write_csv(found: Report) -> None:
    """A row for each schedule, and one with no counts for each problem."""
    columns = ("job", "schedule", *_STATES, *_DONE, "open_slots", "notes")
    writer = csv.DictWriter(sys.stdout, columns, lineterminator="\n")
    writer.writeheader()
    for each in found.schedules:
        texts = {
            "job": each.job,
            "schedule": each.schedule,
            "open_slots": " ".join(_interval(part) for part in each.open_slots if part.slot),
            "notes": "; ".join(_remarks(each) + [_told(c, "UTC") for c in each.changes]),
        }
        counts = {key: getattr(each, key) for key in (*_STATES, *_DONE)}
        writer.writerow(counts | {key: _as_text(text) for key, text in texts.items()})
    writer.writerows({"notes": _as_text(problem)} for problem in found.problems)


def _as_text(text: str) -> str:
    """A spreadsheet would run a cell that begins like a formula, unless an apostrophe leads it."""
    text = printable(text)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def _interval(part: OpenRange) -> str:
    """`FIRST/LAST`, as in ISO 8601, or one slot."""
    record = to_json(part)
    return "/".join(dict.fromkeys((record["first_slot"], record["slot"])))


def _remarks(each: ScheduleReport) -> list[str]:
    holes = sum(part.count for part in each.open_slots if part.hole)
    remarks = {
        f"{each.sent:,} of those done only sent a task: {SENT_NOTE}": each.sent,
        f"blocked by what it needs: {each.blocked:,} of those open": each.blocked,
        "it has been removed": each.removed and each.open,
        f"the ledger has no entry for {counted(holes, 'slot')}; see `makegood audit`": holes,
        "the counts are estimates, since the span cuts a range that is past `keep`": each.estimated,
    }
    return [remark for remark, applies in remarks.items() if applies]


def _told(change: Change, zone: str) -> str:
    slots = output.span(change.first_slot, change.slot, zone)
    parts = (change.text, slots and f"for {slots}", change.note and f'note: "{change.note}"')
    at = output.span(change.at.replace(microsecond=0), None, zone)
    return f"{at}: {', '.join(filter(None, parts))}"


def _tell(found: Report, zone: str) -> None:
    output.say(f"Slots from {output.span(found.start, found.end, zone)}")
    _table(found.schedules, _STATES)
    _table([each for each in found.schedules if each.done], _DONE, "Of those done:")
    for each in filter(_has_details, found.schedules):
        _tell_details(each, zone)
    output.say()
    due, owed, left = (sum(map(attrgetter(k), found.schedules)) for k in ("due", "owed", "open"))
    if left:
        output.say(f"Open: {left:,} of {counted(due, 'slot')}.", "red")
        output.say("`backfill --only missing` runs open slots, and `resolve` closes them by hand.")
    elif found.problems:
        output.say("Not every slot could be counted.", "red")
    elif owed:
        output.say(f"No slot is open. Still owed: {owed:,} of {counted(due, 'slot')}.", "yellow")
    else:
        output.say("No slot is open." if due else "No slot has come due in that span.")


def _width() -> int:
    """A report is often kept in a file, so it is narrow there too."""
    return min(output.width() or _COLUMNS, _COLUMNS)


def _table(schedules: Sequence[ScheduleReport], keys: Sequence[str], title: str = "") -> None:
    """Numbers to the right. A name that leaves them no room gets a line of its own."""
    if not schedules:
        return
    names = ["JOB", *(printable(label(each.job, each.schedule)) for each in schedules)]
    columns = [
        [key.upper().replace("_", " "), *map("{:,}".format, map(attrgetter(key), schedules))]
        for key in keys
    ]
    widths, rows = [max(map(len, column)) + 2 for column in columns], zip(*columns, strict=True)
    room = _width() - sum(widths)
    sizes = list(map(output.cells_wide, names))
    margin = max((size for size in sizes if size <= room), default=0)
    lines = [
        (name + " " * (margin - size) if size <= margin else f"{name}\n{' ' * margin}")
        + "".join(map(str.rjust, row, widths))
        for name, size, row in zip(names, sizes, rows, strict=True)
    ]
    lines[0] = output.styled(lines[0], "bold")
    click.echo("\n".join(["", *filter(None, [title]), *lines]))


def _has_details(each: ScheduleReport) -> bool:
    return bool(each.open or each.changes or each.sent or each.estimated)


def _tell_details(each: ScheduleReport, zone: str) -> None:
    lines = [
        f"{part.count:,} open: {output.span(part.first_slot, part.slot, zone) or 'time unknown'}"
        for part in each.open_slots[:_SHOWN]
    ]
    if more := sum(part.count for part in each.open_slots[_SHOWN:]):
        lines.append(f"and {more:,} more; --format csv or json lists all")
    if earlier := len(each.changes[:-_SHOWN]):
        lines.append(f"{counted(earlier, 'earlier change')}; --format csv or json lists all")
    lines += (_told(change, zone) for change in each.changes[-_SHOWN:])
    output.say()
    output.say(label(each.job, each.schedule), "bold")
    wrapper = TextWrapper(_width(), "  ", "    ", break_on_hyphens=False)
    for line in lines + _remarks(each):
        for part in wrapper.wrap(printable(line)):
            output.show(part)
