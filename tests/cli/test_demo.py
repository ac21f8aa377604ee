"""`demo`, as a newcomer runs it."""

import asyncio
import json
import re
from pathlib import Path

import pytest

from mcp_durable.demo import scenes
from mcp_durable.demo.agent import DemoFailed
from mcp_durable.demo.stage import staged
from tests.cli.terminal import Terminal, plain
from tests.support.collector import Collector


@pytest.fixture
def temporary(proxy):
    """Where the demo's temporary home goes: inside the world, so that its processes count as the world's."""
    (folder := proxy.root / "tmp").mkdir()
    proxy.env["TMPDIR"] = str(folder)
    return folder


def test_it_tells_its_story_and_leaves_no_trace(proxy, temporary):
    proxy.catalog.write_text("not even a catalog")
    with Collector() as collector:
        ours = {"OTEL_EXPORTER_OTLP_ENDPOINT": collector.url, "MCP_DURABLE_ENVELOPE": "stale"}
        output = Terminal(proxy, "demo", env=ours).finish()
        assert (proxy.processes(), collector.posts) == ([], [])
    assert not proxy.home.exists()
    assert list(temporary.iterdir()) == list(proxy.workspace.iterdir()) == []
    assert set(proxy.user_home.rglob("*")) == {proxy.desktop_switch, *proxy.desktop_switch.parents[:2]}

    text = plain(output)
    assert re.findall(r"^\d+\. (.*)", text, re.MULTILINE) == list(scenes.SCENES.values())
    assert re.search(r"✗ ledger  without the proxy: 2 charges, \$80\n.*with the proxy: +1 charge, \$40", text)
    assert re.search(r"├─ approval +━", text)
    assert "\x1b[32m" in output
    assert len(text.splitlines()) < 66


def test_it_keeps_its_journal_and_plays_twice_beside_other_work(proxy):
    gate, neighbour = proxy.gate(), proxy.connect()
    pending = neighbour.start("bank__charge", {"ref": "real", "gate": gate.path})
    proxy.ledger.wait_for("received")
    before = set(proxy.processes())

    told = proxy.run("demo", "--home", proxy.home)
    assert (told.returncode, told.stderr) == (0, "")
    assert told.stdout.isascii()
    assert "\x1b" not in told.stdout
    assert f"console --home {proxy.home}" in told.stdout

    played = proxy.cli("demo", "--home", proxy.home)
    assert set(proxy.processes()) == before
    figures = {scene["name"]: scene["figures"] for scene in played["scenes"]}
    assert " ".join(figures) == "timeout job delegate kill approval unknown compensation undo spans receipts"
    assert (figures["timeout"]["charges_direct"], figures["timeout"]["charges_proxied"]) == (2, 1)
    ledger = map(json.loads, Path(played["folder"], "ledger.jsonl").read_text().splitlines())
    charged = [entry["order"] for entry in ledger if entry["kind"] == "charge"]
    assert charged == ["book", "book", "lamp", "chair", "laptop", "desk"]

    gate.open()
    assert pending.result()["structuredContent"]["ref"] == "real"
    kept = {record["id"]: record for record in proxy.calls()}
    assert len(kept) == 2 * len(played["calls"]) + 1
    assert [kept[each["id"]]["effect"] for each in played["calls"]] == [each["effect"] for each in played["calls"]]
    assert proxy.cli("replay", played["calls"][0]["id"])["verified"]


@pytest.mark.parametrize(
    "moment", ["tries again.", "without the proxy", "$ mcp-durable resume", "$ mcp-durable approve"]
)
def test_ctrl_c_leaves_nothing_behind(proxy, temporary, moment):
    terminal = Terminal(proxy, "demo")
    terminal.wait_for(moment)
    terminal.type("\x03")
    terminal.wait_for("^C")
    terminal.type("\x03")
    assert "Traceback" not in terminal.finish(130)
    assert (proxy.processes(), list(temporary.iterdir())) == ([], [])


def test_a_scene_that_goes_otherwise_fails_the_demo(proxy):
    async def play_without_the_guard():
        async with staged(proxy.home) as stage:
            catalog = json.loads((path := stage.folder / "catalog.json").read_text())
            catalog["durable"]["tools"]["bank/charge"]["dedupe"] = "off"
            path.write_text(json.dumps(catalog))
            await scenes.play(stage, lambda line: None)

    with pytest.raises(
        DemoFailed, match=r"Scene 1, .* did not turn out as told: replayed should be True, and is False"
    ):
        asyncio.run(play_without_the_guard())
    assert proxy.processes() == []
