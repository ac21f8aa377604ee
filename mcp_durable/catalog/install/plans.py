"""What `install` would make of a client's file, with each entry wrapped where it stands. Nothing here writes.

How one entry is wrapped is left to `wrappers.py`, and whether it may be to `obstacles.py`. One that may not stays as it
is, with the reason.
"""

import copy
from dataclasses import dataclass, field, replace
from pathlib import Path

from mcp_durable.catalog import dialects, entry_form
from mcp_durable.catalog.clients import continue_
from mcp_durable.catalog.clients.dialect import Dialect
from mcp_durable.catalog.dialects import Listed
from mcp_durable.catalog.formats import rewriting
from mcp_durable.catalog.formats.documents import Document
from mcp_durable.catalog.install import obstacles, wrappers
from mcp_durable.catalog.install.obstacles import Surroundings
from mcp_durable.catalog.install.wrappers import Proxy
from mcp_durable.catalog.model import Skipped
from mcp_durable.catalog.variables import Unusable
from mcp_durable.core.control import wrapper_tool
from mcp_durable.core.jsontext import JsonObject, object_at

MERGED = "merged"
"""The directory, in the home, of the catalogs that `--merge` writes."""


@dataclass
class Rewrite:
    document: Document
    """The file as it will be."""
    changed: list[str] = field(default_factory=list)
    skipped: list[Skipped] = field(default_factory=list)
    may_need_login: list[str] = field(default_factory=list)
    other_homes: dict[str, str] = field(default_factory=dict)
    """The entries that were installed with another home, and keep it."""
    catalogs: dict[Path, JsonObject] = field(default_factory=dict)
    """The servers that each merged catalog gains."""
    fresh: set[Path] = field(default_factory=set)
    """The merged catalogs that the client did not use before."""
    taken_back: list[tuple[Path, str]] = field(default_factory=list)
    """The servers that merged catalogs lose."""

    def skip(self, name: str, why: Unusable) -> None:
        self.skipped.append(Skipped(name, str(why), why.fault))

    def note_login(self, name: str, form: JsonObject) -> None:
        has_own = any(header.lower() == "authorization" for header in form.get("headers", ()))
        could = form.get("url", "").startswith("https:") and not has_own and not form.get("disabled")
        if form.get("oauth", could):
            self.may_need_login.append(name)


def editable(document: Document) -> JsonObject:
    """Its data with the servers by name, for `with_data`."""
    return copy.deepcopy(dialects.by_name(document))


def with_data(document: Document, data: JsonObject) -> Document:
    if dialects.has_list(document):
        data = data | {continue_.SECTION: list(data[continue_.SECTION].values())}
    return rewriting.rewritten(document, data)


def merged_catalog(body: object) -> Path | None:
    """The catalog behind an entry that `--merge` made."""
    serve = wrappers.serve_in(body)
    last = Path(serve.option("--config") or "") if serve else Path()
    return last if last.parent.name == MERGED else None


def switch_control_tool(data: JsonObject, name: str, dialect: Dialect, *, on: bool) -> None:
    """In the allow-lists that stand outside the entry."""
    for table, key, value in dialect.rules.tool_switches(data, name, wrapper_tool(name)):
        if not on:
            table.pop(key, None)
        elif value is not None:
            table.setdefault(key, value)


def up_to_date(body: JsonObject, dialect: Dialect, proxy: Proxy) -> JsonObject:
    """An entry that starts the proxy and is no wrapper of ours. A merged one gains the home of its catalog."""
    serve = wrappers.serve_in(body)
    if serve is None or not serve.is_direct:
        return body
    proxy = proxy.as_in(serve, body, dialect)
    catalog = merged_catalog(body)
    if catalog is None or "--home" in serve.options:
        return wrappers.with_program(body, serve, proxy, dialect)
    words = entry_form.command_of(entry_form.flattened(body))
    rest = words[words.index("serve", len(serve.before)) + 1 :]
    body = wrappers.with_command(body, replace(proxy, home=str(catalog.parent.parent)).serve(*rest), dialect)
    wrappers.ask_for_network(body, proxy, dialect)
    return body


class _Wrapping:
    def __init__(self, document: Document, dialect: Dialect, proxy: Proxy, around: Surroundings) -> None:
        self._dialect, self._proxy, self._around = dialect, proxy, around
        self.plan, self.data = Rewrite(document), editable(document)

    def _wrapper(self, entry: Listed, proxy: Proxy, name: str) -> JsonObject:
        obstacles.reachable_form(entry, self._dialect)
        body = wrappers.wrapped(name, entry.body, self._dialect, proxy, entry.file)
        body = wrappers.with_client_timeout(body, entry.file, self._dialect)
        self._around.check_gates(entry, entry.name, body)
        self._around.check_layers(entry)
        return body

    def _wrapped_anew(self, entry: Listed) -> JsonObject:
        """A wrapper may be an older release's, or the client's rules may have changed. So it is judged again."""
        serve, dialect = wrappers.serve_in(entry.body), self._dialect
        assert serve
        if self._around.singles_out(entry):
            return object_at(entry.body)
        direct = replace(entry, body=wrappers.unwrapped(entry.body, serve, dialect))
        proxy = self._proxy.as_in(serve, entry.body, dialect)
        try:
            body = self._wrapper(direct, proxy, serve.option("--name") or entry.name)
        except obstacles.Unreadable:
            raise
        except Unusable as error:
            self.plan.skipped.append(Skipped(entry.name, f"it is a direct connection again: {error}"))
            return object_at(direct.body)
        if proxy.home != self._proxy.home:
            self.plan.other_homes[entry.name] = proxy.home
        return wrappers.with_variables_of(entry.body, body, dialect)

    def _behind_proxy(self, entry: Listed) -> JsonObject:
        serve = wrappers.serve_in(entry.body)
        if serve is None:
            obstacles.check_secrets(form := entry_form.translate(entry, self._dialect))
            body = self._wrapper(entry, self._proxy, entry.name)
            self.plan.note_login(entry.name, form)
            return body
        if wrappers.is_installed(serve):
            return self._wrapped_anew(entry)
        body = up_to_date(entry.body, self._dialect, self._proxy)
        return wrappers.with_client_timeout(body, entry.file, self._dialect)

    def add(self, entry: Listed) -> None:
        try:
            body = self._behind_proxy(entry)
        except Unusable as error:
            self.plan.skip(entry.name, error)
            return
        object_at(self.data, *entry.section)[entry.name] = body
        serve = wrappers.serve_in(body)
        if serve is None or wrappers.is_installed(serve):
            switch_control_tool(self.data, entry.name, self._dialect, on=serve is not None)
        if body == entry.body:
            self.plan.skipped.append(Skipped(entry.name, "it already goes through mcp-durable", fault=False))
        elif serve:
            self.plan.changed.append(entry.name)


def wrap_each(document: Document, dialect: Dialect, proxy: Proxy, around: Surroundings) -> Rewrite:
    wrapping = _Wrapping(document, dialect, proxy, around)
    for entry in dialects.listed(document):
        wrapping.add(entry)
    return replace(wrapping.plan, document=with_data(document, wrapping.data))
