"""What a watch can be told of."""

from enum import IntFlag


class Change(IntFlag):
    """The values are inotify's. A folder's watch is also told of these changes to the files in it."""

    WRITTEN = 0x2
    TOUCHED = 0x4
    """Its times, its mode or its number of names."""
    CLOSED_BY_WRITER = 0x8
    """Also when the writer was killed. Windows does not tell of it."""
    NAMES = 0x40 | 0x80 | 0x100 | 0x200
    """A file in the folder was made, removed or renamed."""
    GONE = 0x400 | 0x800
    """It was itself removed or renamed."""
