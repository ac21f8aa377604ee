"""Two frameworks behind nginx, while its replicas are stopped and killed. It prints what each one's model was shown.

Like a trial, it runs where only loopback exists: `test_restart.py` starts it so.
"""

import json
import sys

from tests.clients.frameworks.langgraph import LangGraph
from tests.clients.frameworks.pydantic_ai import PydanticAI
from tests.support.nginx import Nginx
from tests.support.proxy import Proxy, eventually
from tests.support.waiting import TIMEOUT

FRAMEWORKS = (LangGraph, PydanticAI)


def _behind(kind, world, balancer):
    client = type(kind.__name__, (kind,), {"_url": balancer.url})(world, proxied=True)
    client.use()
    return client


def _play(world):
    world.configure({"bank": world.bank(transport="http")}, drain_timeout="3s")
    first, second = world.serve_http(), world.serve_http()
    balancer = Nginx(world, [first.port, second.port, first.port])
    clients = {kind.__name__: _behind(kind, world, balancer) for kind in FRAMEWORKS}
    shown, never = {}, world.gate().path

    def send(ref, **controls):
        for name, client in clients.items():
            client.send("bank__charge", {"ref": f"{name} {ref}", **controls})
        world.ledger.wait_for("effect", len(shown) + len(clients))

    def read(ref):
        shown.update({f"{name} {ref}": client.read() for name, client in clients.items()})

    send("before")
    read("before")
    first.connect().start("bank__echo", {"gate": never})  # so that it stays for a while
    world.ledger.wait_for("received", tool="echo")
    first.process.terminate()
    eventually(lambda: first.status("/readyz") != 200)
    for number in range(3):
        send(f"meanwhile {number}")
        read(f"meanwhile {number}")
    first.process.wait(TIMEOUT)

    send("at the timeout", gate=never)
    first = world.serve_http(port=first.port)
    second.process.terminate()
    read("at the timeout")
    second.process.wait(TIMEOUT)

    del clients["PydanticAI"]  # its revision cannot resume a stream
    send("at a kill", gate=never)
    world.serve_http(port=second.port)
    first.process.kill()
    read("at a kill")
    return {"shown": shown, "effects": [each["arguments"]["ref"] for each in world.ledger.effects()]}


if __name__ == "__main__":
    print(json.dumps(_play(Proxy(sys.argv[1]))))
