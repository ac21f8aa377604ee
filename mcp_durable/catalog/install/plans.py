"""What `install` and `uninstall` would make of a client's file. Nothing here writes.

How one entry is wrapped is left to `wrappers.py`. An entry that could not work behind the proxy stays as it is, with
the reason.
"""

import copy
import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from mcp_durable.catalog import dialects, entry_form, variables
from mcp_durable.catalog.clients import ENV_KEYS, gemini
from mcp_durable.catalog.clients.dialect import Dialect
from mcp_durable.catalog.dialects import Listed
from mcp_durable.catalog.formats import rewriting
from mcp_durable.catalog.formats.documents import Document
from mcp_durable.catalog.install import wrappers
from mcp_durable.catalog.install.wrappers import Proxy
from mcp_durable.catalog.model import Skipped
from mcp_durable.catalog.variables import Unusable
from mcp_durable.core import jsontext
from mcp_durable.core.errors import ConfigError
from mcp_durable.core.jsontext import JsonObject, object_at

MERGED = "merged"
"""The directory, in the home, of the catalogs that `--merge` writes."""

_FOLDER = "MCP_DURABLE_FOLDER"


@dataclass
class Rewrite:
    document: Document
    """The file as it will be."""
    changed: list[str] = field(default_factory=list)
    skipped: list[Skipped] = field(default_factory=list)
    may_need_login: list[str] = field(default_factory=list)
    catalogs: dict[Path, JsonObject] = field(default_factory=dict)
    """The servers that each merged catalog gains."""
    fresh: set[Path] = field(default_factory=set)
    """The merged catalogs that the client did not use before."""


def _movable(entry: Listed, dialect: Dialect, plan: Rewrite) -> JsonObject:
    """The entry in our form, if the proxy can reach the server as the client did."""
    form = entry_form.translate(entry, dialect)
    if held := next(filter(None, map(variables.editor_held, entry_form.templates(form))), None):
        raise Unusable(f"the editor holds its secret {held}. Use ${{env:NAME}} in its place, and install again")
    if form.get("oauth", False) is not False:
        raise Unusable("the editor holds its OAuth login. Use `servers import` and `login` for it instead")
    if form.get("url", "").startswith("https:") and not {"headers", "oauth"} & form.keys():
        plan.may_need_login.append(entry.name)
    return form


def _behind_proxy(entry: Listed, dialect: Dialect, proxy: Proxy, plan: Rewrite) -> JsonObject:
    serve, body = wrappers.serve_in(entry.body), object_at(entry.body)
    if serve is None:
        _movable(entry, dialect, plan)
        return wrappers.wrapped(entry.name, body, dialect, proxy)
    if os.path.isabs(serve.before[0]) and not os.path.exists(serve.before[0]) and serve.is_direct:
        words = entry_form.command_of(entry_form.flattened(body))  # we have moved since
        return wrappers.with_command(body, [*proxy.program, *words[len(serve.before) :]], dialect)
    return body


def wrap_each(document: Document, dialect: Dialect, proxy: Proxy) -> Rewrite:
    plan, data = Rewrite(document), copy.deepcopy(document.data)
    for entry in dialects.listed(document):
        try:
            body = wrappers.with_client_timeout(_behind_proxy(entry, dialect, proxy, plan), data, dialect)
        except Unusable as error:
            plan.skipped.append(Skipped(entry.name, str(error)))
            continue
        if body == entry.body:
            plan.skipped.append(Skipped(entry.name, "it already goes through mcp-durable", fault=False))
            continue
        object_at(data, *entry.section)[entry.name] = body
        plan.changed.append(entry.name)
    plan.document = rewriting.rewritten(document, data)
    return plan


def merged_catalog(body: object) -> Path | None:
    """The catalog behind an entry that `--merge` made."""
    serve = wrappers.serve_in(body)
    last = Path(serve.option("--config") or "") if serve else Path()
    return last if last.parent.name == MERGED else None


