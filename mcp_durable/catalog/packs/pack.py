"""What a pack is made of, and how much of it fits a server's listing.

A fork may keep a server's name and change its tools. So a pack says nothing of a tool whose arguments are not the ones
that it knows, and brings no step that needs such a tool.
"""

from collections.abc import Callable
from typing import NamedTuple

from mcp_durable.core.captures import Recipe
from mcp_durable.core.jsontext import JsonObject, object_at
from mcp_durable.core.rules import NO_RULE, Capture, EffectClass, PackName, Reconcile, Rule, Undo

_PROBE_AFTER = 1.0


class Write(NamedTuple):
    arguments: str
    """Their names, each optional one with a `?`."""
    effect: EffectClass = EffectClass.WRITE
    recipe: Recipe | None = None
    read_by: tuple[str, ...] = ()
    """The tools that its recipe reads with. The first is the one that its rule shows."""
    undone_by: tuple[str, ...] = ()
    no_undo: str | None = None


class Pack(NamedTuple):
    name: PackName
    reads: dict[str, str]
    """The arguments of each tool that changes nothing."""
    writes: dict[str, Write]

    def rule_for(self, tool: str, listed: Callable[[str], JsonObject]) -> Rule:
        """`listed` gives a tool's definition, which is empty if the server has no such tool."""
        if not self._fits(tool, listed(tool)):
            return NO_RULE
        write = self.writes.get(tool)
        keys = self._steps(write, listed) if write else {}
        if not object_at(listed(tool), "annotations").keys() & {"readOnlyHint", "idempotentHint"}:
            keys["effect"] = write.effect if write else EffectClass.READ
        return Rule.model_construct(**keys)

    def _steps(self, write: Write, listed: Callable[[str], JsonObject]) -> JsonObject:
        steps: JsonObject = {"no_undo": write.no_undo} if write.no_undo else {}
        if write.recipe is None:
            return steps
        unfit = [tool for tool in (*write.read_by, *write.undone_by) if not self._fits(tool, listed(tool))]
        if unfit:
            return steps or {"no_undo": f"its server has no {unfit[0]} of the kind that the {self.name} pack knows"}
        steps["capture"] = Capture.model_construct(tool=write.read_by[0], pack=self.name)
        if write.recipe.undo:
            steps["compensate"] = Undo.model_construct(tool=write.undone_by[0], pack=self.name)
        if write.recipe.applied:
            steps["reconcile"] = Reconcile.model_construct(tool=write.read_by[0], pack=self.name, after=_PROBE_AFTER)
        return steps

    def _fits(self, tool: str, definition: JsonObject) -> bool:
        known = self.writes[tool].arguments if tool in self.writes else self.reads.get(tool)
        if known is None or "inputSchema" not in definition:
            return False
        if tool in self.reads and object_at(definition, "annotations").get("readOnlyHint", True) is not True:
            return False
        needed = {name for name in known.split() if not name.endswith("?")}
        allowed = {name.removesuffix("?") for name in known.split()}
        required = object_at(definition, "inputSchema").get("required", [])
        if not isinstance(required, list) or not needed.issuperset(map(str, required)):
            return False
        return needed <= object_at(definition, "inputSchema", "properties").keys() <= allowed
