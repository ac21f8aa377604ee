"""Starting a call's server again with its editor closed.

A catalog's server is loaded from its catalog. A wrapped one is started as its worker's note in `launches.py` says, with
the secrets from its client's own file. Whatever comes of that must be the very server that the call was accepted for.
"""

import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import starmap
from pathlib import Path

from mcp_durable.catalog import entry_form, forwarded, launches, startups, targets, variables
from mcp_durable.catalog.clients import MODEL_KEYS
from mcp_durable.catalog.install import finding, inventory
from mcp_durable.catalog.install.finding import ClientEntry, ClientFile
from mcp_durable.catalog.launches import Note
from mcp_durable.catalog.model import SAME_CREDENTIAL
from mcp_durable.catalog.startups import Startup
from mcp_durable.catalog.variables import Scope, Unusable
from mcp_durable.core import jsontext
from mcp_durable.core.errors import ConfigError
from mcp_durable.core.origins import Origin
from mcp_durable.platform import confinement, environments


def startup_of(origin: Origin, home: Path, environ: Mapping[str, str], key: bytes) -> Startup:
    """`environ` is the command's, and `key` the journal's. Raises `ConfigError`, which says why it cannot start."""
    try:
        if not os.path.isdir(origin.cwd):
            raise Unusable(f"its folder {origin.cwd} is gone")
        if origin.wrapping:
            return _Wrapped(origin, home, environ, key).startup()
        return _from_catalog(origin, home, environ)
    except Unusable as error:
        raise ConfigError(f"{origin.server} cannot be started from here: {error}") from None


def _load(origin: Origin, wrapper: Sequence[str], home: Path, environ: Mapping[str, str]) -> Startup:
    configs = [Path(path) for path in origin.catalog]
    return startups.load(wrapper, configs, home=home, folder=Path(origin.cwd), environ=environ)


def _from_catalog(origin: Origin, home: Path, environ: Mapping[str, str]) -> Startup:
    startup = _load(origin, (), home, environ)
    entry = startup.catalog.servers.get(origin.server)
    if entry is None or origin.upstream not in (entry.identity, entry.resolved_identity):
        # A whole file that is not in use, such as an untrusted one, is listed under its own name.
        about = [each for each in startup.catalog.skipped if each.name == origin.server or os.sep in each.name]
        raise Unusable("; ".join(each.reason.rstrip(".") for each in about) or "it is not in its catalog")
    return startup


