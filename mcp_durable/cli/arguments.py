"""A tool's arguments, as a person gives them on a command line."""

import sys

import click

from mcp_durable.core import jsontext
from mcp_durable.core.jsontext import JsonObject

_EXAMPLE = """'{"path": "notes.txt"}'"""


def tool_arguments(given: str | None) -> JsonObject:
    """`-` reads them from standard input."""
    if given is None:
        return {}
    try:
        arguments = jsontext.loads(sys.stdin.buffer.read() if given == "-" else given, strict=True)
    except (ValueError, RecursionError) as error:
        raise click.UsageError(f"The arguments are not JSON: {error}. Quote them, as in {_EXAMPLE}.") from None
    if not isinstance(arguments, dict):
        raise click.UsageError(f"The arguments must be a JSON object, such as {_EXAMPLE}.")
    return arguments
