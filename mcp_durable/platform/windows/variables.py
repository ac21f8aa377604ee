"""Windows' environment variables, in which `Path` and `PATH` are one name. Pure, so it is tested on any system."""

from collections.abc import Iterator, Mapping, MutableMapping

NEEDED = (
    *("APPDATA", "COMSPEC", "HOMEDRIVE", "HOMEPATH", "LOCALAPPDATA", "PATH", "PATHEXT", "PROCESSOR_ARCHITECTURE"),
    *("PROGRAMDATA", "PROGRAMFILES", "PROGRAMFILES(X86)", "PROGRAMW6432", "SYSTEMDRIVE", "SYSTEMROOT", "TEMP", "TMP"),
    *("USERDOMAIN", "USERNAME", "USERPROFILE", "WINDIR"),
)
"""What the official SDKs and Node pass to every child. Without `SYSTEMROOT`, a program can open no socket."""


class Variables(MutableMapping[str, str]):
    """A name is found in any case, and is listed as it was last written. Some programs do tell the difference."""

    def __init__(self, *layers: Mapping[str, str]) -> None:
        self._pairs = {name.upper(): (name, value) for layer in layers for name, value in layer.items()}

    def __getitem__(self, name: str) -> str:
        return self._pairs[name.upper()][1]

    def __setitem__(self, name: str, value: str) -> None:
        self._pairs[name.upper()] = (name, value)

    def __delitem__(self, name: str) -> None:
        del self._pairs[name.upper()]

    def __iter__(self) -> Iterator[str]:
        return (name for name, _ in self._pairs.values())

    def __len__(self) -> int:
        return len(self._pairs)


def block(variables: Mapping[str, str]) -> str:
    """As `CreateProcess` takes them: each name once, and sorted without regard to case."""
    pairs = sorted(Variables(variables).items(), key=lambda pair: pair[0].upper())
    if any("\0" in name + value for name, value in pairs):
        raise ValueError("its environment holds a NUL, which no program takes")
    return "\0".join(f"{name}={value}" for name, value in pairs) + "\0\0"
