"""Where a courier begins. Its argument is the home."""

import os
import sys

from mcp_durable.platform import ambient, clocks


def main() -> None:
    ambient.disregard()
    clocks.sharpen()
    from mcp_durable.evidence.notify import courier

    courier.run(sys.argv[1], sys.stdin.buffer.read())
    os._exit(0)  # a thread of Apprise's may still hang


if __name__ == "__main__":
    main()
