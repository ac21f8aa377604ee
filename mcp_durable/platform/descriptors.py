"""How many files and sockets this process may have open."""

import resource
from contextlib import suppress

_ENOUGH = 16_384


def raise_limit() -> int:
    """The usual soft limit suits a shell and not a server, so it is raised as far as we may and need. Returns it."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if soft == resource.RLIM_INFINITY or soft >= _ENOUGH:
        return _ENOUGH
    for wanted in (_ENOUGH, 10_240, hard):  # macOS allows no more than the second, whatever its hard limit
        with suppress(ValueError, OSError):
            if wanted > soft:
                resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
                return wanted
    return soft
