"""Changing the data in YAML text by replacing spans of it, so that every other line stays as it was typed.

A library that writes the document anew would indent and fold it in its own way. Checking the result is left to
`rewriting.py`.
"""

import difflib
import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from mcp_durable.catalog.formats import yamltext
from mcp_durable.catalog.formats.yamltext import Node
from mcp_durable.core.jsontext import JsonObject, object_at

_MERGE = "<<"
_PLAIN_KEY = re.compile(r"(?!(?i:y|n|yes|no|on|off|true|false|null)\Z)[A-Za-z_][\w-]*", re.ASCII)


class _Edit(NamedTuple):
    start: int
    end: int
    text: str


def _inline(value: Any) -> str:
    """JSON is YAML, but for the characters that YAML takes for line breaks or forbids."""
    written = json.dumps(value, ensure_ascii=False)
    return "".join(each if each.isprintable() else f"\\U{ord(each):08x}" for each in written)


def _member(key: str, value: Any, indent: str) -> str:
    name = key if _PLAIN_KEY.fullmatch(key) else _inline(key)
    if not isinstance(value, dict) or not value:
        return f"{name}: {_inline(value)}"
    return f"{name}:\n{indent}  {_block(value, indent + '  ')}"


def _block(value: Any, indent: str) -> str:
    """It starts where the line already has this indent."""
    if not isinstance(value, dict) or not value:
        return _inline(value)
    return f"\n{indent}".join(_member(key, item, indent) for key, item in value.items())


def _identity(item: Any) -> str:
    """An item with a name is still that item when its other keys change."""
    return _inline(object_at(item).get("name", item))


def _blanked(text: str) -> str:
    return re.sub(r"[^\n]", "x", text)


