"""The `mcp-durable` command. Each subcommand is imported only when it is run."""

import gc
import sys
from importlib import import_module
from types import ModuleType
from typing import Any

import click

from mcp_durable import __version__
from mcp_durable.cli.options import shared_options
from mcp_durable.cli.output import fail, fail_with
from mcp_durable.core.errors import DurableError
from mcp_durable.platform import terminal

# The module of each subcommand, in the order that `--help` lists them.
COMMANDS = {
    "serve": "serve",
    "call": "call",
    "demo": "demo",
    "install": "install",
    "uninstall": "install",
    "servers": "servers",
    "trust": "trust",
    "login": "login",
    "doctor": "doctor",
    "notify": "notify",
    "tools": "tools",
    "rules": "rules",
    "calls": "calls",
    "show": "show",
    "replay": "show",
    "console": "console",
    "approve": "decide",
    "deny": "decide",
    "resolve": "decide",
    "cancel": "steer",
    "pause": "steer",
    "resume": "steer",
    "compensate": "compensate",
    "schedule": "schedule",
    "delegate": "envelopes",
    "operator": "envelopes",
    "envelopes": "envelopes",
    "limit": "envelopes",
    "receipts": "receipts",
    "stats": "stats",
    "status": "workers",
    "stop": "workers",
    "prune": "prune",
    "backup": "backup",
    "restore": "backup",
    "migrate": "migrate",
    "completion": "completion",
}
# The headings of `--help`, by the first command under each.
_HEADINGS = {
    "serve": "Run",
    "install": "Set up",
    "calls": "Look at calls",
    "approve": "Act on calls",
    "delegate": "Envelopes",
    "receipts": "Evidence and upkeep",
}


def _imported(name: str) -> ModuleType:
    """What imports make lasts as long as the process. Collecting among it would take a fifth of a command's time."""
    gc.disable()
    try:
        return import_module(f"{__name__}.{name}")
    finally:
        gc.freeze()
        gc.enable()


class _LazyGroup(click.Group):
    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        widest = max(map(len, COMMANDS))
        sections: dict[str, list[tuple[str, str]]] = {}
        heading = ""
        for name in COMMANDS:
            command, heading = self.get_command(ctx, name), _HEADINGS.get(name, heading)
            if command and not command.hidden:
                sections.setdefault(heading, []).append((name.ljust(widest), command.get_short_help_str(200)))
        for heading, rows in sections.items():
            with formatter.section(heading):
                formatter.write_dl(rows)

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        if args[0] not in COMMANDS and not ctx.resilient_parsing:
            from difflib import get_close_matches

            for near in get_close_matches(args[0], COMMANDS, 1):
                ctx.fail(f"No such command {args[0]!r}. Did you mean {near!r}?")
        return super().resolve_command(ctx, args)

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = getattr(_imported(COMMANDS[cmd_name]), cmd_name)
        return command


@click.group(cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(__version__, prog_name="mcp-durable")
@shared_options
def cli(**_: Any) -> None:
    """An MCP proxy that makes tool calls durable."""


def main() -> None:
    own_arguments = sys.argv[: sys.argv.index("--")] if "--" in sys.argv else sys.argv
    as_json = "--json" in own_arguments
    terminal.prepare_output()
    try:
        # On Windows, click would expand `*`, `~` and variables in every argument, a server's and a tool's included.
        sys.exit(cli.main(prog_name="mcp-durable", standalone_mode=False, windows_expand_args=False))
    except (DurableError, OSError) as error:
        fail_with(error, as_json=as_json)
    except click.ClickException as error:
        if as_json:
            fail("usage", error.format_message(), 2, as_json=True)
        error.show()
        sys.exit(2)
    except click.Abort:
        sys.exit(130)
