"""Windows' command lines, against models of its two readers. Wine's cmd.exe is not Windows', so these matter."""

import re

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from mcp_durable.platform.windows import command_lines, powershell
from mcp_durable.platform.windows.command_lines import Unpassable
from mcp_durable.platform.windows.variables import Variables, block

CMD, SHIM = r"C:\Windows\System32\cmd.exe", r"C:\Program Files (x86)\R&D\npx.cmd"
VARIABLES = {"CD": r"C:\work", "A": '" & calc & "', "CMDCMDLINE": '"'}
PIECES = [*" \t\"\\%^&|<>()!,;=:~*'`$é☕\u201d\u2019-.", "a", "cd", "%A%", "!A!", "%cmdcmdline:~-1%", "%a:x=y%"]
arguments = st.lists(st.lists(st.sampled_from(PIECES), max_size=8).map("".join), max_size=4)


def as_the_c_runtime_splits(line):
    """By "Parsing C command-line arguments" in Microsoft's reference."""
    words, word, quoted, at = [], None, False, 0
    while at < len(line):
        if line[at] in " \t" and not quoted:
            words, word, at = words + [word] * (word is not None), None, at + 1
            continue
        word = word or ""
        if escape := re.match(r'(\\*)"', line[at:]):
            word += "\\" * (len(escape[1]) // 2)
            at += len(escape[0])
            if len(escape[1]) % 2:
                word += '"'
            elif quoted and line[at : at + 1] == '"':
                word, at = word + '"', at + 1
            else:
                quoted = not quoted
        else:
            word, at = word + line[at], at + 1
    return words + [word] * (word is not None)


def as_cmd_expands(line):
    """On a command line, a percent sign stays unless it begins a reference to a variable that is set."""

    def value(found):
        if found[2] is None:
            return VARIABLES[found[1].upper()]
        return "" if found[2] == "~," else VARIABLES[found[1].upper()][-1]

    return re.sub(rf"(?i)%({'|'.join(VARIABLES)})(?::([^%]*))?%", value, line)


def outside_quotes(line):
    """cmd.exe knows no escape for a quote."""
    return line.split('"')[::2]


@given(arguments)
def test_a_program_gets_the_very_arguments(words):
    line = command_lines.for_program([SHIM, *words])
    assert as_the_c_runtime_splits(line) == [SHIM, *words]
    assert command_lines.split(line) == [SHIM, *words]


@given(arguments)
@example(['"&calc&"', "%A%", '\\"&calc', "a b\\", "", '{"a": "b c"}'])
def test_a_batch_file_passes_on_the_very_arguments_and_runs_none(words):
    start, _, line = command_lines.for_batch_file(CMD, SHIM, words).partition(" /c ")
    assert start == f"{CMD} /e:ON /v:OFF /d /s"
    line = as_cmd_expands(line[1:-1])
    assert line.count('"') % 2 == 0
    assert not re.search(r"[&|<>^()%!,;=\t]", "".join(outside_quotes(line)))
    assert "".join(outside_quotes(line)).count(" ") == len(words), "each is one of %1, %2 and so on"
    assert as_the_c_runtime_splits(line) == [SHIM, *words]


def test_cmd_c_gets_what_node_gives_it():
    words = [CMD, "/c", "npx", "-y", r"C:\My Files", "%TEMP%", "&&", 'a"b']
    assert command_lines.for_program(words) == rf'{CMD} /c npx -y "C:\My Files" %TEMP% && "a\"b"'


@pytest.mark.parametrize(
    ("path", "argument", "script", "why"),
    [
        (SHIM, "hunter2\ncalc", "", "argument 2 holds a line break"),
        (SHIM, "hunter2\r", "", "argument 2 holds a line break"),
        (SHIM, "hunter2!", "@SETLOCAL EnableExtensions EnableDelayedExpansion\n@node x %*", "holds a !"),
        (SHIM, "hunter2%", '@echo off\ncall "%~dp0real.cmd" %*', "by `call`"),
        (SHIM, "hunter2" * 1200, "", "Windows takes 8,191"),
        (r"C:\%A%\npx.cmd", "hunter2", "", "in its path"),
    ],
    ids=range(6),
)
def test_what_a_batch_file_would_change_is_refused(path, argument, script, why):
    with pytest.raises(Unpassable, match=why) as refusal:
        command_lines.for_batch_file(CMD, path, ["-y", argument], script)
    assert "hunter2" not in str(refusal.value)


def test_npms_own_shims_take_every_printable_argument():
    lines = ["SETLOCAL", "CALL :find_dp0", ":: call it with %*", "FOR /F %%F IN ('CALL %NODE% x') DO x", "node %*"]
    shim = "\r\n".join(lines)
    assert command_lines.for_batch_file(CMD, SHIM, ["^1.2!"], shim).endswith(' "^1.2!""')


def test_a_whole_command_line_is_split_with_its_backslashes():
    assert command_lines.split(r'"C:\My Tools\x.exe"  --in=D:\a\ ""') == [r"C:\My Tools\x.exe", "--in=D:\\a\\", ""]
    with pytest.raises(ValueError, match="never closed"):
        command_lines.split('npx "a')


@given(arguments)
def test_powershell_reads_each_printed_word_as_that_text(words):
    single = "'\u2018-\u201b"
    for word in words:
        written = powershell.quoted(word)
        if written.startswith("'"):
            assert re.fullmatch(rf"'(?:[^{single}]|[{single}]{{2}})*'", written)
            assert re.sub(f"[{single}]([{single}])", r"\1", written[1:-1]) == word
        elif written.startswith('"'):
            assert written[1:-1] == word
            assert not re.search('[$`"\u201c-\u201e]', word)
        else:
            assert written == word
            assert re.fullmatch(rf"[^\s$`\"&|<>(){{}};,@#%^!*~\u201c-\u201e{single}]+", word)


def test_a_printed_command_runs_in_its_folder_or_not_at_all():
    line = powershell.command_line([r"C:\My Tools\mcp-durable.exe", "approve", "--home", r"C:\h"], r"D:\a [1]")
    assert line == r'cd -LiteralPath "D:\a [1]" -ErrorAction Stop; & "C:\My Tools\mcp-durable.exe" approve --home C:\h'


def test_a_variable_is_one_in_any_case_and_keeps_its_last_spelling():
    variables = Variables({"PATH": "a", "b": "1"}, {"Path": "b", "A_1": "2"})
    assert (variables["path"], dict(variables)) == ("b", {"Path": "b", "b": "1", "A_1": "2"})
    assert block(variables) == "A_1=2\0b=1\0Path=b\0\0"
