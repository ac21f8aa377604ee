"""Finding a new call's twins, at a cost that does not grow with how many there are.

Nearly always there are none, or a few, and all are read. Of many, the ones with equal weight say the same of a new
call, so a few from each end of each weight stand for the rest.
"""

from mcp_durable.core.calls import Call
from mcp_durable.core.twins import Weight
from mcp_durable.journal.codec import decode_call
from mcp_durable.journal.store import Row, Sql

_FEW = 16
_FROM_EACH_END = 3

# The index is of the rows with `<> 0`. Were that `> 0`, SQLite would search that range, and not one weight.
_OF_TWIN = "SELECT seq, record FROM calls WHERE twin = ? AND stops_twins <> 0"
_NOT_ONLY_ATTENDED = f"""(
    attendant IS NULL OR attendant <> ? OR CASE
        WHEN state = 'held' OR state = 'running'
        THEN seq = (SELECT max(seq) FROM calls WHERE twin = ? AND stops_twins <> 0 AND stops_twins = {Weight.AWAITED})
        ELSE ? = 1
    END
)"""
_SOME = f"{_OF_TWIN} AND {_NOT_ONLY_ATTENDED} LIMIT {_FEW + 1}"
_AWAITED = f"{_OF_TWIN} AND stops_twins = {Weight.AWAITED} AND {_NOT_ONLY_ATTENDED}"
_ONE_END = f"""
    SELECT * FROM (
        {_OF_TWIN} AND stops_twins = ? AND substr(envelope_path, 1, ?) = ? ORDER BY seq {{}} LIMIT {_FROM_EACH_END}
    ) AS one_end
"""
_SAMPLED = [weight for weight in Weight if weight not in (Weight.NONE, Weight.AWAITED)]
_SAMPLE = " UNION ALL ".join([_AWAITED, *(_ONE_END.format(order) for _ in _SAMPLED for order in ("ASC", "DESC"))])


class TwinQueries:
    _sql: Sql

    def twins(self, twin: str, *, within: str = "/", attendant: str = "", ended: bool = False) -> list[Call]:
        """Those that could stop a twin that is made under the envelope `within`, oldest first. Some may be too old.

        One worker may have thousands of equal calls under way. So of those whose own request still waits on
        `attendant`, this gives only the newest if it is open, and with `ended` those that have ended.
        """
        attended = (twin, attendant, twin, int(ended))
        rows = self._sql.rows(_SOME, attended)
        if len(rows) > _FEW:
            rows = self._sample(twin, within, attended)
        return [decode_call(record) for _, record in sorted(set(rows))]

    def _sample(self, twin: str, within: str, attended: Row) -> list[Row]:
        values = list(attended)
        for weight in _SAMPLED:
            path = "/" if weight >= Weight.CANCELLED else within  # an uncertain write stops anybody's twin
            values += (twin, int(weight), len(path), path) * 2
        return self._sql.rows(_SAMPLE, values)
