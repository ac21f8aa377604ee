"""A bank that speaks out of turn, dies with its mouth full, and drops reads. It takes the bank's flags and controls.

speak    send `method` with `params`: a question if it is one, else a notification. With `cue`, a path, only once
         that file exists; with `late`, after it has answered. A question's reply is a "reply" in the ledger
leak     print `text` to stderr, and with `die` exit. With `poison`, no later start succeeds either
look     a read whose first `drop` requests are never answered, nor any after the first `drop_after`
"""

import json
import os
import queue
import sys
import threading
import time
from pathlib import Path

if __name__ == "__main__":
    sys.path[0] = str(Path(__file__).resolve().parents[2])

from tests.support import bank
from tests.support.bank_tools import READ, structured, tool
from tests.support.protocol import notification, text

POISON = Path("poison")


@tool(method="string", params="object", cue="string", late="boolean")
def speak(server, request):
    """Say something."""
    given = request.arguments

    def say(send):
        while "cue" in given and not os.path.exists(given["cue"]):
            time.sleep(0.02)
        message = notification(given["method"], given["params"])
        if given["method"].startswith("notifications/"):
            send(message)
            server.ledger.append("spoke", params=given["params"])
            return None
        question_id = os.urandom(4).hex()
        inbox = request.connection.questions[question_id] = queue.SimpleQueue()
        send({**message, "id": question_id})
        reply = inbox.get()
        server.ledger.append("reply", params=given["params"], reply=reply)
        return reply

    if given.get("late"):
        threading.Thread(target=say, args=(request.connection.send,), daemon=True).start()
        return text("later")
    return structured(reply=say(request.send))


@tool(text="string", die="boolean", poison="boolean")
def leak(server, request):
    """Print to stderr."""
    print(f"working on {request.arguments['text']}", file=sys.stderr, flush=True)
    if request.arguments.get("poison"):
        POISON.write_text(json.dumps(request.arguments))
    if request.arguments.get("die"):
        os._exit(3)
    return text("printed")


@tool(READ, drop="integer", drop_after="integer")
def look(server, request):
    """Answer with the number of this request."""
    with server.ledger.locked():
        server.ledger.append("looked", arguments=request.arguments)
        number = len(server.ledger.entries("looked", arguments=request.arguments))
    if not request.arguments.get("drop", 0) < number <= request.arguments.get("drop_after", number):
        request.sleep(3600)
    return structured(number=number)


if __name__ == "__main__":
    if POISON.exists():
        sys.exit(f"cannot replay {POISON.read_text()}")
    bank.main()
