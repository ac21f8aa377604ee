"""Whatever a child may do, its parent may."""

from contextlib import suppress
from itertools import pairwise

from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from mcp_durable.core import envelopes, patterns
from mcp_durable.core.backpressure import Contender, with_room
from mcp_durable.core.errors import Refusal
from mcp_durable.core.grants import Grant

NAMES = ["a/x", "a/y", "a/xy", "b/x"]
ARGUMENTS = [{}, {"n": "1"}, {"n": True}, *({"n": n} for n in range(4))]
TESTS = ["at_most", "less_than", "at_least", "greater_than", "equals", "not_equals"]

conditions = st.builds(lambda test, n: {"path": "$.arguments.n", test: n}, st.sampled_from(TESTS), st.integers(0, 3))
permits = st.fixed_dictionaries(
    {"tool": st.sampled_from(["*", "a/*", "*/x", "a/x*", "a/?", "a/x"]), "when": st.lists(conditions, max_size=2)}
)
limits = dict.fromkeys(("max_calls", "max_cost", "max_identical", "ttl"), st.integers(1, 4))
grants = st.fixed_dictionaries({"scope": st.lists(permits, min_size=1, max_size=2)}, optional=limits)


def chain_of(asked):
    chain = [envelopes.root("e0", "user", 0)]
    for terms in asked:
        with suppress(Refusal):
            chain.append(envelopes.child(chain, Grant.model_validate(terms), f"e{len(chain)}", "agent", 0))
    return chain


@settings(max_examples=150)
@given(st.lists(grants, min_size=2, max_size=5))
def test_a_childs_own_record_allows_nothing_that_its_parents_does_not(asked):
    """Each record is judged alone here, since judging whole chains would make this true of any child."""
    root, *issued = chain_of(asked)
    for parent, child in pairwise(issued):
        for name in NAMES:
            assert envelopes.lists([root, parent], name) or not envelopes.lists([root, child], name)
            for arguments in ARGUMENTS:
                if envelopes.out_of_scope([root, parent], name, arguments):
                    assert envelopes.out_of_scope([root, child], name, arguments)
        assert (child.expires_at or 99) <= (parent.expires_at or 99)
        assert all(child.budget[name] <= parent.budget.get(name, 99) for name in child.budget)


@settings(max_examples=100)
@given(st.lists(grants, min_size=1, max_size=4), st.lists(st.tuples(st.integers(1, 5), st.integers(0, 2)), max_size=12))
def test_no_subtree_spends_more_than_its_top_may(asked, calls):
    chain, admitted = chain_of(asked), []
    for depth, cost in calls:
        charged = envelopes.spend(chain[:depth], "twin", cost)
        if not envelopes.overspent(charged, cost, admitting=True):
            chain[:depth] = charged
            admitted.append((depth, cost))
    for level, envelope in enumerate(chain):
        costs = [cost for depth, cost in admitted if depth > level]
        assert len(costs) <= min(envelope.budget.get(name, 99) for name in ("max_calls", "max_identical"))
        assert sum(costs) <= envelope.budget.get("max_cost", 99)


@given(st.text("ab*?", max_size=4), st.text("ab*?", max_size=4), st.data())
def test_a_pattern_that_covers_another_matches_all_that_it_does(outer, inner, data):
    choices = {"*": st.text("abc", max_size=3), "?": st.sampled_from("abc")}
    name = "".join(data.draw(choices.get(symbol, st.just(symbol))) for symbol in inner)
    assert patterns.covers(inner, inner)
    assert patterns.matches(outer, name) or not patterns.covers(outer, inner)


def test_a_record_that_was_widened_is_still_bound_by_its_ancestors():
    root, parent, child = chain_of([{"scope": ["a/x"]}] * 2)
    assert envelopes.out_of_scope([root, parent, replace(child, scope=["*"])], "b/x", {})


def test_a_call_that_delegates_lends_its_room_to_one_call_beneath_it():
    def waiting(id, path):
        return Contender(id, path, "queued", "backpressure")

    agent = Contender("agent", "/top/", "running", None)
    line = [waiting("next agent", "/top/"), waiting("first", "/top/sub/"), waiting("second", "/top/sub/")]
    assert with_room([agent, *line], {"top": 1}, {"sub": "agent"}) == {"agent", "first"}
    assert with_room([agent, *line], {"top": 2}, {"sub": "agent"}) == {"agent", "next agent", "first"}
