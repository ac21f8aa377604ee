"""Transcripts of one script, taken directly and wrapped, and the list of what may differ between them."""

import copy
import sys
from pathlib import Path

from tests.support import protocol
from tests.support.client import StdioClient
from tests.support.ledger import Ledger
from tests.support.proxy import COMMAND

QUIRKY = str(Path(__file__).with_name("quirky.py"))
WRAPPER = [COMMAND, "serve", "--name", "bank", "--"]


def quirky(ledger, *quirks, flags=()):
    return [sys.executable, "-S", QUIRKY, "--ledger", str(ledger.path), *(f"--quirk={each}" for each in quirks), *flags]


def wrap(proxy, *quirks, flags=(), revision="2025-11-25", **options):
    """A client of the wrapped server, whose ledger is the proxy's."""
    return proxy.connect(
        revision, args=["--name", "bank", "--", *quirky(proxy.ledger, *quirks, flags=flags)], **options
    )


def text(result):
    return result["content"][0]["text"]


def shake_hands(client, patience=30):
    """As the SDKs do: a client that prefers 2026 falls back on `initialize`. Returns the last response."""
    if client.modern:
        probe = client.send("server/discover")
        if probe.ended.wait(patience) and "result" in (probe.response or {}):
            return probe.response
        client.revision, client.modern = protocol.LEGACY[0], False
    hello = {"protocolVersion": client.revision, "capabilities": client.capabilities, "clientInfo": client.info}
    response = client.request("initialize", hello)
    if "result" in response:
        client.notify("notifications/initialized")
    return response


def take(proxy, script, *quirks, wrapped, flags=(), **options):
    """What the client and the server each heard while `script` ran."""
    proxy.configure({})
    ledger = Ledger(proxy.root / f"{'wrapped' if wrapped else 'direct'}.jsonl")
    command = [*(WRAPPER if wrapped else ()), *quirky(ledger, *quirks, flags=flags)]
    proxy.clients.append(client := StdioClient(command, env=proxy.env, cwd=proxy.workspace, handshake=False, **options))
    script(client)
    heard = [
        {"method": each.get("method", each["kind"]), "params": each["params"]}
        for each in ledger.entries()
        if "params" in each
    ]
    return {
        "responses": [each for each in client.messages if "method" not in each],
        "notifications": client.notifications,
        "questions": [{"method": each["method"], "params": each.get("params") or {}} for each in client.questions],
        "heard": heard,
        "starts": len(ledger.entries("started")),
    }


def assert_same(proxy, script, *quirks, **options):
    """Returns the wrapped transcript, as it was taken."""
    direct, wrapped = (take(proxy, script, *quirks, wrapped=each, **options) for each in (False, True))
    assert without_ours(wrapped) == without_ours(direct)
    return wrapped


# What we add. docs/wrapping.md has the same list.

_OUR_REQUESTS = ("tools/list", "server/discover", "subscriptions/listen")
"""A server may get more of these than its client sent."""


def without_ours(transcript):
    transcript = copy.deepcopy(transcript)
    for response in transcript["responses"]:
        strip_result(response.get("result", {}))
    transcript["heard"] = [each for each in transcript["heard"] if each["method"] not in _OUR_REQUESTS]
    for heard in transcript["heard"]:
        meta = heard["params"].get("_meta", {})
        meta.pop("mcp-durable/call-id", None)
        meta.pop("mcp-durable/delegation", None)
        if "progressToken" in meta:
            meta["progressToken"] = "any"
    return transcript


def strip_result(result):
    if "tools" in result:
        result["tools"] = [each for each in result["tools"] if each["name"] != "durable_bank"]
    for execution in (each.get("execution", {}) for each in result.get("tools", ())):
        if execution.get("taskSupport") == "required":
            execution["taskSupport"] = "optional"
    _drop(result, "_meta", "mcp-durable/call")
    if capabilities := result.get("capabilities"):
        capabilities.pop("tasks", None)
        _drop(capabilities, "extensions", protocol.TASKS)


def _drop(holder, member, key):
    if key in holder.get(member, ()):
        del holder[member][key]
        if not holder[member]:
            del holder[member]
