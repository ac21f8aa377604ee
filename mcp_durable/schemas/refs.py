"""Finds what a `$ref` means, inside its own document only, and gives each target a place in `$defs`."""

import re
from collections import deque
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple
from urllib.parse import unquote, urljoin

from mcp_durable.core.jsontext import JsonObject, object_at
from mcp_durable.schemas.report import below
from mcp_durable.schemas.tree import DEFINITIONS, children

_UNSAFE = re.compile(r"[^A-Za-z0-9_.-]+")
_INDEX = re.compile(r"[0-9]{1,9}")


class Referent(NamedTuple):
    node: Any
    path: str
    base: str
    """The URI in force around the node, before its own `$id`."""


@dataclass
class _Index:
    by_uri: dict[str, Referent] = field(default_factory=dict)
    by_name: dict[str, list[Referent]] = field(default_factory=dict)
    keywords: set[str] = field(default_factory=set)


def rebase(base: str, node: Any) -> str:
    uri = node.get("$id") if isinstance(node, dict) else None
    return _join(base, uri).partition("#")[0] if isinstance(uri, str) else base


def _join(base: str, ref: str) -> str:
    try:
        return base + ref if ref.startswith("#") else urljoin(base, ref)
    except ValueError:
        return ref


class References:
    def __init__(self, root: JsonObject, path: str) -> None:
        self._root = Referent(root, path, "")
        self._taken = set(object_at(root, "$defs"))
        self.names: dict[str, str] = {}
        """The name in `$defs` of each target, by its path."""
        self.pending: deque[tuple[str, Referent, int]] = deque()
        """Targets yet to be mended, each with the number of references that lead to it."""

    def find(self, ref: str, base: str) -> Referent | None:
        uri, _, fragment = _join(base, ref).partition("#")
        fragment = unquote(fragment)
        if fragment and not fragment.startswith("/"):
            return self._index.by_uri.get(f"{uri}#{fragment}")
        start = self._root if uri == rebase("", self._root.node) else self._index.by_uri.get(uri)
        return _follow(start, fragment) if start else None

    def guess(self, ref: str) -> Referent | None:
        """Generators paste one schema into another and leave its pointers as they were."""
        if ref.startswith("#") or "/" not in ref:
            places = self._index.by_name.get(unquote(ref).rpartition("/")[2], [])
            if places and all(place.node == places[0].node for place in places):
                return places[0]
        return None

    def name(self, place: Referent, distance: int) -> str:
        if place.path not in self.names:
            last = "root" if place.path == self._root.path else place.path.rpartition("/")[2]
            name = _UNSAFE.sub("_", last) or "_"
            if place.path != f"{self._root.path}/$defs/{name}":
                while name in self._taken:
                    name = f"{name}_{len(self._taken)}"
            self._taken.add(name)
            self.names[place.path] = name
            self.pending.append((name, place, distance))
        return self.names[place.path]

    def uses(self, keyword: str) -> bool:
        return keyword in self._index.keywords

    @cached_property
    def _index(self) -> _Index:
        index, pending = _Index(), [self._root]
        while pending:
            node, path, outer = place = pending.pop()
            base = rebase(outer, node)
            index.keywords.update(node)
            for key in ("$id", "id"):
                if isinstance(node.get(key), str):
                    index.by_uri.setdefault(_join(outer, node[key]).removesuffix("#"), place)
            for key in ("$anchor", "$dynamicAnchor"):
                if isinstance(node.get(key), str):
                    index.by_uri.setdefault(f"{base}#{node[key]}", place)
            for key in DEFINITIONS:
                for name, sub in object_at(node, key).items():
                    index.by_name.setdefault(name, []).append(Referent(sub, below(f"{path}/{key}", name), base))
            pending.extend(Referent(sub, where, base) for sub, where in children(node, path))
        return index


def _follow(place: Referent, pointer: str) -> Referent | None:
    node, path, base = place
    for token in pointer.split("/")[1:]:
        step = token.replace("~1", "/").replace("~0", "~")
        base, path = rebase(base, node), below(path, step)
        if isinstance(node, dict) and step in node:
            node = node[step]
        elif isinstance(node, list) and _INDEX.fullmatch(step) and int(step) < len(node):
            node = node[int(step)]
        else:
            return None
    return Referent(node, path, base)
