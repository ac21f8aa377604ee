"""Seeded properties of what reads rules and arguments: nothing crashes it, and nothing gets past it."""

import json
import re
import sys
from contextlib import suppress
from decimal import Decimal
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mcp_durable.catalog.formats import documents, jsonc
from mcp_durable.core import jsontext, paths, patterns
from mcp_durable.core.conditions import Condition, evaluate, loosens
from mcp_durable.core.errors import ConfigError
from mcp_durable.core.folding import ReadKeys, fold
from mcp_durable.core.rules import Rule, clash_with, needs_approval
from tests.guards.go_server import field, simple_fold


def values(leaves, keys):
    def nested(inner):
        return st.lists(inner, max_size=3) | st.dictionaries(keys, inner, max_size=3)

    return st.recursive(leaves, nested, max_leaves=8)


AWKWARD = st.text('a/*#,:"\\]}\n\xa0', max_size=6)
NUMBERS = st.integers(-2, 2) | st.integers() | st.floats(allow_nan=False, allow_infinity=False)
DATA = values(st.none() | st.booleans() | NUMBERS | AWKWARD, AWKWARD)
ODD_NUMBERS = st.sampled_from(["1e999999", "-1e-999999", "9" * 5000, "NaN", "0." + "9" * 30]).map(jsontext.loads)
ORDERS = st.sampled_from(["greater_than", "at_least", "less_than", "at_most"])
TESTS = st.one_of(
    st.dictionaries(st.sampled_from(["equals", "not_equals"]), DATA, min_size=1),
    st.dictionaries(ORDERS, NUMBERS, min_size=1),
    st.fixed_dictionaries({"one_of": st.lists(DATA, min_size=1, max_size=3)}),
    st.fixed_dictionaries({"matches": AWKWARD}),
)
GAPS = st.sampled_from(["", " ", "\r\n", "\xa0", '// "a", ]\n', '# }"\n', '/* // "\n, */', "/**/"])


def condition(test):
    return Condition.model_validate({"path": "$.arguments.x", **test})


def judge(test, value):
    return evaluate(condition(test), {"arguments": {"x": value}})


# JSONC


@given(DATA, st.data())
def test_comments_and_trailing_commas_change_nothing(value, data):
    def written(value):
        if isinstance(value, dict):
            text = enclosed("{", [f"{written(key)}:{written(item)}" for key, item in value.items()], "}")
        elif isinstance(value, list):
            text = enclosed("[", list(map(written, value)), "]")
        else:
            text = json.dumps(value, ensure_ascii=False)
        return data.draw(GAPS) + text + data.draw(GAPS)

    def enclosed(opening, items, closing):
        trailing = "," if items and data.draw(st.booleans()) else ""
        return opening + ",".join(items) + trailing + data.draw(GAPS) + closing

    text = written(value)
    assert jsonc.loads(text) == value
    assert len(jsonc.plain(text)) == len(text)


PIECES = [*"{}[],:\"\\#\n\r=.'\0é", "//", "/*", "*/", '"a"', '"a":', "a = ", "1", "1e999", "NaN", "9" * 5000, "true"]


@given(st.lists(st.sampled_from(PIECES), max_size=12), st.sampled_from(["", "{", '{"a":', "[a]\n"]))
def test_any_text_is_a_document_or_a_fault_that_names_the_file(pieces, start):
    with suppress(ConfigError):
        document = documents.parse(Path("c.json"), (start + "".join(pieces)).encode())
        assert document.where(*list(document.data)[:1]).startswith("c.json, line ")


@given(AWKWARD, DATA, GAPS)
def test_a_repeated_key_never_replaces_the_first(key, value, gap):
    with pytest.raises(json.JSONDecodeError, match="duplicate"):
        jsonc.loads(f"{{{json.dumps(key)}: true,{gap}{json.dumps(key, ensure_ascii=False)}: {json.dumps(value)}}}")


# Conditions, paths and patterns


@given(TESTS, TESTS, DATA | ODD_NUMBERS)
def test_any_condition_takes_any_value(test, other, value):
    assert judge(test, value) in (True, False, None)
    assert loosens(condition(test), condition(other)) in (True, False)


