"""With `"record": "digests"`, waiting for a server to start is no reason to store a call's arguments."""

import psutil

from tests.delegation.kit import files_with
from tests.holds.kit import collect, events, refs, standing
from tests.support.proxy import call_id, eventually

SECRET = "card-4242-4242"


def client_of_a_stopped_bank(proxy):
    servers = {"bank": proxy.bank("--start-delay", "1")}
    proxy.configure(servers, record="digests")
    client = proxy.connect()
    client.call("bank__balance")
    psutil.Process(proxy.ledger.entries("started")[0]["pid"]).kill()
    eventually(lambda: "SIGKILL" in client.stderr)
    return client, servers


def test_the_arguments_are_in_no_file_of_the_home(proxy):
    client, _ = client_of_a_stopped_bank(proxy)
    charged = client.call("bank__charge", {"ref": SECRET})
    assert refs(proxy) == [SECRET]
    assert not files_with(proxy.home, SECRET)
    assert events(proxy.show(call_id(charged)), "held")


def test_they_are_stored_once_a_person_must_read_them(proxy):
    client, servers = client_of_a_stopped_bank(proxy)
    pending = client.start("bank__charge", {"ref": SECRET}, {"mcp-durable/announce": True, "progressToken": 1})
    held = call_id(client.wait_for_notification("notifications/progress")["params"])
    proxy.configure(servers, record="digests", tools={"bank/charge": {"approval": True}})
    assert proxy.wait_for_state(held, "held", pause_reason="approval")["arguments"] == {"ref": SECRET}
    proxy.cli("approve", held)
    pending.wait()
    assert standing(collect(client, held)) == "completed"
    assert refs(proxy) == [SECRET]
