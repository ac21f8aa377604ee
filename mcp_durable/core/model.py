"""The base of everything that users write in a configuration, and its value types."""

from typing import Annotated, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, WithJsonSchema

from mcp_durable.core.errors import Refusal
from mcp_durable.core.units import parse_duration, parse_size


class Model(BaseModel):
    """Immutable, and strict about keys: a mistyped one must not silently drop a safeguard."""

    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True, allow_inf_nan=False)


M = TypeVar("M", bound=Model)


def checked(model: type[M], given: object) -> M:
    """Raises `Refusal`, naming the part at fault."""
    try:
        return model.model_validate(given)
    except ValidationError as error:
        first = error.errors()[0]
        part, why = ".".join(map(str, first["loc"])), first["msg"].removeprefix("Value error, ")
        raise Refusal(f"{part} is refused: {why}. Nothing was changed.", code="bad_value") from None


def _written_as(pattern: str) -> WithJsonSchema:
    return WithJsonSchema({"anyOf": [{"type": "number", "minimum": 0}, {"type": "string", "pattern": pattern}]})


Duration = Annotated[float, BeforeValidator(parse_duration), _written_as(r"^\d+(\.\d+)? ?(ms|s|m|h|d)?$")]
Size = Annotated[int, BeforeValidator(parse_size), _written_as(r"^\d+(\.\d+)? ?([kKMG]i?)?B?$")]
Count = Annotated[int, Field(ge=0, strict=True)]
Amount = Annotated[float, Field(ge=0, strict=True)]
