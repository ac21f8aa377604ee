"""YAML as plain data, and where each value stands in the text.

`ruamel.yaml` does the parsing, and is slow to import, so this module is imported only for a file that needs it. As in
the clients that write YAML, the version is 1.2: `on`, `no` and a date are text.
"""

import json
import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from ruamel.yaml import YAML, events
from ruamel.yaml.constructor import DuplicateKeyError, SafeConstructor
from ruamel.yaml.error import MarkedYAMLError
from ruamel.yaml.nodes import MappingNode, ScalarNode, SequenceNode
from ruamel.yaml.reader import ReaderError
from ruamel.yaml.scanner import Scanner

MOST_VALUES = 200_000  # each alias counts in full, so a few lines can stand for billions

COMMENT = re.compile(r"#.*")
_HOLD_TEXT = ("command", "args", "env", "envs", "environment", "headers", "http_headers")
"""The keys of an entry whose values are passed on as text."""
_TAG = "tag:yaml.org,2002:"
_INDENTING_TAB = re.compile(r"(?m)^ *\t[ \t]*[^\s#]")


class Invalid(ValueError):
    """Why a text is not YAML that we take. The words quote no value."""

    def __init__(self, cause: str, offset: int = 0) -> None:
        super().__init__(cause)
        self.offset = offset


@dataclass
class Node:
    """A value as it is written, from its anchor if it has one."""

    kind: Literal["scalar", "alias", "list", "table"]
    start: int
    end: int
    anchor: str | None
    """The name that it gives itself, or for an alias the one that it refers to."""
    text: str = ""
    in_brackets: bool = False
    children: list["Node"] = field(default_factory=list)
    """A table's keys and values take turns."""

    def members(self) -> dict[str, tuple["Node", "Node"]]:
        return {key.text: (key, value) for key, value in zip(self.children[::2], self.children[1::2], strict=True)}

    def walk(self) -> Iterator["Node"]:
        yield self
        for child in self.children:
            yield from child.walk()


class _Scanner(Scanner):
    """YAML allows a tab wherever it does not indent, and the library allows almost none."""

    def scan_to_next_token(self) -> None:
        super().scan_to_next_token()
        while self.reader.peek() == "\t":
            line_start = self.reader.pointer - self.reader.column
            if _INDENTING_TAB.match(self.reader.buffer, line_start) and not self.flow_level:
                raise Invalid("it is indented with a tab. Use spaces", self.reader.index)
            self.reader.forward()
            super().scan_to_next_token()


class _Constructor(SafeConstructor):
    pass


for _tag in ("timestamp", "value"):
    _Constructor.add_constructor(_TAG + _tag, SafeConstructor.construct_yaml_str)


def _reader() -> Any:
    reader = YAML(typ="safe", pure=True)
    reader.Scanner, reader.Constructor = _Scanner, _Constructor
    reader.composer.warn_double_anchors = False
    return reader


def _composed(reader: Any, text: str) -> list[Any]:
    """Each node once, the root first. Empty for a text with no value."""
    root = reader.compose(text)
    nodes = {}
    waiting = [] if root is None else [root]
    while waiting:
        node = waiting.pop()
        if id(node) in nodes:  # by way of an alias
            continue
        nodes[id(node)] = node
        if isinstance(node, MappingNode):
            waiting += [each for pair in node.value for each in pair]
        elif isinstance(node, SequenceNode):
            waiting += node.value
    pairs = [pair for node in nodes.values() if isinstance(node, MappingNode) for pair in node.value]
    for holder in (value for key, value in pairs if key.value in _HOLD_TEXT):
        if isinstance(holder, MappingNode):
            holder.value = [(name, _as_written(reader, each)) for name, each in holder.value]
        elif isinstance(holder, SequenceNode):
            holder.value = [_as_written(reader, each) for each in holder.value]
    return list(nodes.values())


def _as_written(reader: Any, node: Any) -> Any:
    """Text, for a number or a boolean that would be passed on in another spelling: `--python 3.10` is not 3.1."""
    if not isinstance(node, ScalarNode) or node.tag not in (f"{_TAG}int", f"{_TAG}float", f"{_TAG}bool"):
        return node
    if json.dumps(reader.constructor.construct_document(node)) == node.value:
        return node
    return ScalarNode(f"{_TAG}str", node.value)


