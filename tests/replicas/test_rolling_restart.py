"""Three replicas behind real nginx are restarted in turn, under load."""

import itertools
import random
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pytest

from mcp_durable.gateway.http.readiness import Balancer
from tests.holds.kit import JOB
from tests.replicas.team import text_of
from tests.support.client import SseClient
from tests.support.nginx import Nginx
from tests.support.protocol import MODERN
from tests.support.proxy import call_id, call_meta, eventually
from tests.support.waiting import TIMEOUT

REVISIONS = ("2025-03-26", "2025-11-25", MODERN)
DECLINE = {"action": "decline"}


class Load:
    """Each client keeps its session, sends no key, and never retries."""

    def __init__(self):
        self.answered, self.stopped = [], threading.Event()
        self._refs = itertools.count()

    def run(self, balancer, revision):
        handlers, choose = {"elicitation/create": lambda _: DECLINE}, random.Random(revision).choice
        client = balancer.connect(revision, capabilities={"elicitation": {}}, handlers=handlers)
        while not self.stopped.wait(0.1):
            ref, sleep = f"order-{next(self._refs)}", choose([0, 0, 0, 0.3, 0.8])
            result = client.call("bank__charge", {"ref": ref, "amount": 5, "sleep": sleep})
            assert result.get("structuredContent") == {"ref": ref, "charged": 5}, result
            self.answered.append(ref)
            if sleep and revision != MODERN:
                question = {"method": "elicitation/create", "params": {"message": ref, "requestedSchema": {}}}
                assert client.call("bank__ask", question).get("structuredContent") == {"replies": [DECLINE]}

    def goes_on(self, running):
        enough = len(self.answered) + 12
        eventually(lambda: len(self.answered) >= enough or any(each.done() for each in running))


@pytest.mark.timeout(300)
def test_a_rolling_restart_fails_no_request_and_repeats_no_effect(team):
    replicas, load = team.start(3, tools={"bank/start_job": {"job": JOB}}, drain_timeout="60s"), Load()
    ports = [each.port for each in replicas]
    balancers = Nginx(team.proxy, ports), Nginx(team.proxy, ports, stock=True)
    with ThreadPoolExecutor(6) as pool:
        running = [pool.submit(load.run, *each) for each in itertools.product(balancers, REVISIONS)]
        try:
            for replica in replicas:
                load.goes_on(running)
                listening = replica.client.send("subscriptions/listen", {"notifications": {}})
                job = replica.client.start("bank__start_job", {"gate": (gate := team.proxy.gate()).path})
                team.ledger.wait_for("job", arguments={"gate": gate.path})
                replica.process.terminate()
                listening.result()
                gate.open()
                assert job.result()["structuredContent"]["status"] == "done", "another replica has followed it"
                assert replica.process.wait(TIMEOUT) == 0
                assert "Traceback" not in replica.stderr
                team.add(replica.port)
            load.goes_on(running)
        finally:
            load.stopped.set()
        for each in running:
            each.result()
    assert Counter(each["arguments"]["ref"] for each in team.ledger.effects("charge")) == Counter(load.answered)
    for balancer in balancers:
        assert {status for status, _, _ in balancer.requests()} == {200, 202}
        assert {port for _, _, port in balancer.requests()} == set(map(str, ports))


def test_every_request_that_is_open_at_the_timeout_is_answered_with_its_call(team):
    leaving, staying = team.start(2, drain_timeout="1500ms", tools={"bank/refund": {"approval": True}})
    gate = team.proxy.gate()
    clients = [*map(leaving.connect, REVISIONS), SseClient(leaving.base)]
    writes = [each.start("bank__charge", {"ref": str(n), "gate": gate.path}) for n, each in enumerate(clients)]
    read = clients[1].start("bank__echo", {"gate": gate.path})
    held = clients[1].start("bank__refund", {"ref": "held"})
    team.ledger.wait_for("received", 5)
    eventually(lambda: team.proxy.calls("--state", "held"))
    leaving.process.terminate()

    for write in writes:
        assert (call_meta(write.result())["state"], call_id(write.result()) in text_of(write.result())) == (
            "unknown",
            True,
        )
    assert leaving.process.wait(TIMEOUT) == 0
    assert "othing was sent" not in text_of(held.result())
    team.proxy.cli("approve", call_id(held.result()))
    gate.open()
    clients[1].url = staying.url
    assert clients[1].call("bank__refund", {"ref": "held"})["structuredContent"]["refunded"]
    assert not clients[1].call("durable_wait", {"call_id": call_id(read.result())}).get("isError")
    assert "was not sent" in text_of(clients[1].call("bank__charge", {"ref": "0", "gate": gate.path}))
    assert Counter(each["tool"] for each in team.ledger.effects()) == {"charge": 4, "refund": 1}


def test_a_server_that_is_alone_keeps_its_port_for_cancels_and_answers_whatever_is_left(proxy):
    proxy.configure({"bank": proxy.bank("--era", "modern")}, drain_timeout="5s")
    server, never = proxy.serve_http(), threading.Event()
    client = server.connect(capabilities={"elicitation": {}}, handlers={"elicitation/create": lambda _: never.wait()})
    unanswered = client.send("prompts/get", {"name": "bank__interview"})
    pending = client.start("bank__charge", arguments := {"ref": "a", "gate": proxy.gate().path, "effect_at": "end"})
    proxy.ledger.wait_for("received", tool="charge")
    eventually(lambda: client.questions)
    server.process.terminate()
    eventually(lambda: server.status("/readyz") == 503)
    retry = client.start("bank__charge", arguments)
    assert ("accepted earlier still stands" in retry.wait()["error"]["message"], retry.status) == (True, 503)
    pending.cancel("AbortError: stopped by the user")
    proxy.ledger.wait_for("cancelled")
    assert "lost this request" in unanswered.wait()["error"]["message"]
    assert server.process.wait(TIMEOUT) == 0
    never.set()


def test_a_balancer_is_given_time_only_if_it_checks_or_may_be_shunning_a_replica():
    with mock.patch("time.monotonic") as monotonic, mock.patch("time.time", monotonic):
        balancer, monotonic.return_value = Balancer(), 100
        balancer.checked()
        balancer.called()
        monotonic.return_value = 105
        assert [balancer.needs_us_for(heirs) for heirs in ([99], [104], [102, 104], [99, 104])] == [0, 10, 8, 0]
        balancer.checked()
        assert balancer.needs_us_for([99]) == 16
        monotonic.return_value = 130
        assert balancer.needs_us_for([104]) == 0
