"""A TCP relay in front of a test's PostgreSQL, which can fail at a chosen moment."""

import contextlib
import select
import socket
import threading


class Relay:
    """Set `fault` to spoil the next exchange, on whichever connection it comes:

    "request"   the connection breaks before the request arrives
    "answer"    it breaks after the server has acted, before its answer arrives
    "half"      the server gets half of the request, and then silence
    """

    def __init__(self, url, port):
        self._port = port
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.url = url.replace(f":{port}/", f":{self._listener.getsockname()[1]}/")
        self.fault = None
        self.on_fault = lambda: None
        self.exchanges = 0
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                threading.Thread(target=self._relay, args=self._listener.accept()[:1], daemon=True).start()

    def _relay(self, client):
        with contextlib.suppress(OSError), client, socket.create_connection(("127.0.0.1", self._port)) as server:
            source = server
            while True:
                previous, source = source, select.select([client, server], [], [])[0][0]
                if not (data := source.recv(2**20)):
                    return
                if source is client:
                    self.exchanges += previous is server
                    if fault := self.fault:
                        self.fault = None
                        self._spoil(fault, data, server)
                        return
                (server if source is client else client).sendall(data)

    def _spoil(self, fault, request, server):
        if fault == "answer":
            server.sendall(request)
            server.recv(2**20)
        elif fault == "half":
            server.sendall(request[: len(request) // 2])
        self.on_fault()
        while fault == "half" and server.recv(2**20):
            pass

    def close(self):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
