"""Where the `mcp-durable` command and `python -m mcp_durable` begin."""

import os
import sys

# Run by its path, this file puts the package's own folder first, where `platform` would hide the standard module.
if sys.path[0] == os.path.dirname(os.path.realpath(__file__)):
    del sys.path[0]

from mcp_durable.platform import ambient, clocks, environments


def main() -> None:
    ambient.disregard()
    clocks.sharpen()
    if "serve" in sys.argv:
        _stand_in_if_plain()
    ambient.disregard_plugins()
    from mcp_durable import cli

    cli.main()


def _stand_in_if_plain() -> None:
    """An editor's `serve` never loads the full command."""
    from mcp_durable.core.errors import DurableError
    from mcp_durable.launcher import arguments, finding, standing_in

    if finding.obstacle_to_detaching() or (launch := arguments.read(sys.argv[1:], environments.current())) is None:
        return
    try:
        standing_in.stand_in(launch)
    except (DurableError, OSError) as error:
        from mcp_durable.cli.output import fail_with

        fail_with(error, as_json=False)
    os._exit(0)  # its client may be waiting, and there is nothing to tidy


if __name__ == "__main__":
    main()
