"""An A2A connector's configuration."""

from pydantic import ConfigDict, Field

from registry.adapters.base import Strict
from registry.adapters.http.config import HttpConfig, Url


class _Leading(Strict):
    """Declared apart, so that the form begins with these two."""

    base_url: str = ""
    agent: str = Field(
        "",
        max_length=64,
        description="Its name in this gateway, if it has one. It can then act for the same user and tenant.",
    )


class A2aConfig(HttpConfig, _Leading):
    model_config = ConfigDict(serialize_by_alias=True)

    base_url: Url = Field(alias="url", description="Where the agent is. Its card is at `/.well-known/` under this.")
