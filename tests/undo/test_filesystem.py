"""The filesystem pack, against the reference server, with no configuration."""

from tests.installs.kit import Editor
from tests.support import tools
from tests.support.proxy import call_id
from tests.undo.kit import entry, outcomes, rows

EXACT = {
    "plain.txt": b"one\ntwo\n",
    "windows.txt": b"\xef\xbb\xbfone\r\ntwo\r\nmixed\n",
    "empty.txt": b"",
    "data.json": b'{ "one":  1.50 }',
    "utf-16-no-mark.txt": "one".encode("utf-16-le"),
}
INEXACT = {
    "latin-1.txt": ("caf\xe9".encode("latin-1"), "not UTF-8"),
    "utf-16.txt": ("one".encode("utf-16"), "not UTF-8"),
    "cut-short.txt": ("\U0001f600".encode()[:3], "not UTF-8"),
    "large.txt": (b"x" * (2**20 + 1), "max_size"),
    "token.txt": (b"mcpd_" + b"0" * 64, "envelope token"),
}


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_one_command_restores_an_agents_work_with_the_editor_closed(proxy):
    (folder := proxy.workspace / "notes").mkdir()
    (folder / "old").mkdir()
    others = dict.fromkeys(("edited.txt", "chain.txt", "touched.txt", "old/inner.txt", "taken.txt"), b"one\r\n")
    for name, content in (EXACT | others | {name: each[0] for name, each in INEXACT.items()}).items():
        (folder / name).write_bytes(content)
    (folder / "photo.bin").write_bytes(bytes(range(256)))
    (folder / "plain.txt").chmod(0o751)
    before = contents(folder)
    editor = Editor(proxy, {"whatever": entry([*tools.node_server("filesystem"), folder])})
    client = editor.open("whatever")

    def call(tool, **arguments):
        result = client.call(tool, arguments)
        assert not result.get("isError"), result
        return call_id(result)

    def write(name, content="new"):
        return call("write_file", path=str(folder / name), content=content)

    def move(source, destination):
        return call("move_file", source=str(folder / source), destination=str(folder / destination))

    edits = [{"oldText": "one", "newText": "1"}]
    undoable = [*map(write, EXACT), call("edit_file", path=str(folder / "edited.txt"), edits=edits)]
    undoable += [write("chain.txt", "a"), call("write_file", path="chain.txt", content="b" * 2**21)]
    undoable += [move("photo.bin", "old/photo.bin"), write("old/inner.txt"), move("old", "new")]
    undoable += [write("new/inner.txt", "newer")]
    lossy = {name: write(name) for name in INEXACT}
    created, made = write("created.txt"), call("create_directory", path=str(folder / "made"))
    tried = call("edit_file", path=str(folder / "touched.txt"), edits=edits, dryRun=True)
    touched, taken = write("touched.txt", "the agent's"), move("taken.txt", "elsewhere.txt")
    (folder / "touched.txt").write_text("the person's")
    (folder / "taken.txt").write_text("another")
    editor.close(client)
    after = contents(folder)

    asked = proxy.run("compensate", "--since", "10m", input="n\n")
    assert (asked.returncode, contents(folder)) == (1, after)
    assert f"10 calls cannot be undone. Undo {len(undoable)} calls?" in asked.stderr
    assert all(words in asked.stdout for words in ("has changed since", "not UTF-8", "windows.txt", created))

    report = proxy.cli("compensate", "--since", "10m", "--yes", status=1)
    assert outcomes(report, undoable) == ["undone"] * len(undoable)
    assert outcomes(report, [touched, taken]) == ["changed"] * 2
    why = {created: "no tool that deletes", made: "removes a directory", tried: "changed nothing"}
    for id, words in (why | {lossy[name]: words for name, (_, words) in INEXACT.items()}).items():
        assert (rows(report)[id]["status"], words in rows(report)[id]["detail"]) == ("no_undo", True)
    assert proxy.run("compensate", touched, "--captured").stdout == "one\n"
    left = (*INEXACT, "created.txt", "touched.txt", "taken.txt", "elsewhere.txt")
    assert contents(folder) == before | {name: after[name] for name in left}
    assert (folder / "plain.txt").stat().st_mode & 0o777 == 0o751


def test_calls_sent_together_keep_their_order_and_each_write_can_be_undone(proxy):
    (file := proxy.workspace / "a.txt").write_text("0")
    proxy.configure({"files": entry([*tools.node_server("filesystem"), proxy.workspace])})
    client = proxy.connect("2026-07-28")
    pending = [client.start("files__write_file", {"path": str(file), "content": str(n)}) for n in range(1, 9)]
    ids = [call_id(each.result()) for each in pending]
    assert file.read_text() == "8"

    (early,) = proxy.cli("compensate", ids[0], status=1)["calls"]
    assert (early["status"], file.read_text()) == ("changed", "8")
    assert outcomes(proxy.cli("compensate", proxy.show(ids[0])["envelope_id"]), ids) == ["undone"] * 8
    assert file.read_text() == "0"
