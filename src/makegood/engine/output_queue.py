"""The output that the store does not have yet, handed out in portions.

Each byte is written about once, and no step writes so much that it holds up the slots.

Invariant: an attempt has at most one portion that is handed out and not yet committed.
"""

from collections.abc import Container, Iterator

from msgspec import Struct
from msgspec.structs import replace

from makegood.model.attempt import Output, Progress
from makegood.timing.instants import SECOND, Duration

PORTION = 2**20
STEP_BYTES = 4 * PORTION
"""A step takes portions until it has this much."""
WITH_RESULT = 256 * 1024
"""A result takes this much along. With more, it waits until the portions have been written."""
STALLED_AFTER = 5 * SECOND
"""A result waits no longer than this for one portion."""
SMALL = 2048
"""A smaller portion is written again with the next, so that a trickle makes few rows."""
TRICKLE_EVERY = 2 * SECOND
"""The longest wait of a small portion, since a commit writes several pages of the disk."""

Key = tuple[int, int]
"""An entry's id and the number of an attempt."""


class _Unwritten(Struct):
    job_id: int
    first_at: Duration
    taken_at: Duration
    output: Output = Output()
    start: int = 0
    """Where the next portion begins."""
    taken: int = 0
    """Where the last one ended."""

    @property
    def size(self) -> int:
        output = self.output
        return max(0, output.head_end - self.taken) + min(
            len(output.tail), output.total - self.taken
        )

    def is_due(self, now: Duration) -> bool:
        """A trickle is written at once at first, and less often the longer it goes on."""
        pause = min(TRICKLE_EVERY, (now - self.first_at) // 5)
        return self.size >= SMALL or (self.size > 0 and now >= self.taken_at + pause)

    def take(self, now: Duration) -> Output:
        start, output = self.start, self.output
        end = start + PORTION if start + PORTION < output.head_end else output.total
        self.start, self.taken, self.taken_at = start if end - start < SMALL else end, end, now
        return replace(output, span=(start, end))

    def go_back(self, offset: int) -> None:
        self.start = self.taken = min(self.start, offset)


class OutputQueue:
    """Times are awake times. `unsaved` are the ids of the entries with an uncommitted portion."""

    def __init__(self) -> None:
        self._attempts: dict[Key, _Unwritten] = {}

    def __bool__(self) -> bool:
        return bool(self._attempts)

    def __contains__(self, key: Key) -> bool:
        return key in self._attempts

    def add(self, key: Key, job_id: int, output: Output, now: Duration) -> None:
        """Note all that the attempt has printed so far."""
        self._attempts.setdefault(key, _Unwritten(job_id, now, now)).output = output

    def end(self, key: Key) -> None:
        """Have the tail written anew, since the rows that it grew by do not begin where it does."""
        unwritten = self._attempts[key]
        if unwritten.output.cut:
            unwritten.go_back(unwritten.output.head_end)

    def take_back(self, portion: Progress | None) -> None:
        """Have a portion handed out again, since it will not be written after all."""
        if portion is not None and portion.output is not None and portion.output.span:
            self._attempts[portion.entry_id, portion.attempt].go_back(portion.output.span[0])

    def has_much(self, unsaved: Container[int]) -> bool:
        """Whether there is a portion that is worth a step at once."""
        return any(
            each.size >= SMALL and key[0] not in unsaved for key, each in self._attempts.items()
        )

    def portions(self, unsaved: Container[int], now: Duration) -> Iterator[tuple[int, Progress]]:
        """What a step is to write, each with its job's id. The attempts take turns."""
        room = STEP_BYTES
        for key, unwritten in list(self._attempts.items()):
            if room > 0 and key[0] not in unsaved and unwritten.is_due(now):
                self._attempts[key] = self._attempts.pop(key)
                room -= min(unwritten.size, PORTION)
                yield unwritten.job_id, Progress(*key, output=unwritten.take(now))

    def holds_up(self, key: Key, unsaved: Container[int], now: Duration) -> bool:
        """Whether the result of an attempt that has ended is to wait for its output."""
        unwritten = self._attempts[key]
        if key[0] in unsaved:
            return now < unwritten.taken_at + STALLED_AFTER
        return unwritten.size > WITH_RESULT

    def rest(self, key: Key) -> Output:
        """The last portion, however large."""
        unwritten = self._attempts.pop(key)
        total = unwritten.output.total
        return replace(unwritten.output, span=(unwritten.start if unwritten.size else total, total))
