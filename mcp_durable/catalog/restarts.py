"""Which settings a running worker takes up when they are edited, and which need a restart.

Every setting is in one of the two sets, and a test sees to that. One that is not known to reload keeps the value that
its worker started with, and is reported. So nothing is ever half in force, or ignored in silence.
"""

import re

from mcp_durable.catalog.settings import Settings

RELOADS = frozenset(
    {
        "hand_off_after",
        "schema_profile",
        "max_name_length",
        "control_tools",
        "twin_window",
        "replay_window",
        "record",
        "pin",
        "retention",
        "max_queue",
        "drain_timeout",
        "roles",
        "logins_key",
        "public_url",
        "rate_limit",
        "trace_url",
        "notify",
        "notify_arguments",
        "desktop_notices",
        "webhooks",
        "packs",
        "captures",
        "tools",
    }
)
NEEDS_RESTART = frozenset(
    {
        "store",  # but for its password
        "receipts_key",  # the file that it names is read each time
        "telemetry",
        # An edit must not open a running server.
        "auth",
        "allowed_hosts",
        "allowed_origins",
        # Connections, and what they hold, are sized by these.
        "max_frame_size",
        "max_frame_depth",
        "upstream_idle",
        "max_upstreams",
    }
)

_PASSWORD = re.compile(r"(?<=://)([^:@/]*):[^@/]*(?=@)|(?<=[?&]password=)[^&]*")


def _lasting_value(settings: Settings, name: str) -> object:
    if name != "store":
        return getattr(settings, name)
    return _PASSWORD.sub(r"\1", settings.store.get_secret_value() if settings.store else "sqlite")


def awaiting_restart(at_start: Settings, edited: Settings) -> tuple[str, ...]:
    fixed = (name for name in Settings.model_fields if name not in RELOADS)
    return tuple(name for name in fixed if _lasting_value(at_start, name) != _lasting_value(edited, name))


def words(names: list[str] | tuple[str, ...], *, http: bool) -> str:
    how = "Restart it" if http else "Run `mcp-durable stop`, which editors survive,"
    settings = ", ".join(f"durable.{name}" for name in names)
    return f"The edit to {settings} needs a restart: this worker goes on as it started. {how} to apply that."
