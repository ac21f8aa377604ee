"""The index gives just what reading every call would, whatever has changed since it was made."""

import itertools
import random

import pytest

from mcp_durable.core import events, jsontext
from mcp_durable.journal import CallFilter, Payload
from mcp_durable.journal.search import finding, indexing, segments, signatures
from tests.journal.kit import answer_call, new_call, send_call

pytestmark = pytest.mark.anyio

WORDS = ["Straße", "日本語", "100%", "a_b", "axb", 'say "hi"', "C:\\dir", "one\ntwo", "é", "1000", "10000", "\ud800"]
SEARCHES = [*WORDS, "STRASSE", "本", "%", "_b", '"', "\\", "e\u0301", "0000", "absent", "a", "one two", "NEAR(a b)*"]


def make(tx, at, word, folder, said):
    """Each forty are in a segment of their own."""
    request = Payload("request", jsontext.encode({"arguments": {"note": word}}))
    fields = {"cwd": f"/w/{folder}", "created_at": float(at), "run": folder, "envelope_path": f"/e_root/e_{folder}/"}
    call = send_call(tx, payload=request, id=f"c_{at:x}", **fields)
    tx.sql.run("UPDATE calls SET seq = ? WHERE id = ?", (at // 40 * segments.SIZE + at + 5000, call.id))
    if said is not None:
        answer_call(tx, call, Payload("answer", jsontext.encode({"result": {"content": [{"text": said}]}})))


async def test_it_agrees_with_reading_every_call(journal, monkeypatch):
    monkeypatch.setattr(indexing, "MOST_BEHIND", 0)
    monkeypatch.setattr(indexing, "_LARGEST_INDEXED", 50_000)
    pick = random.Random(1).choice
    made = {at: [pick(WORDS), pick("xy"), pick([None, *WORDS])] for at in range(1, 160)}
    made[3][2], made[90][2] = "y" * 8190 + "seam" + "y" * 9000, "z" * 70_000 + "huge"
    await journal.write(lambda tx: [make(tx, at, *each) for at, each in made.items()])

    def expected(text, folder, until):
        text = text.casefold().replace("e\u0301", "é")
        has_text = {at for at, (word, _, said) in made.items() if text in f"{word}\0{said or ''}".casefold()}
        return [at for at in reversed(made) if at in has_text and folder in (None, made[at][1]) and at <= until]

    def check(tx):
        for text, (folder, until) in itertools.product([*SEARCHES, "seam", "huge"], [(None, 999), ("x", 100)]):
            wanted = CallFilter(search=text, until=until, workspaces=[f"/w/{folder}"] if folder else [])
            found = [int(call.created_at) for call in tx.calls.find(wanted)]
            # These are in ids and names too.
            assert set(found) >= set(expected(text, folder, until))
            assert found == expected(text, folder, until) or text in ("a", "_b", "0000", "1000"), text
        applied = CallFilter(effects=["applied"], within="/e_root/e_y/", run="y")
        answered = [at for at in reversed(made) if made[at][1] == "y" and made[at][2] is not None]
        assert [call.created_at for call in tx.calls.find(applied)] == answered
        (*_, (seq, _)), rest = tx.calls.find_numbered(applied, 7), answered[7:12]
        assert [call.created_at for _, call in tx.calls.find_numbered(applied, 5, seq)] == rest

    def candidates(text):
        return journal.read(lambda tx: len(list(finding._by_index(tx.sql, CallFilter(), [text], 2**40))))

    await indexing.keep_up(journal)
    await journal.read(check)
    assert (await candidates(b"absent"), await candidates(b"seam")) == (1, 2)  # the huge one is always read

    def change(tx):
        for at in list(made):
            call = tx.calls.get(f"c_{at:x}")
            if 40 <= at < 80 or at == 90:
                tx.forget(call)
                made.pop(at)
            elif made[at][2] is None:
                answer_call(tx, call, Payload("answer", b'{"error":{"message":"axb"}}'))
                made[at][2] = "axb"
            elif at < 10:
                tx.record(call, events.CallPurged(tx.now))
                tx.calls.drop_payloads(call.id)
                made[at][::2] = "", ""

    await journal.write(change)
    await journal.read(check)
    await indexing.forget_pruned(journal)
    await journal.read(check)
    assert (await candidates(b"absent"), await candidates(b"seam")) == (0, 0)
    count = "SELECT count(DISTINCT segment), (SELECT count(*) FROM search_deletions) FROM search_bands"
    assert await journal.read(lambda tx: tx.sql.rows(count)) == [(3, 0)]


async def test_of_two_that_index_at_once_only_the_first_counts(journal):
    await journal.write(lambda tx: make(tx, 1, "first", "x", None))
    stale = await journal.read(lambda tx: indexing.prepare(tx.sql, tx.sql.horizon))
    await journal.write(lambda tx: make(tx, 2, "second", "x", None))
    fresh = await journal.read(lambda tx: indexing.prepare(tx.sql, tx.sql.horizon))
    assert await journal.write(lambda tx: [indexing.commit(tx.sql, each) for each in (fresh, stale)]) == [True, False]
    assert len(await journal.read(lambda tx: tx.calls.find(CallFilter(search="second")))) == 1


def test_the_bits_are_those_that_journals_hold():
    bits = signatures.of_call(new_call(0), "Grüße, 1000".encode())
    assert (len(bits), sum(bits)) == (68, 1330015)
