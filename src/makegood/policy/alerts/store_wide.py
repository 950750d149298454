"""When something that is wrong with the store as a whole raises an alert, and raises it again."""

import os
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from makegood.model.clock import Clock, Meta
from makegood.model.node import Node
from makegood.policy.alerts.rules import REPEAT_AFTER, Raised, of_clock
from makegood.text import listed
from makegood.timing.instants import DAY, SECOND, Instant, format_instant

NEW_STORE = (
    "it is empty, though the jobs file had one before: history, pauses and owed runs are gone"
)
_NODE = "the node "
_STORE = "the store"


class Concern(NamedTuple):
    """Something that is wrong now. `subject` is what an alert calls it."""

    subject: str
    alert: Raised


def is_new(meta: Meta, wall: Instant) -> bool:
    """Whether the store took the place of an earlier one in the last day."""
    return meta.replaced_at is not None and abs(wall - meta.replaced_at) < DAY


def of_doubt(clock: Clock, wall: Instant) -> dict[str, Concern]:
    if clock.implausible and (alert := of_clock(Clock(0, 0), clock, wall)):
        return {"implausible": Concern("", alert)}
    if clock.held_from is not None:
        text = f"backlogs are still held, after an outage from {_time(clock.held_from)}"
        return {"held": Concern("", Raised("clock", text))}
    return {}


def about_file(path: str, alert: Raised) -> Concern:
    folder, name = os.path.split(path)
    text = alert.text.removeprefix(f"{folder}/").removeprefix(f"{name}: ")
    return Concern(name, replace(alert, text=text))


def of_damage(jobs: Sequence[str]) -> dict[str, Concern]:
    """`jobs` is the names of some that an engine has set aside."""
    text = f"{listed([repr(name) for name in jobs])} cannot be used, and will not run"
    return {_STORE: Concern(_STORE, Raised("damaged", text))} if jobs else {}


def name_of(node: Node) -> str:
    return f"{_NODE}{node.name!r} (pid {node.pid})"


def stall_in_words(node: Node, *, has_process: bool) -> str:
    causes = "frozen, or cannot write to the store" if has_process else "frozen, cut off or dead"
    return f"it was last seen at {_time(node.seen_at)}, and is {causes}"


def _time(instant: Instant) -> str:
    return format_instant(instant - instant % SECOND)


def is_about_node(key: str) -> bool:
    return key.startswith(_NODE)


def review(
    alerted: Mapping[str, Instant], concerns: Mapping[str, Concern], wall: Instant
) -> tuple[dict[str, Instant], Sequence[Concern]]:
    """When each concern will last have been alerted, and the alerts to raise now.

    The clock and a jobs file raise their first alert, and their recovery, where they change.
    """
    after, due = {}, []
    for key, concern in concerns.items():
        last = alerted.get(key)
        is_due = (is_about_node(key) or key == _STORE) if last is None else wall - last >= DAY
        after[key] = wall if is_due or last is None or last > wall else last
        due += [concern] if is_due else []
    over = Raised("recovered", "it is scheduling again, or has been stopped or replaced")
    due += [Concern(key, over) for key in alerted if key not in concerns and is_about_node(key)]
    if _STORE in alerted and _STORE not in concerns:
        if 0 <= wall - alerted[_STORE] < REPEAT_AFTER:  # A job may break one step in every few.
            after[_STORE] = alerted[_STORE]
        else:
            due.append(Concern(_STORE, Raised("recovered", "no job in it is damaged any more")))
    return after, due
