"""The verifier, through the installed command, on files made with the package alone."""

import base64
import io
import json
import subprocess
import sys
from pathlib import Path

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec
from hypothesis import given, settings
from hypothesis import strategies as st

from receipts import chain, keys, models, verify

OURS, THEIRS = (keys.Signer(keys.new_private_key()) for _ in range(2))
AT = "2030-01-31T09:00:00.000Z"


def export(tools="abcd", signer=OURS):
    tip, lines = chain.Tip(), []
    for tool in tools:
        payload = tip.next_payload("call", AT, {"tool": tool})
        tip = tip.after(payload)
        lines.append(signer.line(payload))
    return [*lines, signer.line(tip.next_payload(chain.HEAD, AT, {}))]


def edited(line):
    envelope = json.loads(line)
    envelope["payload"] = base64.b64encode(base64.b64decode(envelope["payload"]).replace(b'"b"', b'"x"')).decode()
    return json.dumps(envelope).encode() + b"\n"


@pytest.fixture
def check(proxy):
    def run(lines, *more, status, pem=OURS.public_pem):
        (proxy.workspace / "key.pem").write_text(pem)
        (proxy.workspace / "receipts.jsonl").write_bytes(b"".join(lines))
        return proxy.cli("receipts", "verify", "receipts.jsonl", "--key", "key.pem", *more, status=status)

    return run


GOOD = export()
BAD = {
    "edited": ([GOOD[0], edited(GOOD[1]), *GOOD[2:]], 2, "the line was changed"),
    "reordered": ([GOOD[0], GOOD[2], GOOD[1], *GOOD[3:]], 2, "reordered"),
    "cut at the start": (GOOD[1:], 1, "start of the file is missing"),
    "cut at the end": (GOOD[:-1], 5, "head is missing"),
    "cut before the head": ([*GOOD[:3], GOOD[4]], 4, "removed"),
    "cut in a line": ([*GOOD[:4], GOOD[4][:50]], 5, "not a DSSE envelope"),
    "empty": ([], 1, "empty"),
    "signed by another key": (export(signer=THEIRS), 1, "not among the keys"),
    "spliced": ([*GOOD[:2], *export("axcd")[2:]], 3, "different chains"),
    "continued past its head": ([*GOOD, GOOD[0]], 6, "follows the head"),
}


@pytest.mark.parametrize("fault", BAD)
def test_a_bad_file_exits_1_and_names_its_first_bad_line(check, fault):
    lines, number, why = BAD[fault]
    message = check(lines, status=1)["error"]["message"]
    assert f"line {number}:" in message
    assert why in message


def test_a_file_as_windows_saves_it_verifies_and_no_home_is_made(check, proxy):
    saved = [b"\xef\xbb\xbf", *(line.replace(b"\n", b"\r\n") for line in GOOD), b"\r\n"]
    report = check(saved, status=0, pem=(THEIRS.public_pem + OURS.public_pem).replace("\n", "\r\n"))
    assert (report["receipts"], report["kinds"]) == (4, {"call": 4})
    assert not proxy.home.exists()


def test_an_earlier_head_shows_a_history_that_was_rewritten_or_rolled_back(check, proxy):
    (proxy.workspace / "head").write_bytes(export("abc")[-1])
    assert check(GOOD, "--head", "head", status=0)["ok"]
    assert "line 3: it is not the receipt" in check(export("axcd"), "--head", "head", status=1)["error"]["message"]
    assert "vouches for 3" in check(export("ab"), "--head", "head", status=1)["error"]["message"]


def test_a_key_that_cannot_be_used_exits_2(check):
    form = serialization.Encoding.PEM, serialization.PublicFormat.SubjectPublicKeyInfo
    other = ec.generate_private_key(ec.SECP256R1()).public_key().public_bytes(*form)
    for pem, why in ((b"", "no public key"), (keys.new_private_key(), "private key"), (other, "not Ed25519")):
        assert why in check(GOOD, status=2, pem=pem.decode())["error"]["message"]


def verified(data):
    return verify.verify(io.BytesIO(data), keys.public_keys(OURS.public_pem.encode()))


@settings(max_examples=400)
@given(st.integers(0, len(b"".join(GOOD)) - 2), st.integers(1, 255))
def test_no_single_byte_can_be_changed(place, flip):
    data = bytearray(b"".join(GOOD))
    data[place] ^= flip
    with pytest.raises(verify.Invalid):
        verified(data)


@pytest.mark.parametrize(
    "line",
    [
        b"[" * 100_000,
        b"null",
        b'{"signatures":[5],"payload":"","payloadType":""}',
        b"x" * (verify.LONGEST_LINE + 1),
        b'{"payload":"e30=",' + GOOD[0][1:],
        b'{"note":"approved",' + GOOD[0][1:],
        OURS.line(b"[]"),
    ],
    ids=["deep", "null", "types", "long", "two payloads", "unsigned member", "no receipt"],
)
def test_a_strange_line_is_refused(line):
    with pytest.raises(verify.Invalid, match="line 1:"):
        verified(line.rstrip() + b"\n" + b"".join(GOOD[1:]))


def test_the_published_schemas_are_the_models():
    published = {path.stem: json.loads(path.read_text()) for path in Path(models.__file__).parent.glob("schemas/*")}
    assert published == models.schemas(), "Run: python -m receipts.models"
    assert len(published) == 8


def test_the_package_loads_nothing_of_the_proxy():
    code = "import sys, receipts.verify, receipts.models; print([m for m in sys.modules if 'mcp' in m])"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "[]\n"
