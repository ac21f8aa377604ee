"""Writes the pages that come from the code: `python docs/generate.py`. A test fails when they are stale."""

import ast
import inspect
import itertools
import json
import sys
import types
import typing
from collections import defaultdict
from pathlib import Path

import click
from pydantic import BaseModel, BeforeValidator, SecretStr

from mcp_durable.catalog.clients import PROFILES
from mcp_durable.catalog.descriptions import descriptions
from mcp_durable.catalog.schema import Server
from mcp_durable.catalog.settings import Settings
from mcp_durable.cli import cli
from mcp_durable.core import meta, profiles, states
from mcp_durable.core.units import parse_duration, parse_size
from mcp_durable.gateway.control_tools import CONTROL_TOOLS

DOCS = Path(__file__).resolve().parent
NOTICE = "<!-- Written by docs/generate.py. Change the code, then run it. -->"

# The code has no table of these three. Tests hold the first two to the names in the source.
VARIABLES = {
    "MCP_DURABLE_HOME": "The default of `--home`. Without either, the home is in the user's state directory",
    "MCP_DURABLE_CONFIG": "The default of `--config`. Separate several files with `:`",
    "MCP_DURABLE_ENVELOPE": "An envelope token. `serve`, and the commands on calls and envelopes, act under it",
    "MCP_DURABLE_RUN": "The [run](runs.md) of the calls that name none, for `serve` and the Python client",
    "MCP_DURABLE_ATTEMPT": "That run's attempt. A new one says that the run began again from its start",
    "MCP_DURABLE_NO_SHARING": "When set, this `serve` gets a worker of its own, and not the shared one",
    "MCP_DURABLE_NO_DETACH": "When set, a stdio worker runs in place, and so dies with its editor's kill",
    "MCP_DURABLE_PROCESS": "Set for local upstreams by the proxy, so that it can find a process that outlives one",
    "MCP_DURABLE_ANCESTORS": "Set for upstreams by the proxy, so that a catalog that lists the proxy does not recurse",
    "MCP_DURABLE_SAME_CREDENTIAL": "Set by a command for the wrapped server that it starts with the editor closed",
    "MCP_DURABLE_HEADER_*": "Written by `install`, to carry a wrapped server's header values outside its command line",
    "MCP_DURABLE_URL": "Written by `install`, likewise, for a URL that may hold a secret",
    "MCP_DURABLE_OAUTH_*": "Written by `install`, likewise, for an OAuth client's secret",
    "MCP_DURABLE_WITHHELD": "Written by `install --merge`: the variables that only a server which names them gets",
    "MCP_DURABLE_CRASH_AT": "For tests: the process kills itself at this named point, and its launcher ends too",
    "MCP_DURABLE_CRASH_WORKER_AT": "For tests: the same for one worker alone, whose launcher goes on with another",
    "OTEL_*": "The standard OpenTelemetry settings; see [tracing](tracing.md)",
}
ROUTES = {
    "/mcp": ("POST, GET, DELETE", "Streamable HTTP. GET and DELETE are for the sessions of revisions before 2026"),
    "/sse": ("GET", "The stream of the 2024-11-05 SSE transport"),
    "/messages": ("POST", "That transport's requests"),
    "/healthz": ("GET", "200 while the process lives. It needs no token"),
    "/readyz": ("GET", "200 while it takes calls, and otherwise 503 with the reason. It needs no token"),
    "/metrics": ("GET", "[Figures for Prometheus](tracing.md#prometheus). With `auth`, it needs a token"),
    "/.well-known/oauth-protected-resource": ("GET", "The resource's metadata, when `auth` names an OAuth issuer"),
    "/console": ("GET, POST", "The console and [its API](api.md), for operators"),
    "/login": ("GET, POST", "With an issuer, the pages on which a user [logs in to an upstream](accounts.md)"),
}
EXIT_STATUSES = {
    0: "It worked",
    1: "A refusal, a check that failed, or a tool that reported an error",
    2: "Wrong usage, bad configuration, or something unreachable",
    3: "For `call`: whether it took effect is unknown",
    4: "For `call`: it has not ended yet",
    130: "Interrupted with Ctrl-C",
}
CLIENT_NOTES = (
    "Run `install` again after you change an entry's timeout. Codex says the same for a timeout as for Stop, so a "
    "timeout that the proxy does not expect cancels the write.",
    "Frameworks that use the Python SDK's name cannot be told apart. Give `serve` their limit with `--client-timeout`, "
    "such as `30s` for CrewAI. That closes [the gap](guarantees.md#the-gap) for their timeouts.",
    "Pydantic AI raises at the second error in a row from one tool, and a hand-off is an error to it. Raise the tool's "
    "retries for a write that needs an approval or outlasts two limits, or add [our one line](frameworks.md).",
    "In a terminal, Gemini CLI takes Ctrl-C as a key and only ends its servers' input, so the write goes on.",
    "Codex waits 1 s for a server's tools before its first turn, and `claude -p` 2 s. On a busy machine the "
    "proxy's own start can use that up. In Codex, `required = true` on the entry makes it wait.",
)


