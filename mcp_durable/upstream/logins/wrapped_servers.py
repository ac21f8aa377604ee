"""What `login` needs to know of a server that is wrapped with `serve --url`, which no catalog has.

A worker that needs a login leaves it beside the tokens, and as private. So the command that it names holds no secret,
and logs in with the very settings that the worker uses.
"""

import os
from contextlib import suppress
from pathlib import Path

from mcp_durable.catalog.model import ServerEntry
from mcp_durable.core import jsontext
from mcp_durable.core.jsontext import object_at
from mcp_durable.platform import files

_SUFFIX = ".wrapped"


def _path(home: Path, entry: ServerEntry) -> Path:
    key = jsontext.digest([entry.name, entry.url, (entry.oauth or {}).get("client_id")])[:8]
    return home / "tokens" / f"{key}{_SUFFIX}"


def remember(home: Path, entry: ServerEntry) -> str:
    """Returns the id by which it can be recalled. Raises `OSError`."""
    content = jsontext.encode({"name": entry.name, "url": entry.url, "oauth": entry.oauth, "network": entry.network})
    path = _path(home, entry)
    if not path.exists() or files.read(path) != content:
        files.write_atomically(path, content)
    return path.stem


def forget(home: Path, entry: ServerEntry) -> None:
    files.remove(_path(home, entry))


def recall(home: Path) -> dict[str, ServerEntry]:
    """By id, oldest first. A damaged note is passed over, and written again by the next worker that needs it."""
    found = {}
    for path in sorted((home / "tokens").glob(f"*{_SUFFIX}"), key=os.path.getmtime):
        with suppress(OSError, ValueError, KeyError, TypeError):
            note = jsontext.loads(files.read(path))
            oauth = object_at(note, "oauth")
            found[path.stem] = ServerEntry(
                note["name"],
                path.stem,
                "http",
                url=note["url"],
                oauth=oauth,
                secrets=(oauth.get("client_secret") or "",),
                environ={**os.environ, **object_at(note, "network")},
            )
    return found
