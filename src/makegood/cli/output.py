"""Writing for people and for programs. All text passes through `printable` on its way out."""

import os
import re
import shutil
import sys
import textwrap
from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Any, NamedTuple

import click
from msgspec import json

from makegood.model.ledger import SENT_NOTE, Entry
from makegood.model.waiting import reason_in_short, wait_in_short
from makegood.operations import wording
from makegood.operations.results import instant_of
from makegood.policy.attempts import failure_in_words
from makegood.store.store import is_url
from makegood.text import printable
from makegood.timing.durations import format_duration
from makegood.timing.instants import DAY, SECOND, Instant, format_local, to_datetime

COLOURS = {
    "succeeded": "green",
    "sent": "cyan",
    "running": "blue",
    "pending": "cyan",
    "failed": "red",
    "interrupted": "magenta",
    "cancelled": "magenta",
    "missed": "yellow",
    "merged": "dim",
    "skipped": "dim",
}
_GAP = "  "
_LEAST_WRAPPED = 14
_SHELL_WORD = re.compile(r"""(?:'[^']*'|"[^"]*"|\S)+""")

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON, for programs.")


class Cell(NamedTuple):
    text: str
    style: str | None = None
    """A colour, `dim` or `bold`."""


def styled(text: str, style: str | None) -> str:
    if style is None or not text:
        return text
    if style in ("dim", "bold"):
        return click.style(text, dim=style == "dim" or None, bold=style == "bold" or None)
    return click.style(text, fg=style)


def width() -> int | None:
    """The terminal's width. None when piped, where a line is never broken."""
    return shutil.get_terminal_size().columns if sys.stdout.isatty() else None


def say(text: str = "", style: str | None = None, *, indent: str = "") -> None:
    """Sentences, wrapped to the terminal."""
    for line in _wrapped(printable(text), (columns := width()) and columns - len(indent)):
        click.echo(indent + styled(line, style))


def show(text: str, style: str | None = None, *, indent: str = "") -> None:
    """One line that is not broken: a command to copy, or a job's own output."""
    click.echo(indent + styled(printable(text, keep="\t"), style))


def show_command(line: str, *, indent: str = "") -> None:
    """A command to copy. On a terminal it is continued between its words, as a shell allows."""
    room = (width() or sys.maxsize) - len(indent)
    current, *words = _SHELL_WORD.findall(line) if cells_wide(line) > room else [line]
    for word in words:
        if cells_wide(f"{current} {word} \\") > room:
            show(f"{current} \\", indent=indent)
            current = " "
        current += f" {word}"
    show(current, indent=indent)


def note(text: str, style: str | None = None) -> None:
    """A remark beside the output, on standard error."""
    click.echo(styled(printable(text), style), err=True)


def warn(texts: Iterable[str]) -> None:
    for text in texts:
        note(f"warning: {text}", "yellow")


def discard() -> None:
    """Send the rest of standard output nowhere."""
    nowhere = os.open(os.devnull, os.O_WRONLY)
    os.dup2(nowhere, sys.stdout.fileno())
    os.close(nowhere)


def print_json(value: Any) -> None:
    """Print one line of JSON, with every character escaped that a terminal would act on."""
    text = json.encode(value).decode()
    if not text.isprintable():
        text = "".join(c if printable(c) == c else f"\\u{ord(c):04x}" for c in text)
    sys.stdout.buffer.write(text.encode() + b"\n")


def cells_wide(text: str) -> int:
    if text.isascii():
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)


def table(
    headings: Sequence[str], rows: Iterable[Sequence[Cell | str]], *, long_names: bool = False
) -> None:
    """Aligned columns, less the empty ones. Only the last wraps, so a name is never cut.

    With `long_names`, a first cell that would make the table too wide gets a line of its own.
    """
    body = [[_safe(cell) for cell in row] for row in rows]
    used = [n for n in range(len(headings)) if any(row[n].text for row in body)]
    if not used:
        return
    body.insert(0, [Cell(heading, "bold") for heading in headings])
    *fixed, last = used
    widths = {n: max(cells_wide(row[n].text) for row in body) for n in fixed}
    margin = sum(widths.values()) + len(_GAP) * len(fixed)
    columns = width()
    if long_names and columns and margin > columns:
        room = columns - margin + widths[0]
        fitting = [size for row in body if (size := cells_wide(row[0].text)) <= room]
        narrowed = max([len(headings[0]), *fitting])
        margin, widths[0] = margin - widths[0] + narrowed, narrowed
    for row in body:
        if long_names and cells_wide(row[0].text) > widths[0]:
            click.echo("\n".join(textwrap.wrap(row[0].text, columns or 1, break_on_hyphens=False)))
            row[0] = Cell("")
        start = "".join(
            styled(row[n].text, row[n].style) + " " * (widths[n] - cells_wide(row[n].text)) + _GAP
            for n in fixed
        )
        click.echo("\n".join(_with_last(start, row[last], margin, columns)).rstrip())


