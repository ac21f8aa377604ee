"""Where a worker that a launcher has started begins. Its argument, the home, is for whoever lists processes."""

import gc
import os
import socket

from mcp_durable.platform import ambient, clocks, detaching


def main() -> None:
    ambient.disregard()
    clocks.sharpen()
    ambient.disregard_plugins()
    gc.disable()  # imports leave no garbage to speak of; `process.run` turns it on again
    from mcp_durable.wire.pipes import take_standard_streams
    from mcp_durable.worker import process, shared

    # Until here, a broken installation is reported on the launcher's stderr.
    for descriptor in take_standard_streams():
        os.close(descriptor)
    os.set_inheritable(detaching.GIVEN, False)
    process.run(shared.serve(socket.socket(fileno=detaching.GIVEN)))


if __name__ == "__main__":
    main()
