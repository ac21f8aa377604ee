"""YAML is read as its clients read it, and edited without losing a line that was not meant."""

import re
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mcp_durable.catalog.formats import documents, rewriting
from mcp_durable.core.errors import ConfigError


def parsed(text):
    return documents.parse(Path("config.yaml"), text.encode())


@pytest.mark.parametrize(
    ("text", "data"),
    [
        ("a: on\nno: off\nb: 2026-01-02\nc: =\n", {"a": "on", "no": "off", "b": "2026-01-02", "c": "="}),
        ("a:\tb\t# why\n\t\nc:\n  -\td\t\n", {"a": "b", "c": ["d"]}),
        ("\ufeff---\r\na: |\r\n  x\r\n  \ty\r\n...\r\n", {"a": "x\n\ty\n"}),
        ("a: &a {x: 1}\nb:\n  <<: *a\n  8080: 2\n", {"a": {"x": 1}, "b": {"x": 1, "8080": 2}}),
        ('{\n\t"a": [1]\n}', {"a": [1]}),
        ("args: [3.10, 007, 0x10, True, 8080]\nt: 0.50", {"args": ["3.10", "007", "0x10", "True", 8080], "t": 0.5}),
        ("t: &t 1.10\nenv: {V: *t, ID: 1e3, ON: true}", {"t": 1.1, "env": {"V": "1.10", "ID": "1e3", "ON": True}}),
    ],
)
def test_what_people_write_reads_as_they_meant(text, data):
    assert parsed(text).data == data


LAUGHS = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{', '.join([f'*a{n}'] * 9)}]\n" for n in range(12))


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("a:\n\tb: 1\n", "line 2: .* a tab"),
        ("a:\n  b: 1\n\tc: 1\n", "line 3: .* a tab"),
        ("a: hunter22\nb: 1\na: hunter33\n", 'line 3: .* "a" is a duplicate'),
        ("a: 1\n---\nb: 2\n", "line 2: .* single document"),
        ("a: 1\nb: *gone\n", "line 2: .* undefined alias"),
        ('a: "hunter22\n', "line 1: .* quoted scalar"),
        ("a: 1\nb: \0\n", "line 2: .* control character"),
        ("a: !!python/object/apply:os.getpid []\n", "line 1: .* tag"),
        ("a: !!int hunter22\n", "tag"),
        ("a:\u00a01\nb: 2\n", "line 1: .* no-break space"),
        ("a: .nan\n", "not finite"),
        ("a: &a [*a]\n", "nested too deeply"),
        ("- a\n", "is an object"),
        ("# a: 1\n", "line 1: .* only comments"),
        pytest.param(LAUGHS, "more than 200,000 values", id="aliases"),
        pytest.param("a: 1\n" * 200_000, "too large", id="size"),
    ],
)
def test_a_fault_is_named_and_quotes_no_value(text, words):
    with pytest.raises(ConfigError, match=words) as raised:
        parsed(text)
    assert "hunter" not in raised.value.message


def test_an_edit_changes_its_own_lines_alone():
    before = parsed(
        "# top\na:   'x'  # one\nlist:\n- 1 # two\n\nb:\n    gone: [1,  # three\n      2]\n    c: >\n      d\n"
    )
    after = rewriting.rewritten(before, {"a": "x", "list": ["on", 1], "b": {"c": "d\n", "no": {"e": []}}})
    assert after.text == (
        "# top\na:   'x'  # one\nlist:\n- \"on\"\n- 1 # two\n\nb:\n    # three\n    c: >\n      d\n"
        '    "no":\n      e: []\n'
    )


LAID_OUT = """\
# 1.
a: &a
  a: &b [x, y]  # 2.
  # 3.
  b: |
    # text
  c:
b:
  <<: *a
  c: *b # 4.
c:
- name: x # 5.
  a: {a: 1, # 6.
    b: 2}
-   name: y
    b:
      - x  # 7.
      # 8.
      - y
- *a
"""
SCALARS = st.sampled_from(["x", "y", "no", "# a: b", "\u2028\x7f\n", 1, None])
VALUES = st.recursive(
    SCALARS, lambda each: st.lists(each, max_size=3) | st.dictionaries(st.sampled_from("abc"), each), max_leaves=4
)


def changed(value, draw):
    if not isinstance(value, dict | list) or not draw(st.integers(0, 7)):
        return draw(st.just(value) | VALUES)
    if isinstance(value, dict):
        kept = {key: changed(item, draw) for key, item in value.items() if draw(st.integers(0, 7))}
        return kept | draw(st.dictionaries(st.just("on"), VALUES))
    kept = [changed(item, draw) for item in value if draw(st.integers(0, 7))]
    return draw(st.lists(VALUES, max_size=1)) + kept + draw(st.lists(VALUES, max_size=1))


@settings(deadline=None, max_examples=60)
@given(st.data())
def test_any_edit_gives_the_new_data_and_keeps_every_comment(data):
    before = parsed(LAID_OUT)
    wanted = {key: changed(value, data.draw) for key, value in before.data.items()}
    after = rewriting.rewritten(before, wanted)
    assert after.data == wanted
    assert sorted(re.findall(r"# \d\.", after.text)) == re.findall(r"# \d\.", LAID_OUT)
