"""Taking a server out of a merge again, because the merge hides it from a rule of its client's. Nothing here writes.

The rule may be newer than the merge, or the release that merged it may not have looked. Its entry comes back from the
backups, and is then judged like any other.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from mcp_durable.catalog import dialects, entry_form
from mcp_durable.catalog.clients.dialect import Dialect
from mcp_durable.catalog.clients.setup import settings
from mcp_durable.catalog.dialects import Listed
from mcp_durable.catalog.formats.documents import Document
from mcp_durable.catalog.install import merging, plans
from mcp_durable.catalog.install.obstacles import Surroundings, Unreadable
from mcp_durable.catalog.install.plans import Rewrite
from mcp_durable.catalog.model import Skipped
from mcp_durable.catalog.variables import Unusable
from mcp_durable.core.jsontext import JsonObject, object_at

_RESTRICTING = ("command", "args", "url", "disabled", "enabled_tools", "disabled_tools", "pin", "trust_annotations")

Installs = Sequence[tuple[Document, Document]]


def _members(merged: Listed, catalog: Path, installs: Installs) -> Iterator[tuple[Listed, JsonObject]]:
    """Each as it stood in the client's file, and as the catalog has it now."""
    originals = {each.path: each for before, _ in installs for each in dialects.listed(before)}
    for _, data in settings([catalog]):
        for name, form in object_at(data, "mcpServers").items():
            original = originals.get((*merged.section, name))
            if original and name not in object_at(merged.file, *merged.section):
                yield replace(original, file=merged.file), object_at(form)


def _is_as_merged(original: Listed, form: JsonObject, dialect: Dialect, file: Path) -> bool:
    """In what the user may since have restricted there."""
    try:
        was = merging.form_in_catalog(entry_form.translate(original, dialect), file)
    except Unusable:
        return True
    return all(form.get(key) == was.get(key) for key in _RESTRICTING)


def _why_hidden(original: Listed, merged: Listed, dialect: Dialect, around: Surroundings) -> str | None:
    """An allow-list that has the merged entry was written with its servers in mind."""
    try:
        if not around.is_on_an_allow_list(merged):
            merging.check_restrictions(original, dialect, around)
    except Unreadable:
        return None
    except Unusable as error:
        return str(error)
    return None


def _has_rules_as_merged(name: str, merged: Listed, around: Surroundings) -> bool:
    try:
        return bool(around.rule_about(f"{merged.name}__{name}", merged.project))
    except Unreadable:
        return True


def take_back(document: Document, dialect: Dialect, around: Surroundings, installs: Installs) -> Rewrite:
    plan, data = Rewrite(document), plans.editable(document)
    for merged in dialects.listed(document):
        if not (catalog := plans.merged_catalog(merged.body)):
            continue
        for original, form in _members(merged, catalog, installs):
            name = original.name
            if not (why := _why_hidden(original, merged, dialect, around)):
                continue
            if _has_rules_as_merged(name, merged, around) or not _is_as_merged(original, form, dialect, document.path):
                reason = f"{why}, but it is in {catalog} and has been adjusted there since. Move it back by hand"
                plan.skipped.append(Skipped(name, reason))
            else:
                object_at(data, *merged.section)[name] = original.body
                plan.taken_back.append((catalog, name))
    plan.document = plans.with_data(document, data)
    return plan
