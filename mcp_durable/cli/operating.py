"""What the commands that look at the journal or act on it have in common."""

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from mcp_durable.cli.options import Options
from mcp_durable.cli.output import print_json, say, warn
from mcp_durable.core.jsontext import JsonObject
from mcp_durable.core.plain import printable
from mcp_durable.engine.actors import Actor
from mcp_durable.engine.callers import token_caller
from mcp_durable.engine.operations import Operations
from mcp_durable.evidence.notify import notifiers
from mcp_durable.evidence.notify.dispatcher import Dispatcher
from mcp_durable.journal import Journal


@asynccontextmanager
async def open_operations(options: Options) -> AsyncIterator[Operations]:
    """With a token in its environment, a command has that delegate's or that operator's authority, and no more."""
    settings = options.settings()
    journal = await Journal.open(options.home, settings)
    try:
        actor = Actor.local_operator()
        if (token := options.token) is not None:
            caller = await journal.read(lambda tx: token_caller(tx, token))
            actor = Actor.person(caller, operator=True) if caller.is_operator else Actor.agent(caller)
        dispatcher = Dispatcher(journal, options.home)  # it may recover a dead worker's write, for one
        dispatcher.use("", notifiers.of(settings, os.environ, journal.key), settings, {})
        async with dispatcher.running():
            yield Operations(journal, settings, options.home, os.environ, actor)
    finally:
        await journal.close()


def report(options: Options, record: JsonObject, words: str) -> None:
    """What an action did."""
    if options.json:
        print_json(record)
        return
    say(words)
    for note in record.get("notes", []):
        warn(printable(note))


def named(record: JsonObject) -> str:
    if "tool" in record:
        return printable(f"call {record['id']} ({record['server']}/{record['tool']})")
    if record["run"]:
        return printable(f"run {record['run']} ({record['id']})")
    return printable(f"envelope {record['id']} ({record['delegatee']})")
