"""Cursor, by logs that its users have published. They show the TypeScript SDK.

No report says what its Stop sends, so the replay takes the harder case, and sends nothing.
"""

from tests.clients.outcomes import APPROVED, ONCE, SEES_THE_WRITE, UNASKED, effects, went_on
from tests.clients.replayed.replay import BY_OPTION
from tests.clients.replayed.typescript_sdk import TypeScriptSdkReplay


class Cursor(TypeScriptSdkReplay):
    name = "Cursor"
    shortened_by = BY_OPTION
    expected = {
        "timeout_while_running": (effects(2), ONCE),
        "timeout_after_the_end": (effects(2), ONCE),
        "kill": (effects(2), ONCE),
        "repeats": (effects(4), effects(4)),
        "stop": (went_on(2), went_on(1)),
        "stop_with_a_late_retry": (went_on(2), went_on(2)),
        "slow_write": (SEES_THE_WRITE, SEES_THE_WRITE),
        "approval": (UNASKED, APPROVED),
    }

    install_name = "cursor"
    file = ".cursor/mcp.json"

    client_name = "cursor-vscode"
    capabilities = {"roots": {"listChanged": False}}
