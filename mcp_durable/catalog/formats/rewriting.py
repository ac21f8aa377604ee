"""Changing the data in a JSON, TOML or YAML file while touching as little of its text as possible.

The file is a person's, with their comments and layout. What to change is left to the caller, and nothing here writes.
"""

import difflib
import json
import re
from typing import Any

from mcp_durable.catalog.formats import jsonc
from mcp_durable.catalog.formats.documents import Document
from mcp_durable.core import jsontext
from mcp_durable.core.errors import ConfigError
from mcp_durable.core.jsontext import JsonObject

_MOST_LINES = 20_000  # comparing lines takes quadratic time, and so long a file was laid out by a program
_TOML_COMMENT = re.compile(r"""(?:"(?:[^"\\]|\\.)*+"|'[^']*+'|[^#"'])*+(#.*)""")


def _inline(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False).encode("utf-8", "backslashreplace").decode()


def _block(value: Any, indent: str, step: str) -> str:
    if not isinstance(value, dict) or not value:
        return _inline(value)
    members = (f"{indent}{step}{_inline(k)}: {_block(v, indent + step, step)}" for k, v in value.items())
    return "{\n" + ",\n".join(members) + f"\n{indent}}}"


def _own_line_indent(text: str, at: int) -> str | None:
    _, newline, lead = text[:at].rpartition("\n")
    return lead if newline and not lead.strip() else None


def _kept_comments(text: str, indent: str) -> str:
    return "".join(f"{comment}\n{indent}" for comment in jsonc.comments(text))


def _with_member(text: str, key: str, value: Any, indent: str) -> str:
    members = list(jsonc.children(jsonc.plain(text), 0))
    end = members[-1].end if members else 1
    remarks = text[end:-1].rstrip()
    closing = text[end + len(remarks) :]
    own = _own_line_indent(text, members[-1].start) if members else None
    if own is None and (jsonc.comments(remarks) or (not members and isinstance(value, dict))):
        own, closing = indent + "  ", closing if "\n" in closing else f"\n{indent}}}"
    if own is None:
        member = f"{' ' if members else ''}{_inline(key)}: {_inline(value)}"
    else:
        member = f"\n{own}{_inline(key)}: {_block(value, own, own.removeprefix(indent) or '  ')}"
    if "," in jsonc.without_comments(remarks):
        return f"{text[:end]}{remarks}{member},{closing}"
    return f"{text[:end]}{',' if members else ''}{remarks}{member}{closing}"


def _without_child(text: str, key: str | int, indent: str) -> str:
    siblings = list(jsonc.children(jsonc.plain(text), 0))
    index = next(at for at, each in enumerate(siblings) if each.key == key)
    child, bare = siblings[index], jsonc.without_comments(text)
    before, after = text[: child.start], text[child.end :]
    if comma := re.match(r"\s*,", bare[child.end :]):
        after = after[: comma.end() - 1] + after[comma.end() :]
    elif index:
        at = bare.rindex(",", 0, child.start)
        before = before[:at] + before[at + 1 :]
    before += _kept_comments(text[child.start : child.end], _own_line_indent(text, child.start) or indent)
    is_last_on_line = child is siblings[-1] and "\n" not in before[len(before.rstrip()) :]
    if is_last_on_line or re.match(r"[ \t]*\n", after):
        return before.rstrip() + after
    return before + after.lstrip(" \t")


def _json_list(text: str, old: list[Any], new: list[Any], indent: str) -> str | None:
    """Wrapping and unwrapping change only the start of a list, so the rest keeps its layout."""
    extra = len(new) - len(old)
    if extra > 0 and old and new[extra:] == old:
        first = next(jsonc.children(jsonc.plain(text), 0)).start
        own = _own_line_indent(text, first)
        gap = ", " if own is None else f",\n{own}"
        return text[:first] + "".join(_inline(item) + gap for item in new[:extra]) + text[first:]
    if extra < 0 and old[-extra:] == new:
        for _ in range(-extra):
            text = _without_child(text, 0, indent)
        return text
    return None


def _json_value(text: str, old: Any, new: Any, indent: str) -> str:
    """`text` is exactly the old value, and `indent` is that of the line on which it starts."""
    if isinstance(old, list) and isinstance(new, list) and (edited := _json_list(text, old, new, indent)):
        return edited
    if not (isinstance(old, dict) and isinstance(new, dict)):
        return _kept_comments(text, indent) + _inline(new)
    for child in reversed(list(jsonc.children(jsonc.plain(text), 0))):
        if child.key in new and old[child.key] != new[child.key]:
            own = _own_line_indent(text, child.start) or indent
            value = _json_value(text[child.value_start : child.end], old[child.key], new[child.key], own)
            text = text[: child.value_start] + value + text[child.end :]
    for key in (key for key in new if key not in old):
        text = _with_member(text, key, new[key], indent)
    for key in (key for key in old if key not in new):
        text = _without_child(text, key, indent)
    return text


