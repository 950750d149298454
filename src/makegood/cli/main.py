"""The `makegood` command. A subcommand's module is imported only when it is used."""

import gc
import os
import sys
from collections.abc import Iterator
from importlib import import_module
from io import TextIOWrapper
from itertools import islice
from typing import Any

import click

from makegood.errors import MakegoodError, TimingError
from makegood.host import signals
from makegood.text import printable

_SECTIONS = {
    "Schedule": {
        "serve": ("serve:serve", "Run the daemon."),
        "tick": ("serve:tick", "Run what is owed, then exit."),
        "install": ("service:install", "Run the daemon as a systemd or launchd service."),
        "uninstall": ("service:uninstall", "Stop and remove that service."),
    },
    "Look": {
        "status": ("status:status", "Show every schedule, and what needs a person."),
        "show": ("show:show", "Show a job's definition, and who changed it."),
        "history": ("history:history", "Show the ledger."),
        "logs": ("logs:logs", "Show a run's output."),
        "why": ("diagnose:why", "Tell what became of a slot, and what to do."),
        "next": ("upcoming:next_", "Show the coming slots of a job or an expression."),
        "report": ("report:report", "Count the slots of a span: done, owed or open."),
        "audit": ("diagnose:audit", "Recount the slots and hold them against the ledger."),
    },
    "Act": {
        "run": ("run:run", "Run a job now, as it would run on schedule."),
        "cancel": ("control:cancel", "End a job's runs and backfills."),
        "pause": ("control:pause", "Pause a job or a schedule."),
        "resume": ("control:resume", "Let it go on."),
        "backfill": ("backfill:backfill", "Run past slots, in order."),
        "resolve": ("resolve:resolve", "Close open slots by hand."),
        "clock": ("control:clock", "Accept a clock that is in doubt."),
    },
    "Define": {
        "check": ("check:check", "Validate the jobs file, and warn of traps."),
        "simulate": ("simulate:simulate", "Show what would run, on a virtual clock."),
        "add": ("editing:add", "Add a job to the jobs file."),
        "edit": ("editing:edit", "Change a job's keys, or open the jobs file in an editor."),
        "rename": ("editing:rename", "Rename a job, and keep its history."),
        "remove": ("editing:remove", "Remove a job."),
        "import": ("importing:import_", "Turn a crontab, an anacrontab or timers into jobs."),
    },
    "Set up": {
        "notify": ("setup:notify", "Try out the alerts."),
        "token": ("setup:token", "Print the web page's token, or a sign-in link."),
        "store": ("setup:store", "Copy or back up a store."),
        "completion": ("arguments:completion", "Print the completion script for a shell."),
    },
}
_COMMANDS = {name: row for section in _SECTIONS.values() for name, row in section.items()}


