"""Clients' files that `install` has worked on: whether their entries can start us, and whether all of them do."""

import os
from collections.abc import Iterator
from pathlib import Path

from mcp_durable.catalog import dialects, entry_form
from mcp_durable.catalog.install import finding, plans, wrappers
from mcp_durable.catalog.install.finding import ClientFile
from mcp_durable.catalog.install.inventory import install_command
from mcp_durable.catalog.install.obstacles import Surroundings
from mcp_durable.catalog.install.wrappers import Proxy
from mcp_durable.core.plain import counted
from mcp_durable.doctor.checks import Check
from mcp_durable.platform import programs


def check_file(file: ClientFile, folder: Path) -> Iterator[Check]:
    path, again = file.document.path, f"Run: {install_command(file, os.environ)}"
    ours = [each for each in dialects.listed(file.document) if file.is_ours(each)]
    started = {serve.before[0] for each in ours if (serve := wrappers.serve_in(each.body))}
    if gone := [each for each in sorted(started) if os.path.isabs(each) and not programs.find(each, {}, str(folder))]:
        yield Check("catalog", file.client, "failed", f"{path} starts {gone[0]}, which is not there.", again)
    else:
        detail = f"{path} has {counted(len(ours), 'server')} behind the proxy"
        yield Check("catalog", file.client, "ok", detail, facts={"file": str(path)})
    yield from _check_direct(file, folder, again)


def _check_direct(file: ClientFile, folder: Path, again: str) -> Iterator[Check]:
    """By what `install` would do now, since it leaves some entries alone for good reason."""
    path = file.document.path
    direct = [each for each in dialects.listed(file.document) if not wrappers.serve_in(each.body)]
    if not (direct := [each for each in direct if not entry_form.is_disabled(each)]):
        return
    around = Surroundings(file.document, file.dialect, finding.user_folders(os.environ), folder, set())
    plan = plans.wrap_each(file.document, file.dialect, Proxy(("mcp-durable",), str(file.home), os.environ), around)
    reasons = {each.name: each.reason for each in plan.skipped}
    for name in dict.fromkeys(each.name for each in direct):
        if name in plan.changed:
            detail = f"It is not wrapped in {path}, so its calls are neither recorded nor safe to retry."
            yield Check("server", name, "warning", detail, again)
        else:
            yield Check("server", name, "skipped", f"It is not wrapped in {path}: {reasons[name]}")
