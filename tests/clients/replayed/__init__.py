"""The clients that cannot be run here. Each is replayed by a script that follows its source, or reports of it."""

from tests.clients.replayed.claude_desktop import ClaudeDesktop
from tests.clients.replayed.cline import Cline
from tests.clients.replayed.cursor import Cursor
from tests.clients.replayed.vscode import VSCode
from tests.clients.replayed.zed import Zed

DRIVERS = [VSCode, Cursor, Zed, ClaudeDesktop, Cline]
