"""A person who approves a call sees all that is in it."""

import json
import re
import unicodedata

from hypothesis import given
from hypothesis import strategies as st

from mcp_durable.core.plain import printable
from tests.cli.terminal import Terminal, plain
from tests.delegation.kit import issue
from tests.guards.texts import READABLE, SCOTLAND, SMUGGLED, UNSEEN
from tests.holds.kit import begin
from tests.support.proxy import call_id


def assert_all_seen(output):
    assert not set(output.replace(READABLE, "")) & set(UNSEEN) - {"\n"}, output
    assert not re.search("pay\n(?! *│ )", output)  # after a line break, a bar shows that the text goes on


def test_commands_show_what_is_unseen_and_leave_the_rest_readable(proxy):
    proxy.configure(tools={"bank/charge": {"approval": True}})
    arguments = {"ref": SMUGGLED, SMUGGLED: READABLE}
    held = begin(proxy.connect(name=SMUGGLED), "bank__charge", issue(proxy, SMUGGLED).meta, **arguments)
    whole = (["show", held], ["approve", held, "--reason", SMUGGLED], ["--json", "show", held])
    for command in (["calls"], ["envelopes"], ["show", SMUGGLED], *whole):
        done = proxy.run(*command)
        assert_all_seen(done.stdout + done.stderr)
        if command in whole:
            assert READABLE in done.stdout
            assert r"\u200f\u2028\u2029\u202e\u2060\u2066\u3164\ufe01\ufe0f\ufeff\udb40\udc41" in done.stdout
    assert json.loads(done.stdout)["arguments"] == arguments


def test_the_clients_prompt_shows_it_too(proxy):
    proxy.configure(tools={"bank/charge": {"approval": {"elicit": True}}})
    handlers = {"elicitation/create": lambda params: {"action": "decline"}}
    client = proxy.connect(capabilities={"elicitation": {}}, handlers=handlers)
    arguments = {"ref": SMUGGLED, SMUGGLED: READABLE, "long": "x" * 5000}
    client.call("bank__charge", arguments)
    message = client.questions[0]["params"]["message"]
    assert_all_seen(message)
    assert READABLE in message
    assert json.loads(message.splitlines()[1]) == arguments


def test_a_plan_is_not_cut_to_the_terminal(proxy):
    proxy.configure(tools={"bank/charge": {"compensate": {"tool": "refund", "arguments": {"ref": "$.arguments.ref"}}}})
    charged = call_id(proxy.connect().call("bank__charge", {"ref": "r" * 300 + "end"}))
    assert "r" * 300 + "end" in plain(Terminal(proxy, "compensate", charged, "--dry-run", columns=80).finish())


def test_nothing_hides_behind_an_emoji():
    for carrier in ("❤\ufe0f", "👩\u200d💻", SCOTLAND, "\u06cc\u200c"):
        for hidden in ("\ufe0f\ufe0f", "\u200d\u200d", "\U000e0067\U000e007f", "\U000e0100"):
            assert "\\u" in printable(carrier + hidden)
    assert printable("\U0001f3f4\U000e0068\U000e0069\U000e007f").isprintable()


def test_every_control_and_every_format_character_without_a_glyph_is_escaped():
    drawn = ("ARABIC", "SYRIAC", "KAITHI")  # the signs that span a number
    for character in map(chr, range(0xE1000)):
        if unicodedata.category(character) in ("Cc", "Cf", "Cs", "Zl", "Zp"):
            assert printable(f"a{character}").isascii() or unicodedata.name(character).startswith(drawn)


@given(st.text(st.characters() | st.sampled_from(UNSEEN + READABLE)))
def test_json_that_is_made_printable_is_the_same_data(text):
    shown = printable(json.dumps(text, ensure_ascii=False))
    assert json.loads(shown) == json.loads(json.dumps(text, ensure_ascii=False))
    assert printable(shown) == shown
    assert len(shown.splitlines()) == 1
