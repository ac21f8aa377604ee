"""What the tests of the journal's continuity share."""

import shutil

from tests.holds.kit import KEY, begin
from tests.support.proxy import eventually

APPROVAL = {"bank/refund": {"approval": True}}


def stop(proxy):
    """As when the editors are closed: every process ends by itself."""
    for client in proxy.clients:
        client.close()
    eventually(lambda: not proxy.processes())


def keyed(client, ref):
    return client.call("bank__charge", {"ref": ref}, {KEY: ref})


def hold(proxy, **options):
    """The id of a refund that waits for an approval, with no worker left."""
    held = begin(proxy.connect(**options), "bank__refund", ref="held")
    stop(proxy)
    return held


def approve_and_run(proxy, held):
    proxy.cli("approve", held)
    proxy.wait_for_state(held, "completed")
    stop(proxy)


def copy_of(proxy):
    return shutil.copytree(proxy.home, proxy.root / "copy")


def effects(proxy):
    return [each["arguments"]["ref"] for each in proxy.ledger.effects()]
