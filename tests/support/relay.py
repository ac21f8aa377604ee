"""What stands between an HTTP client and its server: it may serve that under a path prefix, and it cuts streams."""

import contextlib
import re
import socket
import socketserver
import threading

_REQUEST_LINE = re.compile(rb"(GET|POST|DELETE|OPTIONS) (/\S*) HTTP/1\.1\r\n")


class Relay:
    """`base` is its URL, with the prefix. `links` has a `Link` for each connection."""

    def __init__(self, port, prefix=""):
        self.links = []
        relay = self

        class Handler(socketserver.BaseRequestHandler):
            def handle(self):
                with socket.create_connection(("127.0.0.1", port)) as server:
                    relay.links.append(link := Link(self.request, server, prefix.encode()))
                    threading.Thread(target=link.carry_up, daemon=True).start()
                    link.carry_down()

        class Server(socketserver.ThreadingTCPServer):
            daemon_threads = True

        self._server = Server(("127.0.0.1", 0), Handler)
        self.base = f"http://127.0.0.1:{self._server.server_address[1]}{prefix}"
        threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()
        for link in self.links:
            link.cut()

    def streaming(self, words):
        """The open link whose latest request has these words, while its response has an event id and no result."""
        found = (link for link in self.links if words in link.request.lower() and b"\nid: " in link.response)
        return next((link for link in found if not (link.is_cut or b'"result"' in link.response)), None)


class Link:
    def __init__(self, client, server, prefix):
        self.request = self.response = b""
        """The latest of each."""
        self.is_cut = False
        self._client, self._server, self._prefix = client, server, prefix

    def cut(self, *, unnoticed=False):
        """With `unnoticed`, the server's side stays open, and what it writes there is lost."""
        self.is_cut = True
        for side in [self._client] if unnoticed else [self._client, self._server]:
            with contextlib.suppress(OSError):
                side.shutdown(socket.SHUT_RDWR)

    def carry_up(self):
        with contextlib.suppress(OSError):
            while data := self._client.recv(65536):
                if line := _REQUEST_LINE.match(data):
                    self.request = self.response = b""
                    if not line[2].startswith(self._prefix + b"/"):
                        self._client.sendall(b"HTTP/1.1 404 Outside the prefix\r\ncontent-length: 0\r\n\r\n")
                        break
                    data = data.replace(self._prefix, b"", 1)
                self.request += data
                self._server.sendall(data)
        if not self.is_cut:
            self.cut()

    def carry_down(self):
        with contextlib.suppress(OSError):
            while data := self._server.recv(65536):
                if not self.is_cut:
                    self._client.sendall(data)
                self.response += data
        self.cut()
