"""The name of the one tool that a wrapper adds to its server's. `install` needs it too, for allow-lists."""

import re

from mcp_durable.core.jsontext import digest

PREFIX = "durable_"

_FORBIDDEN = re.compile(r"[^A-Za-z0-9_-]+")
_LONGEST_FOR_MODELS = 64
_ADDED_BY_CLIENTS = len("mcp____")
"""Clients show a model `mcp__SERVER__TOOL`, or something shorter."""
_MARK_LENGTH = 6


def wrapper_tool(server: str) -> str:
    """`durable_SERVER`. Where a model's provider would refuse that, it is shortened, and a digest keeps it apart."""
    room = _LONGEST_FOR_MODELS - _ADDED_BY_CLIENTS - len(server) - len(PREFIX)
    if len(server) <= room and not _FORBIDDEN.search(server):
        return PREFIX + server
    mark = digest(server)[:_MARK_LENGTH]
    stem = _FORBIDDEN.sub("_", server)[: max(room - len(mark) - 1, 0)]
    return f"{PREFIX}{stem}_{mark}" if stem else PREFIX + mark
