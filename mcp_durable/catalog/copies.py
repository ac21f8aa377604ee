"""Copies of what a catalog file said when it was last served or trusted, for when it no longer says it.

A copy lies in the home, and holds the file's servers in our form and its `durable` section, with no variable expanded.
A secret that is written out in the file is kept only as a digest, and is known again if the file still has it.
"""

import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from mcp_durable.catalog import credentials, dialects, entry_form
from mcp_durable.catalog.dialects import Listed
from mcp_durable.catalog.formats import documents
from mcp_durable.catalog.formats.documents import Document
from mcp_durable.catalog.variables import Unusable, references
from mcp_durable.core import jsontext
from mcp_durable.core.errors import ConfigError
from mcp_durable.core.jsontext import JsonObject, object_at
from mcp_durable.platform import files

_SECRET = "$secret"
_MAY_HOLD_SECRETS = ("store", "telemetry", "webhooks", "notify")
_DATABASE_PASSWORD = re.compile(r"://[^/@:]*+:([^@]+)@|password=([^&]+)")
# Each place where one may begin, since a lost quote would put all the later ones out of step.
_QUOTED = re.compile(r"""(?=("(?:[^"\\\n]++|\\.)*+")|'([^'\n]*+)')""")


@dataclass(frozen=True)
class Copy:
    durable: JsonObject
    servers: list[Listed]
    """Each body is in our form. That of an entry which could not be used says that it is disabled."""
    trusted_as: JsonObject = field(default_factory=dict)
    """For a workspace's catalog: its `pin`, and a digest of its `data`."""

    def with_secrets_from(self, document: Document) -> "Copy":
        found = {_digest(document.path, text): text for text in _quoted(document.text)}
        servers = [replace(each, body=_unsealed(each.body, found)) for each in self.servers]
        return replace(self, durable=_unsealed(self.durable, found), servers=servers)


def place(home: Path, *about: object) -> Path:
    return home / "copies" / f"{jsontext.digest(list(map(str, about)))}.json"


def _digest(path: Path, secret: str) -> str:
    return jsontext.digest([str(path), secret])


def _quoted(text: str) -> Iterator[str]:
    for escaped, literal in _QUOTED.findall(text):
        with suppress(ValueError):
            yield json.loads(escaped) if escaped else literal


def _sealed(value: Any, path: Path, secrets: Iterable[str]) -> Any:
    if isinstance(value, dict):
        return {key: _sealed(item, path, secrets) for key, item in value.items()}
    if isinstance(value, list):
        return [_sealed(item, path, secrets) for item in value]
    if isinstance(value, str) and any(secret and secret in value for secret in secrets):
        return {_SECRET: _digest(path, value)}
    return value


def _unsealed(value: Any, found: dict[str, str]) -> Any:
    if isinstance(value, dict):
        known = found.get(str(value.get(_SECRET)))
        return known or {key: _unsealed(item, found) for key, item in value.items()}
    return [_unsealed(item, found) for item in value] if isinstance(value, list) else value


def lacks_a_secret(form: Any) -> bool:
    if isinstance(form, dict):
        return _SECRET in form or any(map(lacks_a_secret, form.values()))
    return isinstance(form, list) and any(map(lacks_a_secret, form))


def _sealed_entry(entry: Listed, document: Document) -> Listed:
    try:
        form = entry_form.translate(entry, dialects.recognise(document))
    except Unusable:
        form = {"disabled": True}
    if form.get("disabled"):
        return replace(entry, body={"disabled": True})
    written_out = {name: value for name, value in form.get("env", {}).items() if not references(value)}
    suspect = [each for pair in written_out.items() for each in credentials.in_value(*pair, suspect=True)]
    return replace(entry, body=_sealed(form, document.path, [*credentials.in_form(form), *suspect]))


def _sealed_settings(document: Document) -> JsonObject:
    section = dict(object_at(document.data, "durable"))
    for key in section.keys() & _MAY_HOLD_SECRETS:
        texts = list(entry_form.templates(section[key]))
        if key == "store":
            secrets = [found[1] or found[2] for text in texts for found in _DATABASE_PASSWORD.finditer(text)]
        else:
            secrets = [*texts, *(each for text in texts for each in credentials.in_text(text))]
        written_out = [each for each in secrets if not references(each) or ":-" in each]
        section[key] = _sealed(section[key], document.path, written_out)
    return section


def of(document: Document, entries: Iterable[Listed]) -> Copy:
    return Copy(_sealed_settings(document), [_sealed_entry(each, document) for each in entries])


def read(path: Path) -> Copy | None:
    try:
        data = documents.read(path).data
        servers = [Listed(each["name"], tuple(each["section"]), each["form"]) for each in data["servers"]]
        return Copy(dict(data["durable"]), servers, dict(data["trusted_as"]))
    except (ConfigError, KeyError, TypeError, ValueError):
        return None


def write(path: Path, copy: Copy) -> None:
    """Raises `OSError`."""
    servers = [{"name": each.name, "section": each.section, "form": each.body} for each in copy.servers]
    data = {"servers": servers, "durable": copy.durable, "trusted_as": copy.trusted_as}
    content = json.dumps(data, default=str).encode()  # TOML has dates
    if not path.is_file() or files.read(path) != content:
        files.write_atomically(path, content)