def table(headings, rows):
    def line(cells):
        return "| " + " | ".join(" ".join(str(cell).split()).replace("|", "\\|") for cell in cells) + " |"

    return "\n".join([line(headings), "|" + "---|" * len(headings), *map(line, rows)])


def code(values):
    return ", ".join(f"`{each}`" for each in values)


# Commands


def commands(context):
    """Each command that does something, as its context."""
    group = context.command
    for name in group.list_commands(context):
        command = group.get_command(context, name)
        inner = click.Context(command, context, info_name=name)
        if not command.hidden:
            yield from commands(inner) if isinstance(command, click.Group) else [inner]


def options_table(context, leave_out=()):
    options = [each for each in context.command.params if isinstance(each, click.Option) and each.name not in leave_out]
    records = [record for each in options if (record := each.get_help_record(context))]
    return [table(["Option", "Meaning"], ((f"`{name}`", text) for name, text in records))] if records else []


def paragraphs(text):
    for each in inspect.cleandoc(text or "").split("\n\n"):
        yield f"```text\n{each[2:]}\n```" if each.startswith("\b\n") else " ".join(each.split())


def commands_part():
    root = click.Context(cli, info_name="mcp-durable", **cli.context_settings)
    yield "## Commands"
    yield "Every command takes these, before or after its name:"
    yield from options_table(root, leave_out={"version"})
    for context in commands(root):
        pieces = [each for each in context.command.collect_usage_pieces(context) if each != "[OPTIONS]"]
        yield f"### {context.command_path.removeprefix('mcp-durable ')}"
        yield f"`{' '.join([context.command_path, *pieces])}`"
        yield from paragraphs(context.command.help)
        yield from options_table(context, leave_out={each.name for each in cli.params} - {"version"})
    yield "## Exit statuses"
    yield table(["Status", "Meaning"], EXIT_STATUSES.items())
    yield 'With `--json` a failure is JSON on stdout too: `{"error": {"code", "message"}}`.'


# Configuration

_PLAIN_TYPES = {str: "text", SecretStr: "secret text", bool: "boolean", int: "integer", float: "number"}
_UNITS = {
    "duration": {"d": 86400, "h": 3600, "m": 60, "s": 1, "ms": 0.001},
    "size": {"GiB": 2**30, "MiB": 2**20, "KiB": 2**10, "B": 1},
}


def type_name(annotation, notes, found):
    """Models that it mentions are added to `found`."""
    parsers = [each.func for each in notes if isinstance(each, BeforeValidator)]
    origin, parts = typing.get_origin(annotation), typing.get_args(annotation)
    if parse_duration in parsers or parse_size in parsers:
        return "duration" if parse_duration in parsers else "size"
    if origin is typing.Annotated:
        return type_name(parts[0], parts[1:], found)
    if origin is typing.Literal:
        return code(parts)
    if origin in (typing.Union, types.UnionType):
        return " or ".join(dict.fromkeys(type_name(each, (), found) for each in parts if each is not type(None)))
    if origin in (list, dict):
        return f"{'list' if origin is list else 'map'} of {type_name(parts[-1], (), found)}"
    if inspect.isclass(annotation) and issubclass(annotation, BaseModel):
        found += [] if annotation in found else [annotation]
        return f"[{annotation.__name__}](#{annotation.__name__.lower()}-keys)"
    if annotation in _PLAIN_TYPES:
        return _PLAIN_TYPES[annotation]
    return "any JSON" if annotation is typing.Any else code(annotation)  # an enum


def default_of(field, kind):
    if field.is_required():
        return "required"
    value = field.get_default(call_default_factory=True)
    if value in (None, "", [], {}) or isinstance(value, BaseModel):
        return ""
    for unit, amount in _UNITS.get(kind, {}).items():
        if value >= amount and value % amount == 0:
            return f"`{int(value // amount)}{unit}`"
    return f"`{value if isinstance(value, str) else json.dumps(value)}`"


def configuration_part():
    yield "## Configuration"
    yield (
        "A catalog has [servers](#server-keys) under `mcpServers`, and [settings](#settings-keys) under `durable`, "
        "where an unknown key is an error. A duration is a number of seconds, or text such as `250ms`, `50s`, `15m`, "
        "`1h` or `3d`. A size is a number of bytes, or text such as `500MB` or `64MiB`."
    )
    models = [Server, Settings]
    for model in models:  # it grows as they mention others
        model.model_rebuild()
        rows, meanings = [], descriptions(model)
        for name, field in model.model_fields.items():
            kind = type_name(field.annotation, field.metadata, models)
            rows.append((f"`{field.alias or name}`", kind, default_of(field, kind), meanings[name]))
        yield f"### {model.__name__} keys"
        yield from paragraphs(model.__doc__)
        yield table(["Key", "Type", "Default", "Meaning"], rows)
    yield "## Environment variables"
    yield table(["Variable", "Meaning"], ((f"`{name}`", text) for name, text in VARIABLES.items()))


# The wire


def meta_keys():
    for assignment, following in itertools.pairwise(ast.parse(inspect.getsource(meta)).body):
        if isinstance(assignment, ast.Assign) and isinstance(following, ast.Expr):
            yield f"`{assignment.value.value}`", following.value.value


