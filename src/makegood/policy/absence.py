"""Why no live process would run a schedule."""

from collections.abc import Sequence
from typing import Literal

from msgspec import Struct

from makegood.model.node import COMMAND, TASK, Node, split_lane
from makegood.text import listed


class Absence(Struct, frozen=True):
    kind: Literal["no_daemon", "node_down", "no_code"]
    text: str


def absence_of(lane: str, daemons: Sequence[Node]) -> Absence | None:
    """`daemons` is the live nodes that take slots."""
    need, pinned = split_lane(lane)
    if not daemons:
        return Absence("no_daemon", "no daemon is running")
    allowed = [node for node in daemons if not pinned or node.name in pinned]
    if not allowed:
        names = listed([repr(name) for name in pinned], "or")
        down = "which is down" if len(pinned) == 1 else "which are all down"
        return Absence("node_down", f"it runs only on the node {names}, {down}")
    if all(lane in node.unserved for node in allowed):
        return Absence("no_code", f"no live node {_lacking(need)}")
    return None


def _lacking(need: str) -> str:
    if need == COMMAND:
        return "runs commands"
    if need == TASK:
        return "has a Celery app to send its task through"
    return f"has the function {':'.join(need.split(':')[1:3]).removeprefix('@')}"
