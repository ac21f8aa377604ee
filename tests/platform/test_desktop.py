import os

from mcp_durable.platform import desktop


def test_a_desktop_is_found_with_no_variable_but_the_home(tmp_path, monkeypatch):
    real_stat, systemds = os.stat, f"/run/user/{os.getuid()}/bus"

    def stat(path, **options):
        return real_stat(tmp_path / "bus" if str(path) == systemds else path, **options)

    monkeypatch.setattr(os, "stat", stat)
    environ = {"HOME": str(tmp_path)}
    assert desktop.find(environ) is None
    (folder := tmp_path / ".dbus" / "session-bus").mkdir(parents=True)
    (folder / "machine-0").write_text("# a comment\nDBUS_SESSION_BUS_ADDRESS='unix:abstract=/tmp/a,guid=1'\n")
    assert desktop.find(environ) == "unix:abstract=/tmp/a,guid=1"
    (tmp_path / "bus").touch()
    assert desktop.find(environ) == f"unix:path={systemds}"
    assert desktop.find({"DBUS_SESSION_BUS_ADDRESS": "disabled:"}) is None