class _Editor:
    def __init__(self, text: str) -> None:
        self.text, self.root = text, yamltext.tree(text)
        pieces: list[str] = []
        at = 0
        for node in self.root.walk():
            if node.kind in ("scalar", "alias"):
                pieces += text[at : node.start], _blanked(text[node.start : node.end])
                at = node.end
        self._without_scalars = "".join([*pieces, text[at:]])
        self._marks = yamltext.without_comments(self._without_scalars)
        """Where a dash, a colon or a bracket is that and nothing else."""

    def _line_start(self, at: int) -> int:
        return self.text.rfind("\n", 0, at) + 1

    def _line_end(self, at: int) -> int:
        return len(self.text) if (found := self.text.find("\n", at)) < 0 else found

    def _indent(self, at: int) -> str:
        return " " * (at - self._line_start(at))

    def _removal(self, start: int, end: int) -> _Edit:
        """With its line, where nothing else is on it."""
        first, last = self._line_start(start), self._line_end(end)
        if first and not (self.text[first:start] + self.text[end:last]).strip():
            return _Edit(first - 1, last, "")
        return _Edit(start, last - len(self.text[end:last].lstrip()), "")

    def _after(self, node: Node, lines: list[str], indent: str) -> _Edit:
        at = self._line_end(node.end)
        return _Edit(at, at, "".join(f"\n{indent}{line}" for line in lines))

    def _replacement(self, node: Node, new: Any) -> _Edit:
        if node.start == node.end or (node.children and not node.in_brackets):
            return _Edit(len(self._marks[: node.start].rstrip()), node.end, f" {_inline(new)}")
        return _Edit(node.start, node.end, _inline(new))

    def edits(self, node: Node, old: Any, new: Any) -> Iterator[_Edit]:
        if old == new:
            return
        if node.kind == "table" and isinstance(new, dict) and new:
            yield from self._table(node, old, new)
        elif node.kind == "list" and isinstance(new, list) and new and old:
            yield from self._list(node, old, new)
        else:
            yield self._replacement(node, new)

    def _table(self, node: Node, old: JsonObject, new: JsonObject) -> Iterator[_Edit]:
        members, removed = node.members(), old.keys() - new.keys()
        added = [key for key in new if key not in members and (key not in old or old[key] != new[key])]
        if removed and _MERGE in members:  # what `<<` brings cannot be taken away, so the rest is written out
            added, removed = [key for key in new if key not in members], {_MERGE, *removed}
        if node.in_brackets and (added or removed):
            yield self._replacement(node, new)
            return
        for key, (name, value) in members.items():
            if key in removed:
                yield self._removal(name.start, value.end)
            elif key in new:
                yield from self.edits(value, old[key], new[key])
        if added:
            indent = self._indent(node.children[0].start)
            yield self._after(node, [_member(key, new[key], indent) for key in added], indent)

    def _list(self, node: Node, old: list[Any], new: list[Any]) -> Iterator[_Edit]:
        if node.in_brackets:
            yield self._bracketed_list(node, old, new)
            return
        dashes = [self._marks.rindex("-", 0, item.start) for item in node.children]
        indent = self._indent(dashes[0])
        matcher = difflib.SequenceMatcher(None, list(map(_identity, old)), list(map(_identity, new)), autojunk=False)
        for kind, start, end, new_start, new_end in matcher.get_opcodes():
            if kind == "equal":
                for item, was, becomes in zip(node.children[start:end], old[start:], new[new_start:], strict=False):
                    yield from self.edits(item, was, becomes)
                continue
            yield from (self._removal(dashes[at], node.children[at].end) for at in range(start, end))
            lines = [f"- {_block(item, indent + '  ')}" for item in new[new_start:new_end]]
            if lines and end:
                yield self._after(node.children[end - 1], lines, indent)
            elif lines:
                yield _Edit(dashes[0], dashes[0], "".join(f"{line}\n{indent}" for line in lines))

    def _bracketed_list(self, node: Node, old: list[Any], new: list[Any]) -> _Edit:
        extra = len(new) - len(old)
        if extra > 0 and new[extra:] == old:
            first = node.children[0].start
            return _Edit(first, first, "".join(f"{_inline(item)}, " for item in new[:extra]))
        return self._replacement(node, new)

    def aliases_written_out(self, edits: list[_Edit]) -> list[_Edit]:
        """Those of values that these edits touch, since the edits are not meant for them."""
        anchors: dict[str | None, Node] = {}
        touched = []
        for node in self.root.walk():
            if node.kind != "alias":
                anchors[node.anchor] = node
                continue
            named = anchors[node.anchor]
            if any(edit.start <= self._line_end(named.end) and named.start <= edit.end for edit in edits):
                touched.append((node, named))
        values = yamltext.anchored_values(self.text) if touched else {}
        return [_Edit(node.start, node.end, _inline(values[named.start])) for node, named in touched]

    def applied(self, edits: list[_Edit]) -> str:
        """A comment inside a span that goes is kept, on a line above."""
        kept = []
        for edit in edits:
            line = self._line_start(edit.start if edit.text else edit.start + 1)  # a removal starts at the break before
            indent = re.sub(r"[^ ].*", "", self.text[line : self._line_end(line)])
            for comment in yamltext.COMMENT.findall(self._without_scalars, edit.start, edit.end):
                if line:
                    kept.append(_Edit(line - 1, line - 1, f"\n{indent}{comment}"))
                else:
                    kept.append(_Edit(0, 0, f"{comment}\n"))
        pieces: list[str] = []
        at = 0
        for edit in sorted([*edits, *kept], key=lambda each: each[:2]):
            pieces += self.text[at : edit.start], edit.text
            at = max(at, edit.end)
        return "".join([*pieces, self.text[at:]])


def edited(text: str, old: JsonObject, new: JsonObject) -> str:
    editor = _Editor(text)
    edits = list(editor.edits(editor.root, old, new))
    if aliases := editor.aliases_written_out(edits):
        return edited(editor.applied(aliases), old, new)
    return editor.applied(edits)
