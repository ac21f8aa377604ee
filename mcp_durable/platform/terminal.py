"""How a command's text is encoded on its way out."""

import codecs
import io
import sys


def prepare_output() -> None:
    """No character is an error. On Windows a pipe or a file gets UTF-8 and plain line ends, whatever the code page."""
    for stream in (sys.stdout, sys.stderr):
        if not isinstance(stream, io.TextIOWrapper):
            continue
        if sys.platform == "win32" and not stream.isatty():
            stream.reconfigure(encoding="utf-8", errors="backslashreplace", newline="\n")
        elif stream.errors == "strict":
            stream.reconfigure(errors="backslashreplace")


def carries_unicode() -> bool:
    """Whether any character that is printed arrives as itself. PowerShell decodes a pipe by its own code page."""
    if sys.platform == "win32" and not sys.stdout.isatty():
        return False
    return codecs.lookup(sys.stdout.encoding or "utf-8").name == "utf-8"
