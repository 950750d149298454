"""An alert in words, short enough for a phone."""

import re

from makegood.model.alert import Alert, AlertLine, Kind
from makegood.policy.alerts.excerpts import MAX_CHARACTERS, end_of
from makegood.text import command, printable
from makegood.timing.instants import format_instant

_MAX_NAME = 60
_MAX_LINE = 170
_TITLES: dict[Kind, tuple[str, str]] = {
    "failing": ("is failing", "are failing"),
    "paused": ("was paused by failures", "were paused by failures"),
    "missed": ("missed slots", "missed slots"),
    "unserved": ("has no node to run it", "have no node to run them"),
    "stuck": ("is stuck", "are stuck"),
    "growing": ("has a growing backlog", "have growing backlogs"),
    "overdue": ("has not succeeded for too long", "have not succeeded for too long"),
    "open_slots": ("has open slots", "have open slots"),
    "blocked": ("is blocked", "are blocked"),
    "clock": ("is in doubt", "is in doubt"),
    "invalid": ("is not valid", "are not valid"),
    "stalled": ("is not scheduling", "are not scheduling"),
    "damaged": ("has damaged jobs", "has damaged jobs"),
    "unwritable": ("cannot be written", "cannot be written"),
    "new_store": ("is new", "is new"),
    "refused": ("could not be stored", "could not be stored"),
    "recovered": ("has recovered", "have recovered"),
    "test": ("has a test alert", "have a test alert"),
}
_ADVICE: dict[Kind, str] = {
    "failing": "`makegood why JOB` tells more.",
    "paused": "`makegood why JOB` tells more, and `makegood resume JOB` lets it go on.",
    "missed": "`makegood history JOB` lists them.",
    "unserved": "`makegood why JOB` tells more. Start its node or application, or remove it.",
    "stuck": "`makegood why JOB` tells more.",
    "growing": "`makegood status` shows the backlog.",
    "overdue": "`makegood why JOB` tells more.",
    "open_slots": "`makegood status JOB` gives the command that repairs them.",
    "blocked": "`makegood why JOB` gives the command that repairs the cause.",
    "clock": "If the clock is right, run `makegood clock accept`.",
    "stalled": "Look at its log, and restart it.",
    "damaged": "`makegood status --check` tells what to do.",
    "unwritable": "Once it can, `missed` decides what is made up for.",
    "new_store": "If that was not meant, put the earlier one back or restore a backup.",
    "refused": "The transaction that added it has committed. Mend the cause, and add it again.",
    "invalid": "What is broken goes on as it was. `makegood check` tells more.",
}
"""What to do about each kind. `JOB` in a command becomes the schedule's name."""
_COMMAND = re.compile(r"`makegood ([a-z ]+) JOB([^`]*)`")


def _cut(text: str, length: int) -> str:
    text = printable(text)
    return text if len(text) <= length else f"{text[: length - 3]}..."


def title(alert: Alert) -> str:
    one, several = _TITLES[alert.kind]
    if alert.schedules > 1:
        return f"{alert.schedules:,} schedules {several}"
    return f"{_cut(alert.lines[0].name, _MAX_NAME) or 'the clock'} {one}"


def lines(alert: Alert) -> list[str]:
    found = []
    for line in alert.lines:
        name = _cut(line.name, _MAX_NAME)
        found.append(_cut(f"{name}: {line.text}" if name else line.text, _MAX_LINE))
    if (others := alert.schedules - len(alert.lines)) > 0:
        slots = f", {alert.count:,} slots in all" if alert.kind == "missed" else ""
        found.append(f"and {others:,} more{slots}")
    return found


def body(alert: Alert, node: str) -> str:
    footer = f"{_advice(alert)} Sent from {_cut(node, _MAX_NAME)}."
    # Output comes last, since a service with a low limit cuts the end off.
    return "\n".join([*lines(alert), footer.strip(), *_outputs(alert)])


def _advice(alert: Alert) -> str:
    advice = _ADVICE.get(alert.kind, "")
    if not _COMMAND.search(advice):
        return advice
    advice = _advice_for(alert.lines[0], advice)
    if alert.schedules > 1:
        return f"`makegood status` gives an overview. For the first, {advice}"
    return advice


def _advice_for(line: AlertLine, advice: str) -> str:
    def suggested(verb: str, *options: str) -> str:
        return f"`{command(['makegood'], verb, line.name, *options)}`"

    if line.slots:
        first, last = map(format_instant, line.slots)
        backfill = suggested("backfill", "--from", first, "--to", last, "--only", "missing")
        return f"{backfill} can run them."
    return _COMMAND.sub(lambda found: suggested(found[1], *found[2].split()), advice)


def _outputs(alert: Alert) -> list[str]:
    """The schedules share the room that one would have."""
    shown = [line for line in alert.lines if line.output]
    return [
        f"\nLast output of {_cut(line.name, _MAX_NAME)}:\n"
        + end_of(line.output, MAX_CHARACTERS // len(shown))
        for line in shown
    ]
