"""The reference filesystem server, `@modelcontextprotocol/server-filesystem`.

A state has a part for each path that exists. That is the file's text, where writing it would give the very same bytes,
byte order mark and line endings included. For anything else it is only enough to tell a change.
"""

import re
from collections.abc import Generator

from mcp_durable.catalog.packs.pack import Pack, Write
from mcp_durable.core import captures, jsontext
from mcp_durable.core.captures import Change, NoUndo, Reads, Recipe, State, ToolCall, UndoStep, ask, text_in
from mcp_durable.core.jsontext import JsonObject
from mcp_durable.core.rules import EffectClass

_NO_SUCH_FILE = re.compile(r"(Error: )?ENOENT\b")


def _read_path(path: str, limit: int) -> Generator[ToolCall, JsonObject, str | JsonObject | None]:
    """Its size comes first, so that a huge file, a device or a pipe is never read."""
    result = yield ToolCall("get_file_info", {"path": path})
    if result.get("isError") and _NO_SUCH_FILE.match(text_in(result)):
        return None
    lines = text_in(captures.succeeded("get_file_info", result)).splitlines()
    info = dict(line.split(": ", 1) for line in lines)
    size = int(info["size"])
    if info["isFile"] != "true":
        return {"kind": "no file"}
    if size > limit:
        return {"kind": "large", "size": size, "modified": info["modified"]}
    text = text_in((yield from ask("read_text_file", path=path)))
    if captures.is_lossy(text) or captures.size_of_text(text) != size:
        return {"kind": "binary", "size": size, "digest": jsontext.digest(text)}
    return text


def _read_paths(paths: list[str], limit: int) -> Reads:
    state = {}
    for path in paths:
        if (part := (yield from _read_path(path, limit))) is not None:
            state[path] = part
    return state


# Overwriting and editing


def _read_file(arguments: JsonObject, limit: int) -> Reads:
    return _read_paths([arguments["path"]], limit)


def _cannot_be_rewritten(arguments: JsonObject, before: State) -> str | None:
    match before.get(arguments["path"]):
        case None:
            return "the file did not exist before, and its server has no tool that deletes one"
        case {"kind": "large", "size": size}:
            return f"the file had {size} bytes, which is more than is captured (captures.max_size)"
        case {"kind": "no file"}:
            return "what it replaced was not a regular file"
        case dict():
            return captures.NOT_TEXT
    return None


def _rewrite(change: Change) -> list[UndoStep]:
    path = change.arguments["path"]
    return [UndoStep("write_file", {"path": path, "content": change.before[path]}, change.after)]


def _undo_write(change: Change) -> list[UndoStep]:
    written = change.arguments["content"]
    if not captures.is_lossy(written) and not change.left(change.arguments["path"], written):
        raise NoUndo("just after it, the file did not hold what it wrote")
    return _rewrite(change)


# Moving


def _read_both_ends(arguments: JsonObject, limit: int) -> Reads:
    return _read_paths([arguments["source"], arguments["destination"]], limit)


def _moves_onto_something(arguments: JsonObject, before: State) -> str | None:
    """Older releases of the server allow that."""
    if arguments["destination"] in before:
        return "something was already at its destination, and moving back would not restore that"
    return None


def _move_back(change: Change) -> list[UndoStep]:
    source, destination = change.arguments["source"], change.arguments["destination"]
    if change.removed != [source] or change.added != [destination]:
        raise NoUndo("just after it, things were not as a move leaves them")
    return [UndoStep("move_file", {"source": destination, "destination": source}, change.after)]


def _was_moved(arguments: JsonObject, before: State, now: State) -> bool | None:
    moved = before.get(arguments["source"])
    return True if moved is not None and now == {arguments["destination"]: moved} else None


def _cannot_tell(arguments: JsonObject, before: State, now: State) -> None:
    """A file that differs may have been changed by anyone. One that does not was not edited."""


_READ_BY = ("read_text_file", "get_file_info")

PACK = Pack(
    "filesystem",
    reads={
        "read_file": "path head? tail?",
        "read_text_file": "path head? tail?",
        "read_media_file": "path",
        "read_multiple_files": "paths",
        "list_directory": "path",
        "list_directory_with_sizes": "path sortBy?",
        "directory_tree": "path excludePatterns?",
        "search_files": "path pattern excludePatterns?",
        "get_file_info": "path",
        "list_allowed_directories": "",
    },
    writes={
        "write_file": Write(
            "path content",
            EffectClass.IDEMPOTENT,
            Recipe(_read_file, _undo_write, _cannot_be_rewritten),
            _READ_BY,
            ("write_file",),
        ),
        "edit_file": Write(
            "path edits dryRun?",
            EffectClass.WRITE,
            Recipe(_read_file, _rewrite, _cannot_be_rewritten, _cannot_tell),
            _READ_BY,
            ("write_file",),
        ),
        "move_file": Write(
            "source destination",
            EffectClass.WRITE,
            Recipe(_read_both_ends, _move_back, _moves_onto_something, _was_moved),
            _READ_BY,
            ("move_file",),
        ),
        "create_directory": Write(
            "path", EffectClass.IDEMPOTENT, no_undo="its server has no tool that removes a directory"
        ),
    },
)
