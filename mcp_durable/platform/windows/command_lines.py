"""Arguments as one line of text, which is all that Windows gives a program. Pure, so it is tested on any system.

A program splits its line by the rules of Microsoft's C runtime. A batch file, such as `npx.cmd`, is run by `cmd.exe`,
which first reads the line as a shell does. Its arguments are quoted as in Rust's standard library (CVE-2024-24576), and
what no quoting protects is refused. No error quotes an argument, since it may be a secret.
"""

import re
from collections.abc import Sequence

LONGEST_LINE = 32_766
LONGEST_BATCH_LINE = 8_191

_PLAIN_IN_A_BATCH_FILE = re.compile(r"[A-Za-z0-9#$*+./:?@\\_-]+(?<!\\)")
_NO_VARIABLE = "%%cd:~,%"
"""A percent sign, and then an empty part of `%cd%`. That leaves `cmd.exe` no name between two signs to expand."""
# The quoting needs extensions on, and `!NAME!` off. /d keeps the registry's AutoRun commands from printing to stdout.
_CMD_OPTIONS = "/e:ON /v:OFF /d /s /c"

_CONTROL = re.compile(r"[\x00-\x08\x0a-\x1f]")
_EXPANDS_LATE = re.compile(r"\bsetlocal\b.*\benabledelayedexpansion\b", re.IGNORECASE)
_READS_TWICE = re.compile(r"^(?![ \t@]*(?:rem\b|::)).*\bcall[ \t].*%(?:\*|~?[1-9])", re.IGNORECASE | re.MULTILINE)
_PIECE = re.compile(r'\\*"|[ \t]+|\\+|[^\\" \t]+')


class Unpassable(ValueError):
    """Says what cannot be passed, in words for the user."""


def _in_quotes(word: str, quote: str) -> str:
    """`quote` stands for each one in the word. Backslashes are doubled only before a quote, the closing one too."""
    doubled = re.sub(r'(?<!\\)(\\++)(?="|\Z)', r"\1\1", word)
    return '"' + doubled.replace('"', quote) + '"'


def _within(line: str, longest: int) -> str:
    length = len(line.encode("utf-16-le", "surrogatepass")) // 2
    if length > longest:
        raise Unpassable(f"its command line has {length:,} characters, and Windows takes {longest:,}")
    return line


def for_program(words: Sequence[str]) -> str:
    """Quoted only where Node quotes. So `cmd /c`, which reads its line itself, gets what most clients give it."""
    if any("\0" in word for word in words):
        raise Unpassable("its command holds a NUL, which no program takes")
    quoted = (word if re.fullmatch(r'[^ \t"]+', word) else _in_quotes(word, '\\"') for word in words)
    return _within(" ".join(quoted), LONGEST_LINE)


def _for_batch_file(argument: str) -> str:
    """A quote is doubled, because `cmd.exe` knows no backslash and would take what follows `\\"` for commands."""
    if _PLAIN_IN_A_BATCH_FILE.fullmatch(argument):
        return argument
    return _in_quotes(argument, '""').replace("%", _NO_VARIABLE)


def _obstacle(argument: str, script: str) -> str | None:
    if _CONTROL.search(argument):
        return "a line break or a control character, which no batch file can be given"
    if "!" in argument and _EXPANDS_LATE.search(script):
        return "a !, and this batch file would read that as a variable"
    if re.search(r"[%^]", argument) and _READS_TWICE.search(script):
        return "a % or a ^, and this batch file would expand that by `call`"
    return None


def for_batch_file(cmd: str, path: str, arguments: Sequence[str], script: str = "") -> str:
    """The line on which `cmd` runs the file at `path`. `script` is that file's text."""
    if re.search(r'["%^]', path):
        raise Unpassable("it is a batch file with a % or a ^ in its path, which cmd.exe would change. Move it")
    for number, argument in enumerate(arguments, 1):
        if obstacle := _obstacle(argument, script):
            advice = "Pass the value in a variable, or name the program that the batch file starts"
            raise Unpassable(f"its argument {number} holds {obstacle}. {advice}")
    line = " ".join([f'"{path}"', *map(_for_batch_file, arguments)])
    return _within(f'{for_program([cmd])} {_CMD_OPTIONS} "{line}"', LONGEST_BATCH_LINE)


def split(line: str) -> list[str]:
    """The words of a line that a person wrote. Raises `ValueError` for a quote that is never closed."""
    words: list[str] = []
    is_quoted, is_between = False, True
    for piece in _PIECE.findall(line):
        if piece[0] in " \t" and not is_quoted:
            is_between = True
            continue
        if is_between:
            words.append("")
            is_between = False
        if piece.endswith('"'):
            backslashes, is_escaped = divmod(len(piece) - 1, 2)
            piece = "\\" * backslashes + '"' * is_escaped
            is_quoted = is_quoted if is_escaped else not is_quoted
        words[-1] += piece
    if is_quoted:
        raise ValueError("a quote is never closed")
    return words
