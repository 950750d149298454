"""Answers for a slot that is running, is owed, or has no entry yet."""

from makegood.model.ledger import QUEUED, Entry
from makegood.model.waiting import wait_of
from makegood.operations.backlog import backlogs, finish, pending
from makegood.operations.upcoming import window_text
from makegood.operations.why import final
from makegood.operations.why.facts import Advice, Answer, Facts
from makegood.operations.wording import duration_in_words, elapsed, failure
from makegood.policy.absence import Absence
from makegood.policy.clock.rules import doubt_in_words
from makegood.policy.slots import slots_for
from makegood.store.reports import jobs as job_reports
from makegood.store.reports import ledger as ledger_reports
from makegood.text import counted
from makegood.timing.instants import Instant

_LINGERING = "a function that has timed out, and whose thread is still going"


def explain(facts: Facts, entry: Entry | None, slot: Instant) -> Answer:
    """The answer for an unfinished slot. `entry` is the slot's stored entry, if it has one."""
    snapshot, subject = facts.snapshot, facts.subject(entry, slot)
    if entry is not None and snapshot.is_orphan(entry):
        return _orphaned(facts, entry, slot)
    if entry is not None and entry.outcome == "running":
        return _running(facts, entry)
    if snapshot.clock.implausible:
        return implausible(facts, f"{subject} has not run")
    if entry is None and slot + facts.state.offset > facts.now:
        return _not_yet(facts, slot)
    own = entry is None or entry.own
    fate = facts.own_entry(None, slot) if own else entry
    if fate is not None and fate.reason == "excluded":
        return final.explain(facts, fate, slot)
    forecast = _forecast(facts, fate)
    if facts.state.removed_at is not None:
        text = f"{subject} has not run: its definition was removed {final.removal(facts, slot)}."
        advice = Advice("Define the job again, and it goes on from where it was.")
        return Answer("removed", [text, forecast], advice)
    if own and facts.projected.halted:
        pause = final.pause_now(facts, slot)
        state = "is owed" if fate is not None and fate.outcome == "pending" else "does not run"
        sentences = [f"{subject} {state}: the schedule is paused.", *pause.sentences, forecast]
        return Answer("paused", sentences, pause.advice, pause.output)
    if own and snapshot.is_held(facts.projected):
        return _held(facts, slot)
    absence = snapshot.absence(facts.schedule.lane)
    if absence and not (entry and snapshot.is_awaited_by_command(entry)):
        text = f"{subject} has not {'finished' if entry and entry.attempts else 'run'}"
        sign = "" if absence.kind == "no_code" else _last_seen(facts, slot)
        sentences = [f"{text}: {absence.text}.", sign, forecast]
        return Answer(absence.kind, sentences, _how_to_serve(facts, absence))
    if entry is None:
        return Answer("due", [f"{subject} is due, and the daemon has not yet got to it.", forecast])
    return _behind(facts, entry, slot) or _waiting(facts, entry, slot)


def _forecast(facts: Facts, fate: Entry | None) -> str:
    """What an engine will make of the slot."""
    if fate is None or not fate.own:
        return ""
    if fate.outcome == "merged":
        return 'It will be merged into the newest due slot, since `missed` is "once".'
    if fate.outcome == "missed":
        return 'It will be recorded as missed, since `missed` is "skip".'
    if fate.outcome != "pending":
        return f"It will be recorded as {fate.outcome}."
    owed = sum(entry.count for entry in pending(facts.projected) if entry.own)
    return "It is still owed." if owed == 1 else f"It is one of {owed:,} runs that are owed."


def implausible(facts: Facts, lead: str) -> Answer:
    doubt = doubt_in_words(facts.snapshot.clock, facts.now)
    sentences = [
        f"{lead}: the clock reads {facts.time(facts.now)}, which cannot be right.",
        f"That is {doubt}. Nothing runs or is written off until the clock recovers.",
    ]
    advice = facts.advise_store("Set the clock. If it is right after all:", "clock accept")
    return Answer("implausible_clock", sentences, advice)


