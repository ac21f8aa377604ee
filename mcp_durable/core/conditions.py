"""Conditions on arguments and outputs. They have three values, so that each user can fail closed."""

import operator
from collections.abc import Callable, Iterable
from decimal import Decimal
from typing import Annotated, Any, Self

from pydantic import Field, StrictFloat, StrictInt, model_validator

from mcp_durable.core import paths, patterns
from mcp_durable.core.jsontext import JsonObject, canonical, dumps, is_number
from mcp_durable.core.model import Model

_ORDERS: dict[str, Callable[[Decimal, Decimal], bool]] = {
    "greater_than": operator.gt,
    "at_least": operator.ge,
    "less_than": operator.lt,
    "at_most": operator.le,
}


class Condition(Model):
    """Tests on the value at a path. It holds when all of them do."""

    path: str
    """Where the value is, such as `$.arguments.amount`."""
    equals: Any = None
    """The value is this one."""
    not_equals: Any = None
    """The value is another of the same type."""
    one_of: Annotated[list[Any], Field(min_length=1)] | None = None
    """The value is one of these."""
    matches: str | None = None
    """The value is text that fits this pattern (`*` and `?`)."""
    greater_than: StrictInt | StrictFloat | None = None
    """The value is a number above this one."""
    at_least: StrictInt | StrictFloat | None = None
    """The value is this number or above."""
    less_than: StrictInt | StrictFloat | None = None
    """The value is a number below this one."""
    at_most: StrictInt | StrictFloat | None = None
    """The value is this number or below."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        paths.steps(self.path)
        if not self.tests():
            names = ", ".join(name for name in type(self).model_fields if name != "path")
            raise ValueError(f"a condition needs a test: one of {names}")
        return self

    def tests(self) -> JsonObject:
        given = {name: getattr(self, name) for name in sorted(self.model_fields_set - {"path"})}
        return {name: value for name, value in given.items() if value is not None or name.endswith("equals")}

    def __str__(self) -> str:
        return " and ".join(f"{self.path} {name} {dumps(value)}" for name, value in self.tests().items())


def _kind(value: object) -> type:
    if is_number(value):
        return float
    if isinstance(value, float | Decimal):  # NaN and the infinities compare with nothing
        return object
    return type(value)


def _among(value: Any, choices: list[Any]) -> bool | None:
    if not any(choice is None or _kind(choice) is _kind(value) for choice in choices):
        return None
    return any(canonical(value) == canonical(choice) for choice in choices)


def _test(name: str, expected: Any, value: Any) -> bool | None:
    if name in _ORDERS:
        return _ORDERS[name](Decimal(str(value)), Decimal(str(expected))) if is_number(value) else None
    if name == "matches":
        # `/safe/../etc` fits `/safe/*` as text, and names a place outside it.
        judged = isinstance(value, str) and not (patterns.is_path(expected) and patterns.climbs(value))
        return patterns.matches(expected, value) if judged else None
    found = _among(value, expected if name == "one_of" else [expected])
    return found if found is None or name != "not_equals" else not found


def _all(verdicts: Iterable[bool | None]) -> bool | None:
    seen = set(verdicts)
    return None if None in seen else False not in seen


def evaluate(condition: Condition | list[Condition], facts: JsonObject) -> bool | None:
    """Whether every test holds; `None` when a field is missing or of the wrong type."""
    if isinstance(condition, list):
        return _all(evaluate(each, facts) for each in condition)
    try:
        value = paths.lookup(condition.path, facts)
    except paths.MissingField:
        return None
    return _all(_test(name, expected, value) for name, expected in condition.tests().items())


def loosens(inner: Condition, outer: Condition) -> bool:
    """Whether `inner` plainly asks for a value that `outer` forbids."""
    if inner.path != outer.path:
        return False
    for name, asked in inner.tests().items():
        for limit_name, limit in outer.tests().items():
            if name in ("equals", "one_of"):
                if any(not _test(limit_name, limit, each) for each in (asked if name == "one_of" else [asked])):
                    return True
            elif name == limit_name == "matches":
                if not patterns.covers(limit, asked):
                    return True
            elif {name, limit_name} <= {"less_than", "at_most"}:
                if asked > limit or (asked == limit and (name, limit_name) == ("at_most", "less_than")):
                    return True
            elif {name, limit_name} <= {"greater_than", "at_least"} and (
                asked < limit or (asked == limit and (name, limit_name) == ("at_least", "greater_than"))
            ):
                return True
    return False