def _merge_section(
    members: Sequence[Listed],
    section: JsonObject,
    dialect: Dialect,
    proxy: Proxy,
    files: Sequence[Path],
    plan: Rewrite,
) -> None:
    forms, source = {}, plan.document.path
    name = next((each.name for each in members if merged_catalog(each.body)), None)
    for entry in (each for each in members if each.name != name):
        serve = wrappers.serve_in(entry.body)
        if entry_form.is_disabled(entry) or (serve and not serve.wraps):
            why = "it is disabled" if entry_form.is_disabled(entry) else "it is mcp-durable itself"
            plan.skipped.append(Skipped(entry.name, why, fault=False))
            continue
        try:
            form = _movable(entry, dialect, plan)
        except Unusable as error:
            plan.skipped.append(Skipped(entry.name, str(error)))
            continue
        forms[entry.name] = entry_form.moved(form, source.parent, f"${{env:{_FOLDER}}}")
        del section[entry.name]
    if not forms:
        return
    texts = list(entry_form.templates(forms))
    needs = [each for text in texts for each in variables.environment_names(text)]
    needs += [each for form in forms.values() for each in form.get("env_vars", ())]
    env = {_FOLDER: "${workspaceFolder}"} if _FOLDER in needs else {}
    configs = (word for file in files for word in ("--config", str(file)))
    body = wrappers.merged_entry(proxy.serve(*configs), list(dict.fromkeys(needs)), env, dialect)
    if name is None:
        plan.fresh.add(files[-1])
        name = "durable-project" if members[0].project else "durable"
        while name in section:
            name += "-proxy"
        section[name] = wrappers.with_client_timeout(body, plan.document.data, dialect)
    else:
        for key in ENV_KEYS & body.keys():
            section[name][key] = body[key] | object_at(section[name], key)
        if "env_vars" in body:
            section[name]["env_vars"] = list(dict.fromkeys([*section[name].get("env_vars", ()), *needs]))
    plan.catalogs[merged_catalog(section[name]) or files[-1]] = forms
    plan.changed += forms


def merge(document: Document, dialect: Dialect, proxy: Proxy, user_catalog: Path) -> Rewrite:
    """The entries move to a catalog of their own, which is served after the user's."""
    if gemini.allowed_servers(document.data):
        raise ConfigError(
            f"{document.path} allows servers by name, so it would not start a merged entry. Install without --merge."
        )
    plan, data = Rewrite(document), copy.deepcopy(document.data)
    for section in dialects.sections(document):
        members = [each for each in dialects.listed(document) if each.section == section]
        mark = jsontext.digest([os.path.realpath(document.path), section])[:8]
        files = (user_catalog, user_catalog.parent / MERGED / f"{dialect.name}-{mark}.json")
        _merge_section(members, object_at(data, *section), dialect, proxy, files, plan)
    plan.document = rewriting.rewritten(document, data)
    return plan


def _undone(current: Document, before: Document, after: Document) -> JsonObject:
    """The current data without what one install did. A key that the user has changed since is left."""
    data = copy.deepcopy(current.data)
    for path in dialects.sections(before):
        old, new, now = (object_at(each, *path) for each in (before.data, after.data, data))
        still_merged = any(map(merged_catalog, now.values()))
        for name in new.keys() - old.keys():
            if merged_catalog(now.get(name)):
                del now[name]
        for name, body in old.items():
            if name not in new:
                if still_merged:
                    now.setdefault(name, body)
            elif body != new[name] and isinstance(now.get(name), dict):
                touched = [key for key in body | new[name] if body.get(key) != new[name].get(key)]
                if all(now[name].get(key) == new[name].get(key) for key in touched):
                    now[name] = {key: value for key, value in now[name].items() if key not in touched}
                    now[name] |= {key: body[key] for key in touched if key in body}
    return data


def _undo(current: Document, before: Document, after: Document) -> Document:
    data = _undone(current, before, after)
    # Putting the old lines back restores their layout too. It counts only if it gives the same data.
    text = rewriting.reverted(before.text, after.text, current.text)
    try:
        if text is not None and (restored := current.with_text(text)).data == data:
            return restored
    except ConfigError:
        pass
    return rewriting.rewritten(current, data)


def unwrap(document: Document, dialect: Dialect, installs: Sequence[tuple[Document, Document]]) -> Rewrite:
    """`installs` is the file before and after each install. A wrapper is undone without it too."""
    current = document
    for before, after in reversed(installs):
        current = _undo(current, before, after)
    plan, data = Rewrite(current), copy.deepcopy(current.data)
    for entry in dialects.listed(current):
        serve = wrappers.serve_in(entry.body)
        if serve is None:
            continue
        if serve.is_plain_wrapper and "--name" in serve.options and "--config" not in serve.options:
            try:
                object_at(data, *entry.section)[entry.name] = wrappers.unwrapped(entry.body, serve, dialect)
            except Unusable as error:
                plan.skipped.append(Skipped(entry.name, str(error)))
        elif catalog := merged_catalog(entry.body):
            reason = f"this home has no record of the merge. Run again with --home {catalog.parent.parent}"
            plan.skipped.append(Skipped(entry.name, reason))
        else:
            plan.skipped.append(Skipped(entry.name, "`install` did not write it", fault=False))
    plan.document = rewriting.rewritten(current, data)
    was = {each.path: each.body for each in dialects.listed(document)}
    plan.changed = [each.name for each in dialects.listed(plan.document) if was.get(each.path) != each.body]
    return plan
