"""Regular expressions that mean the same to ECMAScript in Unicode mode and to Python."""

import re
from functools import lru_cache

_MAX_LENGTH = 10_000
_TOKEN = re.compile(
    r"(?P<set>\[\^?(?:\\.|[^\]\\])*\])|(?P<escape>\\.)|(?P<look>\(\?<?[=!])|(?P<named>\(\?P?<\w+>)"
    r"|(?P<open>\(\?:|\((?!\?))|(?P<repeat>(?:[*+?]|\{[0-9]+(?:,[0-9]*)?\})\??)"
    r"|(?P<foreign>\(\?|\{,[0-9]*\}|\[|\\)|(?P<plain>.)",
    re.DOTALL,
)
_OCTAL = re.compile(r"(?<!\\)(?:\\\\)*\\(?:0[0-9]|[0-9]{3})")
_MEMBER = re.compile(r"\\.|.", re.DOTALL)
_ECMA_ONLY = re.compile(r"\\[pP]\{[\w=]+\}|\\u\{[0-9a-fA-F]+\}|\\k<\w+>|\\c[A-Za-z]|\[\^\]|(\(\?<\w+>)|\\.")
_SYNTAX = r"^$\.*+?()[]{}|/"
_CLASSES = {rf"\{letter}" for letter in "dDsSwW"}
_ANCHORS = {r"\A": "^", r"\Z": "$", r"\z": "$"}


@lru_cache(maxsize=512)
def portable(pattern: str, *, lookaround: bool = False) -> str | None:
    """The pattern, respelled if need be; None if it has no portable spelling."""
    if len(pattern) > _MAX_LENGTH or _OCTAL.search(pattern):
        return None
    try:
        tokens = _respell(pattern, lookaround)
        re.compile("".join(_quiet(token) for token in tokens))
    except (ValueError, re.error, RecursionError, OverflowError):
        return None
    return "".join(tokens)


def compiles_in_ecmascript(pattern: str) -> bool:
    def stand_in(match: re.Match[str]) -> str:
        return "(" if match[1] else match[0] if len(match[0]) == 2 else "a"

    plain = _ECMA_ONLY.sub(stand_in, pattern)
    return portable(plain, lookaround=True) == plain


def _respell(pattern: str, lookaround: bool) -> list[str]:
    tokens: list[str] = []
    groups: list[str | None] = []
    repeatable = False
    for match in _TOKEN.finditer(pattern):
        kind, text = match.lastgroup, match[0]
        if kind == "foreign" or (kind == "look" and not lookaround) or (kind == "repeat" and not repeatable):
            raise ValueError(text)
        repeatable = kind != "repeat"
        if kind in ("look", "named", "open"):
            groups.append(kind)
            text = "(" if kind == "named" else text
        elif kind == "set":
            text = _respell_set(text)
        elif kind == "escape":
            text = _ANCHORS.get(text) or _respell_escape(text, letters="bB0123456789", symbols=_SYNTAX)
        elif text == ")" and groups:
            repeatable = groups.pop() != "look"
        elif text in ("{", "}", "]"):
            text = f"\\{text}"
        tokens.append(text)
    return tokens


def _respell_escape(text: str, *, letters: str, symbols: str) -> str:
    char = text[1]
    if char.isascii() and char.isalnum():
        if char not in f"dDsSwWfnrtvxu{letters}":
            raise ValueError(text)
        return text
    return text if char in symbols else char


def _respell_set(text: str) -> str:
    opening = "[^" if text.startswith("[^") else "["
    members = _MEMBER.findall(text[len(opening) : -1])
    if not members or re.search(r"\[:\w+:\]", text):
        raise ValueError(text)
    for index, member in enumerate(members):
        if len(member) == 2:
            members[index] = _respell_escape(member, letters="b0", symbols=f"{_SYNTAX}-")
        elif member == "-" and 0 < index < len(members) - 1 and _CLASSES & {*members[index - 1 : index + 2]}:
            members[index] = r"\-"
    return f"{opening}{''.join(members)}]"


def _quiet(token: str) -> str:
    """Python warns of what may one day be set operations, so the trial compile escapes them."""
    if not token.startswith("["):
        return token
    members = _MEMBER.findall(token[1:])
    return "[" + "".join(
        f"\\{member}" if member in "[&~|" or (member == "-" and members[index - 1] == "-") else member
        for index, member in enumerate(members)
    )
