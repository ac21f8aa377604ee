"""Our end of a pipe, driven by the event loop's callbacks. It knows nothing of what is written there.

Each end owns its descriptor, moves bytes as they are, and never blocks: it raises `BlockingIOError` instead. `watch`
calls back for as long as the end is ready, as `add_reader` and `add_writer` do. A file or a terminal will do too.

- `ReadEnd` takes nothing from its pipe until it is asked to, so what it has not read is there for another process.
- `WriteEnd` may hold bytes that it has accepted and that are not yet in the pipe. They are written even after `close`.
- `MarkedWriteEnd` also tells how much is in the pipe, and how much of that its reader has taken.
- `LossyWriteEnd` is for stderr, and drops what there is no room for.
"""

import sys

if sys.platform == "win32":
    from mcp_durable.platform.windows.pipes import WHOLE_WRITE, LossyWriteEnd, MarkedWriteEnd, ReadEnd, WriteEnd
else:
    from mcp_durable.platform.posix.pipes import WHOLE_WRITE, LossyWriteEnd, MarkedWriteEnd, ReadEnd, WriteEnd

__all__ = ["WHOLE_WRITE", "LossyWriteEnd", "MarkedWriteEnd", "ReadEnd", "WriteEnd"]
