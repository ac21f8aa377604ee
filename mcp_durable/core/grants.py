"""What an envelope or a role may be given: a scope and budgets."""

from functools import cached_property
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, WithJsonSchema, field_validator, model_validator

from mcp_durable.core.conditions import Condition
from mcp_durable.core.jsontext import JsonObject
from mcp_durable.core.model import Amount, Count, Duration, Model


def _as_list(value: object) -> object:
    return [value] if isinstance(value, dict) else value


Conditions = Annotated[
    list[Condition],
    BeforeValidator(_as_list, json_schema_input_type=Condition | list[Condition]),
]


class Permit(Model):
    """One entry of a scope. A bare pattern is short for `{"tool": pattern}`."""

    tool: Annotated[str, Field(min_length=1, max_length=1024)]
    """A pattern over `server/tool`, `server/resource:URI` or `server/prompt:NAME`."""
    when: Conditions = []
    """Conditions on the arguments, all of which must hold."""

    @model_validator(mode="before")
    @classmethod
    def _from_pattern(cls, value: Any) -> Any:
        return {"tool": value} if isinstance(value, str) else value

    def written(self) -> Any:
        return self.model_dump(exclude_unset=True) if self.when else self.tool


_PERMIT_SCHEMA = {
    "anyOf": [
        {"type": "string"},
        {
            "type": "object",
            "properties": {"tool": {"type": "string"}, "when": {"type": ["object", "array"]}},
            "required": ["tool"],
            "additionalProperties": False,
        },
    ]
}


class Budget(Model):
    """Limits over an envelope's whole subtree. One that is left out does not limit."""

    max_calls: Count | None = None
    """Calls in all, held ones included."""
    max_cost: Amount | None = None
    """Cost units in all, from each rule's `cost`."""
    max_outstanding: Annotated[Count, Field(ge=1)] | None = None
    """Calls under way at once. Further ones are held, in order."""
    max_identical: Annotated[Count, Field(ge=1)] | None = None
    """Identical calls in a row."""
    max_depth: Count | None = None
    """Further levels of delegation."""


class Grant(Budget):
    """A request for a child envelope."""

    scope: Annotated[list[Annotated[Permit, WithJsonSchema(_PERMIT_SCHEMA)]], Field(max_length=256)]
    """What it may call."""
    to: Annotated[str, Field(min_length=1, max_length=255)] | None = None
    """The delegatee's name. Under a `delegate` rule it defaults to `server/tool`."""
    ttl: Duration | None = None
    """How long the child lives. By default, as long as its parent."""
    isolate: bool = False
    """Give the child upstream processes of its own."""


class Role(Grant):
    """What a role of the OAuth token gives. Each user has its budgets to themselves, and shares them with delegates."""

    ttl: Annotated[Duration, Field(gt=0)] | None = None
    """The budgets are renewed this long after the first call that they paid for. By default, never."""
    to: str | None = None
    """Not for a role, which goes to whoever has it."""
    isolate: bool = False
    """Changes nothing: each user has upstream processes of their own anyway."""

    @field_validator("to")
    @classmethod
    def _has_no_delegatee(cls, to: str | None) -> None:
        if to is not None:
            raise ValueError("a role goes to whoever has it in their token; leave this key out")

    @cached_property
    def budget(self) -> JsonObject:
        """The limits that calls count against."""
        return self.model_dump(include=set(Budget.model_fields) - {"max_depth"}, exclude_none=True)
