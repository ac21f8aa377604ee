"""A JSON, TOML or YAML file as people really save it, read into plain data with errors that name the line.

What the data means is left to others. A document keeps its very bytes, so that it can be pinned, backed up and saved
again in its own encoding.
"""

import codecs
import json
import math
import os
import re
import stat
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from mcp_durable.catalog.formats import jsonc
from mcp_durable.core import jsontext
from mcp_durable.core.errors import ConfigError
from mcp_durable.core.jsontext import JsonObject
from mcp_durable.platform import files

MAX_BYTES = 32 * 2**20  # Claude Code keeps its history in the file that holds its servers
MAX_YAML_LENGTH = 2**19  # its parser is written in Python, and takes seconds for this much
MAX_DEPTH = 100

Format = Literal["json", "toml", "yaml"]

_TOML_START = re.compile(r"""(?:\s++|#[^\r\n]*+)*+(?:\[+ *+[A-Za-z_]|[\w."'-]++[ \t]*+=)""")
_YAML_START = re.compile(r"(?:\s++|#[^\r\n]*+)*+(?:---|%YAML|[A-Za-z_][\w.-]*+[ \t]*+:\s)")
_LONE_RETURN = re.compile(r"\r(?!\n)")


@dataclass(frozen=True)
class Document:
    path: Path
    raw: bytes
    text: str
    data: JsonObject
    format: Format
    encoding: str

    def with_text(self, text: str) -> "Document":
        """Other text, saved the way that this file was."""
        if self.raw.startswith(codecs.BOM_UTF16_BE):  # "utf-16" would write this machine's byte order
            return parse(self.path, codecs.BOM_UTF16_BE + text.encode("utf-16-be"))
        return parse(self.path, text.encode(self.encoding))

    def where(self, *path: str | int) -> str:
        """The file and line of the value at this path. It costs a second reading, so it is for errors."""
        if self.format == "yaml":
            from mcp_durable.catalog.formats import yamltext

            at = yamltext.offset_of(self.text, path)
        elif self.format == "toml":
            at = _toml_offset(self.text, path)
        else:
            at = jsonc.find(jsonc.plain(self.text), path).start
        return f"{self.path}, line {_line(self.text, at)}"


def _line(text: str, offset: int) -> int:
    return len(re.findall(r"\r\n?|\n", text[:offset])) + 1


def _toml_offset(text: str, path: Sequence[str | int]) -> int:
    """`tomllib` keeps no positions, so each key is looked for after the one before it."""
    at = 0
    for key in path:
        if isinstance(key, str):
            name = rf"""(?m)^(?:[^#\n]*?[\s\[.{{,])??["']?({re.escape(key)})["']?[ \t]*[=.\]]"""
            if found := re.compile(name).search(text, text.rfind("\n", 0, at) + 1):
                at = found.start(1)
    return at


def read_bytes(path: Path) -> bytes:
    try:
        status = path.stat()
        if stat.S_ISDIR(status.st_mode):
            raise ConfigError(f"{path} is a directory. Name the file in it.")
        if not stat.S_ISREG(status.st_mode):
            raise ConfigError(f"{path} is not a regular file. Save its content to one, and name that.")
        if status.st_size > MAX_BYTES:
            raise ConfigError(
                f"{path} is too large: {status.st_size:,} bytes, and the limit is {MAX_BYTES:,} (32 MiB)."
            )
        return files.read(path)
    except FileNotFoundError:
        raise ConfigError(f"{path} does not exist. Check the path.") from None
    except (OSError, ValueError) as error:
        raise ConfigError(f"{path} cannot be read: {getattr(error, 'strerror', error)}.") from None


def decode(path: Path, raw: bytes) -> tuple[str, str]:
    """The text, and its encoding."""
    encoding = json.detect_encoding(raw)
    try:
        return raw.decode(encoding), encoding
    except UnicodeDecodeError as error:
        before = error.object[: error.start].decode(error.encoding, "replace")
        raise ConfigError(
            f"{path}, line {_line(before, len(before))}: this is not {error.encoding.upper()} text. "
            "Save the file as UTF-8."
        ) from None


def _json_cause(error: json.JSONDecodeError) -> str:
    here = error.doc[error.pos : error.pos + 1]
    if not error.doc[error.pos :].strip():
        return "the JSON ends too soon; a closing bracket is missing"
    if here in "'\u2018\u2019\u201c\u201d":
        return f'JSON takes only straight double quotes ("), and here is {here}'
    if "escape" in error.msg:
        return "a backslash in JSON must be doubled, as in C:\\\\Users"
    if error.doc.startswith("/*", error.pos):
        return "this comment is never closed"
    if error.msg.startswith("Invalid control"):
        return "a string holds a line break or a tab, or lacks its closing quote"
    if error.msg == "Extra data":
        return "the JSON goes on after its end; a catalog is one object, in { and }"
    if error.msg.startswith(("Expecting", "Unterminated")):
        return f"not valid JSON: {error.msg.lower().removesuffix(' starting at')}"
    return error.msg


