"""Finding a new call's twins, at a cost that does not grow with how many there are.

Nearly always there are none, or a few, and all are read. Of many, the ones with equal weight say the same of a new
call, so a few from each end of each weight stand for the rest. Those of other runs matter only if they are uncertain.
"""

from mcp_durable.core.calls import Call
from mcp_durable.core.twins import Weight
from mcp_durable.journal.codec import decode_call
from mcp_durable.journal.store import Sql

_FEW = 16
_FROM_EACH_END = 3

# The index is of the rows with `<> 0`. Were that `> 0`, SQLite would search that range, and not one weight.
_OF_TWIN = "SELECT seq, record, run_id FROM calls WHERE twin = ? AND stops_twins <> 0"
_NOT_ONLY_ATTENDED = f"""(
    attendant IS NULL OR attendant <> ? OR CASE
        WHEN state = 'held' OR state = 'running'
        THEN seq = (
            SELECT max(seq) FROM calls
            WHERE twin = ? AND stops_twins <> 0 AND stops_twins = {Weight.AWAITED} AND run_id = ?
        )
        ELSE ? = 1
    END
)"""
_SOME = f"{_OF_TWIN} AND {_NOT_ONLY_ATTENDED} LIMIT {_FEW + 1}"
_AWAITED = f"{_OF_TWIN} AND stops_twins = {Weight.AWAITED} AND {_NOT_ONLY_ATTENDED} AND run_id = ?"
_OWN = "AND run_id = ? AND substr(envelope_path, 1, ?) = ?"
_CERTAIN = [weight for weight in Weight if Weight.NONE < weight < Weight.AWAITED]
_UNCERTAIN = [weight for weight in Weight if weight > Weight.AWAITED]


def _ends(weight: Weight, whose: str = "") -> list[str]:
    one_end = f"{_OF_TWIN} AND stops_twins = {weight} {whose} ORDER BY seq {{}} LIMIT {_FROM_EACH_END}"
    return [f"SELECT * FROM ({one_end.format(order)}) AS one_end" for order in ("ASC", "DESC")]


_OWN_ENDS = [query for weight in _CERTAIN for query in _ends(weight, _OWN)]
_ANYONES_ENDS = [query for weight in _UNCERTAIN for query in _ends(weight)]
_SAMPLE = " UNION ALL ".join([_AWAITED, *_OWN_ENDS, *_ANYONES_ENDS])


class TwinQueries:
    _sql: Sql

    def twins(
        self, twin: str, *, within: str = "/", run_id: str = "", attendant: str = "", ended: bool = False
    ) -> list[Call]:
        """Those that could stop a twin that is made under the envelope `within`, in that run. Oldest first.

        Some may be too old, or of another run. One worker may have thousands of equal calls under way. So of those
        whose own request still waits on `attendant`, this gives only the newest if it is open, and with `ended` those
        that have ended.
        """
        if (locked := self._sql.locked) and twin in locked.unused_twins:
            return []
        attended = (twin, attendant, twin, run_id, int(ended))
        rows = self._sql.rows(_SOME, attended)
        if not rows:
            return []
        if len(rows) > _FEW:
            own = (twin, run_id, len(within), within)
            sample = self._sql.rows(_SAMPLE, (*attended, run_id, *own * len(_OWN_ENDS), *[twin] * len(_ANYONES_ENDS)))
            rows = sample + [row for row in rows if row[2] != run_id][:1]  # to show that there are such
        return [decode_call(record) for _, record, _ in sorted(set(rows))]
