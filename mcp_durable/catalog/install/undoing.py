"""What `uninstall` would make of a client's file. Nothing here writes.

Each install is undone from its two backups, as far as the user has left its changes alone. A wrapper that remains is
undone from what it says itself.
"""

from collections.abc import Sequence

from mcp_durable.catalog import dialects
from mcp_durable.catalog.clients.dialect import Dialect
from mcp_durable.catalog.formats import rewriting
from mcp_durable.catalog.formats.documents import Document
from mcp_durable.catalog.install import plans, wrappers
from mcp_durable.catalog.install.plans import Rewrite, merged_catalog
from mcp_durable.catalog.model import Skipped
from mcp_durable.catalog.variables import Unusable
from mcp_durable.core.errors import ConfigError
from mcp_durable.core.jsontext import JsonObject, object_at


def _restored(now: JsonObject, old: JsonObject, new: JsonObject) -> JsonObject:
    """One entry. If the user has since changed a key that the install changed, it stays whole."""
    touched = [key for key in old | new if old.get(key) != new.get(key)]
    if any(now.get(key) != new.get(key) for key in touched):
        return now
    kept = {key: value for key, value in now.items() if key not in touched}
    return kept | {key: old[key] for key in touched if key in old}


def _undone(current: Document, before: Document, after: Document, dialect: Dialect) -> JsonObject:
    """The current data without what one install did."""
    data = plans.editable(current)
    for path in dialects.sections(before):
        old, new, now = (object_at(each, *path) for each in (dialects.by_name(before), dialects.by_name(after), data))
        still_merged = any(map(merged_catalog, now.values()))
        for name in new.keys() - old.keys():
            if merged_catalog(now.get(name)):
                del now[name]
        for name, body in old.items():
            if name not in new and still_merged:
                now.setdefault(name, body)
            elif name in new and body != new[name] and isinstance(now.get(name), dict):
                now[name] = _restored(now[name], body, new[name])
                if not wrappers.serve_in(now[name]):
                    plans.switch_control_tool(data, name, dialect, on=False)
    return data


def _undo(current: Document, before: Document, after: Document, dialect: Dialect) -> Document:
    if current.text == after.text:
        return current.with_text(before.text)
    data = _undone(current, before, after, dialect)
    # Putting the old lines back restores their layout too. It counts only if it gives the same data.
    text = rewriting.reverted(before.text, after.text, current.text)
    try:
        if text is not None and dialects.by_name(restored := current.with_text(text)) == data:
            return restored
    except ConfigError:
        pass
    return plans.with_data(current, data)


def unwrap(document: Document, dialect: Dialect, installs: Sequence[tuple[Document, Document]]) -> Rewrite:
    """`installs` is the file before and after each install."""
    current = document
    for before, after in reversed(installs):
        current = _undo(current, before, after, dialect)
    plan, data = Rewrite(current), plans.editable(current)
    for entry in dialects.listed(current):
        serve = wrappers.serve_in(entry.body)
        if serve is None:
            continue
        if wrappers.is_installed(serve):
            try:
                object_at(data, *entry.section)[entry.name] = wrappers.unwrapped(entry.body, serve, dialect)
                plans.switch_control_tool(data, entry.name, dialect, on=False)
            except Unusable as error:
                plan.skip(entry.name, error)
        elif catalog := merged_catalog(entry.body):
            reason = f"this home has no record of the merge. Run again with --home {catalog.parent.parent}"
            plan.skipped.append(Skipped(entry.name, reason))
        else:
            plan.skipped.append(Skipped(entry.name, "`install` did not write it", fault=False))
    plan.document = plans.with_data(current, data)
    was = {each.path: each.body for each in dialects.listed(document)}
    plan.changed = [each.name for each in dialects.listed(plan.document) if was.get(each.path) != each.body]
    return plan