def tool_row(name, tool):
    schema = tool["inputSchema"]
    arguments = (each if each in schema.get("required", ()) else f"{each}?" for each in schema["properties"])
    return f"`durable_{name}`", code(arguments), tool["description"]


def wire_part():
    yield "## Keys in `_meta`"
    yield table(["Key", "Where, and what it means"], meta_keys())
    yield "## Control tools"
    yield "The setting `control_tools` chooses which are listed. An argument with `?` is optional."
    yield "A wrapper lists [one tool](wrapping.md#the-control-tool), with an `action` for each."
    yield table(["Tool", "Arguments", "What the model is told"], itertools.starmap(tool_row, CONTROL_TOOLS.items()))
    yield "## HTTP routes"
    yield "Those of `serve --http`."
    yield table(["Path", "Methods", "Purpose"], ((f"`{path}`", *rest) for path, rest in ROUTES.items()))


def reference():
    contents = ["Commands", "Exit statuses", "Configuration", "Environment variables", "Keys in `_meta`"]
    contents += ["Control tools", "HTTP routes"]
    yield "# Reference"
    yield " · ".join(f"[{each}](#{each.lower().replace('`', '').replace(' ', '-')})" for each in contents)
    yield from itertools.chain(commands_part(), configuration_part(), wire_part())


# States


def moves():
    """The events that lead from one phase to another, by the two phases."""
    found = defaultdict(list)
    for phase, row in states.TRANSITIONS.items():
        for kind, following in row.items():
            found[phase, following].append(kind)
    return found


def diagram():
    def node(phase):
        return "[*]" if phase is states.Phase.NEW else phase

    lines = ["```mermaid", "stateDiagram-v2"]
    lines += [
        f"    {phase}: {phase} ({state})" for phase, state in states.STATE_OF.items() if node(phase) == phase != state
    ]
    late = {states.Phase.COMPLETED, states.Phase.FAILED}
    lines += [
        f"    {node(phase)} --> {following}: {', '.join(kinds)}"
        for (phase, following), kinds in moves().items()
        if phase is not following and phase not in late
    ]
    return "\n".join([*lines, "```"])


def states_page():
    yield "# A call's states"
    yield from list(paragraphs(states.__doc__))[1:]
    yield diagram()
    yield "The diagram leaves out events that keep a call where it is, and late answers. The table has them all."
    rows = ((f"`{phase}`", code(kinds), f"`{following}`") for (phase, following), kinds in moves().items())
    yield table(["From", "Event", "To"], rows)
    yield f"The notes are {code(each for each in states.Kind if each in states.NOTES)}."
    yield f"A held call has one of these reasons: {code(states.PauseReason)}."
    yield f"Apart from its state, a call has an effect: {code(states.Effect)}."


# Clients


def profile_row(profile):
    limit = {None: "Not known", profiles.NEVER: "None"}.get(profile.limit) or f"{profile.limit:g} s"
    habits = {
        "Progress extends its limit": profile.progress_extends_limit,
        "Ends its servers by SIGINT": profile.ends_servers_by_sigint,
        "Shows its model only `structuredContent`": profile.shows_only_structured,
        "Is offered tasks": profile.tasks_only_on_request,
    }
    noted = ". ".join(habit for habit, has in habits.items() if has)
    return profile.title, code(profile.names), limit, "Yes" if profile.reports_leaving else "No", noted


def clients_page():
    from tests.clients import table as trials

    yield "# Clients"
    yield (
        "What each client gets through the proxy with default settings, beside a direct connection. "
        "`python3 dev test tests/clients` plays every line under a scripted model, on Linux, and counts the effects in "
        "the upstream's own ledger. A client with a file of servers is set up by `mcp-durable install`."
    )
    yield (
        "A client marked *replayed* cannot be run here. A script stands in for it, which follows its source or public "
        "reports, so its lines are only as good as those. The replays also run under a name that no profile knows."
    )
    yield from trials.sections()
    yield "## Limits in the tests"
    yield trials.limits_markdown()
    yield "## What is known of each client"
    yield (
        "A client is known by the words in its `clientInfo.name`. Any other gets rules that are safe alone. "
        "[The guarantees](guarantees.md#timeouts-and-hand-offs) say what a limit does."
    )
    headings = ["Client", "Words", "Default limit", "Reports every timeout and Stop", "Also"]
    yield table(headings, map(profile_row, (*PROFILES, profiles.UNKNOWN)))
    yield "## Good to know"
    yield "\n".join(f"- {each}" for each in CLIENT_NOTES)


def pages():
    made = {"clients.md": clients_page(), "reference.md": reference(), "states.md": states_page()}
    return {DOCS / name: "\n\n".join([next(parts), NOTICE, *parts]) + "\n" for name, parts in made.items()}


if __name__ == "__main__":
    sys.path.insert(0, str(DOCS.parent))  # the table of clients is the tests' own
    for path, text in pages().items():
        path.write_text(text, encoding="utf-8")
        print(f"Wrote {path.relative_to(DOCS.parent)}")
