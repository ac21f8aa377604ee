"""The base of everything that users write in a configuration, and its value types."""

from typing import Annotated

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, WithJsonSchema

from mcp_durable.core.units import parse_duration, parse_size


class Model(BaseModel):
    """Immutable, and strict about keys: a mistyped one must not silently drop a safeguard."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, defer_build=True, allow_inf_nan=False, use_attribute_docstrings=True
    )


def _written_as(pattern: str) -> WithJsonSchema:
    return WithJsonSchema({"anyOf": [{"type": "number", "minimum": 0}, {"type": "string", "pattern": pattern}]})


Duration = Annotated[float, BeforeValidator(parse_duration), _written_as(r"^\d+(\.\d+)? ?(ms|s|m|h|d)?$")]
Size = Annotated[int, BeforeValidator(parse_size), _written_as(r"^\d+(\.\d+)? ?([kKMG]i?)?B?$")]
Count = Annotated[int, Field(ge=0, strict=True)]
Amount = Annotated[float, Field(ge=0, strict=True)]
