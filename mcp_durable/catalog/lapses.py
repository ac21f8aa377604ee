"""What stays in force of a workspace catalog whose trust has ended.

Losing trust only takes powers away. So the settings stay as they were trusted, and wherever they loosened those of the
other files, the stricter holds. Nothing here reads what the file says now.
"""

from typing import get_args

from mcp_durable.catalog.settings import Auth, ControlTool, Settings
from mcp_durable.core.jsontext import JsonObject, object_at
from mcp_durable.core.rules import PackName

_SEND_DATA_OUT = ("telemetry", "webhooks", "notify", "notify_arguments", "trace_url")
_OFFERED_BY_DEFAULT = ("wait", "calls", "cancel", "resolve")


def kept(section: JsonObject) -> JsonObject:
    """Of the `durable` section that was trusted."""
    staying = {key: value for key, value in section.items() if key not in _SEND_DATA_OUT}
    if object_at(section, "telemetry").get("capture_payloads") is False:
        staying["telemetry"] = {"capture_payloads": False}
    return staying


def _offers(settings: Settings, tool: str) -> bool:
    return tool in (_OFFERED_BY_DEFAULT if settings.control_tools is None else settings.control_tools)


def stricter(trusted: Settings, others: Settings) -> Settings:
    """`trusted` has what was kept, and `others` is what would hold without it."""
    changes: JsonObject = {
        "pin": trusted.pin or others.pin,
        "desktop_notices": trusted.desktop_notices or others.desktop_notices,
        "twin_window": max(trusted.twin_window, others.twin_window),
        "rate_limit": trusted.rate_limit or others.rate_limit,
        "auth": trusted.auth or others.auth,
        "roles": others.roles if trusted.roles is None else trusted.roles,
        "allowed_hosts": [each for each in trusted.allowed_hosts if each in others.allowed_hosts],
        "allowed_origins": [each for each in trusted.allowed_origins if each in others.allowed_origins],
    }
    if trusted.packs != others.packs:
        changes["packs"] = {name: trusted.uses_pack(name) and others.uses_pack(name) for name in get_args(PackName)}
    if others.record == "digests":
        changes["record"] = "digests"
    if trusted.auth and others.auth and trusted.auth != others.auth:
        changes["auth"] = Auth()  # envelope tokens are all that both accept
    if trusted.roles is not None and others.roles is not None:
        changes["roles"] = {name: role for name, role in trusted.roles.items() if role == others.roles.get(name)}
    if trusted.control_tools != others.control_tools:
        tools = get_args(ControlTool)
        changes["control_tools"] = [each for each in tools if _offers(trusted, each) and _offers(others, each)]
    return trusted.model_copy(update=changes).also_bound_by(others.tools)