class _Wrapped:
    """Each method raises `Unusable`."""

    def __init__(self, origin: Origin, home: Path, environ: Mapping[str, str], key: bytes) -> None:
        self._origin, self._home, self._key = origin, home, key
        self._environ = environments.merged(environ)
        self._folder = Path(origin.cwd)
        self._note = launches.recall(home, origin)

    def startup(self) -> Startup:
        found = finding.client_files(self._home, self._folder, self._environ)
        files = [each for each in found if isinstance(each, ClientFile)]
        reasons = []
        for entry in self._entries_in(files):
            try:
                return self._from_entry(entry)
            except Unusable as error:
                reasons.append(str(error))
        if reasons:
            raise Unusable("; ".join(dict.fromkeys(reasons)))
        for file in files:
            if file.applies_in(self._folder) and self._origin.server in file.left_by_install.values():
                raise Unusable(f"it is no longer wrapped in {file.document.path}")
        return self._from_note_alone()

    def _entries_in(self, files: Sequence[ClientFile]) -> Iterator[ClientEntry]:
        for entry in (each for file in files for each in file.entries(self._folder)):
            with suppress(Unusable):
                if entry.serve.wraps and self._may_be(entry):
                    yield entry

    def _may_be(self, entry: ClientEntry) -> bool:
        if name := entry.serve.option("--name"):
            return name == self._origin.server
        return self._note is None or _agree(self._note.wrapper, startups.wrapper_of(entry.serve))

    def _from_entry(self, entry: ClientEntry) -> Startup:
        path, note = entry.file.document.path, self._note
        if entry_form.is_disabled(entry.listed):
            raise Unusable(f"it is disabled in {path}")
        if note is None:
            startup = inventory.startup_from(entry, self._folder, self._environ)
            return self._checked(startup, f"its entry in {path}, or its environment, is not as it was")
        changed = f"its entry in {path} has changed since the call was accepted"
        written = startups.wrapper_of(entry.serve)
        if not _agree(note.wrapper, written) or (entry.serve.command and not _has_variables_of(note, entry)):
            raise Unusable(changed)
        scope = entry.scope(self._folder, environments.merged(self._environ, note.variables))
        try:
            pairs = zip(note.wrapper, written, strict=True)
            wrapper = [scope.expand(theirs) if ours is None else ours for ours, theirs in pairs]
        except Unusable as error:
            raise Unusable(f"only its editor holds a secret in its command line: {error}") from None
        return self._as_noted(note, wrapper, _secrets_in(entry, scope, note.secrets), changed, _named_by(entry))

    def _from_note_alone(self) -> Startup:
        """For a server that a program wrapped, which is in no client's file."""
        note = self._note
        if note is None:
            raise Unusable("it is a wrapped server, and no client's file has it")
        if None in note.wrapper:
            raise Unusable("no client's file has it, and only its client holds the secret in its command line")
        if note.sandbox is None or note.sandbox != confinement.sandbox():
            raise Unusable("no client's file has it, and its client may have run it in a sandbox")
        wrapper = [word for word in note.wrapper if word is not None]
        changed = "it would not be the server that the call was accepted for"
        return self._as_noted(note, wrapper, {}, changed, needed=note.secrets)

    def _as_noted(
        self, note: Note, wrapper: Sequence[str], from_file: Mapping[str, str], changed: str, needed: Collection[str]
    ) -> Startup:
        """A secret that no file has is taken from the command's environment, if it is the same that the editor had."""

        def is_as_noted(name: str, value: str | None) -> bool:
            return value is not None and jsontext.digest(value, self._key) == note.secrets[name]

        secrets = {name: self._environ[name] for name in note.secrets if is_as_noted(name, self._environ.get(name))}
        secrets |= from_file
        lacking = [name for name in note.secrets if name not in secrets]
        dispensable = set(MODEL_KEYS) - set(map(environments.key, needed))
        if missing := [name for name in lacking if environments.key(name) not in dispensable]:
            names = " and ".join(missing)
            raise Unusable(f"only its editor holds the secret {names}. Open the editor, or set the same here")
        environ = environments.merged(self._base(note), secrets)
        is_unchanged = jsontext.digest(list(wrapper), self._key) == note.whole_wrapper
        if lacking and is_unchanged and all(starmap(is_as_noted, secrets.items())) and self._origin.credential:
            environ[SAME_CREDENTIAL] = self._origin.credential
        return self._checked(_load(self._origin, wrapper, self._home, environ), changed)

    def _base(self, note: Note) -> Mapping[str, str]:
        if "--url" in note.wrapper[:3]:  # the variables that its note leaves out cannot matter to a remote server
            kept = {
                name: value for name, value in self._environ.items() if environments.key(name) not in forwarded.NETWORK
            }
            return environments.merged(kept, note.variables)
        environ = note.variables | {name: self._environ[name] for name in startups.HOW_TO_RUN if name in self._environ}
        for name, value in note.variables.items():
            # A socket such as the SSH agent's moves at every login.
            is_gone = os.path.isabs(value) and os.pathsep not in value and not os.path.exists(value)
            if is_gone and targets.is_of_session(name) and name in self._environ:
                environ[name] = self._environ[name]
        return environ

    def _checked(self, startup: Startup, otherwise: str) -> Startup:
        (entry,) = startup.catalog.servers.values()
        digests = (None, entry.target(self._key), entry.format_2_digest(self._key))
        if entry.identity != self._origin.upstream or self._origin.target not in digests:
            raise Unusable(otherwise)
        return startup


def _agree(noted: Sequence[str | None], written: Sequence[str]) -> bool:
    """As far as can be told: a secret was not noted, and only the editor knows what it put for a variable."""
    if len(noted) != len(written):
        return False
    known = [(ours, theirs) for ours, theirs in zip(noted, written, strict=True) if not variables.references(theirs)]
    return all(ours is None or variables.literal(ours) == theirs for ours, theirs in known)


def _has_variables_of(note: Note, entry: ClientEntry) -> bool:
    env, noted = environments.by_key(entry.form.get("env", {})), environments.by_key(note.variables)
    secrets = set(map(environments.key, note.secrets))
    names = [name for name in env if name not in secrets and not targets.is_of_session(name)]
    return _agree([noted.get(name, "") for name in names], [env[name] for name in names])


def _named_by(entry: ClientEntry) -> list[str]:
    """The variables that are plainly meant for its server. An `envFile` may have any."""
    return [
        *entry.form.get("env", ()),
        *entry.form.get("env_vars", ()),
        *(MODEL_KEYS if "envFile" in entry.form else ()),
    ]


def _secrets_in(entry: ClientEntry, scope: Scope, names: Collection[str]) -> dict[str, str]:
    """Those of these variables that the entry gives a value which can be had here."""
    found = environments.merged()
    if "envFile" in entry.form:
        with suppress(Unusable):
            found.update(scope.variables_in(scope.path(entry.form["envFile"])))
    for name, template in entry.form.get("env", {}).items():
        found.pop(name, None)
        with suppress(Unusable):
            found[name] = scope.expand(template)
    return {name: found[name] for name in names if found.get(name)}
