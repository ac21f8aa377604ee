"""Conditions fail closed, and a pattern covers another only when it truly does."""

import itertools
import re
from decimal import Decimal

import pytest

from mcp_durable.core import paths, patterns
from mcp_durable.core.conditions import Condition, evaluate

VALUES = {
    "number": [0, 100, 100.5, -(2**70), Decimal("100.50000000000000000001")],
    "text": ["", "100", "eur"],
    "boolean": [True, False],
    "other": [None, [100], {"a": 100}, float("nan"), float("inf")],
}
TESTS = [
    *(({name: 100}, "number") for name in ("greater_than", "at_least", "less_than", "at_most", "equals", "not_equals")),
    ({"one_of": [1, 100]}, "number"),
    ({"one_of": ["eur"]}, "text"),
    ({"not_equals": "eur"}, "text"),
    ({"matches": "*"}, "text"),
    ({"equals": True}, "boolean"),
]


def judge(test, value):
    return evaluate(Condition.model_validate({"path": "$.arguments.x", **test}), {"arguments": {"x": value}})


@pytest.mark.parametrize(("test", "fits"), TESTS, ids=str)
def test_a_value_that_is_missing_or_of_the_wrong_type_is_neither_true_nor_false(test, fits):
    for kind, values in VALUES.items():
        assert {judge(test, value) is None for value in values} == {kind != fits}, kind
    condition = Condition.model_validate({"path": "$.arguments.x", **test})
    assert {evaluate(condition, {"arguments": each}) for each in ({}, None, [], "x", {"X": 1})} == {None}


def test_numbers_are_compared_without_rounding():
    assert judge({"greater_than": 100}, Decimal("100.00000000000000000001")) is None  # a server may round it
    assert judge({"greater_than": 2**53}, 2**53 + 1)
    assert judge({"equals": 2**53}, 2**53 + 1) is False
    assert judge({"equals": 100}, 100.0)
    orders = ("greater_than", "at_least", "less_than", "at_most")
    assert [judge({name: 0.1}, 0.1) for name in orders] == [False, True, False, True]


def test_one_test_that_cannot_be_judged_spoils_them_all():
    false, missing = (Condition(path=f"$.arguments.{name}", equals=2) for name in "xy")
    assert evaluate([false], {"arguments": {"x": 1}}) is False
    assert evaluate([false, missing], {"arguments": {"x": 1}}) is None


def test_a_template_keeps_types_and_never_reads_a_value_as_a_path():
    facts = {"arguments": {"items": [{"n": 2**70}], "note": "$.call_id"}, "call_id": "c_1"}
    filled = paths.fill({"n": ["$.arguments.items[0].n"], "note": "$.arguments['note']"}, facts)
    assert filled == {"n": [2**70], "note": "$.call_id"}
    with pytest.raises(paths.MissingField):
        paths.fill({"n": "$.arguments.items[1]"}, facts)


def words(letters, longest):
    return ["".join(each) for size in range(longest + 1) for each in itertools.product(letters, repeat=size)]


def test_matching_and_covering_over_every_short_pattern():
    names, matched = words("a[/", 5), {}
    for pattern in words("a[*?", 4):
        expression = re.compile("".join({"*": ".*", "?": "."}.get(each, re.escape(each)) for each in pattern))
        matched[pattern] = set(filter(expression.fullmatch, names))
        assert {name for name in names if patterns.matches(pattern, name)} == matched[pattern]
    for outer, inner in itertools.product(matched, repeat=2):
        if patterns.covers(outer, inner):
            assert matched[inner] <= matched[outer], (outer, inner)
        else:
            assert outer not in (inner, "*")
            assert "*" in inner or "?" in inner or inner not in matched[outer]
