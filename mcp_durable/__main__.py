import os
import sys

# Run by its path, this file puts the package's own folder first, where `platform` would hide the standard module.
if sys.path[0] == os.path.dirname(os.path.realpath(__file__)):
    del sys.path[0]

from mcp_durable.cli import main

main()
