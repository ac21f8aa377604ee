"""What one message, and many at once, can cost a worker."""

import contextlib
import json
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.limits.kit import command_with, dial, head, response_on, serve_with, take
from tests.support.client import SseClient, StdioClient, answer_in
from tests.support.costly_server import ENTRY
from tests.support.memory import MEMORY_CAP, peak_megabytes
from tests.support.proxy import eventually
from tests.support.shapes import largest, repeated

COSTLY = ["arrays", "objects", "zeros", "empty strings", "nested objects", "keyed objects"]
TEXT = b'"%s"' % (b"x" * 30_000_000)


class Front:
    """A client of either transport that sends raw frames, and its worker."""

    def __init__(self, proxy, transport):
        proxy.configure({"costly": ENTRY})
        self._proxy = proxy
        if transport == "http":
            server = proxy.serve_http()
            self.client, self.worker = server.connect(), server.process
        else:
            self.client = proxy.connect()
            (self.worker,) = eventually(proxy.workers)

    def send(self, frame):
        before = len(self.client.messages)
        if response := self.client.write(frame + b"\n"):
            return answer_in(response)
        return eventually(lambda: self.client.messages[before:], 60)[0]

    def give(self, text):
        """The result of a call that the upstream answers with this JSON."""
        (path := self._proxy.root / f"answer-{len(text)}.json").write_bytes(text)
        return self.client.call("costly__give", {"path": str(path)}, timeout=60)


@pytest.mark.parametrize("transport", ["stdio", "http"])
def test_thirty_megabytes_of_tiny_values_are_refused_unparsed_from_either_side(proxy, transport):
    front = Front(proxy, transport)
    for number, shape in enumerate(COSTLY, start=100):
        refusal = front.send(frame := take(number, repeated(shape, 30_000_000)))
        said = refusal["error"]["message"]
        assert (refusal["id"], "the limit is 300000000" in said) == (number, True)
        assert f"{len(frame) + (transport == 'http')} bytes" in said
    assert "the limit is 300000000" in front.send(repeated("objects", 30_000_000))["error"]["message"]  # as a batch
    assert "the limit is 300000000" in front.give(repeated("arrays", 30_000_000))["content"][0]["text"]
    assert front.send(take(1000, b"[]"))["result"]["content"][0]["text"] == "taken"
    assert peak_megabytes(front.worker) < MEMORY_CAP / 2


@pytest.mark.parametrize(("shape", "transport"), [("keyed objects", "http"), ("emoji", "stdio")])
def test_the_largest_request_and_the_largest_answer_stay_under_the_cap(proxy, shape, transport):
    """benchmarks/limits.py tries every shape. These two are among the costliest."""
    text, front = largest(shape), Front(proxy, transport)
    assert front.send(take(100, text))["result"]["content"][0]["text"] == "taken"
    assert peak_megabytes(front.worker) < MEMORY_CAP
    front = Front(proxy, transport) if transport == "http" else front
    assert front.give(text)["structuredContent"]["value"] == json.loads(text)
    assert peak_megabytes(front.worker) < MEMORY_CAP


def test_what_people_bring_passes(proxy):
    front = Front(proxy, "http")
    embeddings = json.dumps([[(row * 1000 + column) / 7e6 for column in range(1000)] for row in range(1000)])
    brackets = json.dumps("[[],{}," * 4_000_000)
    rows = repeated("rows", 33_000_000)
    assert len(front.give(rows)["structuredContent"]["value"]) > 350_000
    assert front.give(embeddings.encode())["structuredContent"]["value"] == json.loads(embeddings)
    assert front.send(take(100, brackets.encode()))["result"]["content"][0]["text"] == "taken"
    assert peak_megabytes(front.worker) < MEMORY_CAP


def test_many_large_bodies_at_once_take_turns(proxy):
    front = Front(proxy, "http")
    with ThreadPoolExecutor(12) as pool:
        responses = list(pool.map(lambda number: front.send(take(number, TEXT)), range(100, 112)))
    assert [each.get("error") for each in responses] == [None] * 12
    assert peak_megabytes(front.worker) < MEMORY_CAP


