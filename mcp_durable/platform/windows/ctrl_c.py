"""A script that presses Ctrl-C in the console of the processes whose ids it is given.

Only a process in that console can, and a process has one console at a time. So a worker leaves it to this one.
"""

import ctypes
import sys

assert sys.platform == "win32"

_CTRL_C, _WHOLE_CONSOLE = 0, 0


def main() -> None:
    kernel32 = ctypes.WinDLL("kernel32")
    kernel32.FreeConsole()
    if any(kernel32.AttachConsole(int(pid)) for pid in sys.argv[1:]):
        kernel32.SetConsoleCtrlHandler(None, True)  # it is not meant for this process
        kernel32.GenerateConsoleCtrlEvent(_CTRL_C, _WHOLE_CONSOLE)


if __name__ == "__main__":
    main()
