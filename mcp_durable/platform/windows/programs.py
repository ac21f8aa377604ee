"""Which file a command means on Windows, and the line that starts it.

Windows itself looks in the current folder first, so a cloned repository could bring its own `npx.cmd`. Here a bare name
is looked for only on the `PATH` that the program is to get, and among the system's own programs.
"""

import errno
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from mcp_durable.platform.windows import command_lines
from mcp_durable.platform.windows.command_lines import Unpassable
from mcp_durable.platform.windows.variables import Variables

_PROGRAMS = (".com", ".exe")
_BATCH_FILES = (".bat", ".cmd")
_RUNNABLE = (*_PROGRAMS, *_BATCH_FILES)
_INTERPRETER = re.compile(r"#![ \t]*(?:\S*/env[ \t]+(?:-S[ \t]+)?)?(?:\S*/)?(\S+)(.*)")
_MOST_OF_A_SCRIPT = 2**20


class Invocation(NamedTuple):
    application: str
    line: str
    variables: Mapping[str, str]


def system_program(*parts: str) -> str:
    """The path of one that Windows comes with. No entry's variables have a say in that."""
    return os.path.join(os.environ.get("SYSTEMROOT", r"C:\Windows"), "System32", *parts)


def is_bare(program: str) -> bool:
    return not re.search(r"[/\\:]", program)


def _folders_on(path: str, folder: str) -> Iterator[str]:
    """A relative one counts only if it starts with a dot. Any other is a slip, such as an unexpanded `%NAME%`."""
    for each in re.findall(r'(?:"[^"]*"|[^;])+', path):
        each = each.replace('"', "")
        if os.path.isabs(each) or each.startswith("."):
            yield os.path.join(folder, each)
    yield system_program()


def _names_for(program: str, pathext: str) -> list[str]:
    """Beside `npx.cmd` lies a script `npx` for Git Bash, so a file with no known ending is taken last or never."""
    listed = [each for each in pathext.lower().split(";") if each in _RUNNABLE]
    with_endings = [program + ending for ending in dict.fromkeys((*listed, *_RUNNABLE))]
    if program.lower().endswith(_RUNNABLE):
        return [program, *with_endings]
    return with_endings if is_bare(program) else [*with_endings, program]


def find(program: str, variables: Mapping[str, str], folder: str) -> str | None:
    variables = Variables(variables)
    places = _folders_on(variables.get("PATH", ""), folder) if is_bare(program) else [folder]
    names = _names_for(program, variables.get("PATHEXT", ""))
    paths = (os.path.abspath(os.path.join(place, name)) for place in places for name in names)
    return next(filter(os.path.isfile, paths), None)


def _found(program: str, variables: Mapping[str, str], folder: str) -> str:
    if path := find(program, variables, folder):
        return path
    if is_bare(program) and find(os.path.join(".", program), variables, folder):
        raise Unpassable(f"it is not on the PATH. To start the one in {folder}, write .\\{program}")
    raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), program)


def _text_of(script: str) -> str:
    with open(script, "rb") as file:
        return file.read(_MOST_OF_A_SCRIPT).decode("utf-8-sig", "replace")


def _interpreter_of(script: str, variables: Mapping[str, str], folder: str) -> list[str]:
    """By its `#!` line, as the TypeScript SDK's client has it."""
    named = _INTERPRETER.match(_text_of(script))
    if not named or not is_bare(named[1]):
        raise Unpassable('it is no program or batch file. Give its interpreter as "command", and it as an argument')
    if not find(named[1], variables, folder):
        raise Unpassable(f"its interpreter {named[1]} was not found. Install it")
    return [named[1], *named[2].split()]


def invocation(command: Sequence[str], variables: Mapping[str, str], folder: str) -> Invocation:
    """Raises `OSError` and `Unpassable`."""
    program, *arguments = command
    path = _found(program, variables, folder)
    if path.lower().endswith(_PROGRAMS):
        return Invocation(path, command_lines.for_program([path, *arguments]), variables)
    if not path.lower().endswith(_BATCH_FILES):
        return invocation([*_interpreter_of(path, variables, folder), path, *arguments], variables, folder)
    if is_bare(program):  # or else the `node` that npm's shims start would be the workspace's
        variables = Variables(variables, {"NoDefaultCurrentDirectoryInExePath": "1"})
    cmd = system_program("cmd.exe")
    return Invocation(cmd, command_lines.for_batch_file(cmd, path, arguments, _text_of(path)), variables)