def _parse_json(path: Path, text: str) -> Any:
    try:
        return jsonc.loads(text)
    except json.JSONDecodeError as error:
        if not error.doc.strip():
            raise ConfigError(f'{path}, line 1: it has only comments. Add {{"mcpServers": {{}}}}.') from None
        at = min(error.pos, len(text.rstrip()))
        column = at - max(text.rfind("\n", 0, at), text.rfind("\r", 0, at))
        raise ConfigError(f"{path}, line {_line(text, at)}, column {column}: {_json_cause(error)}.") from None


def _parse_toml(path: Path, text: str) -> Any:
    import tomllib

    def finite(written: str) -> float:
        if not math.isfinite(number := float(written)):
            found = re.search(rf"[=,\[]\s*{re.escape(written)}", text)
            line = _line(text, found.end() if found else 0)
            raise ConfigError(f"{path}, line {line}: {written[:20]} is not a finite number.")
        return number

    try:
        return tomllib.loads(_LONE_RETURN.sub("\n", text), parse_float=finite)
    except ValueError as error:
        cause, _, place = str(error).partition(" (at ")
        if not place.startswith("line"):
            place = f"line {_line(text, len(text.rstrip()))}"
        line = re.split(r"\r\n?|\n", text)[int(re.findall(r"\d+", place)[0]) - 1]
        if cause.startswith("Cannot overwrite"):
            cause = "a key is a duplicate; keep one"
        elif odd := re.search(r"[\u00a0\u202f\u2018\u2019\u201c\u201d]", line):
            cause += f". The line has a no-break space or a curly quote (U+{ord(odd[0]):04X}); type it anew"
        raise ConfigError(f"{path}, {place.rstrip(')')}: not valid TOML: {cause}.") from None


def _parse_yaml(path: Path, text: str) -> Any:
    from mcp_durable.catalog.formats import yamltext

    if len(text) > MAX_YAML_LENGTH:
        raise ConfigError(f"{path} is too large: {len(text):,} characters, and YAML may have {MAX_YAML_LENGTH:,}.")
    try:
        return yamltext.loads(text)
    except yamltext.Invalid as error:
        line = _line(text, min(error.offset, len(text.rstrip())))
        cause = str(error)
        if odd := re.search(r"(?m)(?:^ *|[:-])(\u00a0)", text):  # the parser stumbles only later
            line, cause = _line(text, odd.start(1)), "it has a no-break space (U+00A0); type it anew"
        raise ConfigError(f"{path}, line {line}: not valid YAML: {cause}.") from None


def _format_of(path: Path, text: str) -> Format:
    """The content says which it is. The name decides only where the content cannot."""
    if path.suffix.lower() in (".yaml", ".yml"):
        return "yaml"  # which takes JSON too
    if _TOML_START.match(text) or (path.suffix == ".toml" and not text.lstrip().startswith("{")):
        return "toml"
    if _YAML_START.match(text) and path.suffix not in (".json", ".jsonc"):
        return "yaml"
    return "json"


_PARSERS = {"json": _parse_json, "toml": _parse_toml, "yaml": _parse_yaml}


def parse(path: Path, raw: bytes) -> Document:
    text, encoding = decode(path, raw)
    if not text.strip():
        raise ConfigError(f"{path}, line 1: the file is empty. Restore it, or write your servers in it.")
    if text.lstrip().startswith("```"):
        raise ConfigError(f"{path}, line 1: the file has a Markdown code fence. Remove the lines with ```.")
    kind = _format_of(path, text)
    try:
        data = _PARSERS[kind](path, text)
    except RecursionError:
        raise ConfigError(f"{path} is nested too deeply. The limit is {MAX_DEPTH} levels.") from None
    if not isinstance(data, dict):
        raise ConfigError(f'{path}, line 1: a catalog is an object, such as {{"mcpServers": {{}}}}.')
    if (depth := jsontext.depth(data)) > MAX_DEPTH:
        raise ConfigError(f"{path} is nested too deeply: {depth} levels, and the limit is {MAX_DEPTH}.")
    return Document(path, raw, text, data, kind, encoding)


def read(path: Path) -> Document:
    return parse(path, read_bytes(path))


def write(document: Document) -> None:
    """Replace the file with this text. Renaming over it would succeed even where its owner made it read-only."""
    path = document.path
    if path.exists() and not os.access(path, os.W_OK):
        raise ConfigError(f"{path} is read-only, so it was not changed. Make it writable and try again.")
    try:
        files.write_atomically(path, document.raw)
    except PermissionError as error:
        cause = f"{path} cannot be replaced, so it was not changed: {str(error.strerror).rstrip('.')}"
        raise ConfigError(f"{cause}. Close any program that has it open, or check its folder's rights.") from None


def nearest(word: str, choices: Sequence[str], cutoff: float = 0.6) -> str | None:
    """The choice that was most likely meant, case and punctuation aside."""
    import difflib

    def bare(text: str) -> str:
        return re.sub(r"[\W_]", "", text[:100].lower())

    by_bare = {bare(choice): choice for choice in reversed(choices)}
    close = difflib.get_close_matches(bare(word), by_bare, n=1, cutoff=cutoff)
    return by_bare[close[0]] if close else None