def test_room_is_kept_until_a_call_is_over_and_small_calls_need_none(proxy):
    proxy.configure({"costly": ENTRY})
    server, gate = serve_with(proxy, gateway__room___PATIENCE=1.0), proxy.gate()
    client = server.connect()
    for number in (1, 2):
        with contextlib.closing(client._open("POST", take(100 + number, TEXT, gate.path), {})):  # and its caller leaves
            eventually(lambda number=number: len(proxy.calls()) == number, interval=0.2)
    refused = client.write(take(103, TEXT))
    said = json.loads(refused.body)
    assert (refused.status, said["id"], "the limit is 240000000" in said["error"]["message"]) == (503, 103, True)
    assert b"taken" in client.write(take(104, b"0")).body
    gate.open()
    eventually(lambda: b"taken" in client.write(take(103, TEXT)).body)


def test_on_stdio_a_large_message_waits_for_room_and_keeps_its_place(proxy):
    proxy.configure({"costly": ENTRY})
    command, gate = [*command_with(gateway__room___PATIENCE=1.0), "serve"], proxy.gate()
    proxy.clients.append(client := StdioClient(command, env=proxy.env, cwd=proxy.workspace))
    frames = [take(101, TEXT, gate.path), take(102, TEXT, gate.path), take(103, TEXT), take(104, b"0"), take(105, TEXT)]
    threading.Thread(target=client.write, args=[b"\n".join(frames[:4]) + b"\n"], daemon=True).start()
    refusal, small = eventually(lambda: client.messages[2:] and client.messages[1:])
    assert (refusal["id"], "the limit is 240000000" in refusal["error"]["message"], small["id"]) == (103, True, 104)
    client.write(frames[4] + b"\n")
    gate.open()
    eventually(lambda: client.messages[5:])
    assert sorted(each["id"] for each in client.messages[3:] if "result" in each) == [101, 102, 105]


def test_a_body_past_the_size_limit_is_refused_with_its_id_however_it_comes(proxy):
    proxy.configure({"costly": ENTRY}, max_frame_size="1MB")
    server = proxy.serve_http()
    frame = take(7, b'"%s"' % (b"x" * 20_000_000))
    for request in (
        head(content_length=len(frame), connection="close") + frame,
        head(transfer_encoding="chunked") + b"%x\r\n" % len(frame) + frame,  # and no end
    ):
        with dial(server.port, request) as link:
            status, said = response_on(link)
        assert (status, json.loads(said)["id"], "the limit is 1000000" in said) == (413, 7, True)
    with dial(server.port, head(content_length=10**12, expect="100-continue")) as link:
        assert link.recv(12) == b"HTTP/1.1 413"
    old = SseClient(server.base)
    assert old.write(take(8, b"[" * 300 + b"]" * 300)).status == 400
    assert eventually(lambda: old.messages[1:])[0]["id"] == 8


def test_stalled_bodies_do_not_hold_up_a_usual_one(proxy):
    proxy.configure({"costly": ENTRY})
    server = proxy.serve_http()
    client = server.connect()
    with contextlib.ExitStack() as stack:
        for _ in range(12):
            link = stack.enter_context(dial(server.port, head(content_length=60_000_000)))
            link.settimeout(0.2)
            with contextlib.suppress(TimeoutError):
                for _ in range(50):
                    link.sendall(b" " * 1_000_000)
        assert b"taken" in client.write(take(100, b'"%s"' % (b"x" * 2_000_000))).body
    assert peak_megabytes(server.process) < MEMORY_CAP / 2


def test_a_reply_that_is_refused_fails_its_question_and_no_request_of_the_same_id(proxy):
    proxy.configure(max_frame_size="1MB")
    client = proxy.connect(capabilities={"roots": {}}, handlers={"roots/list": lambda _: {"roots": "x" * 2_000_000}})
    assert "the limit is 1000000" in json.dumps(client.start("bank__ask", {"method": "roots/list"}).wait())
    assert [each["id"] for each in client.messages if each.get("id") != 2 and "error" in each] == [None]
