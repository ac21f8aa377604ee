"""Telling a server from a forwarder: a program that passes its requests on, as `docker run` and `ssh` do.

The end of a forwarder says nothing of the work that it passed on. It is known by its name, or by holding a
connection to somewhere else. A server that is mistaken for one only loses a shortcut, so doubt counts as forwarding.
"""

import os
import sys
from collections.abc import Sequence
from contextlib import suppress

from mcp_durable.platform.posix import process_groups

assert sys.platform != "win32"

_CONTAINERS = ("docker", "docker-compose", "podman", "nerdctl", "finch", "kubectl", "oc", "lxc", "incus", "container")
_REMOTE_SHELLS = ("ssh", "autossh", "plink", "tsh", "gcloud", "limactl", "multipass", "vagrant", "wsl", "adb")
_OTHER_OWNERS = ("sudo", "doas", "su", "pkexec", "run0", "systemd-run", "flatpak-spawn")
_RELAYS = ("socat", "nc", "ncat", "netcat", "websocat")
_MCP_PROXIES = ("mcp-remote", "mcp-proxy", "supergateway", "mcp-durable", "mcp_durable")
_NAMES = frozenset((*_CONTAINERS, *_REMOTE_SHELLS, *_OTHER_OWNERS, *_RELAYS, *_MCP_PROXIES))

_TCP_ESTABLISHED = "01"
_UNIX_STREAM, _UNIX_CONNECTED = "0001", "03"


def names_forwarder(command: Sequence[str]) -> bool:
    """As the program, as the script of an interpreter, or as a word for `sh -c`, `env` or `npx` to run."""
    programs = [os.path.basename(word) for word in command[:2]]
    words = " ".join(command[1:]).split()
    return any(word.partition("@")[0].removesuffix(".exe") in _NAMES for word in (*programs, *words))


def forwards(command: Sequence[str], group: int) -> bool:
    """Asked once the server has answered its handshake: by then a forwarder has reached whatever is behind it."""
    if names_forwarder(command):
        return True
    sockets: dict[int, set[str]] = {}
    parents = set()
    for pid in process_groups.members(group):
        try:
            arguments = (process_groups.PROC / str(pid) / "cmdline").read_text(errors="replace").split("\0")
            sockets[pid] = _sockets_of(pid)
            parents.add(process_groups.parent_of(pid))
        except (FileNotFoundError, ProcessLookupError):
            continue
        except OSError:
            return True
        if names_forwarder(arguments):
            return True
    if not sockets:
        return True  # none of its processes can be seen, as on macOS, which has no /proc
    # A parent such as `npx` or `uvx` may still be connected to the registry that it got the server from.
    childless = [held for pid, held in sockets.items() if pid not in parents]
    return _lead_elsewhere(set().union(*sockets.values()), set().union(*childless))


def _sockets_of(pid: int) -> set[str]:
    """Their inode numbers."""
    found = set()
    for descriptor in (process_groups.PROC / str(pid) / "fd").iterdir():
        with suppress(FileNotFoundError):
            kind, _, inode = os.readlink(descriptor).partition(":")
            if kind == "socket":
                found.add(inode.strip("[]"))
    return found


def _lead_elsewhere(sockets: set[str], of_childless: set[str]) -> bool:
    if not sockets:
        return False
    unix = [row for row in _table("unix") if row[6] in sockets]
    streams = [row for row in unix if row[4] == _UNIX_STREAM and row[5] == _UNIX_CONNECTED]
    # Event loops and child processes make pairs, with both ends here. An odd one has its other end elsewhere.
    if len(streams) % 2:
        return True
    others = of_childless - {row[6] for row in unix}
    if not others:
        return False  # spares reading the TCP tables, which is slow
    return any(row[9] in others and row[3] == _TCP_ESTABLISHED for row in _table("tcp") + _table("tcp6"))


def _table(name: str) -> list[list[str]]:
    try:
        lines = (process_groups.PROC / "net" / name).read_text(errors="replace").split("\n")
    except FileNotFoundError:
        return []
    rows = [line.split() for line in lines[1:]]
    return [row for row in rows if len(row) > 6]
