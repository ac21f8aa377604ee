"""`call`: one tool call, through a proxy of its own, so under the same rules and in the same journal as any other."""

import asyncio
import math
import time
from contextlib import suppress
from enum import IntEnum
from pathlib import Path

import click

from mcp_durable.catalog.install.inventory import Inventory
from mcp_durable.catalog.startups import Startup
from mcp_durable.cli.arguments import tool_arguments
from mcp_durable.cli.operating import open_operations
from mcp_durable.cli.options import DURATION, Options, with_options
from mcp_durable.cli.output import print_json, print_text, warn
from mcp_durable.client import outcomes
from mcp_durable.client.command import CommandCall
from mcp_durable.client.outcomes import CallError, Result
from mcp_durable.client.stdio import StdioLink
from mcp_durable.core import holds, jsontext, notices
from mcp_durable.core.errors import ConfigError, DurableError, Refusal
from mcp_durable.core.jsontext import JsonObject, is_number, object_at
from mcp_durable.core.plain import printable
from mcp_durable.engine.callers import local_caller
from mcp_durable.engine.operations import Operations
from mcp_durable.tools import finder
from mcp_durable.tools.directory import Viewpoint
from mcp_durable.upstream.contract import ClientIdentity

_BETWEEN_LOOKS = 0.25
_WAIT_FOR_ACKNOWLEDGEMENT = 2.0


class Exit(IntEnum):
    DONE = 0
    FAILED = 1
    UNKNOWN = 3
    NOT_ENDED = 4
    INTERRUPTED = 130


async def _where_to_call(operations: Operations, inventory: Inventory, name: str) -> tuple[Startup, str]:
    """The proxy to start, and its name for the tool. A name as `tools` lists it says both, with no server started."""
    named = finder.servers_named_in(inventory, name)
    if len(named) == 1 and name.startswith(prefix := f"{named[0].name}__"):
        (server,), own_name = named, name.removeprefix(prefix)
        if not server.startup.wrapper:
            return server.startup, f"{server.entry.name}__{own_name}"
        if not server.entry.offers(own_name):
            raise Refusal(f"The entry of {server.name} switches {own_name} off. Nothing was sent.", code="forbidden")
        return server.startup, own_name
    at = Viewpoint(local_caller(Path.cwd()).principal, "", ClientIdentity())
    found = await finder.find_tool(inventory, name, operations.journal, operations.home, at)
    return found.server.startup, found.listed


async def _make(call: CommandCall, startup: Startup, name: str, arguments: JsonObject) -> Result:
    """A wrapper passes on a name that its server does not list, and a mistyped one would be recorded as a write."""
    names = await call.listed_names() if startup.wrapper else None
    if names is not None and name not in names:
        raise finder.no_such_tool(name, names)
    return await call.make(name, arguments)


def _show_progress(params: JsonObject) -> None:
    if outcomes.stamp_of(params):  # it only names the call
        return
    done, total, message = params.get("progress"), params.get("total"), params.get("message")
    share = f"{done:g} of {total:g}" if is_number(done) and is_number(total) else ""
    warn(printable(": ".join(str(each) for each in (share, message) if each) or f"Progress: {done}"))


async def _wait(operations: Operations, call: CommandCall, making: asyncio.Task[Result], wait: float | None) -> None:
    """Until it has ended, or until `wait` is over. With none, until it has to wait for a person or a time."""
    give_up = time.monotonic() + (math.inf if wait is None else wait)
    while not making.done():
        await asyncio.wait([making], timeout=_BETWEEN_LOOKS)
        if call.call_id and not making.done():
            if time.monotonic() >= give_up:
                return
            with suppress(DurableError):  # its proxy will say what is wrong with the journal
                if wait is None and holds.may_be_long(await operations.queries.call(call.call_id)):
                    return


async def _cancel(operations: Operations, call: CommandCall) -> str:
    give_up = time.monotonic() + _WAIT_FOR_ACKNOWLEDGEMENT
    while call.call_id is None and time.monotonic() < give_up:  # its id may be on its way
        await asyncio.sleep(0.01)
    if (call_id := call.call_id) is None:
        return "Stopped before the proxy had named a call. `mcp-durable calls` shows whether it took one."
    with suppress(Refusal):  # it has ended
        await operations.cancel(call_id, "stopped with Ctrl-C")
    (ended,) = await operations.queries.acknowledgements([call_id], _WAIT_FOR_ACKNOWLEDGEMENT)
    return f"Call {call_id} is {ended['state']}, and its effect is {ended['effect']}."


