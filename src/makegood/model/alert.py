"""What leaves through the outbox, and what a schedule remembers of its alerts."""

from hashlib import blake2b
from typing import Literal

from msgspec import Struct, field

from makegood.model.addresses import is_reference
from makegood.timing.instants import Instant

Kind = Literal[
    "failing",
    "paused",
    "missed",
    "unserved",
    "stuck",
    "growing",
    "overdue",
    "open_slots",
    "blocked",
    "clock",
    "invalid",
    "stalled",
    "damaged",
    "unwritable",
    "new_store",
    "refused",
    "recovered",
    "test",
]
Channel = Literal["log", "desktop", "notify", "mail", "ping"]


class LastAlert(Struct, omit_defaults=True):
    """When a schedule last raised an alert of one kind, and the repeats that wait."""

    at: Instant
    held: int = 0
    text: str = ""
    """The text of the latest repeat that waits."""


class Trend(Struct):
    """The course of a backlog that has not been shrinking."""

    since: Instant
    owed: int
    rises: int = 0
    """How many more times it has grown than shrunk."""
    raised: bool = False


class AlertState(Struct, omit_defaults=True):
    """What a schedule remembers in order to raise alerts. A healthy schedule has none."""

    failures: int = 0
    """Failed runs in a row. Extra runs count, and `resume` does not clear it."""
    failure: str = ""
    """The last of them, in words."""
    by_hand: bool = False
    """Whether that was a manual run."""
    failed_slot: Instant | None = None
    """The latest of their slots. Manual runs have none."""
    unserved: str = ""
    """Why no live node can run it, once that has lasted. An engine that can run it clears this."""
    stuck: bool = False
    paused_at: Instant | None = None
    trend: Trend | None = None
    lacks_since: Instant | None = None
    """Since when something that it needs has not been defined."""
    holding: tuple[Kind, ...] = ()
    """What needs a person, worst first."""
    known: tuple[Kind, ...] = ()
    """What has held since the schedule was last well, and so is no news."""
    alerted_at: Instant | None = None
    """When a person was last told, from which the next reminder counts."""
    awaits_recovery: bool = field(default=False, name="unwell")
    """An alert has gone out, and no `recovered` has followed it yet."""
    last_alerts: dict[Kind, LastAlert] = field(default_factory=dict, name="told")


class AlertLine(Struct, frozen=True, omit_defaults=True, gc=False):
    name: str
    """The schedule as commands name it, or a jobs file's name. Empty for the clock."""
    text: str
    slots: tuple[Instant, ...] = ()
    """The first and the last slot, if it is about slots that a backfill can run."""
    output: str = ""
    """The last lines of output, under `notify_output`."""


class Alert(Struct, frozen=True, tag="alert"):
    """One kind of alert about any number of schedules."""

    kind: Kind
    lines: tuple[AlertLine, ...]
    """One for each of the first few schedules."""
    schedules: int = 1
    count: int = 1
    """How many slots were missed, or else how many times it happened."""


class Mail(Struct, frozen=True, omit_defaults=True, tag="mail"):
    """An attempt's output, which stays in the ledger until it is mailed."""

    to: tuple[str, ...]
    sender: str | None
    subject: str
    entry_id: int = 0
    attempt: int = 0
    note: str = ""
    """What to say if there is no output."""


class Ping(Struct, frozen=True, omit_defaults=True, tag="ping"):
    signal: Literal["start", "", "fail", "log"]
    """What is added to the URL's path. Success adds nothing."""
    key: str | None = None
    """The run key, where runs can overlap."""


class Message(Struct, frozen=True, omit_defaults=True, gc=False):
    """One message for one receiver."""

    channel: Channel
    address: str
    """It may hold a secret, so it is never shown."""
    job: str
    """A job that names this receiver, by which people can tell which is meant."""
    content: Alert | Mail | Ping
    first_at: Instant
    raised_at: Instant
    """When the first and the last of the alerts that it groups were raised."""
    node: str | None = None
    """The node that is to send it, as long as that is alive."""
    id: int = 0
    reached: tuple[str, ...] = ()
    """Digests of those of the URL's targets that have it already."""

    def __repr__(self) -> str:
        return f"<Message {self.id} for {self.shown}>"

    @property
    def receiver(self) -> str:
        text = f"{self.node}\0{self.address}".encode(errors="replace")
        return f"{self.channel}:{blake2b(text, digest_size=12).hexdigest()}"

    @property
    def shown(self) -> str:
        """The receiver in words that give nothing of its address away."""
        if self.channel in ("log", "desktop"):
            return f"the {self.channel}"
        if self.channel != "mail" and is_reference(self.address):
            return f"{self.channel} ({self.address}) of job {self.job!r}"
        if self.channel == "notify":
            return f"notify ({self.address.partition('://')[0][:20]}) of job {self.job!r}"
        return f"{'ping' if self.channel == 'ping' else 'mail_to'} of job {self.job!r}"


class ReceiverQueue(Struct, frozen=True, gc=False):
    """The messages that wait for one receiver."""

    receiver: str
    node: str | None
    messages: int
    first_at: Instant
    raised_at: Instant

    @property
    def channel(self) -> str:
        return self.receiver.partition(":")[0]


class Receiver(Struct, omit_defaults=True):
    """The state of sending to one address: its claim, its pace and its failures."""

    shown: str = ""
    owner: str | None = None
    """The id of the process that is sending to it."""
    claimed_at: Instant = 0
    paced_until: Instant = 0
    """When the alerts that it has had would all have gone, at the steady rate."""
    failures: int = 0
    """Failed tries in a row."""
    failed_at: Instant = 0
    error: str | None = None
    lost: int = 0
    """Messages that were given up since one last arrived."""
    lacking: tuple[str, ...] = ()
    """The ids of the latest processes that could not read its variable or file."""
