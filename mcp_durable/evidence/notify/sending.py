"""Giving one notice to one notifier.

Apprise is heavy, blocks, reads the process's own environment, and quotes URLs in its log. So no worker loads it: only a
courier does, or a command. Nothing that it says is passed on but a status code.
"""

import asyncio
import logging
import os
import re
import ssl
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from typing import TYPE_CHECKING

from mcp_durable.evidence.notify.notifiers import Notifier
from mcp_durable.evidence.notify.wording import Notice
from mcp_durable.platform import desktop

if TYPE_CHECKING:
    from apprise import NotifyBase

PATIENCE = 30.0
_STATUS = re.compile(r"error=(\d{3,5})\.?$")
_LOADING = threading.Lock()


class _Failed(Exception):
    """Its text holds nothing of the URL."""


async def send(notifier: Notifier, notice: Notice) -> str | None:
    """Returns what went wrong, if anything did."""
    if notifier.is_desktop:
        return await _problem_of(partial(desktop.show, notifier.address, *notice))
    return await _problem_of(partial(_post, notifier.address, notice))


async def check(notifier: Notifier) -> str | None:
    """What is wrong with it, as far as can be told without sending anything."""
    return await _problem_of(partial(desktop.check if notifier.is_desktop else _service_at, notifier.address))


async def _problem_of(work: Callable[[], object]) -> str | None:
    """On a thread that nothing waits for, since it may never end."""
    loop, problems = asyncio.get_running_loop(), asyncio.Queue[str | None]()

    def run() -> None:
        problem = None
        try:
            work()
        except (_Failed, desktop.NoDesktop) as error:
            problem = str(error)
        except Exception as error:
            problem = f"it failed with {type(error).__name__}"
        with suppress(RuntimeError):  # the loop has closed
            loop.call_soon_threadsafe(problems.put_nowait, problem)

    threading.Thread(target=run, daemon=True).start()
    try:
        return await asyncio.wait_for(problems.get(), PATIENCE)
    except TimeoutError:
        return f"it did not answer within {PATIENCE:g} s"


@cache
def _prepare() -> None:
    """Apprise posts with Requests, which is to go the way that the proxy's other requests go."""
    for library in ("apprise", "urllib3", "requests_oauthlib", "oauthlib"):
        logging.getLogger(library).propagate = False
        logging.getLogger(library).addHandler(logging.NullHandler())
    direct = os.environ.get("no_proxy") or os.environ.get("NO_PROXY")
    if direct != "*":
        os.environ["no_proxy"] = ",".join(filter(None, (direct, "localhost", "127.0.0.1", "::1")))
    if roots := ssl.get_default_verify_paths().cafile:
        os.environ.setdefault("REQUESTS_CA_BUNDLE", roots)


def _service_at(url: str) -> "NotifyBase":
    with _LOADING:
        _prepare()
        from apprise import Apprise, AppriseAsset

        # Without its images, no service is sent to fetch anything from Apprise's own site.
        asset = AppriseAsset(app_id="mcp-durable", app_desc="mcp-durable", image_url_mask="", image_url_logo="")
        service = Apprise.instantiate(url, asset)
    if service is None:
        raise _Failed("Apprise knows no such service, finds the URL incomplete, or lacks a package for it")
    return service


def _post(url: str, notice: Notice) -> None:
    service = _service_at(url)
    from apprise import Apprise, NotifyFormat, NotifyType

    service.interpret_emojis = False
    # As text, which Apprise escapes for a service that takes Markdown or HTML.
    result = Apprise(service, asset=service.asset).notify(
        notice.body, notice.title, NotifyType.WARNING, NotifyFormat.TEXT, timeout=PATIENCE - 5
    )
    if not result:
        statuses = [found[1] for entry in result.logs() if (found := _STATUS.search(entry.message))]
        raise _Failed(f"it answered with error {statuses[-1]}" if statuses else "it could not be reached, or refused")
