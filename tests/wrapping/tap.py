"""`tap.py FILE COMMAND…` runs the command, and appends each line of its output to the file as it passes."""

import subprocess
import sys

with subprocess.Popen(sys.argv[2:], stdout=subprocess.PIPE) as server, open(sys.argv[1], "ab", 0) as file:
    for line in server.stdout:
        file.write(line)
        sys.stdout.buffer.write(line)
        sys.stdout.buffer.flush()
