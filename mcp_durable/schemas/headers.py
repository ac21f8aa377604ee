"""`x-mcp-header` annotations. An HTTP client must drop a tool that has an invalid one."""

import re

from mcp_durable.core.jsontext import JsonObject
from mcp_durable.schemas.report import Log, brief
from mcp_durable.schemas.tree import walk

HEADER = "x-mcp-header"
_TOKEN = re.compile(r"[!#$%&'*+.^_`|~0-9A-Za-z-]+")


def mend_headers(root: JsonObject, log: Log) -> None:
    reachable = {path for _, path in walk(root, "/inputSchema", frozenset({"properties"}))} - {"/inputSchema"}
    taken = set()
    for node, path in walk(root, "/inputSchema"):
        if HEADER not in node:
            continue
        name = node[HEADER]
        if not isinstance(name, str) or not _TOKEN.fullmatch(name):
            fault = "is not a header name"
        elif path not in reachable:
            fault = "is not reached through properties alone"
        elif node.get("type") not in ("string", "integer", "boolean"):
            fault = "is not on a string, an integer or a boolean"
        elif name.lower() in taken:
            fault = "is used twice"
        else:
            taken.add(name.lower())
            continue
        del node[HEADER]
        log.kept(f"{path}/{HEADER}", "header", f"removed {brief(name)}, which {fault}")
