"""How each wrapped server was launched, less its secrets.

A wrapped server inherits its editor's whole environment, which no file has. A worker leaves a note of it in the home,
so that `install/restarting.py` can start the same server when the editor has closed.
"""

import os
import time
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import msgspec

from mcp_durable.catalog import credentials, entries, forwarded, targets, variables
from mcp_durable.catalog.model import SAME_CREDENTIAL, Catalog, ServerEntry
from mcp_durable.core import jsontext
from mcp_durable.core.origins import Origin
from mcp_durable.core.units import DAY
from mcp_durable.platform import confinement, environments, files

FOLDER = "launches"
_KEPT_FOR = 90 * DAY


class Note(msgspec.Struct, frozen=True):
    wrapper: list[str | None]
    """Its arguments. One that holds a secret is left out."""
    whole_wrapper: str
    """A keyed digest of them all."""
    variables: dict[str, str]
    secrets: dict[str, str]
    """The variables that are left out, each with a keyed digest of its value."""
    sandbox: str | None


def _path(home: Path, origin: Origin) -> Path:
    return home / FOLDER / f"{jsontext.digest([origin.workspace, origin.credential])[:32]}.json"


def _holds_secret(name: str, value: str, entry: ServerEntry) -> bool:
    is_handed_over = not entry.command and environments.key(name).startswith(entries.OUR_VARIABLES)
    if is_handed_over or any(credentials.in_value(name, value)):
        return True
    return any(secret in value for secret in entry.secrets) or targets.has_credential(name, value)


def _variables_used(wrapper: Iterable[str], entry: ServerEntry) -> Mapping[str, str]:
    """A local server gets them all. For a remote one, only those count by which it is reached."""
    if entry.command:
        return entry.environment()
    named = {name for word in wrapper for name in variables.environment_names(word)}
    named |= {name for word in wrapper for name in entries.handed_over_in(word)}
    used = set(map(environments.key, (*named, *forwarded.NETWORK)))
    return {name: value for name, value in entry.environ.items() if environments.key(name) in used}


def _without_secrets(wrapper: Sequence[str], entry: ServerEntry) -> list[str | None]:
    def is_secret(before: str, word: str) -> bool:
        if before == "--name" and word == entry.name:
            return False
        if any(secret in word for secret in entry.secrets) or targets.has_credential("", word):
            return True
        return any(secret and secret in word for secret in credentials.in_command((before, word)))

    return [None if is_secret(before, word) else word for before, word in zip(("", *wrapper), wrapper, strict=False)]


def note_of(wrapper: Sequence[str], entry: ServerEntry, key: bytes) -> Note:
    plain, secrets = {}, {}
    for name, value in sorted(_variables_used(wrapper, entry).items()):
        if not _holds_secret(name, value, entry):
            plain[name] = value
        elif not (entry.command and targets.is_of_session(name)):  # the editor's own, which ends with it
            secrets[name] = jsontext.digest(value, key)
    return Note(
        _without_secrets(wrapper, entry), jsontext.digest(list(wrapper), key), plain, secrets, confinement.sandbox()
    )


def remember(home: Path, catalog: Catalog, wrapper: Sequence[str], key: bytes) -> None:
    """`key` is the journal's. Raises `OSError`."""
    (entry,) = catalog.servers.values()
    if SAME_CREDENTIAL in entry.environ:  # it was started from this very note
        return
    digests = entry.target(key), entry.credential(key)
    configs = [str(path) for path in catalog.named_files]
    path = _path(home, Origin(entry.name, entry.identity, str(catalog.workspace), configs, True, *digests))
    content = jsontext.encode(msgspec.to_builtins(note_of(wrapper, entry, key)))
    if not path.exists():
        _forget_old(path.parent)
    elif files.read(path) == content:
        os.utime(path)
        return
    files.write_atomically(path, content)


def recall(home: Path, origin: Origin) -> Note | None:
    """A damaged note counts as none."""
    try:
        os.utime(path := _path(home, origin))
        return msgspec.convert(jsontext.loads(files.read(path)), Note)
    except (OSError, ValueError, msgspec.ValidationError):
        return None


def _forget_old(folder: Path) -> None:
    for path in folder.glob("*.json"):
        with suppress(FileNotFoundError):  # another worker was quicker
            if path.stat().st_mtime < time.time() - _KEPT_FOR:
                path.unlink()
