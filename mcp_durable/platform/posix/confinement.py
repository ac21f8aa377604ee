"""A process's confinement, from /proc. Only Linux has that."""

import os
import sys
from contextlib import suppress

_RIGHTS = ("Uid", "Gid", "Groups", "Cap", "NoNewPrivs", "Seccomp")
_SHARES = ("Umask", "Cpus_allowed:")
_NICE, _STATE = 16, 0


def of(pid: int | str = "self") -> str | None:
    """Equal text for equal confinement. `None` where it cannot be told."""
    if (walls := sandbox(pid)) is None:
        return None
    try:
        limits = [*_status(pid, _SHARES), _read(pid, "limits"), _read(pid, "cgroup"), _stat(pid)[_NICE]]
    except OSError:
        return None
    return "\n".join([walls, *limits])


def sandbox(pid: int | str = "self") -> str | None:
    """The part of it that says what a process can reach, which is the same in each of a user's terminals."""
    if sys.platform != "linux":
        return None
    try:
        status = _status(pid, _RIGHTS)
        # A sandbox sets this before it applies seccomp or Landlock rules, which no other process can read.
        if "NoNewPrivs:\t0" not in status:
            return None
        kinds = sorted(kind for kind in os.listdir(f"/proc/{pid}/ns") if not kind.endswith("_for_children"))
        namespaces = [os.readlink(f"/proc/{pid}/ns/{kind}") for kind in kinds]
        root = os.stat(f"/proc/{pid}/root")
    except OSError:
        return None
    return "\n".join([*status, *namespaces, f"{root.st_dev}:{root.st_ino}", _security_label(pid)])


def is_suspended(pid: int) -> bool:
    with suppress(OSError):
        return _stat(pid)[_STATE] == "T"
    return False


def _security_label(pid: int | str) -> str:
    """AppArmor's or SELinux's."""
    with suppress(OSError):
        return _read(pid, "attr/current")
    return ""


def _status(pid: int | str, fields: tuple[str, ...]) -> list[str]:
    return [line for line in _read(pid, "status").split("\n") if line.startswith(fields)]


def _stat(pid: int | str) -> list[str]:
    """The fields that follow its name, which may itself hold spaces."""
    return _read(pid, "stat").rpartition(") ")[2].split(" ")


def _read(pid: int | str, name: str) -> str:
    with open(f"/proc/{pid}/{name}", "rb") as file:
        return file.read().decode(errors="replace")