def _json(text: str, old: JsonObject, new: JsonObject) -> str:
    root = jsonc.find(jsonc.plain(text), ())
    return text[: root.start] + _json_value(text[root.start : root.end], old, new, "") + text[root.end :]


def _toml_table(table: Any, old: JsonObject, new: JsonObject, depth: int) -> None:
    import tomlkit

    for key, value in new.items():
        if key in old and old[key] == value:
            continue
        if isinstance(value, dict) and isinstance(old.get(key), dict):
            _toml_table(table[key], old[key], value, depth + 1)
        elif isinstance(value, dict) and (depth > 1 or isinstance(table, tomlkit.items.InlineTable)):
            inline = tomlkit.inline_table()
            inline.update(value)
            table[key] = inline
        else:
            table[key] = value
    for key in (key for key in old if key not in new):
        del table[key]


def _toml(text: str, old: JsonObject, new: JsonObject) -> str:
    import tomlkit

    document = tomlkit.parse(text)
    _toml_table(document, old, new, 0)
    written = tomlkit.dumps(document)
    before, after = text.split("\n"), written.split("\n")
    # tomlkit drops a comment with the key that it follows. Put it back where the key was.
    for _, start, end, at, _ in reversed(difflib.SequenceMatcher(None, before, after).get_opcodes()):
        found = (_TOML_COMMENT.match(line) for line in before[start:end])
        after[at:at] = [comment[1] for comment in found if comment and comment[1] not in written]
    return "\n".join(after)


def _yaml(text: str, old: JsonObject, new: JsonObject) -> str:
    from mcp_durable.catalog.formats import yaml_editing

    return yaml_editing.edited(text, old, new)


_EDITORS = {"json": _json, "toml": _toml, "yaml": _yaml}


def rewritten(document: Document, data: JsonObject) -> Document:
    """The same file with this data in it. The result is read back, so a wrong edit is never returned."""
    if data == document.data:
        return document
    endings = set(re.findall(r"\r\n?|\n", document.text))
    ending = endings.pop() if len(endings) == 1 else "\n"
    text = document.text.replace(ending, "\n")
    try:
        text = _EDITORS[document.format](text, document.data, data)
        result = document.with_text(text.replace("\n", ending))
    except (ConfigError, ValueError, KeyError):
        result = document
    if result.data != data:
        raise ConfigError(
            f"{document.path} is laid out in a way that cannot be edited safely, so it was not changed. "
            "Make the change by hand."
        )
    return result


def with_first_member(document: Document, path: tuple[str, ...], value: Any) -> Document:
    """The same file with a new key ahead of those that its object has, for where their order counts."""
    *above, key = path
    if document.format != "json":
        where = document.where(*above)
        raise ConfigError(f"{where}: nothing was changed. Add {_inline(key)}: {_inline(value)} here, first, by hand.")
    text = document.text
    plain = jsonc.plain(text)
    start = jsonc.find(plain, above).value_start
    indent = _own_line_indent(text, next(jsonc.children(plain, start)).start)
    member = f"{_inline(key)}: {_inline(value)},"
    if indent is None:
        return document.with_text(f"{text[: start + 1]}{member} {text[start + 1 :]}")
    ending = "\r\n" if "\r\n" in text else "\n"
    return document.with_text(f"{text[: start + 1]}{ending}{indent}{member}{text[start + 1 :]}")


def new_json(data: JsonObject) -> bytes:
    return jsontext.dumps(data, indent=2).encode() + b"\n"


def reverted(before: str, after: str, current: str) -> str | None:
    """`current` with the lines that changed from `before` to `after` put back, if all are still there."""
    if current == after:
        return before
    old, new, now = (text.splitlines(keepends=True) for text in (before, after, current))
    if len(now) > _MOST_LINES:
        return None
    intact = difflib.SequenceMatcher(None, new, now).get_matching_blocks()
    for kind, start, end, old_start, old_end in reversed(difflib.SequenceMatcher(None, new, old).get_opcodes()):
        if kind != "equal":
            shift = next((b - a for a, b, size in intact if size and a <= start and end <= a + size), None)
            if shift is None:
                return None
            now[start + shift : end + shift] = old[old_start:old_end]
    return "".join(now)