def _not_yet(facts: Facts, slot: Instant) -> Answer:
    subject, due = facts.subject(None, slot), slot + facts.state.offset
    wait = elapsed(due - facts.now)
    if slot <= facts.now:
        keys = " and ".join(f"`{key}`" for key in ("delay", "jitter") if getattr(facts.spec, key))
        text = f"{subject} is put off by {keys} until {facts.short(due, slot)}, in {wait}."
        answer = Answer("delayed", [text])
    else:
        answer = Answer("not_yet_due", [f"{subject} is not due yet: it comes due in {wait}."])
    if excluded := final.exclusion(facts, slot):
        answer.sentences.append(f"It will be skipped: {excluded}.")
    elif facts.state.removed_at is not None:
        answer.sentences.append("It will not run, since its definition has been removed.")
    elif facts.projected.halted and not _resumes_by(facts, due):
        pause = final.pause_now(facts, slot)
        answer.sentences += ["It will not run while the schedule is paused.", *pause.sentences]
        answer.advice = pause.advice
    elif absence := facts.snapshot.absence(facts.schedule.lane):
        answer.sentences.append(f"It will not run as things stand: {absence.text}.")
        answer.advice = _how_to_serve(facts, absence)
    return answer


def _resumes_by(facts: Facts, at: Instant) -> bool:
    pause = facts.projected.state.paused
    return facts.spec.enabled and pause is not None and not pause.holds_at(at)


def _how_to_serve(facts: Facts, absence: Absence) -> Advice:
    if facts.job.spec.embedded and absence.kind != "node_down":
        return Advice("Start the application that declares this job.")
    if absence.kind == "no_code":
        return Advice("Put the code where a node can load it, or start a node that has it.")
    if not facts.spec.node:
        return facts.advise_store("Start the daemon:", "serve")
    text = "Change its `node`, or start the daemon on that host:"
    return facts.advise_store(text, "serve", "--node", facts.spec.node[0])


def _last_seen(facts: Facts, slot: Instant) -> str:
    seen = facts.snapshot.last_seen(facts.schedule.lane)
    if seen is None:
        return "No daemon that may run it has been seen on this store."
    return f"The daemon on {seen.name} was last seen at {facts.short(seen.seen_at, slot)}."


def _held(facts: Facts, slot: Instant) -> Answer:
    gap = elapsed(facts.now - (facts.snapshot.clock.held_from or facts.now))
    owed = counted(sum(entry.count for entry in pending(facts.projected)), "run")
    sentences = [
        f"{facts.subject(None, slot)} is held: the clock shows an outage of {gap}.",
        f"A gap of more than a year is often a wrong clock, so the backlog of {owed} waits.",
    ]
    text = "Set the clock. If it is right, release the backlog:"
    return Answer("held", sentences, facts.advise_store(text, "clock accept"))


def _running(facts: Facts, entry: Entry) -> Answer:
    began = entry.detail.began or entry.started or facts.now
    user = f" as the user {entry.detail.user}" if entry.detail.user else ""
    late = entry.reason and entry.own
    sentences = [
        f"{facts.subject(entry, entry.slot)} is running.",
        f"It started at {facts.short(began, entry.slot)}{user} on {entry.node}, "
        f"{elapsed(facts.now - began)} ago.",
        f"It was late because {facts.cause(entry.reason, entry.slot)}." if late else "",
        facts.earlier_attempts(entry),
        "It has been asked to stop." if entry.detail.cancel else "",
    ]
    advice = facts.advise("To watch its output:", "logs", "--follow")
    if facts.state.trouble is not None and facts.state.trouble.stuck:
        text = "That is so long that it counts as stuck. To end it:"
        advice = facts.advise(text, "cancel", "--id", str(entry.id))
    return Answer("running", sentences, advice, facts.output(entry))