@given(DATA, DATA | ODD_NUMBERS)
def test_the_tests_of_equality_agree(expected, value):
    verdict = judge({"equals": expected}, value)
    assert judge({"one_of": [expected]}, value) is verdict
    assert judge({"not_equals": expected}, value) is (None if verdict is None else not verdict)
    assert judge({"equals": expected}, expected) is True


@given(st.lists(DATA.filter(lambda each: each is not None), min_size=1, max_size=3), DATA)
def test_a_null_among_the_choices_matters_only_to_null(choices, value):
    without = judge({"one_of": choices}, value)
    assert judge({"one_of": [*choices, None]}, value) is (True if value is None else without)


@pytest.mark.parametrize(
    ("test", "value", "verdict"),
    [
        ({"equals": None}, 0, False),
        ({"not_equals": None}, "", True),
        ({"one_of": ["all", 1]}, 2, False),
        ({"one_of": ["all", 1]}, "some", False),
        ({"one_of": ["all", 1]}, " 1.0", None),
        ({"one_of": ["all", True]}, "yes", None),
        ({"one_of": [5, True]}, 1, None),
        ({"equals": {"force": True}}, {"force": 1}, None),
        ({"not_equals": [1]}, ["1"], None),
        ({"equals": 2**53 + 1}, Decimal(f"{2**53 + 1}.0"), True),
        ({"equals": 5}, Decimal("5.00000000000000000001"), None),
        ({"at_least": 100}, Decimal("99.99999999999999999999"), None),
    ],
    ids=str,
)
def test_what_a_server_may_read_otherwise_is_not_judged(test, value, verdict):
    assert judge(test, value) is verdict


@given(st.lists(st.sampled_from([*"$.[]'\"*a0\n", ".arguments", "[0]", "['a']"]), max_size=6), DATA)
def test_any_text_is_a_path_or_is_refused(pieces, value):
    path = "$.arguments" + "".join(pieces)
    try:
        steps = paths.steps(path)
    except ValueError:
        return
    with suppress(paths.MissingField):
        paths.lookup(path, {"arguments": value})
    built = value
    for step in reversed(steps):
        built = [built] * (step + 1) if isinstance(step, int) else {step: built}
    assert paths.lookup(path, built) is value


@given(*[st.text("aA*?[]!^-\\.\n", max_size=6)] * 2)
def test_only_a_star_and_a_question_mark_are_special(pattern, name):
    expression = "".join({"*": ".*", "?": "."}.get(each, re.escape(each)) for each in pattern)
    for text in (name, pattern, pattern.replace("*", name)):
        assert patterns.matches(pattern, text) is bool(re.fullmatch(expression, text, re.DOTALL))


# Keys that fold


def test_every_character_folds_as_each_reader_takes_it():
    for character in map(chr, range(sys.maxunicode // 8)):  # no later plane has case
        cased = (simple_fold(character), character.upper(), character.lower())
        assert {fold(each) for each in cased} == {fold(character)}, hex(ord(character))


KEYS = st.sampled_from(["k", "K", "\u212a", "s", "S", "\u017f", "x"])
LEAVES = st.integers(0, 3)


@given(st.dictionaries(KEYS, LEAVES | st.dictionaries(KEYS, LEAVES)), st.dictionaries(KEYS, LEAVES), LEAVES)
def test_a_call_that_passes_is_one_that_go_reads_as_we_do(others, inner, amount):
    rule = Rule.model_validate({"approval": {"when": {"path": "$.arguments.k.s", "greater_than": 1}}})
    arguments = {"k": {"s": amount, **inner}, **others}
    if not clash_with(rule, arguments) and not needs_approval(rule.approval, {"arguments": arguments}):
        as_go_reads = json.loads(json.dumps(arguments), object_pairs_hook=list)
        assert field(field(as_go_reads, "k"), "s") <= 1


def test_each_key_is_folded_once_however_many_paths_there_are(monkeypatch):
    read, folded = ReadKeys.along(("a", f"key{number}") for number in range(500)), []
    monkeypatch.setattr("mcp_durable.core.folding.fold", folded.append)
    assert read.clash({"a": dict.fromkeys(map(str, range(1000)))}) is None
    assert len(folded) == 1001
