"""The rule "ask me before anything destructive", in a catalog that is ours to write. The file's other text is kept."""

from copy import deepcopy
from pathlib import Path

from mcp_durable.catalog.formats import documents, rewriting
from mcp_durable.catalog.formats.documents import Document
from mcp_durable.catalog.install import own
from mcp_durable.core.errors import ConfigError
from mcp_durable.core.jsontext import object_at

PATTERN = "*/*[destructive]"
_PLACE = ("durable", "tools", PATTERN)


def _opened(path: Path) -> Document:
    document = own.opened(path)
    for depth in range(len(_PLACE)):
        if not isinstance(object_at(document.data, *_PLACE[:depth]).get(_PLACE[depth], {}), dict):
            raise ConfigError(f'{document.where(*_PLACE[: depth + 1])}: "{_PLACE[depth]}" must be an object.')
    return document


def turn_on(path: Path) -> bool:
    """Whether that changed anything. The rule goes first, so that it weakens no approval that the user has written."""
    document = _opened(path)
    rules = object_at(document.data, "durable", "tools")
    if object_at(rules, PATTERN).get("approval") not in (None, False):
        return False
    if PATTERN not in rules and any("approval" in object_at(rule) for rule in rules.values()):
        documents.write(rewriting.with_first_member(document, _PLACE, {"approval": True}))
        return True
    data = place = deepcopy(document.data)
    for key in _PLACE:
        place = place.setdefault(key, {})
    place["approval"] = True
    documents.write(rewriting.rewritten(document, data))
    return True


def turn_off(path: Path) -> bool:
    """Whether that changed anything. What it leaves empty goes too."""
    document = _opened(path)
    if "approval" not in object_at(document.data, *_PLACE):
        return False
    data = deepcopy(document.data)
    del object_at(data, *_PLACE)["approval"]
    for depth in reversed(range(len(_PLACE))):
        if not object_at(data, *_PLACE[: depth + 1]):
            del object_at(data, *_PLACE[:depth])[_PLACE[depth]]
    documents.write(rewriting.rewritten(document, data))
    return True


def exceptions(path: Path) -> list[str]:
    """The patterns that come later and have an `approval` of their own, which holds for their tools."""
    rules = object_at(_opened(path).data, "durable", "tools")
    later = list(rules)[list(rules).index(PATTERN) + 1 :] if PATTERN in rules else []
    return [pattern for pattern in later if object_at(rules, pattern).get("approval", True) is not True]
