"""A stdio server that reads keys as Go's encoding/json fills a struct: whatever their case, and the last one wins.

Run it with a ledger's path. Each request that reaches it is an `effect` there, with what it read.
"""

import json
import sys

TOOLS = {"charge": ["amount", "request_id"], "note": ["text"], "wipe": [], "transfer": ["amount€"]}


def simple_fold(character):
    """One of the characters that `unicode.SimpleFold` puts in a cycle with this one, the same for all of them."""
    if "\ud800" <= character <= "\udfff":
        return "\ufffd"
    folded = (each for each in (character.casefold(), character.lower()) if len(each) == 1)
    return next(folded, character)


def field(pairs, name):
    wanted = list(map(simple_fold, name))
    found = [value for key, value in pairs or () if list(map(simple_fold, key)) == wanted]
    return found[-1] if found else None


def definition(name):
    return {"name": name, "inputSchema": {"type": "object", "properties": {key: {} for key in TOOLS[name]}}}


def answer(method, params):
    if method == "initialize":
        offered = {"tools": {}, "prompts": {}, "resources": {}, "completions": {}}
        return {"protocolVersion": "2025-11-25", "capabilities": offered, "serverInfo": {"name": "go", "version": "1"}}
    if method == "tools/list":
        return {"tools": list(map(definition, TOOLS))}
    name, arguments = field(params, "name"), field(params, "arguments")
    read = {key: field(arguments, key) for key in TOOLS.get(name, ())}
    with open(sys.argv[1], "a") as ledger:
        print(json.dumps({"kind": "effect", "tool": name, "method": method, "arguments": read}), file=ledger)
    return {"content": [], "contents": [], "messages": []}


def serve():
    for line in sys.stdin:
        message = json.loads(line, object_pairs_hook=list)
        method, reply = field(message, "method").lower(), {"jsonrpc": "2.0", "id": field(message, "id")}
        if method == "server/discover":
            reply["error"] = {"code": -32601, "message": "Method not found"}
        elif method != "notifications/initialized":
            reply["result"] = answer(method, field(message, "params"))
        if reply["id"] is not None:
            print(json.dumps(reply), flush=True)


if __name__ == "__main__":
    serve()
