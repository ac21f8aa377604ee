"""Showing a notice on the user's desktop: by D-Bus, or by what macOS and Windows come with.

Editors start us with few variables, so a desktop is found without them. No text is ever a part of a script or of a
command line. The ways for macOS and Windows have not been run on those systems.
"""

import os
import sys
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote

BUS_VARIABLE = "DBUS_SESSION_BUS_ADDRESS"
_TIMEOUT = 10.0

_APPLESCRIPT = """
const text = (name) => $.NSProcessInfo.processInfo.environment.objectForKey(name).js;
const app = Application.currentApplication();
app.includeStandardAdditions = true;
app.displayNotification(text("NOTICE_BODY"), {withTitle: text("NOTICE_TITLE")});
"""
# Windows shows a toast only for a program that it knows, so this one goes under PowerShell's name.
_POWERSHELL = r"""
$ErrorActionPreference = 'Stop'
$toasts = [Windows.UI.Notifications.ToastNotificationManager, Windows.UI.Notifications, ContentType = WindowsRuntime]
$xml = $toasts::GetTemplateContent('ToastText02')
$texts = $xml.GetElementsByTagName('text')
$null = $texts.Item(0).AppendChild($xml.CreateTextNode($env:NOTICE_TITLE))
$null = $texts.Item(1).AppendChild($xml.CreateTextNode($env:NOTICE_BODY))
$program = '{1AC14E77-02E7-4E5D-B744-2EB1AE5198B7}\WindowsPowerShell\v1.0\powershell.exe'
$toasts::CreateToastNotifier($program).Show([Windows.UI.Notifications.ToastNotification]::new($xml))
"""


class NoDesktop(Exception):
    """Its text says why no notice can be shown."""


def find(environ: Mapping[str, str]) -> str | None:
    """Where to show a notice: the address of the session's bus, or the name of a system that needs none."""
    if sys.platform == "darwin" or sys.platform == "win32":
        return sys.platform
    if named := environ.get(BUS_VARIABLE):
        return named if "unix:" in named else None
    for folder in filter(None, (environ.get("XDG_RUNTIME_DIR"), f"/run/user/{os.getuid()}")):
        with suppress(OSError):
            if (bus := Path(folder, "bus")).stat().st_uid == os.getuid():
                return f"unix:path={quote(str(bus))}"
    return _left_by_dbus_launch(environ)


def _left_by_dbus_launch(environ: Mapping[str, str]) -> str | None:
    """On a desktop without systemd, that leaves the address in a file for each display."""
    with suppress(OSError, KeyError, ValueError):
        files = Path(environ["HOME"], ".dbus", "session-bus").iterdir()
        for line in max(files, key=lambda each: each.stat().st_mtime).read_text().splitlines():
            if line.startswith(f"{BUS_VARIABLE}="):
                return line.partition("=")[2].strip("'")
    return None


def show(place: str, title: str, body: str) -> None:
    """It blocks. Raises `NoDesktop`."""
    if place == "darwin":
        _run(["/usr/bin/osascript", "-l", "JavaScript", "-e", _APPLESCRIPT], title, body)
    elif place == "win32":
        from mcp_durable.platform.windows.programs import system_program

        powershell = system_program("WindowsPowerShell", "v1.0", "powershell.exe")
        _run([powershell, "-NoProfile", "-NonInteractive", "-Command", _POWERSHELL], title, body)
    else:
        _show_by_bus(place, title, body)


def check(place: str) -> None:
    """Whether something is there to show notices, as far as that can be told without one. Raises `NoDesktop`."""
    if place not in ("darwin", "win32"):
        _ask(place, "GetCapabilities")


def _run(command: list[str], title: str, body: str) -> None:
    import subprocess

    env = {**os.environ, "NOTICE_TITLE": title, "NOTICE_BODY": body}
    try:
        subprocess.run(command, env=env, stdin=subprocess.DEVNULL, capture_output=True, timeout=_TIMEOUT, check=True)
    except (OSError, subprocess.SubprocessError) as error:
        raise NoDesktop(f"{command[0]} failed ({type(error).__name__})") from None


def _show_by_bus(address: str, title: str, body: str) -> None:
    """As the Desktop Notifications Specification has it."""
    from html import escape

    if "body-markup" in _ask(address, "GetCapabilities"):
        body = escape(body, quote=False)
    replaces, until_dismissed = 0, 0
    notice = ("mcp-durable", replaces, "dialog-warning", title, body, list[str](), dict[str, str](), until_dismissed)
    _ask(address, "Notify", "susssasa{sv}i", notice)


def _ask(address: str, method: str, signature: str | None = None, arguments: tuple[object, ...] = ()) -> list[object]:
    from jeepney import DBusAddress, DBusErrorResponse, new_method_call
    from jeepney.io.blocking import open_dbus_connection
    from jeepney.wrappers import unwrap_msg

    name = "org.freedesktop.Notifications"
    message = new_method_call(DBusAddress("/org/freedesktop/Notifications", name, name), method, signature, arguments)
    try:
        with open_dbus_connection(address, auth_timeout=_TIMEOUT) as bus:
            (answer,) = unwrap_msg(bus.send_and_get_reply(message, timeout=_TIMEOUT))
    except DBusErrorResponse as error:
        raise NoDesktop(f"nothing on the session's bus shows notices ({error.name})") from None
    except TimeoutError:
        raise NoDesktop(f"the desktop did not answer within {_TIMEOUT:g} s") from None
    except (OSError, ValueError, RuntimeError) as error:
        raise NoDesktop(f"the session's bus cannot be reached ({type(error).__name__})") from None
    return answer if isinstance(answer, list) else []
