"""A stream of a session, for tests that cut and resume one."""

import itertools
import json
import socket

from mcp_durable.gateway.http.trails import read_trail
from tests.support.waiting import TIMEOUT

numbers = itertools.count(1000)


class Stream:
    """A response, read one event at a time."""

    def __init__(self, client, message=None, after=None, **headers):
        method, body = ("POST", json.dumps(message)) if message else ("GET", None)
        connection = client._open(method, body, {"last-event-id": after, **headers})
        self._socket = connection.sock
        self._socket.settimeout(TIMEOUT)
        self._response = connection.getresponse()
        self.status, self.last_id = self._response.status, None

    @classmethod
    def call(cls, client, arguments, id=None, tool="bank__charge", **meta):
        params = {"name": tool, "arguments": arguments, "_meta": meta}
        return cls(client, {"jsonrpc": "2.0", "id": id or next(numbers), "method": "tools/call", "params": params})

    def __iter__(self):
        return self

    def __next__(self):
        """A message, or `None` for a priming event."""
        fields = {}
        while "data" not in fields:
            while line := next(self._response).decode().rstrip("\n"):
                name, _, value = line.partition(":")
                fields[name] = value.strip()
        self.last_id = fields["id"]
        return json.loads(fields["data"]) if fields["data"] else None

    def drop(self):
        self._socket.shutdown(socket.SHUT_RDWR)

    def cut(self):
        """After one more event. Returns the id to resume from."""
        next(self)
        self.drop()
        return self.last_id

    def once_placed(self):
        """The first id that names its request's call."""
        while not (self.last_id and read_trail(self.last_id.partition("~")[2]).place):
            next(self)
        return self.last_id

    def cut_once_placed(self):
        after = self.once_placed()
        self.drop()
        return after

    def answer(self):
        """The result that ends it."""
        return list(self)[-1]["result"]
