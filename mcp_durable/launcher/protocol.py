"""What a launcher and a worker say to each other, as lines of JSON on the channel between them, the tether.

The launcher says what it was started with. If it is welcome, it sends its client's pipes, and from then on it only
listens. A launcher outlives an upgrade, so a worker may meet one of an earlier release: `PROTOCOL` tells.
"""

import json
from enum import StrEnum, auto
from types import SimpleNamespace

PROTOCOL = 1
MOST_DESCRIPTORS = 4
"""Input, output, errors, and the transcript that an earlier worker kept."""
STAYS = "stays"
"""A launcher's last word, if it does not exit when its client has left. Any other is who sent it Ctrl-C."""


class Word(StrEnum):
    """What a worker says. Each line is a list that begins with one of these."""

    WELCOME = auto()
    ANOTHER = auto()
    """It is full, or has another journal or tracing backend. The next shared worker may do."""
    STRANGER = auto()
    """It cannot show that the launcher is confined as it is itself."""
    TRANSCRIPT = auto()
    """With a descriptor, which replaces the one before."""
    STOPPED = auto()
    """It has let go of the pipes. Then comes whether a request waits for the next worker."""
    FAILED = auto()
    """Then come the error's message, its code, and whether it is a refusal."""
    ENDED = auto()
    """The client has left."""


class Launch(SimpleNamespace):
    """What one `serve` was started with. Its paths are absolute."""

    home: str
    configs: list[str]
    folder: str
    environ: dict[str, str]
    started_at: float
    token: str | None = None
    name: str | None = None
    command: list[str] = []
    url: str | None = None
    headers: list[str] = []
    sse: bool = False
    oauth: list[str] = []
    no_oauth: bool = False
    client_timeout: float | None = None
    background: bool = False


def line(*words: object) -> bytes:
    return json.dumps(words).encode() + b"\n"
