"""An MCP connector's configuration."""

from pydantic import ConfigDict, Field, field_validator

from registry.adapters.http.config import HttpConfig, Url
from registry.adapters.http.messages import fold


class McpConfig(HttpConfig):
    model_config = ConfigDict(serialize_by_alias=True)

    base_url: Url = Field(alias="url", description="The server's HTTP endpoint, such as https://wiki.internal/mcp.")

    @field_validator("headers")
    @classmethod
    def _not_the_protocols(cls, headers: dict[str, str]) -> dict[str, str]:
        for name in headers:
            if fold(name).startswith("mcp-"):
                raise ValueError(f"{name} is set by the gateway")
        return headers
