"""Named points around every commit and send, at which a process can be made to kill itself.

With `MCP_DURABLE_CRASH_AT=name` a worker's launcher ends too. With `MCP_DURABLE_CRASH_WORKER_AT` it finds another.
"""

import os
from enum import StrEnum, auto

from mcp_durable.platform import signals


class CrashPoint(StrEnum):
    BEFORE_CHECKPOINT = auto()
    AFTER_CHECKPOINT = auto()
    AFTER_SEND = auto()
    BEFORE_OUTCOME = auto()
    AFTER_OUTCOME = auto()
    AFTER_RESPONSE = auto()
    BEFORE_DEPARTURE = auto()
    BEFORE_DECISION = auto()
    AFTER_DECISION = auto()
    AFTER_ADOPTION = auto()
    AFTER_CAPTURE = auto()
    BEFORE_RELEASE = auto()
    AFTER_RELEASE = auto()
    AFTER_CANCEL = auto()
    AFTER_CANCEL_SENT = auto()
    AFTER_POLL = auto()
    BEFORE_RESEND = auto()
    AFTER_RESEND_CHECKPOINT = auto()
    AFTER_RESEND = auto()
    AFTER_PROBE = auto()
    AFTER_SETTLEMENT = auto()
    DURING_RECOVERY = auto()
    AFTER_RECOVERY = auto()


_ARMED = os.environ.get("MCP_DURABLE_CRASH_AT") or os.environ.get("MCP_DURABLE_CRASH_WORKER_AT")


def reach(point: CrashPoint) -> None:
    if point == _ARMED:
        signals.kill_self()
