"""Conditions on arguments and outputs. They have three values, so that each user can fail closed."""

import operator
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from decimal import Decimal
from typing import Annotated, Any, Self

from pydantic import Field, StrictFloat, StrictInt, model_validator

from mcp_durable.core import folding, paths, patterns, principals
from mcp_durable.core.jsontext import JsonObject, dumps, is_number
from mcp_durable.core.model import Model

_ORDERS: dict[str, Callable[[Decimal, Decimal], bool]] = {
    "greater_than": operator.gt,
    "at_least": operator.ge,
    "less_than": operator.lt,
    "at_most": operator.le,
}
# What lenient readers take for a boolean.
_TRUTH_WORDS = dict.fromkeys(("true", "t", "yes", "y", "on"), 1) | dict.fromkeys(("false", "f", "no", "n", "off"), 0)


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
        tests = {name: value for name, value in given.items() if value is not None or name.endswith("equals")}
        if self.is_about("principal"):
            return {name: _with_full_names(value) for name, value in tests.items()}
        return tests

    def is_about(self, root: str) -> bool:
        return root in self.path and paths.steps(self.path) == [root]

    def reads(self) -> Iterator[folding.Steps]:
        """Its path, and those into the objects that it compares with."""
        steps = paths.steps(self.path)
        for compared in (self.equals, self.not_equals, *(self.one_of or ())):
            yield from folding.paths_in(compared, steps)

    def __str__(self) -> str:
        return " and ".join(f"{self.path} {name} {dumps(value)}" for name, value in self.tests().items())


def _with_full_names(expected: Any) -> Any:
    if isinstance(expected, list):
        return [*map(_with_full_names, expected)]
    return principals.full_name(expected) if isinstance(expected, str) else expected


def _kind(value: object) -> type:
    if is_number(value):
        return float
    if isinstance(value, float | Decimal):  # NaN and the infinities compare with nothing
        return object
    return type(value)


def _exact(number: object) -> Decimal:
    return Decimal(str(number))


def _compare(holds: Callable[[Decimal, Decimal], bool], value: Any, expected: Any) -> bool | None:
    verdict = holds(_exact(value), _exact(expected))
    # A `Decimal` has more digits than a float holds. Most servers round it, and may come down on the other side.
    if isinstance(value, Decimal) and holds(_exact(float(value)), _exact(float(_exact(expected)))) != verdict:
        return None
    return verdict


def _same(value: Any, expected: Any) -> bool | None:
    """Any value either is null or is not. Apart from that, only values of one type can be compared."""
    if expected is None:
        return value is None
    if _kind(value) is not _kind(expected) or _kind(value) is object:
        return None
    if is_number(value):
        return _compare(operator.eq, value, expected)
    if isinstance(value, dict):
        return value.keys() == expected.keys() and _all(_same(value[key], expected[key]) for key in expected)
    if isinstance(value, list):
        return len(value) == len(expected) and _all(map(_same, value, expected))
    return bool(value == expected)


def _coerced(value: Any) -> Decimal | None:
    """The number that a lenient reader may take a boolean, a number or a text for."""
    if isinstance(value, str):
        value = _TRUTH_WORDS.get(value.strip().lower(), value)
    if isinstance(value, str | int | float | Decimal):
        with suppress(ArithmeticError, ValueError):
            number = Decimal(value) if isinstance(value, bool) else _exact(value)
            return number if number.is_finite() else None
    return None


def _among(value: Any, choices: list[Any]) -> bool | None:
    """A null among other choices says nothing of their type, and `"1"` is not told apart from a choice of `1`."""
    if value is None and None in choices:
        return True
    typed = [choice for choice in choices if choice is not None]
    verdicts = {_same(value, choice) for choice in typed if _kind(choice) is _kind(value)}
    if True in verdicts:
        return True
    if None in verdicts or (typed and not verdicts):
        return None
    of_other_types = {_coerced(choice) for choice in typed if _kind(choice) is not _kind(value)} - {None}
    return None if of_other_types and _coerced(value) in of_other_types else False


def _test(name: str, expected: Any, value: Any) -> bool | None:
    if name in _ORDERS:
        return _compare(_ORDERS[name], value, expected) if is_number(value) else None
    if name == "matches":
        # `/safe/../etc` fits `/safe/*` as text, and names a place outside it.
        judged = isinstance(value, str) and not (patterns.is_path(expected) and patterns.climbs(value))
        return patterns.matches(expected, value) if judged else None
    if name == "one_of":
        return _among(value, expected)
    same = _same(value, expected)
    return same if same is None or name == "equals" else not same


def _test_roles(name: str, expected: Any, roles: Any) -> bool | None:
    """A test that names a role asks whether the caller has such a role, and `not_equals` whether it has not."""
    if name != "one_of" and not isinstance(expected, str):
        return _test(name, expected, roles)
    verdicts = {_test(name, expected, role) for role in roles}
    if name == "not_equals":
        return _all(verdicts)
    return True if True in verdicts else None if None in verdicts else False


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
    test = _test_roles if condition.is_about("roles") else _test
    return _all(test(name, expected, value) for name, expected in condition.tests().items())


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
