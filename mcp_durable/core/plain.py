"""Text from users or upstreams, made safe to show."""

import re
from collections.abc import Iterable, Iterator
from functools import cache

# What a terminal obeys, what breaks or reorders a line, what has no glyph (Unicode's default ignorable code points and
# a few more), and what UTF-8 cannot encode. console/static/dom.js draws the same line.
_UNSEEN = (
    r"[\x00-\x1f\x7f-\x9f\xad\u034f\u061c\u115f\u1160\u17b4\u17b5\u180b-\u180f\u200b-\u200f\u2028-\u202e\u2060-\u206f"
    r"\u2800\u3164\ud800-\udfff\ufe00-\ufe0f\ufeff\uffa0\ufff0-\ufffc\U00013430-\U0001343f\U0001bca0-\U0001bca3"
    r"\U0001d173-\U0001d17a\U000e0000-\U000e0fff]"
)
_EMOJI = (
    r"[\xa9\xae\u203c\u2049\u2122\u2139\u2194-\u21aa\u231a-\u23ff\u24c2\u25aa-\u27bf\u2934\u2935\u2b05-\u2b55"
    r"\u3030\u303d\u3297\u3299\U0001f000-\U0001faff]"
)
_JOINING_LETTER = r"[\u0620-\u06d3\u0710-\u074f\u0900-\u0dff]"  # Arabic, Syriac and the scripts of India
_FLAGS = "|".join("".join(chr(0xE0000 + ord(each)) for each in f"{code}\x7f") for code in ("gbeng", "gbsct", "gbwls"))
# Where one of those shapes what stands before it, as part of an emoji or a word, it is seen.
_SHAPING = (
    rf"(?<={_EMOJI})[\ufe0e\ufe0f]|(?<=[0-9#*])\ufe0f(?=\u20e3)|(?:(?<={_EMOJI})|(?<={_EMOJI}\ufe0f))\u200d(?={_EMOJI})"
    rf"|(?<={_JOINING_LETTER})[\u200c\u200d]|(?<=\U0001f3f4)(?:{_FLAGS})"
)
_CONTROL = re.compile("[\x00-\x1f\x7f]")

SHORT_SECRET = 6
TOKEN_PREFIX = "mcpd_"
_TOKEN = TOKEN_PREFIX + "[0-9a-f]{64}"
_TOKEN_LENGTH = len(TOKEN_PREFIX) + 64
_PREFIX_BYTES, _TOKEN_BYTES = TOKEN_PREFIX.encode(), re.compile(_TOKEN.encode())


@cache
def _unseen() -> re.Pattern[str]:
    """Compiling it would slow every start, and most text is ASCII."""
    return re.compile(f"(?={_UNSEEN})(?:(?P<shaping>{_SHAPING})|{_UNSEEN})")


def _escaped(character: str) -> str:
    units = character.encode("utf-16-be", "surrogatepass").hex(" ", 2).split()
    return "".join(f"\\u{unit}" for unit in units)


def printable(text: str, *, keep: str = "") -> str:
    """With whatever a person could not see written as a JSON escape, but for the characters in `keep`.

    So JSON text stays the same data.
    """

    def shown(found: re.Match[str]) -> str:
        return found[0] if found.lastgroup == "shaping" or found[0] in keep else _escaped(found[0])

    return (_CONTROL if text.isascii() else _unseen()).sub(shown, text)


def with_marked_breaks(json_text: str) -> str:
    """For JSON that must stay on one line."""
    return re.sub(r"\\.", lambda found: "↵" if found[0] == r"\n" else found[0], json_text)


def redacted(text: str, secrets: Iterable[str]) -> str:
    """A short secret is blanked only where it stands as a word, or it would mangle ordinary text."""
    for secret in sorted(filter(None, secrets), key=len, reverse=True):
        if len(secret) < SHORT_SECRET:
            text = re.sub(rf"(?<![A-Za-z0-9]){re.escape(secret)}(?![A-Za-z0-9])", "***", text)
        else:
            text = text.replace(secret, "***")
    return re.sub(_TOKEN, "***", text)


def without_tokens(data: bytes) -> bytes:
    """An agent may well echo the envelope token that it was handed."""
    return _TOKEN_BYTES.sub(b"***", data) if _PREFIX_BYTES in data else data


def pieces_without_tokens(pieces: Iterable[bytes]) -> Iterator[bytes]:
    """The same for a text that comes in pieces. The end of each is held back, since a token may begin there."""
    held = b""
    for piece in pieces:
        text = without_tokens(held + piece)
        held = text[-_TOKEN_LENGTH:]
        yield text[:-_TOKEN_LENGTH]
    yield held


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"
