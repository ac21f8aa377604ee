"""Environment variables by this system's rules: on Windows a name is the same in any case."""

import os
import sys
from collections.abc import Mapping, MutableMapping

SYSTEM = sys.platform
"""For tables of what other programs do on each system."""

_USUAL = ("HOME", "LANG", "LC_ALL", "LC_CTYPE", "LOGNAME", "PATH", "SHELL", "TERM", "TMPDIR", "TZ", "USER")

if sys.platform == "win32":
    import nt

    from mcp_durable.platform.windows.variables import NEEDED, Variables

    ALWAYS_PASSED = frozenset((*_USUAL, *NEEDED))
    _HOMES = ("USERPROFILE", "HOME")  # Git Bash sets the second, and no editor looks there

    def key(name: str) -> str:
        return name.upper()

    def merged(*layers: Mapping[str, str]) -> MutableMapping[str, str]:
        return Variables(*layers)

    def current() -> MutableMapping[str, str]:
        """`os.environ` has put every name in capitals."""
        spelled = {name.upper(): name for name in nt.environ}
        return Variables({spelled.get(name, name): value for name, value in os.environ.items()})

else:
    ALWAYS_PASSED = frozenset(_USUAL)
    """What every server gets, each by its `key`."""
    _HOMES = ("HOME", "USERPROFILE")

    def key(name: str) -> str:
        """Equal for two names of one variable."""
        return name

    def merged(*layers: Mapping[str, str]) -> MutableMapping[str, str]:
        """A copy that finds a name as this system does. A later layer wins."""
        return {name: value for layer in layers for name, value in layer.items()}

    def current() -> MutableMapping[str, str]:
        """A copy of this process's own, spelled as it got them."""
        return dict(os.environ)


def by_key(variables: Mapping[str, str]) -> dict[str, str]:
    """For comparing and storing: the same however their names were spelled."""
    return {key(name): value for name, value in variables.items()}


def user_home(variables: Mapping[str, str]) -> str:
    return next(filter(None, map(variables.get, _HOMES)), None) or os.path.expanduser("~")
