"""The servers, each really started, and the rules against the tools that they list."""

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import anyio

from mcp_durable.catalog.install.inventory import Inventory, KnownServer
from mcp_durable.core.jsontext import JsonObject
from mcp_durable.core.paths import read_by
from mcp_durable.core.plain import counted, redacted
from mcp_durable.core.rules import Rule, Step
from mcp_durable.core.units import spoken_duration
from mcp_durable.doctor.checks import Check, Status
from mcp_durable.engine.callers import local_caller
from mcp_durable.journal import Journal
from mcp_durable.platform import programs
from mcp_durable.tools import finder
from mcp_durable.tools.directory import Viewpoint
from mcp_durable.tools.finder import Survey
from mcp_durable.tools.server_tools import ServerTools
from mcp_durable.tools.survey import findings
from mcp_durable.upstream.contract import ClientIdentity

_TO_LIST = 2.0
"""Time for a listing, on top of the time to start. It also lets a start that times out say why."""


def check_catalog(inventory: Inventory) -> Iterator[Check]:
    catalog = inventory.own.catalog
    if fault := catalog.settings.fault:
        yield Check("catalog", "file", "failed", fault.message, "No write is sent until it is mended.")
    if inventory.servers or inventory.skipped:
        where = f", from {', '.join(map(str, catalog.named_files))}" if catalog.named_files else ""
        yield Check("catalog", "servers", "ok", f"{counted(len(inventory.servers), 'server')} in use{where}")
    else:
        advice = "Run `mcp-durable install CLIENT` or `mcp-durable servers add`, or name a file with --config."
        yield Check("catalog", "servers", "warning", "The catalog has no servers.", advice)
    for each in inventory.skipped:
        status: Status = "failed" if each.fault else "skipped"
        if os.path.isabs(each.name) and (Path(each.name) in catalog.watched_files or os.path.isfile(each.name)):
            yield Check("catalog", Path(each.name).name, status, f"{each.name}: {each.reason}")
        else:
            yield Check("server", each.name, status, f"Not in use: {each.reason}")


def _path_advice(server: KnownServer, *, started: bool) -> str | None:
    """Desktop editors start their servers with a much shorter PATH than a shell's."""
    entry = server.entry
    if not entry.command or not programs.is_bare(command := entry.command[0]):
        return None
    found = programs.find(command, entry.start_environment(), entry.folder)
    if found is None:
        elsewhere = programs.find_elsewhere(command)
        mend = "In its entry, replace it with" if server.startup.wrapper else 'Set "command" to'
        return elsewhere and f"{command} is installed, but not on the PATH that the server gets. {mend} {elsewhere}."
    # A wrapped server is found just as its client found it before.
    if not started or server.sources or "PATH" in entry.env or programs.is_found_from_desktop(command):
        return None
    return (
        f"An editor that is started from the desktop has a short PATH, and may not find {command}. "
        f'Set "command" to {found}.'
    )


def _check_server(known: KnownServer, server: ServerTools, found: JsonObject, patience: float) -> Check:
    upstream, entry = server.upstream, server.upstream.entry
    advice = _path_advice(known, started=server.fresh)
    if not server.fresh or upstream.peer is None:
        late = f"It started, and did not list its tools within {spoken_duration(patience)}. Try a longer --timeout."
        problem = server.problem or upstream.problem or late
        if entry.startup_timeout == patience and "did not answer the handshake" in problem:
            advice = "That limit was doctor's own --timeout, so try a longer one first."
        return Check("server", known.name, "failed", problem, advice)
    repairs, withheld = (
        [each for each in found[kind] if each["server"] == entry.name] for kind in ("repairs", "withheld")
    )
    tools = sum(not tool.withheld for tool in server.tools(modern=False))
    detail = (
        f"started in {spoken_duration(upstream.started_in or 0)} on {entry.transport}, revision "
        f"{upstream.peer.revision}, {counted(tools, 'tool')}, {counted(len(repairs), 'repair')}"
    )
    if lossy := sum(not each["lossless"] for each in repairs):
        detail += f" ({lossy} not lossless: see `mcp-durable tools`)"
    notes = [f"Withheld {each['name'] or 'tools'}: {each['reason']}." for each in withheld]
    notes += [] if server.definitions else ["It lists no tools."]
    advice = " ".join([*notes, advice or ""]).strip() or None
    facts = {"started_in": upstream.started_in, "transport": entry.transport, "revision": upstream.peer.revision}
    facts |= {"tools": tools, "repairs": len(repairs), "withheld": len(withheld)}
    return Check("server", known.name, "warning" if advice else "ok", detail, advice, facts)


