"""Commands for a person on Windows to paste. Pure, so it is tested on any system.

They are written for PowerShell, which Windows Terminal and the editors open. Double quotes are used wherever they are
enough, since the Command Prompt and Git Bash read those alike.
"""

import re
from collections.abc import Sequence

# PowerShell splits a word that starts with one dash at a dot or a colon.
_PLAIN = re.compile(r"(?!-(?!-).*[.:])[\w./:=+\\-]+")
# It takes curly quotes for straight ones.
_LIVE_IN_DOUBLE_QUOTES = re.compile('[$`"\u201c-\u201e]')
_SINGLE_QUOTE = re.compile("['\u2018-\u201b]")


def quoted(word: str) -> str:
    if _PLAIN.fullmatch(word):
        return word
    if not _LIVE_IN_DOUBLE_QUOTES.search(word):
        return f'"{word}"'
    return "'" + _SINGLE_QUOTE.sub(r"\g<0>\g<0>", word) + "'"


def command_line(words: Sequence[str], folder: str | None = None) -> str:
    line = " ".join(map(quoted, words))
    if line.startswith(("'", '"')):
        line = f"& {line}"  # or else it is only a string
    if folder is None:
        return line
    return f"cd -LiteralPath {quoted(folder)} -ErrorAction Stop; {line}"  # Windows PowerShell has no &&
