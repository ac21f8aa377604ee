"""A relay on loopback that adds to every round trip, as a database in another zone would.

usage: distance.py PORT TARGET_PORT MILLISECONDS
"""

import contextlib
import select
import socket
import sys
import time
from collections import deque


def relay(port, target_port, seconds):
    """All of the delay is on the way to the target."""
    listener = socket.create_server(("127.0.0.1", port))
    peers, clients, on_the_way = {}, set(), deque()

    def pass_on(data, destination):
        with contextlib.suppress(OSError):
            destination.sendall(data) if data else destination.shutdown(socket.SHUT_WR)

    def accept():
        client, server = listener.accept()[0], socket.create_connection(("127.0.0.1", target_port))
        for each in (client, server):
            each.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        peers.update({client: server, server: client})
        clients.add(client)

    def receive(source):
        data = b""
        with contextlib.suppress(OSError):
            data = source.recv(2**16)
        destination = peers[source] if data else peers.pop(source)
        if source in clients:
            on_the_way.append((time.monotonic() + seconds, data, destination))
        else:
            pass_on(data, destination)
        if not data:
            clients.discard(source)

    while True:
        pause = max(on_the_way[0][0] - time.monotonic(), 0) if on_the_way else None
        for source in select.select([listener, *peers], [], [], pause)[0]:
            accept() if source is listener else receive(source)
        while on_the_way and on_the_way[0][0] <= time.monotonic():
            pass_on(*on_the_way.popleft()[1:])


if __name__ == "__main__":
    relay(int(sys.argv[1]), int(sys.argv[2]), float(sys.argv[3]) / 1000)