def _with_last(start: str, cell: Cell, margin: int, columns: int | None) -> list[str]:
    room = None if columns is None else columns - margin
    if columns and room is not None and room < min(_LEAST_WRAPPED, cells_wide(cell.text)):
        below = _wrapped(cell.text, columns - 4)
        return [start.rstrip(), *("    " + styled(line, cell.style) for line in below)]
    first, *rest = (styled(line, cell.style) for line in _wrapped(cell.text, room))
    return [start + first, *(" " * margin + line for line in rest)]


def _safe(cell: Cell | str) -> Cell:
    text, style = cell if isinstance(cell, Cell) else (cell, None)
    return Cell(printable(text), style)


def _wrapped(text: str, room: int | None) -> list[str]:
    if room is None or len(text) <= room:
        return [text]
    return textwrap.wrap(text, max(room, 1), break_long_words=False, break_on_hyphens=False) or [""]


def local(at: datetime | Instant, zone: str) -> str:
    """`2027-01-11 04:00:00`, for a table whose zone is named once."""
    return format_local(instant_of(at), zone)[:19]


def span(first: datetime | None, last: datetime | None, zone: str) -> str:
    """`FIRST to LAST`, or one time if they are the same."""
    bounds = dict.fromkeys(instant_of(at) for at in (first, last) if at is not None)
    return " to ".join(format_local(at, zone) for at in bounds)


def time_left(end: datetime, now: datetime | Instant) -> str:
    """In whole seconds, and at least one."""
    return format_duration(max(SECOND, (instant_of(end) - instant_of(now)) // SECOND * SECOND))


def near(at: datetime | Instant, now: datetime | Instant, zone: str) -> str:
    """As short as is clear: the time alone for today, and no year for the months around it."""
    at, now, text = instant_of(at), instant_of(now), local(at, zone)
    if text[:10] == local(now, zone)[:10]:
        return text[11:]
    return f"{to_datetime(at, zone):%b %d %H:%M}" if abs(at - now) < 180 * DAY else text[:16]


PROGRAM = "makegood.program"
"""In click's `meta`: what stands for `makegood`, where another program has its commands."""


def program() -> list[str]:
    """How a command to copy begins: with the root options that this one was given."""
    root = click.get_current_context().find_root()
    words = list(root.meta.get(PROGRAM, ["makegood"]))
    for name, flag in (("file", "-f"), ("crontab", "--crontab"), ("store", "--store")):
        if root.get_parameter_source(name) is click.core.ParameterSource.COMMANDLINE:
            value = root.params[name]
            words += [flag, "URL" if name == "store" and is_url(value) else value]
    return words


def command(verb: str, target: str | None = None, *options: str) -> str:
    return wording.command(program(), verb, target, *options)


def wait_in_words(entry: Entry, now: Instant, zone: str) -> str:
    """What a pending entry waits for."""
    detail = entry.detail
    text = f"waiting for {wait_in_short(detail.waiting, detail.waiting_for)}"
    if detail.waiting == "retry":
        ending = "asked to be tried again" if entry.reason == "retry" else "failed"
        text = f"attempt {entry.attempts} {ending} ({failure_in_words(entry)}); {text}"
    if detail.waiting_until is not None and detail.waiting not in ("check", "condition"):
        text += f", until {near(detail.waiting_until, now, zone)}"
    return text


def lasted(entry: Entry) -> str:
    if entry.started is None or entry.finished is None or entry.count > 1:
        return ""
    return format_duration(max(0, entry.finished - (entry.detail.began or entry.started)))


def ending_in_words(entry: Entry) -> str:
    if entry.outcome == "succeeded" and entry.sent:
        return f"sent to the broker; {SENT_NOTE}"
    if entry.outcome == "succeeded":
        summary = f": {entry.detail.summary}" if entry.detail.summary else ""
        took = lasted(entry)
        return f"succeeded in {took}{summary}" if took else f"succeeded{summary}"
    if entry.outcome == "failed":
        return f"failed ({failure_in_words(entry)})"
    if entry.outcome in ("pending", "running"):
        return f"still {entry.outcome}"
    has_cause = entry.reason not in (None, "cancel")
    return f"{entry.outcome} ({reason_in_short(entry.reason)})" if has_cause else entry.outcome