def _orphaned(facts: Facts, entry: Entry, slot: Instant) -> Answer:
    began = facts.short(entry.detail.began or entry.started or slot, slot)
    again = "may attempt it again" if facts.spec.rerun_interrupted else "will not attempt it again"
    sentences = [
        f"{facts.subject(entry, slot)} was interrupted: the process that ran it has died.",
        f"It started at {began} on {entry.node}.",
        f"The next daemon to look ends what is left of it, and {again}.",
    ]
    absence = facts.snapshot.absence(facts.schedule.lane)
    advice = None if absence is None else _how_to_serve(facts, absence)
    return Answer("interrupted", sentences, advice, facts.output(entry))


def _behind(facts: Facts, entry: Entry, slot: Instant) -> Answer | None:
    """The answer for a slot that waits behind earlier ones, or None if it does not."""
    if entry.trigger == "manual" or (entry.own and facts.spec.missed != "all"):
        return None
    line = [e for e in facts.schedule.open if (e.own if entry.own else e.trigger == "backfill")]
    if entry.stage == QUEUED:
        queued = facts.tx.entries.queued(facts.schedule.id, facts.state.queued_backfills)
        earlier = line + [e for e in queued if e.id < entry.id]
    else:
        earlier = [e for e in line if e.slot < entry.first_slot]
    slots = slots_for(facts.schedule, entry)
    within = 0 if slots is None else slots.count(entry.first_slot - 1, slot - 1)
    ahead = sum(other.count for other in earlier) + within
    if not ahead:
        return None
    head = min(line, key=lambda e: e.first_slot, default=entry)
    lag = f", {elapsed(slot - head.first_slot)} before it" if head.first_slot < slot else ""
    sentences = [
        f"{facts.subject(entry, slot)} is still owed, behind {counted(ahead, 'earlier run')}.",
        f"Runs go in order, and have reached {facts.short(head.first_slot, slot)}{lag}.",
    ]
    if head.own and head.reason and not head.attempts:
        sentences.append(f"They fell behind because {facts.cause(head.reason, head.first_slot)}.")
    answer = Answer("behind", sentences)
    if head.outcome == "pending" and head.detail.waiting:
        first = _waiting(facts, head, head.first_slot)
        answer.sentences += first.sentences
        answer.advice, answer.output = first.advice, first.output
    backlog = backlogs(facts.snapshot, [(facts.job, facts.projected)]).get(facts.schedule.id)
    if backlog is not None and backlog.pace is not None:
        if turn := finish(facts.projected, ahead, backlog.pace, facts.now, arrivals=False):
            pace = f"At the recent pace of one run in {elapsed(backlog.pace)}"
            answer.sentences.append(f"{pace}, its turn comes at about {facts.time(turn)}.")
        if backlog.done_at is None:
            answer.sentences.append("Slots arrive faster than they run, so the backlog is growing.")
            text = "Make it quicker or less frequent. To give up all that is owed:"
            answer.advice = answer.advice or facts.advise(text, "resume", "--skip-owed")
    answer.advice = answer.advice or Advice("Nothing needs doing but to wait for its turn.")
    return answer


def _waiting(facts: Facts, entry: Entry, slot: Instant) -> Answer:
    detail = entry.detail
    until = facts.short(detail.waiting_until or detail.retry_at or facts.now, slot)
    awaited, advice = _awaited(facts, entry)
    wait = wait_of(detail.waiting).full.format(name=detail.waiting_for, until=until, detail=awaited)
    sentences = [f"{facts.subject(entry, slot)} {wait}."]
    if detail.waiting == "retry":
        last = detail.earlier[-1] if detail.earlier else entry
        sentences.append(f"Attempt {entry.attempts} {failure(last)}.")
        if last.reason != "retry":
            sentences.append(f"That will be retry {detail.failures} of {facts.job.spec.retries}.")
        return Answer("retrying", sentences, advice, facts.output(entry))
    if detail.waiting == "backoff":
        failed, output = final.last_failure(facts, slot)
        return Answer("backoff", [*sentences, failed], advice, output)
    if detail.waiting == "delay":
        return Answer("delayed", sentences)
    if entry.trigger != "backfill":
        sentences.append(f"It came due {elapsed(facts.now - slot - facts.state.offset)} ago.")
    if entry.attempts and detail.earlier:
        sentences.append(f"Attempt {entry.attempts} {failure(detail.earlier[-1])}.")
    elif entry.trigger == "catchup":
        sentences.append(f"It is late because {facts.cause(entry.reason, slot)}.")
    return Answer("waiting", sentences, advice)


