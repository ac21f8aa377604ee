"""What an ordinary call will ask of the journal, asked in one statement as soon as its tree is locked.

That leaves its transaction two round trips: the locks and this, and then its changes and the commit.
"""

from collections.abc import Sequence

from mcp_durable.core.calls import Call
from mcp_durable.core.ownership import ids_in
from mcp_durable.journal.calls import IN_LINE
from mcp_durable.journal.codec import decode_envelope, encode
from mcp_durable.journal.locks import Locked
from mcp_durable.journal.store import Row


def _for_each(lookup: str) -> str:
    """One lookup for each name of a list, so that no plan can turn it into a scan. Null where it finds nothing."""
    return f"ARRAY(SELECT ({lookup}) FROM json_array_elements_text(?) AS asked (name))"


COLUMNS = ", ".join(
    [
        _for_each("SELECT record FROM envelopes WHERE id = name"),
        _for_each("SELECT version FROM calls WHERE id = name"),
        _for_each("SELECT 1 FROM calls WHERE twin = name AND stops_twins <> 0 LIMIT 1"),
        _for_each("SELECT 1 FROM calls WHERE key = name"),
        f"({IN_LINE})",
        "ARRAY(SELECT id FROM workers WHERE id >= ? AND id < ?)",
    ]
)


class Foresight:
    def __init__(self, tree: str, calls: Sequence[Call], worker: str) -> None:
        """`calls` are drafts, and copies from earlier commits."""
        drafts = [call for call in calls if not call.version]
        self._tree = tree
        self._envelopes = list({each for call in drafts for each in ids_in(call.envelope_path)})
        self._calls = [call.id for call in calls if call.version]
        self._twins = [call.twin for call in drafts]
        self._keys = [call.key for call in drafts if call.key]
        lists = map(encode, (self._envelopes, self._calls, self._twins, self._keys))
        self.values = (*lists, f"/{tree}/", f"/{tree}0", worker, f"{worker}/")
        """For `COLUMNS`."""

    def locked(self, names: frozenset[str], found: Row) -> Locked:
        envelopes, versions, twins, keys, in_line, workers = found
        return Locked(
            names,
            {name: each and decode_envelope(each) for name, each in zip(self._envelopes, envelopes, strict=True)},
            {name: version or 0 for name, version in zip(self._calls, versions, strict=True)},
            {twin for twin, is_used in zip(self._twins, twins, strict=True) if not is_used},
            {key for key, is_used in zip(self._keys, keys, strict=True) if not is_used},
            set() if in_line else {self._tree},
            set(workers),
        )
