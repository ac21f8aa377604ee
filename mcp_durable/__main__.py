"""Where the `mcp-durable` command and `python -m mcp_durable` begin."""

import os
import sys

# Run by its path, this file puts the package's own folder first, where `platform` would hide the standard module.
if sys.path[0] == os.path.dirname(os.path.realpath(__file__)):
    del sys.path[0]

from mcp_durable.platform import ambient


def main() -> None:
    ambient.disregard()
    from mcp_durable import cli

    cli.main()


if __name__ == "__main__":
    main()
