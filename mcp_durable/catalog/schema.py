"""The configuration's JSON Schema. `python -m mcp_durable.catalog.schema` prints it."""

import sys

from pydantic import ConfigDict, Field
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core.core_schema import ModelSchema

from mcp_durable.catalog.clients import URL_KEYS
from mcp_durable.catalog.descriptions import descriptions
from mcp_durable.catalog.settings import Settings
from mcp_durable.core import jsontext
from mcp_durable.core.jsontext import JsonObject
from mcp_durable.core.model import Model


class ServerLogin(Model):
    """How to log in to a remote server. All optional."""

    model_config = ConfigDict(extra="allow")

    client_id: str = ""
    """A client that is already registered. By default one is registered at login."""
    client_secret: str = ""
    """That client's secret."""
    scopes: list[str] = []
    """The scopes to ask for."""
    redirect_uri: str = ""
    """The loopback address that the client is registered with."""
    callback_port: int | None = Field(default=None, ge=1, le=65535)
    """The port of that address, where `redirect_uri` gives none."""
    client_metadata_url: str = ""
    """The address of a client metadata document, which then stands for the client."""
    resource: str = ""
    """What the token is asked for, where that is not the server's own URL."""


class Server(Model):
    """One server: a `command` or a `url`. Other clients' spellings of these keys are read too."""

    model_config = ConfigDict(
        extra="allow",
        json_schema_extra={"anyOf": [{"required": [key]} for key in ("command", *URL_KEYS, "transport")]},
    )

    type: str = Field(default="", examples=["stdio", "http", "sse"])
    """By default `stdio` for a command, and for a URL `http`, which falls back to SSE."""
    command: str = ""
    """The program to start."""
    args: list[str] = []
    """Its arguments."""
    env: dict[str, str | float | bool] = {}
    """Its environment, beside a few variables such as `PATH` and `HOME`."""
    env_vars: list[str] = []
    """Variables of ours to pass on under their own names."""
    env_file: str = Field(default="", alias="envFile")
    """A file of `NAME=value` lines. `env` wins over it."""
    inherit_env: bool = False
    """Pass on our whole environment."""
    cwd: str = ""
    """Its working directory."""
    url: str = ""
    """The address of a remote server."""
    headers: dict[str, str] = {}
    """Sent with every request. One whose value is empty is left out."""
    oauth: ServerLogin | bool = True
    """How to log in. `false` turns OAuth off."""
    era: str = Field(default="auto", alias="protocolEra", pattern="^(auto|modern|legacy)$")
    """Which protocol revisions to try: `auto`, `modern` or `legacy`."""
    startup_timeout_sec: float = Field(default=60, ge=0)
    """How long it may take to start."""
    trust_annotations: bool = True
    """With `false`, every tool is a write unless a rule says otherwise."""
    pin: bool = False
    """Withhold a tool whose definition changes, until the change is accepted."""
    disabled: bool = False
    """Do not start it."""
    enabled_tools: list[str] | None = None
    """Offer only these tools."""
    disabled_tools: list[str] = []
    """Never offer these tools."""


class Configuration(Model):
    """A catalog: the servers, and mcp-durable's settings. A client's other keys may stand beside them."""

    model_config = ConfigDict(extra="allow", title="mcp-durable configuration")

    servers: dict[str, Server] = Field(default={}, alias="mcpServers")
    """The servers, by name."""
    durable: Settings = Field(default_factory=Settings)
    """Settings and rules. An unknown key in here is an error."""


class _Described(GenerateJsonSchema):
    def model_schema(self, schema: ModelSchema) -> JsonSchemaValue:
        described, model = super().model_schema(schema), schema["cls"]
        for name, text in descriptions(model).items():
            described["properties"][model.model_fields[name].alias or name]["description"] = text
        return described


def configuration_schema() -> JsonObject:
    schema = Configuration.model_json_schema(schema_generator=_Described)
    for model in (schema, *schema["$defs"].values()):
        for field in model.get("properties", {}).values():
            field.pop("title", None)
            if field.get("default") == "":
                del field["default"]
            for choice in (field, *field.get("anyOf", ())):
                if "pattern" in choice:  # a variable is expanded before the pattern applies
                    choice["pattern"] += r"|\$\{"
    return {"$schema": "https://json-schema.org/draft/2020-12/schema"} | schema


if __name__ == "__main__":
    sys.stdout.write(jsontext.dumps(configuration_schema(), indent=2) + "\n")
