"""A model that says what the test tells it to. It holds each request of its agent until the test has the next step.

This knows the turns of a conversation. A subclass knows one provider's API: which tools a request offers, what it
shows the model, and how a reply is streamed.
"""

import contextlib
import itertools
import json
import queue
import threading
from abc import ABC, abstractmethod
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.clients.driver import PATIENCE
from tests.support.waiting import eventually


class Turn:
    """One request of the agent's main loop. Its reply is a list of events."""

    def __init__(self, request):
        self.request = request
        self.reply = queue.SimpleQueue()


class ScriptedModel(ABC):
    _numbers = itertools.count(1)

    def __init__(self, describe_agent=str):
        """`describe_agent` says what the agent is doing, for when it keeps the model waiting."""
        self._describe_agent = describe_agent
        self._turns = []
        self.awaited_tool = "charge"
        """A request is a turn only once it offers this tool of the bank's."""
        self.asked_too_soon = threading.Event()
        """Set when the agent has taken a prompt before it had the bank's tools."""
        server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        server.model = self
        self.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, daemon=True).start()

    @abstractmethod
    def offered(self, request):
        """The names of all the tools that this request offers, each with its server's."""

    @abstractmethod
    def tool_named(self, request, tool):
        """The name under which this request offers one of the bank's tools, or None."""

    @abstractmethod
    def shown(self, request):
        """The text of the latest tool result in this request."""

    @abstractmethod
    def call_events(self, call_id, name, arguments):
        """The events of a reply that asks for this call."""

    @abstractmethod
    def text_events(self, text):
        """The events of a reply in words."""

    def send(self, tool, arguments):
        turn = self._wait_for_turn()
        self._turns.remove(turn)
        name = self.tool_named(turn.request, tool)
        turn.reply.put(self.call_events(f"call_{next(self._numbers)}", name, arguments))

    def tools(self):
        return set(self.offered(self._wait_for_turn().request))

    def read(self):
        return self.shown(self._wait_for_turn().request)

    @property
    def has_turn(self):
        return bool(self._turns)

    def finish(self):
        """Answer every open request in words, which ends the agent's run."""
        while self._turns:
            self._turns.pop().reply.put(self.text_events("Done."))

    def reply_to(self, request):
        if not self.tool_named(request, self.awaited_tool):
            # With no tools at all, it asks for a title or the like.
            if request.get("tools"):
                self.asked_too_soon.set()
            return self.text_events("Done.")
        self._turns.append(turn := Turn(request))
        return turn.reply.get()

    def _wait_for_turn(self):
        eventually(lambda: self._turns, PATIENCE, lambda: f"a request to the model. {self._describe_agent()}")
        return self._turns[-1]


def text_of(content):
    """Providers take a string, or a list of blocks."""
    if isinstance(content, str):
        return content
    return "\n".join(block.get("text", "") for block in content or ())


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        events = self.server.model.reply_to(request)
        # The agent may have been killed meanwhile.
        with contextlib.suppress(OSError):
            self.send_response(200)
            self.send_header("Content-Type", "text/event-stream")
            self.end_headers()
            for event in events:
                name = f"event: {event['type']}\n" if "type" in event else ""
                self.wfile.write(f"{name}data: {json.dumps(event)}\n\n".encode())

    def log_message(self, *_):
        pass
