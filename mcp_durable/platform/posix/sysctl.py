"""What the kernel of macOS says of itself."""

import ctypes
import os


def text(name: str) -> str:
    """Raises `OSError`."""
    found = ctypes.create_string_buffer(256)
    size = ctypes.c_size_t(len(found) - 1)
    system = ctypes.CDLL(None, use_errno=True)
    if system.sysctlbyname(name.encode(), found, ctypes.byref(size), None, ctypes.c_size_t(0)):
        raise OSError(number := ctypes.get_errno(), os.strerror(number))
    return found.value.decode()
