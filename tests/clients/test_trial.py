"""A trial's namespaces keep a real client off the network, and let nothing that it starts outlive the trial."""

import socket
import subprocess
import sys

from tests.clients.trial import isolated

REACH_LOOPBACK = """
import socket
server = socket.create_server(("127.0.0.1", 0))
socket.create_connection(server.getsockname())
print(*(name for _, name in socket.if_nameindex()))
"""
LEAVE_A_DAEMON = """
import subprocess, sys
subprocess.Popen(["sleep", "60"], pass_fds=[int(sys.argv[1])], start_new_session=True)
"""


def test_only_loopback_exists():
    done = subprocess.run(isolated(sys.executable, "-c", REACH_LOOPBACK), capture_output=True, text=True)

    assert done.stdout.split() == ["lo"], done.stderr


def test_a_detached_process_ends_with_the_trial():
    ours, theirs = socket.socketpair()
    with ours:
        with theirs:
            command = isolated(sys.executable, "-c", LEAVE_A_DAEMON, theirs.fileno())
            subprocess.run(command, pass_fds=[theirs.fileno()], check=True)

        # The other end is closed only when no process holds it.
        assert ours.recv(1, socket.MSG_DONTWAIT) == b""
