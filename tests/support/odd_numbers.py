"""A stdio server that puts a number, spelled as its command line has it, wherever a number can go.

Its one tool is a write. `where` is "result", "error" or "progress", or "arguments" to get back what it was sent.
"""

import json
import sys
import time

TOOL = {
    "name": "measure",
    "inputSchema": {"type": "object", "properties": {"value": {"type": "number", "maximum": "NUMBER"}}},
}


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}).replace('"NUMBER"', sys.argv[1]), flush=True)


def call(params):
    arguments = params["arguments"]
    with open("effects", "a") as effects:
        print(arguments["where"], file=effects)
    if arguments["where"] == "error":
        return {"error": {"code": -1, "message": "No reading", "data": {"value": "NUMBER"}}}
    if arguments["where"] == "progress":
        progress = {"progressToken": params["_meta"]["progressToken"], "progress": 1, "total": "NUMBER"}
        send(method="notifications/progress", params=progress)
        time.sleep(0.2)  # the SDKs drop progress that they read together with the answer
    value = {"result": "NUMBER", "arguments": repr(arguments.get("value"))}.get(arguments["where"])
    return {"result": {"content": [], "structuredContent": {"value": value}}}


def answer(method, params):
    if method == "initialize":
        about = {"capabilities": {"tools": {}, "prompts": {}}, "serverInfo": {"name": "meter", "version": "1"}}
        return {"result": {"protocolVersion": params["protocolVersion"], **about}}
    if method == "tools/list":
        return {"result": {"tools": [TOOL]}}
    if method == "prompts/list":
        return {"result": {"prompts": [{"name": "read", "_meta": {"value": "NUMBER"}}]}}
    if method == "tools/call":
        return call(params)
    return {"error": {"code": -32601, "message": "Method not found"}}


if __name__ == "__main__":
    for request in map(json.loads, sys.stdin):
        if "id" in request:
            send(id=request["id"], **answer(request["method"], request.get("params")))