def _print_result(result: Result) -> None:
    content = result.raw.get("content")
    for block in map(object_at, content if isinstance(content, list) else []):
        if isinstance(text := block.get("text"), str):
            print_text(text)
        else:
            warn(printable(f"The result has a block of the type {block.get('type')}. --json prints it."))
    if not result.text and result.structured is not None:
        print_text(jsontext.dumps(result.structured, indent=2))


async def _report(
    options: Options, operations: Operations, call_id: str | None, result: Result | None, words: str
) -> None:
    if options.json:
        record = await operations.queries.show(call_id) if call_id else {"id": None}
        # The journal may keep no result, or only its digest.
        received = {"result": result.raw, "replayed": result.replayed} if result else {"replayed": False}
        print_json(record | received | ({"message": words} if words else {}))
        return
    if result:
        _print_result(result)
    if words:
        warn(printable(words))


async def _conclude(options: Options, operations: Operations, making: asyncio.Task[Result]) -> Exit:
    try:
        result = making.result()
    except outcomes.ToolError as error:
        await _report(options, operations, error.call_id, error.result, f"Call {error.call_id} reported an error.")
        return Exit.FAILED
    except outcomes.KeyConflict as error:
        raise Refusal(str(error), code="key_conflict") from None
    except CallError as error:
        is_unknown = isinstance(error, outcomes.OutcomeUnknown | outcomes.Unavailable)
        is_unknown |= isinstance(error, outcomes.Cancelled) and error.effect == "unknown"
        if error.call_id is None and not is_unknown:
            raise ConfigError(str(error), code="not_sent") from None
        words = str(error)
        if isinstance(error, outcomes.OutcomeUnknown):
            words = (
                f"Whether call {error.call_id} took effect is unknown, so nothing more was sent. Find out, then run: "
                f"mcp-durable resolve {error.call_id} applied|not_applied|run_again --evidence TEXT"
            )
        await _report(options, operations, error.call_id, None, words)
        return Exit.UNKNOWN if is_unknown else Exit.FAILED
    words = f"That is the answer to call {result.call_id}. Nothing was sent again." if result.replayed else ""
    await _report(options, operations, result.call_id, result, words)
    return Exit.DONE


@click.command()
@click.argument("tool")
@click.argument("arguments", metavar="[JSON]", required=False)
@click.option("--key", help="An idempotency key: the same key again gets this call's answer, and sends nothing.")
@click.option(
    "--wait",
    type=DURATION,
    help="Wait this long, also for an approval. By default it waits only while the call runs.",
)
@with_options
async def call(options: Options, tool: str, arguments: str | None, key: str | None, wait: float | None) -> int:
    """Call a tool, by the name that `tools` lists, and print its result.

    JSON is its arguments, or - to read them from standard input. Progress goes to standard error, and Ctrl-C cancels.
    The exit status is 0 for success, 1 if the tool reported an error or the call was refused, 2 if no call could be
    made, 3 if whether it took effect is unknown, and 4 if it has not ended yet.
    """
    values = tool_arguments(arguments)
    if key is not None and not key.strip():
        raise click.BadParameter("it is empty.", param_hint="--key")
    async with open_operations(options) as operations:
        startup, name = await _where_to_call(operations, options.inventory(), tool)
        environ = startup.environ | ({} if options.token is None else {"MCP_DURABLE_ENVELOPE": options.token})
        link = StdioLink(startup.arguments(options.home), str(startup.catalog.workspace), environ)
        async with CommandCall(link, key, _show_progress) as call:
            making = asyncio.create_task(_make(call, startup, name, values))
            try:
                await _wait(operations, call, making, wait)
            except asyncio.CancelledError:  # Ctrl-C
                link.stop_requests()
                words = await _cancel(operations, call)
                await _report(options, operations, call.call_id, None, words)
                return Exit.INTERRUPTED
            else:
                if making.done():
                    return await _conclude(options, operations, making)
            finally:
                making.cancel()
                await asyncio.gather(making, return_exceptions=True)
        assert call.call_id
        standing = notices.standing(await operations.queries.call(call.call_id))
        again = "Run this command again to collect its answer."
        await _report(options, operations, call.call_id, None, f"{standing} {again}")
        return Exit.NOT_ENDED
