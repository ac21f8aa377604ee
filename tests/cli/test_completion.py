"""Shell completion."""

import os

from tests.cli.terminal import Terminal
from tests.support import tools
from tests.support.proxy import COMMAND, call_id


def offered(proxy, line, shell="bash"):
    """Asks as each shell's script does."""
    words = line.split(" ")
    current = words[-1] if shell == "fish" else len(words)
    asked = {"_MCP_DURABLE_COMPLETE": f"{shell}_complete", "COMP_WORDS": f"mcp-durable {line}", "COMP_CWORD": current}
    done = proxy.run(env=asked)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout.strip()


def test_tab_completes_in_bash(proxy):
    proxy.configure(tools={"bank/charge": {"approval": True}})
    client = proxy.connect()
    done = call_id(client.call("bank__balance"))
    held = call_id(client.call("bank__charge", {"ref": "a"}, {"mcp-durable/background": True}))

    path = {"PATH": os.pathsep.join([os.path.dirname(COMMAND), proxy.env["PATH"]]), "PS1": "ready> "}
    bash = Terminal(proxy, "--norc", "--noprofile", program=tools.program("bash"), env=path)
    bash.type('eval "$(mcp-durable completion bash)"; echo loaded-$?\n')
    bash.wait_for("loaded-0")
    bash.type("mcp-durable appr\t\t\n")
    bash.wait_for(f"Approved call {held}")
    bash.type("exit\n")
    bash.finish()

    assert offered(proxy, "show c_").split() == [f"plain,{held}", f"plain,{done}"]
    assert offered(proxy, f"show {done[:-2]}", "zsh").split("\n") == ["plain", done, "bank/balance (completed)"]
    assert offered(proxy, "limit e_", "fish").startswith(f"plain,{proxy.show(done)['envelope_id']}\tenvelope of local:")


def test_a_key_press_makes_no_home_and_shows_no_error(proxy):
    assert offered(proxy, "show ") == ""
    assert not proxy.home.exists()
    proxy.home.mkdir()
    (proxy.home / "journal.db").write_text("garbage " * 100)
    assert offered(proxy, "show ") == ""
    for shell in ("zsh", "fish"):
        assert f"_MCP_DURABLE_COMPLETE={shell}_complete" in proxy.cli("completion", shell)["script"]
