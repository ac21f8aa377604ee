"""`show` and `replay`."""

import textwrap

import click

from mcp_durable.cli.calls import effect, standing
from mcp_durable.cli.completion import ids
from mcp_durable.cli.operating import open_operations
from mcp_durable.cli.options import Options, with_options
from mcp_durable.cli.output import print_json, readable, say, table
from mcp_durable.core.jsontext import JsonObject
from mcp_durable.core.plain import printable
from mcp_durable.core.units import parse_moment, spoken_duration

_TELLING = (
    *("pause_reason", "how", "by", "client", "tool_call_id", "run_attempt"),
    *("reason", "evidence", "found", "ack", "code", "successor", "call_id"),
)
_FLAGS = ("is_error", "delivered", "handed_off", "truncated", "escalated")
_MOST_RESULT = 4000


def _gist(data: JsonObject) -> str:
    return ", ".join(
        [f"{name}: {data[name]}" for name in _TELLING if data.get(name)] + [name for name in _FLAGS if data.get(name)]
    )


def _run(record: JsonObject) -> object:
    return f"{record['run']}, attempt {record['run_attempt']}" if record["run_attempt"] else record["run"]


def _print_story(record: JsonObject) -> None:
    facts = {
        "Call": record["id"],
        "Tool": f"{record['server']}/{record['tool']} ({record['effect_class']})",
        "State": standing(record) + (f": {record['reason']}" if record["reason"] else ""),
        "Effect": effect(record),
        "Attempts": record["attempts"],
        "Cancel": record["terminal_ack"],
        "Not before": record["not_before"],
        "Expires": record["expires_at"],
        "Principal": record["principal"],
        "Workspace": record["workspace"],
        "Envelope": record["envelope_id"],
        "Run": _run(record),
        "Repeats": record["repeats"],
        "Undoes": record["compensates"],
        "Key": record["key"],
        "Tool call": record["tool_call_id"],
        "Trace": record["trace_id"],
        "Created": record["created_at"],
    }
    for name, value in facts.items():
        if value is not None:
            say(f"{name:<10} {printable(str(value))}")
    for name in ("arguments", "questions", "result", "error"):
        if record[name] is not None:
            shown = readable(record[name])
            if name == "result" and len(shown) > _MOST_RESULT:  # arguments are always whole: someone may approve them
                shown = f"{shown[:_MOST_RESULT]}\n… {len(shown) - _MOST_RESULT} more characters; --json prints them"
            say(f"\n{name.capitalize()}")
            say(textwrap.indent(shown, "  "))
    began = parse_moment(record["created_at"])
    rows = [
        (f"+{spoken_duration(max(parse_moment(each['at']) - began, 0))}", each["kind"], _gist(each["data"]))
        for each in record["events"]
    ]
    click.echo("\n" + table(["WHEN", "EVENT", ""], rows))
    for caution in record["cautions"]:
        say(f"\n{printable(caution)}")
    if record["actions"]:
        say(f"\nNext: mcp-durable {'|'.join(record['actions'])} {record['id']}")


@click.command()
@click.argument("call_id", metavar="ID", shell_complete=ids())
@with_options
async def show(options: Options, call_id: str) -> None:
    """Show a call: its arguments, its result and its timeline."""
    async with open_operations(options) as operations:
        record = await operations.queries.show(await operations.queries.call_id_of(call_id))
    (print_json if options.json else _print_story)(record)


@click.command()
@click.argument("call_id", metavar="ID", shell_complete=ids())
@with_options
async def replay(options: Options, call_id: str) -> int:
    """Re-derive a call from its events, and check it. Nothing is sent."""
    async with open_operations(options) as operations:
        record = await operations.queries.replay(await operations.queries.call_id_of(call_id))
    if options.json:
        print_json(record)
    else:
        _print_story(record)
        say("\nIts events give exactly this record." if record["verified"] else "\nThe check failed:")
        for problem in record["problems"]:
            say(f"  {printable(problem)}")
    return 0 if record["verified"] else 1