def _steps(rule: Rule) -> dict[str, Step | None]:
    job = {"job.poll": rule.job.poll, "job.cancel": rule.job.cancel} if rule.job else {}
    return {"reconcile": rule.reconcile, "capture": rule.capture, "compensate": rule.compensate, **job}


def _check_steps(server: ServerTools) -> Iterator[Check]:
    """A missing step would otherwise show only on the day that it is needed."""
    tools = server.definitions or {}
    for name in tools if server.fresh else ():
        _, rule = server.rulebook.judge(name, tools[name].tool)
        if (
            rule.compensate
            and not rule.capture
            and any(path[0] == "before" for path in read_by(rule.compensate.arguments))
        ):
            advice = "Give the rule a capture, which reads what each call replaces."
            yield Check("rule", f"{server.name}/{name}", "failed", "Its compensate step uses $.before.", advice)
        for key, step in _steps(rule).items():
            if step and step.tool not in tools:
                detail = f"Its {key} step names the tool {step.tool!r}, which {server.name} does not have."
                advice = "Use the name that the server itself gives the tool, with no prefix."
                yield Check("rule", f"{server.name}/{name}", "failed", detail, advice)


def _without_secrets(check: Check, secrets: list[str]) -> Check:
    advice = check.advice and redacted(check.advice, secrets)
    return replace(check, detail=redacted(check.detail, secrets), advice=advice)


def _check_rules(inventory: Inventory, surveys: Sequence[Survey]) -> list[Check]:
    started = [server for survey in surveys for server in survey.view.servers]
    faults = [check for server in started for check in _check_steps(server)]
    advice = "Rules are patterns over server/tool, with the tool's name as its server gives it."
    for pattern in finder.idle_rules(inventory, surveys):
        faults.append(Check("rule", pattern, "failed", "It matches no tool.", advice))
    rules = {pattern for survey in surveys for pattern in survey.startup.catalog.settings.tools}
    if faults or not rules:
        return faults
    unseen = any(not server.fresh for server in started) or any(each.fault for each in inventory.skipped)
    detail = f"{counted(len(rules), 'rule')}, with no fault"
    return [Check("rule", "all", "ok", detail + (" for the servers that started" if unseen else ""))]


async def check_servers(
    inventory: Inventory, journal: Journal, home: Path, *, patience: float, on_each: Callable[[], None]
) -> list[Check]:
    """All at once. A server has its own `startup_timeout` to start, or `patience` if that is shorter."""
    at = Viewpoint(local_caller(inventory.own.catalog.workspace).principal, "", ClientIdentity())

    async def list_tools(server: ServerTools) -> None:
        with anyio.move_on_after(patience + _TO_LIST):
            await server.refresh(at.client).wait()
        on_each()

    async with finder.surveys_of(inventory, journal, home, at, start_within=patience) as surveys:
        async with anyio.create_task_group() as listing:
            for server in (server for survey in surveys for server in survey.view.servers):
                listing.start_soon(list_tools, server)
        checks = []
        for survey in surveys:
            found = findings(survey.view)
            for server in survey.view.servers:
                check = _check_server(survey.servers[server.name], server, found, patience)
                checks.append(_without_secrets(check, list(server.upstream.entry.secrets)))
        return checks + _check_rules(inventory, surveys)
