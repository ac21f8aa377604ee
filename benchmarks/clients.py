"""Clients with no SDK and no threads, of revision 2025-11-25. Every answer is checked."""

import itertools
import json
import socket
import time

REVISION = "2025-11-25"


class Client:
    # Shared, so that no two calls of a run have the same arguments and none is answered as a twin.
    _ids = itertools.count(1)

    def count_from(self, number):
        """For a client that another process will use: the two would count the same numbers."""
        self._ids = itertools.count(number)

    def open(self):
        about = {"name": "benchmark", "version": "1"}
        self.request("initialize", {"protocolVersion": REVISION, "capabilities": {}, "clientInfo": about})
        self.send({"jsonrpc": "2.0", "method": "notifications/initialized"})

    def list_tools(self):
        """The names of all tools. Remembers what the upstream's `read` and `write` are called here."""
        names, params = [], {}
        while params is not None:
            page = self.request("tools/list", params)
            names += [tool["name"] for tool in page["tools"]]
            params = {"cursor": page["nextCursor"]} if page.get("nextCursor") else None
        self.names = {name.rpartition("_")[2]: name for name in names}
        return names

    def request(self, method, params):
        self.send({"jsonrpc": "2.0", "id": next(self._ids), "method": method, "params": params})
        return _result(self.receive())

    def start(self, tool, **arguments):
        number = next(self._ids)
        params = {"name": self.names[tool], "arguments": {"n": number, **arguments}}
        self.send({"jsonrpc": "2.0", "id": number, "method": "tools/call", "params": params})

    def finish(self, size=0, rows=0):
        response = self.receive()
        result = _result(response)
        has_its_rows = not rows or len(result["structuredContent"]["rows"]) == rows
        if result["content"][0]["text"] != str(response["id"]).ljust(size, "x") or not has_its_rows:
            raise RuntimeError(f"A call got the wrong answer: {str(response)[:500]}")

    def round_trip(self, tool, size=0, rows=0):
        """The seconds that one call takes. Its answer has a text of `size` bytes, and that many `rows`."""
        wanted = {name: count for name, count in (("bytes", size), ("rows", rows)) if count}
        began = time.perf_counter()
        self.start(tool, **wanted)
        self.finish(size, rows)
        return time.perf_counter() - began

    def throughput(self, tool, calls, in_flight):
        """Calls a second, with `in_flight` of them outstanding."""
        began = time.perf_counter()
        for _ in range(in_flight):
            self.start(tool)
        for number in range(in_flight, calls + in_flight):
            self.finish()
            if number < calls:
                self.start(tool)
        return calls / (time.perf_counter() - began)


def _result(response):
    if "result" not in response or response["result"].get("isError"):
        raise RuntimeError(f"A request failed: {str(response)[:500]}")
    return response["result"]


class StdioClient(Client):
    def __init__(self, process):
        self._input, self._output = process.stdin, process.stdout

    def send(self, message):
        self._input.write(json.dumps(message).encode() + b"\n")
        self._input.flush()

    def receive(self):
        for line in self._output:
            if "method" not in (message := json.loads(line)):
                return message
        raise ConnectionError("The server exited.")


class HttpClient(Client):
    """One request at a time, on one connection that is kept alive."""

    def __init__(self, port, token=None):
        self._port, self._session = port, b""
        self._bearer = b"authorization: Bearer %s\r\n" % token.encode() if token else b""
        self._connect()

    def _connect(self):
        self._socket = socket.create_connection(("127.0.0.1", self._port))
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._stream = self._socket.makefile("rb")

    def reconnect(self):
        """Servers close a connection that sat idle while the others had their turn."""
        self.close()
        self._connect()

    def close(self):
        self._stream.close()
        self._socket.close()

    def send(self, message):
        body = json.dumps(message).encode()
        self._socket.sendall(
            b"POST /mcp HTTP/1.1\r\nhost: 127.0.0.1:%d\r\ncontent-type: application/json\r\n"
            b"accept: application/json, text/event-stream\r\n%scontent-length: %d\r\n\r\n%s"
            % (self._port, self._bearer + self._session, len(body), body)
        )
        if "id" not in message:
            self._read()

    def receive(self):
        headers, body = self._read()
        if not headers[b"content-type"].startswith(b"text/event-stream"):
            return json.loads(body)
        return json.loads([line for line in body.splitlines() if line.startswith(b"data:")][-1][5:])

    def _read(self):
        status, headers = self._stream.readline(), {}
        while (line := self._stream.readline()).strip():
            name, _, value = line.partition(b":")
            headers[name.lower()] = value.strip()
        if headers.get(b"transfer-encoding") == b"chunked":
            chunks = []
            while size := int(self._stream.readline(), 16):
                chunks.append(self._stream.read(size + 2)[:-2])
            self._stream.readline()
            body = b"".join(chunks)
        else:
            body = self._stream.read(int(headers.get(b"content-length", 0)))
        if status[9:10] != b"2":
            raise ConnectionError(f"The server answered {status!r}: {body[:500]!r}")
        if not self._session:
            self._session = b"mcp-protocol-version: %s\r\n" % REVISION.encode()
            if b"mcp-session-id" in headers:
                self._session += b"mcp-session-id: %s\r\n" % headers[b"mcp-session-id"]
        return headers, body
