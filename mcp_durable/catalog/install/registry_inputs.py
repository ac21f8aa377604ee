"""The inputs of a `server.json`: the values of its arguments, variables and headers, in our syntax.

The file is a stranger's, and chooses the names of its placeholders. So none of its text is read as one of our
variables, and `{path}` or `{github_token}` never means the user's variable of that name. What it leaves open is given
with `--set`, or read from a variable that nobody has set for anything else. Where a value goes is left to `registry`.
"""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from mcp_durable.catalog.variables import Unusable, literal
from mcp_durable.core.jsontext import JsonObject, object_at

_PLACEHOLDER = re.compile(r"(\$?\{[\w.-]+\})")
_AS_IN_A_SHELL = re.compile(r"(Bearer )?\$([A-Z_][A-Z\d_]*)")  # a catalog would read this from the environment


class BadValue(Unusable):
    """The fault is in what the user gave, so no other package is tried."""


class _Same:
    """Two arguments that are declared alike are still two inputs."""

    def __init__(self, item: JsonObject) -> None:
        self._item = item

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Same) and other._item is self._item


def label_of(name: object) -> str:
    return re.sub(r"[\W_]+", "_", str(name), flags=re.ASCII).strip("_").lower() or "value"


def _text(value: Any) -> str:
    if isinstance(value, dict | list):
        raise Unusable("one of its values is a list or an object, where text belongs")
    return str(value).lower() if isinstance(value, bool) else str(value)


class Inputs:
    """Those of one package or remote. `given` has the user's values, by label, in our syntax."""

    def __init__(self, server: str, given: Mapping[str, Sequence[str]]) -> None:
        self.notes: list[str] = []
        """What was left out or taken for a switch, and how to say otherwise."""
        self._prefix = f"MCP_INPUT_{label_of(server).upper()}_"
        self._given = given
        self._labels: dict[str, object] = {}
        """What each stands for."""

    def check_all_used(self) -> None:
        for label in self._given.keys() - self._labels.keys():
            known = ", ".join(self._labels) or "none"
            raise BadValue(f'it has no input "{label}" for --set. Its inputs are: {known}')

    def _label(self, name: object, meaning: object) -> str:
        """Different inputs of one name are numbered."""
        label, number = label_of(name), 1
        while self._labels.setdefault(label, meaning) != meaning:
            number += 1
            label = f"{label_of(name)}_{number}"
        return label

    def _variable(self, label: str) -> str:
        return f"${{env:{self._prefix}{label.upper()}}}"

    def _chosen(self, label: str, item: JsonObject, *, repeated: bool) -> list[str]:
        values, choices = list(self._given.get(label, ())), item.get("choices")
        if len(values) > 1 and not repeated:
            raise BadValue(f'its input "{label}" takes one value')
        if isinstance(choices, list) and choices and not set(values) <= set(map(_text, choices)):
            raise BadValue(f'its input "{label}" must be one of: {", ".join(map(_text, choices))}')
        return values

    def values(self, item: JsonObject, name: object, *, in_remote: bool = False) -> list[str]:
        """One for each time that it is passed. None if it is optional, has no default, and was not given."""
        if item.get("value") is not None:
            return self.filled(item, _text(item["value"]), in_remote=in_remote)
        label = self._label(name, _Same(item))
        if chosen := self._chosen(label, item, repeated=bool(item.get("isRepeated"))):
            return chosen
        if item.get("default") is not None:
            return self.filled(item, _text(item["default"]), in_remote=in_remote)
        if item.get("isRequired"):
            return [self._variable(label)]
        self.notes.append(f"leaves out {name}, which is optional. To pass it: --set {label}=VALUE")
        return []

    def is_given(self, item: JsonObject, name: object) -> bool:
        return self._label(name, _Same(item)) in self._given

    def note_switch(self, item: JsonObject, name: str) -> None:
        label = self._label(name, _Same(item))
        self.notes.append(f"passes {name} alone, since the file gives it no value. To give one: --set {label}=VALUE")

    def whole_value(self, text: str) -> str:
        """Of a header or a variable, where `$TOKEN` is one more way to write a placeholder."""
        found = _AS_IN_A_SHELL.fullmatch(text)
        if found is None or any(text in values for values in self._given.values()):
            return text
        label = self._label(found[2], found[2])
        (value,) = self._chosen(label, {}, repeated=False) or [self._variable(label)]
        return (found[1] or "") + value

    def filled(self, item: JsonObject, template: str, *, in_remote: bool) -> list[str]:
        """Braces around an undeclared name are text, as the schema says. But no URL or header is meant to have them."""
        variables = object_at(item, "variables")
        texts, gaps = [""], []
        for place, part in enumerate(_PLACEHOLDER.split(template)):
            name = part.strip("${}")
            if place % 2 == 0 or not (name in variables or in_remote):
                texts[-1] += part
                continue
            variable = object_at(variables, name)
            fixed, default = variable.get("value"), variable.get("default")
            if fixed is not None:
                texts[-1] += _text(fixed)
                continue
            label = self._label(name, (name, variable))
            chosen = self._chosen(label, variable, repeated=bool(item.get("isRepeated")))
            if not chosen and default is not None:
                texts[-1] += _text(default)
            else:
                gaps.append(chosen or [self._variable(label)])
                texts.append("")
        return _joined(texts, gaps)


def _joined(texts: list[str], gaps: list[list[str]]) -> list[str]:
    """The file's texts with the user's values between them, once for each repeat.

    A text is escaped only when it is whole, or a `$` from one of its parts could meet a `{` from the next.
    """
    counts = {len(values) for values in gaps} - {1}
    if len(counts) > 1:
        raise BadValue("the inputs of a repeated argument must be given equally often")
    if any(text.endswith("$") for text in texts[:-1]):
        raise Unusable('one of its values has a "$" just before a placeholder, which a catalog cannot say')
    joined = []
    for turn in range(max(counts, default=1)):
        values = [each[turn % len(each)] for each in gaps]
        joined.append("".join(literal(text) + value for text, value in zip(texts, [*values, ""], strict=True)))
    return joined
