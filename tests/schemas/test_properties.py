import copy
from decimal import Decimal

import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st

from mcp_durable.core import jsontext
from mcp_durable.schemas import PROFILES, sanitize
from tests.schemas import samples
from tests.schemas.rules import REPAIRING, accepts, check_listed, tool_with

quick = settings(max_examples=120, deadline=None, database=None)
randoms = st.randoms(use_true_random=True)
ODD_KEYS = ("a", "b c", "b>", "1")
words = st.sampled_from(samples.KEYWORDS) | st.text(max_size=4)
anything = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | words | st.sampled_from([Decimal("1e999"), "\ud800"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(words, inner, max_size=4),
    max_leaves=12,
)


def check_stable(tool, profile, modern):
    before = copy.deepcopy(tool)
    once = sanitize(tool, profile, modern=modern)
    assert repr(tool) == repr(before)
    assert (once.tool is None) == (once.withheld is not None)
    if once.tool is not None:
        if profile != "off":
            check_listed(once.tool, profile)
        twice = sanitize(jsontext.loads(jsontext.encode(once.tool)), profile, modern=modern)
        assert twice.tool == once.tool
        assert twice.repairs == ()
    return once


@seed(1)
@quick
@given(anything, anything, anything, st.sampled_from(PROFILES), st.booleans())
def test_any_json_is_listed_or_withheld(schema, output, other, profile, modern):
    assert sanitize(other, profile).tool is None or other["name"]
    fields = dict.fromkeys(("title", "description", "annotations", "icons", "execution", "_meta"), other)
    check_stable(tool_with(schema, outputSchema=output, **fields), profile, modern)


@pytest.mark.parametrize("profile", REPAIRING)
@seed(2)
@quick
@given(rng=randoms)
def test_faulty_schemas_come_out_sound_and_stay_so(profile, rng):
    schema, output = (samples.document(rng, junk=0.3, keys=ODD_KEYS) for _ in range(2))
    result = check_stable(tool_with(schema, outputSchema=output), profile, rng.random() < 0.5)
    assert isinstance(result.restore(samples.arguments(rng, keys=ODD_KEYS)), dict)


@pytest.mark.parametrize("profile", ["portable", "gemini"])
@seed(3)
@quick
@given(rng=randoms)
def test_nothing_accepted_is_rejected_and_lossless_means_equal(profile, rng):
    schema = samples.document(rng)
    result = sanitize(tool_with(schema), profile)
    lossless = all(repair.lossless for repair in result.repairs)
    for arguments in (samples.arguments(rng) for _ in range(25)):
        listed = result.tool is not None and accepts(result.tool["inputSchema"], arguments)
        if accepts(schema, arguments):
            assert listed
            assert result.restore(arguments) is arguments
        elif lossless:
            assert not listed


@seed(4)
@quick
@given(randoms, st.booleans())
def test_a_result_that_fitted_still_fits(rng, modern):
    schema = samples.document(rng)
    result = sanitize(tool_with({"type": "object"}, outputSchema=schema), modern=modern)
    for content in (samples.value(rng) for _ in range(25)):
        meant = isinstance(content, dict) or "properties" not in schema or "type" in schema
        if meant and accepts(schema, content) and "outputSchema" in result.tool:
            adapted = result.adapt_result({"content": [], "structuredContent": content})
            assert accepts(result.tool["outputSchema"], adapted["structuredContent"])
