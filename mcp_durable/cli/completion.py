"""`completion`, and the ids that it offers."""

from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING

import click

from mcp_durable.cli.options import Options, given_options, with_options
from mcp_durable.cli.output import print_json
from mcp_durable.core.errors import DurableError
from mcp_durable.core.plain import printable

if TYPE_CHECKING:
    from click.shell_completion import CompletionItem

VARIABLE = "_MCP_DURABLE_COMPLETE"
"""Set by the shell's script when it asks for candidates."""
_MOST_CALLS = 200
_PATIENCE = 1.0


async def _candidates(options: Options, action: str | None, *, calls: bool, envelopes: bool) -> dict[str, str]:
    from mcp_durable.cli.operating import open_operations
    from mcp_durable.journal import CallFilter

    states = {None: (), "compensate": ("completed", "cancelled"), "resolve": ("unknown", "cancelled")}
    records, living = [], []
    async with open_operations(options) as operations:
        if calls:
            wanted = CallFilter(states=states.get(action, ("held", "running")))
            records = await operations.queries.calls(wanted, _MOST_CALLS)
        if envelopes:
            living = [each for each in await operations.queries.envelopes() if not each["ended_at"]]
    found = {
        each["id"]: f"{each['server']}/{each['tool']} ({each['state']})"
        for each in records
        if action is None or action in each["actions"]
    }
    return found | {each["id"]: f"envelope of {each['delegatee']}" for each in living}


def ids(
    action: str | None = None, *, calls: bool = True, envelopes: bool = False
) -> Callable[[click.Context, click.Parameter, str], list["CompletionItem"]]:
    """Completes the ids of recent calls: those that `action` can be done to, or with none, any."""

    def complete(context: click.Context, parameter: click.Parameter, begun: str) -> list["CompletionItem"]:
        import asyncio

        from click.shell_completion import CompletionItem

        options, found = given_options(context), {}
        with suppress(DurableError, OSError):  # a key press is no time for an error, or for making a home
            if options.home.is_dir():
                looking = _candidates(options, action, calls=calls, envelopes=envelopes)
                found = asyncio.run(asyncio.wait_for(looking, _PATIENCE))
        return [CompletionItem(each, help=printable(about)) for each, about in found.items() if each.startswith(begun)]

    return complete


@click.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@with_options
def completion(options: Options, shell: str) -> None:
    """Print the script that completes commands, options and ids in a shell.

    \b
    In ~/.bashrc:                   eval "$(mcp-durable completion bash)"
    In ~/.zshrc, after compinit:    eval "$(mcp-durable completion zsh)"
    In ~/.config/fish/config.fish:  mcp-durable completion fish | source
    """
    from click.shell_completion import get_completion_class

    kind = get_completion_class(shell)
    assert kind
    script = kind(click.get_current_context().find_root().command, {}, "mcp-durable", VARIABLE).source()
    if options.json:
        print_json({"shell": shell, "script": script})
    else:
        click.echo(script)