class Root(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        module, _, name = _COMMANDS[cmd_name][0].partition(":")
        command: click.Command = getattr(import_module(f"makegood.cli.{module}"), name)
        return command

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        return super().parse_args(ctx, in_order(self, ctx, args))

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        if args[0] not in _COMMANDS and not ctx.resilient_parsing:
            from difflib import get_close_matches

            if close := get_close_matches(args[0], _COMMANDS, 1):
                ctx.fail(f"No such command {args[0]!r}. Did you mean {close[0]!r}?")
        return super().resolve_command(ctx, args)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, commands in _SECTIONS.items():
            with formatter.section(title):
                formatter.write_dl([(f"{name:10}", text) for name, (_, text) in commands.items()])

    def invoke(self, ctx: click.Context) -> Any:
        try:
            try:
                return super().invoke(ctx)
            finally:
                sys.stdout.flush()
        except (MakegoodError, TimingError) as error:
            for line in str(error).split("\n"):
                click.echo(f"makegood: {printable(line)}", err=True)
            ctx.exit(2)
        except OSError as error:
            # What is still buffered would fail again, and loudly, when the process exits.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            if isinstance(error, BrokenPipeError):
                ctx.exit(signals.EXIT_BROKEN_PIPE)
            click.echo(f"makegood: {printable(str(error))}", err=True)
            ctx.exit(2)
        except KeyboardInterrupt:
            ctx.exit(signals.EXIT_INTERRUPTED)


@click.group(cls=Root, context_settings={"help_option_names": ["-h", "--help"]})
@click.option(
    "-f",
    "--file",
    envvar="MAKEGOOD_FILE",
    type=click.Path(readable=False),
    help="The jobs file, or $MAKEGOOD_FILE. The default is ./makegood.toml, else the user's own, "
    "else for root /etc/makegood/makegood.toml.",
)
@click.option(
    "--store",
    envvar="MAKEGOOD_STORE",
    type=click.Path(readable=False),
    metavar="PATH_OR_URL",
    help="The store, or $MAKEGOOD_STORE. The default is beside the jobs file.",
)
@click.option(
    "--crontab", type=click.Path(readable=False), help="A crontab to use in place of a jobs file."
)
@click.version_option(package_name="makegood", message="makegood %(version)s")
@click.pass_context
def root(ctx: click.Context, file: str | None, store: str | None, crontab: str | None) -> None:
    """A job scheduler that accounts for every run."""
    for name, value in ctx.params.items():
        if value == "":
            ctx.fail(f"--{name} is empty.")
    if crontab and ctx.get_parameter_source("file") is click.core.ParameterSource.COMMANDLINE:
        ctx.fail("Give --file or --crontab, not both.")
    if os.environ.get("NO_COLOR") or os.environ.get("TERM") == "dumb":
        ctx.color = False


def _repair_streams() -> None:
    """Reopen closed standard streams, or the next file opened would receive the log."""
    for number, name in enumerate(("stdin", "stdout", "stderr")):
        stream = getattr(sys, name)
        if stream is None:
            os.dup2(os.open(os.devnull, os.O_RDWR), number)
            setattr(sys, name, os.fdopen(number, "w" if number else "r", errors="replace"))
        elif number and isinstance(stream, TextIOWrapper):
            stream.reconfigure(errors="replace")


def main() -> None:
    _repair_streams()
    # What the parent had blocked would stay blocked here and in every job, TERM too.
    signals.unblock_all()
    gc.set_threshold(20_000)  # Loading jobs makes many objects at once, and next to no cycles.
    try:
        root(prog_name="makegood")
    finally:
        gc.freeze()  # Or the interpreter's exit would search every loaded module for garbage.


def in_order(group: click.Group, ctx: click.Context, args: list[str]) -> list[str]:
    """The same line as click wants it: the group's options, the command, the command's options."""
    shared = _taking_values(group)
    words = iter(args)
    before: list[str] = []
    after: list[str] = []
    for word in words:
        if word == "--json":
            after.append(word)
        elif word.startswith("-"):
            before += _with_value(word, words, shared)
        else:
            break
    else:
        return args
    if word == "help":
        return [*before, *words, "--help"]
    name, command = word, group.get_command(ctx, word)
    if command is None:
        return [*before, name]
    # A command's own meaning comes first: `logs -f` follows.
    shared -= {option for param in command.params for option in param.opts}
    valued = shared | _taking_values(command)
    for word in words:
        if word == "--":
            after += [word, *words]
            break
        given = _with_value(word, words, valued)
        if given == [word] and word in shared:
            if not ctx.resilient_parsing:
                ctx.fail(f"Option {word!r} requires an argument.")
            after += given
        else:
            (before if word.partition("=")[0] in shared else after).extend(given)
    return [*before, name, *after]


def _taking_values(command: click.Command) -> set[str]:
    options = (param for param in command.params if isinstance(param, click.Option))
    return {name for option in options if not option.is_flag for name in option.opts}


def _with_value(word: str, words: Iterator[str], valued: set[str]) -> list[str]:
    return [word, *islice(words, word in valued)]