def _awaited(facts: Facts, entry: Entry) -> tuple[str, Advice | None]:
    """The `{detail}` of the wait's wording, and what to do about it."""
    name, window, gap = entry.detail.waiting_for or "", facts.spec.window, facts.job.spec.min_gap
    match entry.detail.waiting:
        case "retry":
            return "", facts.advise("Wait, or give it up:", "cancel", "--id", str(entry.id))
        case "backoff":
            return "", facts.advise("Once the cause is mended, end the backoff:", "resume")
        case "condition":
            text = "It is asked again every few seconds, and the run starts once it holds."
            return _condition_in_words(name), Advice(text)
        case "needs":
            return name or "what it needs", None
        case "window":
            hours = "within it" if window is None else window_text(window)
            return hours, facts.advise("A manual run needs no window:", "run")
        case "lock":
            return _holder(facts, name), None
        case "run":
            return _other_run(facts), None
        case "worker":
            limit = "workers" if entry.trigger in ("schedule", "manual") else "catchup_workers"
            return "", Advice(f"If that happens often, raise `{limit}` under [scheduler].")
        case "rest" if gap is not None:
            return f"each run (`min_gap`, {duration_in_words(gap)})", None
        case "rest":
            return "a run that overran", None
        case "resources":
            text = (
                "It is tried again every few seconds. Raise the daemon's limit, or lower `workers`."
            )
            return "", Advice(text)
        case "broker":
            return entry.detail.summary or "it is out of reach", None
    return "", None


def _condition_in_words(name: str) -> str:
    kind, _, subject = name.partition(":")
    return {
        "network": "the network",
        "power": "mains power",
        "path": f"the path {subject} to exist",
        "tcp": f"{subject} to accept a connection",
        "command": f"its condition `{subject}` to succeed",
    }.get(kind, f"its condition to hold: {name}")


def _holder(facts: Facts, lock: str) -> str:
    run = ledger_reports.lock_holder(facts.driver, lock)
    if run is None:
        jobs = facts.tx.jobs.load(facts.tx.jobs.with_lingering())
        names = (job.spec.name for job in jobs if job.spec.lock == lock)
        return next((f", which the job {name!r} holds for {_LINGERING}" for name in names), "")
    job, _ = job_reports.names_of(facts.driver, [run.schedule_id])[run.schedule_id]
    since = facts.short(run.detail.began or run.started or facts.now, facts.now)
    limit = facts.job.spec.lock_limit
    shared = f" (`lock_limit` is {limit})" if limit > 1 else ""
    return f"{shared}, which the job {job!r} has held since {since}"


def _other_run(facts: Facts) -> str:
    for schedule in facts.job.schedules:
        for run in schedule.open:
            if run.outcome == "running":
                noun = "manual run" if run.trigger == "manual" else "run"
                whose = "" if schedule is facts.schedule else f" of {schedule.spec.name!r}"
                going = elapsed(facts.now - (run.started or facts.now))
                return f"the {noun}{whose} for {facts.time(run.slot)}, which began {going} ago"
    lingers = any(schedule.state.lingering for schedule in facts.job.schedules)
    return _LINGERING if lingers else wait_of("run").short
