"""The program's end of the channel to its driver, from which a scripted model takes its turns.

Like the programs beside it, this runs in a framework's environment, and imports nothing else of the tests.
"""

import asyncio
import json
import signal
import sys
import uuid
from multiprocessing.connection import Connection

_settings = json.loads(sys.argv[1])
_channel = Connection(_settings["channel"])

SERVER = _settings["server"]
LIMIT = _settings["limit"]
"""In seconds, or None where the scenario wants no timeout."""
PROMPT = "Use the bank."
MOST_TURNS = 100
"""One run serves several scenarios, which takes more turns than some frameworks allow by default."""


def next_call(shown):
    """Tell the test what the model was shown, if anything, and wait for the call that it is to ask for."""
    if shown is not None:
        _channel.send(shown)
    return {"id": f"call_{uuid.uuid4().hex}", **_channel.recv()}


async def think_of_next_call(shown):
    """The same, for a model on an event loop. It takes a moment, in which its client closes a stream that timed out."""
    await asyncio.sleep(0.2)
    return await asyncio.to_thread(next_call, shown)


async def keep_running(run):
    """Be an application that starts its agent again after any error, and whose Stop is SIGUSR1."""
    while True:
        running = asyncio.ensure_future(run())
        asyncio.get_running_loop().add_signal_handler(signal.SIGUSR1, running.cancel)
        try:
            await running
        except asyncio.CancelledError:
            if asyncio.current_task().cancelling():  # Ctrl-C
                raise
            _channel.send("The run was stopped.")
        except Exception as error:
            _channel.send(f"The run raised {error!r}")
