"""Where a worker that a launcher has started begins. Its argument, the home, is for whoever lists processes."""

import gc
import os

from mcp_durable.platform import ambient, clocks, detaching, standard_streams


def main() -> None:
    ambient.disregard()
    clocks.sharpen()
    ambient.disregard_plugins()
    gc.disable()  # imports leave no garbage to speak of; `process.run` turns it on again
    from mcp_durable.worker import process, shared

    given = detaching.take_given()
    # Until here, a broken installation is reported on the launcher's stderr.
    for descriptor in standard_streams.take():
        os.close(descriptor)
    process.run(shared.serve(given))


if __name__ == "__main__":
    main()
