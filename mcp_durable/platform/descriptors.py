"""How many files and sockets this process may have open."""

import sys
from contextlib import suppress

_ENOUGH = 16_384
_OF_THE_C_RUNTIME = 8192


def limit() -> int | None:
    """`None` if there is none."""
    if sys.platform == "win32":
        return _OF_THE_C_RUNTIME
    import resource

    soft, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    return None if soft == resource.RLIM_INFINITY else soft


def raise_limit() -> int:
    """The usual soft limit suits a shell and not a server, so it is raised as far as we may and need. Returns it."""
    if sys.platform == "win32":  # where sockets do not count
        return _ENOUGH
    import resource

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if soft == resource.RLIM_INFINITY or soft >= _ENOUGH:
        return _ENOUGH
    for wanted in (_ENOUGH, 10_240, hard):  # macOS allows no more than the second, whatever its hard limit
        with suppress(ValueError, OSError):
            if wanted > soft:
                resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
                return wanted
    return soft
