import re

from hypothesis import given, seed, settings
from hypothesis import strategies as st

from mcp_durable.tools.names import assign_names

parts = st.text("a_.1é\n", max_size=3) | st.text("ab", min_size=20, max_size=21)


def names(*wanted, prefixed=True, **options):
    return list(assign_names(wanted, prefixed=prefixed, max_length=50, **options).values())


def test_sound_names_are_plain():
    assert names(("git", "git_log"), ("my-notes", "a__b")) == ["git__git_log", "my-notes__a__b"]
    assert names(("git", "report_20240101"), prefixed=False) == ["report_20240101"]


@seed(1)
@settings(max_examples=200, deadline=None, database=None)
@given(st.lists(st.tuples(parts, parts), max_size=12, unique=True), st.booleans(), st.integers(16, 64))
def test_names_are_valid_unique_and_do_not_depend_on_company(wanted, prefixed, limit):
    options = {"prefixed": prefixed, "max_length": limit, "reserved": {"a", "a__a"}}
    assigned = assign_names(wanted, **options)
    assert len({*assigned.values()} - {"a", "a__a"}) == len(wanted)
    assert assigned == assign_names(wanted[::-1], **options)
    for pair, name in assigned.items():
        assert re.fullmatch(rf"[A-Za-z_][A-Za-z0-9_-]{{0,{limit - 1}}}", name)
        if prefixed or [tool for _, tool in wanted].count(pair[1]) == 1:
            assert assign_names([pair], **options) == {pair: name}


def test_a_tool_cannot_take_a_mended_name_by_copying_it():
    [mended] = names(("s", "a.b"))
    impostor = ("s", mended.removeprefix("s__"))
    assert names(("s", "a.b"), impostor)[0] == mended
    assert names(impostor) != [mended]


def test_a_long_server_name_gives_way_to_the_tool():
    assert "__read_file_" in names(("s" * 80, "read_file"))[0]


def test_a_rename_holds_its_name_while_its_tool_is_away():
    renames = {("bank", "charge"): "shop__pay"}
    [displaced] = names(("shop", "pay"), renames=renames)
    assert names(("bank", "charge"), ("shop", "pay"), renames=renames) == ["shop__pay", displaced]


def test_two_tools_renamed_alike_both_lose_the_name():
    renames = {("a", "x"): "pay", ("b", "x"): "pay"}
    assert len({*names(*renames, renames=renames)} - {"pay"}) == 2
