"""The names under which clients see tools.

People attach permissions to a name. So a wrapped server's tools keep theirs, and in a catalog a name must not move to
another tool when a server comes or goes. There a name is worked out from its own server and tool: plain where no other
pair could give the same one, and marked with a digest of the pair otherwise.
"""

import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from itertools import count
from types import MappingProxyType

from mcp_durable.core.jsontext import digest

Pair = tuple[str, str]

_VALID = re.compile(r"[A-Za-z_][A-Za-z0-9_-]*")
_FORBIDDEN = re.compile(r"[^A-Za-z0-9_-]+")
_MARKED = re.compile(r".*_[0-9a-f]{8}")
_MARK_LENGTH = 9


def assign_names(
    wanted: Sequence[Pair],
    *,
    prefixed: bool,
    max_length: int,
    renames: Mapping[Pair, str] = MappingProxyType({}),
    reserved: Collection[str] = (),
) -> dict[Pair, str]:
    """A valid, unique name for each (server, tool). A rename gives the whole name, with no prefix.

    A rename holds its name even while its tool is absent from `wanted`.
    """
    pairs = sorted(set(wanted))
    plain = {pair: renames.get(pair) or _plain(pair, prefixed) for pair in pairs}
    chosen = Counter(renames.values())
    claims = Counter(name for pair, name in plain.items() if pair not in renames)
    names: dict[Pair, str] = {}
    for pair, name in plain.items():
        if name is None or name in reserved or len(name) > max_length or not _VALID.fullmatch(name):
            continue
        if chosen[name] == 1 if pair in renames else claims[name] == 1 and name not in chosen:
            names[pair] = name

    taken = {*names.values(), *chosen, *reserved}
    for pair in pairs:
        if pair not in names:
            stem = _stem(pair, renames.get(pair), prefixed, max_length - _MARK_LENGTH)
            candidates = (_mark(f"{stem}_{digest([*pair, attempt])[:6]}") for attempt in count())
            names[pair] = next(name for name in candidates if name not in taken)
            taken.add(names[pair])
    return {pair: names[pair] for pair in wanted}


def keep_names(wanted: Sequence[Pair], *, max_length: int, renames: Mapping[Pair, str]) -> dict[Pair, str]:
    """Each tool's own name, whatever it holds, unless a rename changes it or takes it."""
    taken = set(renames.values())
    kept = {pair: pair[1] for pair in wanted if pair not in renames and pair[1] not in taken}
    moved = [pair for pair in wanted if pair not in kept]
    return kept | assign_names(moved, prefixed=False, max_length=max_length, renames=renames, reserved={*kept.values()})


def _plain(pair: Pair, prefixed: bool) -> str | None:
    """None where another pair could come to the same name."""
    server, tool = pair
    if prefixed and ("__" in server or server.endswith("_")):
        return None
    name = f"{server}__{tool}" if prefixed else tool
    return None if _MARKED.fullmatch(name) and _mark(name[:-2]) == name else name


def _mark(name: str) -> str:
    """Two check digits tell our names from a tool's own, so no tool can take one by copying it."""
    return name + digest(name)[:2]


def _stem(pair: Pair, rename: str | None, prefixed: bool, room: int) -> str:
    server, tool = (_FORBIDDEN.sub("_", part) for part in (pair[0], rename or pair[1]))
    # A model picks a tool by the tool's own name, so the server's gives way first.
    stem = f"{server[: max(room - len(tool) - 2, room // 3)]}__{tool}" if prefixed and not rename else tool
    return (stem if _VALID.fullmatch(stem) else f"_{stem}")[:room]
