"""Catalog entries for the servers beside this file."""

import sys
from pathlib import Path


def _entry(proxy, script, flags, transport):
    command = [sys.executable, "-S", str(Path(__file__).with_name(script)), "--ledger", str(proxy.ledger.path), *flags]
    if transport == "stdio":
        return {"command": command[0], "args": command[1:]}
    return {"type": transport, "url": proxy.start_upstream(command, transport)}


def talkative(proxy, *flags, transport="stdio"):
    """It is listed as `bank`."""
    return {"bank": _entry(proxy, "talkative_server.py", flags, transport)}


def raw(proxy, *flags, transport="stdio"):
    return {"raw": _entry(proxy, "raw_server.py", flags, transport)}
