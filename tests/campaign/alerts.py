"""The checker's rules for alerts, from docs/alerts.md. It uses no makegood code."""

import json
from collections import defaultdict, namedtuple

from campaign.listing import DAY, HOUR, MINUTE
from campaign.pipelines import upstream_of
from campaign.states import Slots, is_knowable
from campaign.witness import require

Told = namedtuple("Told", "kind at setting")
"""`at` is the true time, and `setting` tells whether the clock has been stepped since."""

TROUBLES = ("failing", "paused", "stuck", "growing", "overdue", "open_slots", "blocked", "unserved")


class Alerts:
    """Reads each alert that is posted for the log, where all of them go."""

    def __init__(self, witness):
        self._witness = witness
        self._told = defaultdict(list)
        self._all_named = True
        """A message names ten schedules, and only counts the rest."""

    def posted(self, record):
        message, witness = json.loads(record), self._witness
        alert = message["content"]
        if message["channel"] != "log" or alert["kind"] not in (*TROUBLES, "missed", "recovered"):
            return
        self._all_named &= alert["schedules"] == len(alert["lines"])
        for line in alert["lines"]:
            job, _, name = line["name"].partition("/")
            for key in [key for key in witness.plans if key[0] == job and name in ("", key[1])][:1]:
                self._see(key, Told(alert["kind"], witness.machine.now, witness.clock_steps))
                if "over for now" in line["text"]:
                    self._told[key].append(Told("recovered", witness.machine.now, None))

    def _see(self, key, told):
        if told.kind == "recovered" and is_knowable(self._witness, key):
            undone = Slots(self._witness, key).needing_a_person()
            require(not undone, "recovered", key, *undone[:1])
        elif told.kind != "recovered":
            self._hold_pace(key, told)
        self._told[key].append(told)

    def _hold_pace(self, key, told):
        """The same trouble is told once a day while it lasts, and once an hour if it returns."""
        gap = HOUR if told.kind in ("missed", "paused") else DAY
        for earlier in reversed(self._told[key]):
            if earlier.kind == "recovered":
                gap = HOUR
            elif earlier.kind == told.kind:
                is_apart = earlier.setting != told.setting or told.at - earlier.at >= gap - MINUTE
                require(is_apart, "flood", key, told.kind, earlier.at, told.at)
                return

    def hold_told(self, key, since):
        """The schedule has needed a person since then. An alert about its cause counts too."""
        keys = [key]
        for each in keys:
            keys += upstream_of(self._witness, each) if self._witness.jobs[each[0]] else ()
        kinds = {told.kind for each in keys for told in self._told[each] if told.at >= since}
        require(kinds & {*TROUBLES} or not self._all_named, "told", key, "since", since)
