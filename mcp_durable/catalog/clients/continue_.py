"""Continue. Its file is YAML, and has a list of servers, each with its `name`. An item may be a block from its hub.

It also reads Claude's form from JSON files, in a folder beside that file and in one in the project.
"""

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from mcp_durable.catalog.clients.dialect import CallTimeout, ClientOnly, Dialect, Rules
from mcp_durable.catalog.clients.rules import NameRule
from mcp_durable.catalog.clients.setup import Setup, UserFolders, matching, names_in, settings
from mcp_durable.core.jsontext import JsonObject, object_at
from mcp_durable.core.profiles import Profile

SECTION = "mcpServers"
_LIMIT = 60
_BLOCKS = tuple(f"mcpServers/**/*.{suffix}" for suffix in ("yaml", "yml", "json"))
_OWN_TOOL = re.compile(r"[A-Z][A-Za-z]*(?:\(.*\))?")
_NETWORK = 'only the client applies its "requestOptions". Set the proxy or the certificates in the environment instead'


def _folder(user: UserFolders) -> Path:
    return user.named_by("CONTINUE_GLOBAL_DIR", user.home / ".continue")


def _name_rules(setup: Setup) -> Iterator[NameRule]:
    """Its command-line client knows a tool by its own name, whatever server has it."""
    for path, data in settings([_folder(setup.user) / "permissions.yaml"]):
        names = (name for verdict in ("allow", "ask", "exclude") for name in names_in(data.get(verdict)))
        yield from (NameRule(path, f"*_{name}") for name in names if not _OWN_TOOL.fullmatch(name))


DIALECT = Dialect(
    name="continue",
    syntax="secrets",
    user_files=lambda user: [_folder(user) / "config.yaml", *matching(_folder(user), *_BLOCKS)],
    reads_every_file=True,
    project_files=tuple(f".continue/{each}" for each in _BLOCKS),
    new_entry=lambda name: {"name": name},
    http_type="streamable-http",
    headers_path="requestOptions.headers",
    remote_keys=("apiKey", "requestOptions"),
    call_timeout=CallTimeout("connectionTimeout", 1e-3, _LIMIT),
    client_only=(
        ClientOnly("uses", "it is a block from Continue's hub, so only the client can start it"),
        ClientOnly("requestOptions.verifySsl", _NETWORK, unless=(True,)),
        *(ClientOnly(f"requestOptions.{key}", _NETWORK) for key in ("caBundlePath", "proxy", "clientCertificate")),
    ),
    rules=Rules(by_name=_name_rules),
)
JSON_DIALECT = replace(DIALECT, syntax="braces", http_type="http", headers_path="headers", new_entry=lambda name: {})
# It passes no Stop on.
PROFILE = Profile(
    title="Continue",
    names=("continue-client", "continue-cli-client"),
    limit=_LIMIT,
    timeout_reason="*Request timed out*",
    tasks_only_on_request=True,
)


def headers_of(entry: JsonObject) -> JsonObject:
    headers = object_at(entry, "requestOptions", "headers")
    return headers | {"Authorization": f"Bearer {entry['apiKey']}"} if entry.get("apiKey") else headers


def by_name(items: list[object]) -> JsonObject:
    """Of two with one name it starts one, and we cannot say which. So both are kept, and the second is marked."""
    servers: JsonObject = {}
    for number, item in enumerate(items, 1):
        name = str(object_at(item).get("name") or object_at(item).get("uses") or f"item {number}")
        servers[f"{name} ({number})" if name in servers else name] = item
    return servers