def _plain(value: Any, budget: Iterator[int]) -> Any:
    """JSON's types alone, and no part shared, so that a change to one entry is no change to another."""
    if next(budget, None) is None:
        raise Invalid(f"with its aliases written out it has more than {MOST_VALUES:,} values")
    if isinstance(value, dict):
        return {_key(key): _plain(item, budget) for key, item in value.items()}
    if isinstance(value, list):
        return [_plain(item, budget) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        raise Invalid("a number is not finite")
    if not isinstance(value, str | int | float | None):
        raise Invalid("a value has a tag, such as !!binary or !!set, that no client reads")
    return value


def _key(key: object) -> str:
    return key if isinstance(key, str) else json.dumps(key, default=str)


def loads(text: str) -> Any:
    """Raises `Invalid` and `RecursionError`."""
    reader = _reader()
    try:
        if not (nodes := _composed(reader, text)):
            raise Invalid("it has only comments. Write your servers in it")
        return _plain(reader.constructor.construct_document(nodes[0]), iter(range(MOST_VALUES)))
    except DuplicateKeyError as error:
        key = str(error.problem).split('"')[1]
        raise Invalid(f'the key "{key}" is a duplicate; keep one', error.problem_mark.index) from None
    except MarkedYAMLError as error:
        cause = ", ".join(filter(None, (error.context, error.problem)))
        raise Invalid(cause, (error.problem_mark or error.context_mark).index) from None
    except ReaderError as error:
        raise Invalid("it holds a control character", error.position) from None
    except Invalid:
        raise
    except (ValueError, TypeError, KeyError, AssertionError):
        raise Invalid("a value does not fit its tag, a key is not text, or its %YAML version is unknown") from None


def anchored_values(text: str) -> dict[int, Any]:
    """The data of each value that has an anchor, by where it starts."""
    reader = _reader()
    found = {node.start_mark.index: node for node in _composed(reader, text) if node.anchor}
    budget = iter(range(MOST_VALUES))
    return {start: _plain(reader.constructor.construct_document(node), budget) for start, node in found.items()}


def without_comments(text: str) -> str:
    """Of text that has no scalar in it. Every offset stays."""
    return COMMENT.sub(lambda found: " " * len(found[0]), text)


def tree(text: str) -> Node:
    """Of text that `loads` accepts."""
    open_nodes, scalar_end = [Node("list", 0, len(text), None)], 0
    for event in _reader().parse(text):
        start, end = event.start_mark.index, event.end_mark.index
        if isinstance(event, events.ScalarEvent):
            if start == end:  # the library puts a missing value at whatever comes next
                start = end = scalar_end + len(without_comments(text[scalar_end:start]).rstrip())
            scalar_end = end = start + len(text[start:end].rstrip())  # and gives a block the blank lines after it
            open_nodes[-1].children.append(Node("scalar", start, end, event.anchor, event.value))
        elif isinstance(event, events.AliasEvent):
            open_nodes[-1].children.append(Node("alias", start, end, event.anchor))
        elif isinstance(event, events.CollectionStartEvent):
            kind: Literal["list", "table"] = "table" if isinstance(event, events.MappingStartEvent) else "list"
            open_nodes.append(Node(kind, start, end, event.anchor, in_brackets=bool(event.flow_style)))
        elif isinstance(event, events.CollectionEndEvent):
            node = open_nodes.pop()
            node.end = end if node.in_brackets else node.children[-1].end
            open_nodes[-1].children.append(node)
    return open_nodes[0].children[0]


def _child(node: Node, key: str | int) -> tuple[Node, Node] | None:
    """Where a member or an item begins, and its value. An item is also found by its `name`."""
    if node.kind == "table":
        return node.members().get(str(key))
    for index, item in enumerate(node.children):
        name = item.members().get("name") if item.kind == "table" else None
        if key == index or (name and name[1].text == key):
            return item, item
    return None


def offset_of(text: str, path: Sequence[str | int]) -> int:
    """Of the value at this path, or of its nearest ancestor that is written out."""
    first = node = tree(text)
    for key in path:
        if not (found := _child(node, key)):
            break
        first, node = found
    return first.start
