"""A stdio server whose first charge is finished by another process, once a gate opens.

usage: outliving_server.py LEDGER KEEPS [ADDRESS]

KEEPS says what that process keeps of the server's: its "group", or outside the group its "pipes", its "environment",
its other "descriptors" or "nothing". With ADDRESS, a loopback port or a socket's path, the server connects there first.
"""

import json
import os
import socket
import subprocess
import sys
from pathlib import Path

FINISH = """
import os, sys, time
while not os.path.exists(sys.argv[2]): time.sleep(0.01)
with open(sys.argv[1], "a") as ledger: ledger.write('{"kind": "effect"}\\n')
"""
ledger, keeps, *address = sys.argv[1:]
if address and address[0].isdecimal():
    connection = socket.create_connection(("127.0.0.1", int(address[0])))
elif address:
    connection = socket.socket(socket.AF_UNIX)
    connection.connect(address[0])
as_an_event_loop_has = socket.socketpair(), socket.create_server(("127.0.0.1", 0))


def enter(kind):
    with open(ledger, "a") as file:
        file.write(json.dumps({"kind": kind}) + "\n")


def entered(kind):
    return os.path.exists(ledger) and f'"{kind}"' in Path(ledger).read_text()


def charge(gate, crash):
    if entered("received"):
        enter("effect")
        return {"content": []}
    pipes = None if keeps == "pipes" else subprocess.DEVNULL
    subprocess.Popen(
        [sys.executable, "-S", "-c", FINISH, ledger, gate],
        stdin=pipes,
        stdout=pipes,
        stderr=pipes,
        env=None if keeps == "environment" else {},
        close_fds=keeps != "descriptors",
        start_new_session=keeps != "group",
    )
    enter("received")
    if not crash:
        sys.stdin.read()
    os._exit(1)


def answer(method, params):
    if method == "initialize":
        return {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}, "serverInfo": {"name": "bank"}}
    if method == "tools/list":
        return {"tools": [{"name": name, "inputSchema": {"type": "object"}} for name in ("charge", "find_charge")]}
    if params["name"] == "charge":
        return charge(**params["arguments"])
    return {"content": [], "structuredContent": {"found": entered("effect")}}


for line in sys.stdin:
    message = json.loads(line)
    if "id" in message:
        result = answer(message["method"], message.get("params"))
        print(json.dumps({"jsonrpc": "2.0", "id": message["id"], "result": result}), flush=True)
