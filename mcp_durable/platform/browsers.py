"""The user's web browser."""

import os
import sys


def would_have_a_window() -> bool:
    """With no display, `webbrowser` would start a text browser in this terminal."""
    return sys.platform != "linux" or any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY", "BROWSER")))
