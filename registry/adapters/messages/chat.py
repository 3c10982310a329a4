"""The chat adapter: named channels on Slack, DingTalk or WeCom."""

from typing import Literal

from pydantic import Field

from registry.adapters.base import JSON, Problem, ToolSpec
from registry.adapters.http.config import SecretName
from registry.adapters.messages import common
from registry.adapters.messages.posting import PostingAdapter, Routed
from registry.adapters.messages.services import DingTalk, Service, Slack, WeCom

SERVICES: dict[str, type[Service]] = {"slack": Slack, "dingtalk": DingTalk, "wecom": WeCom}


class Channels(common.MessageConfig):
    service: Literal["slack", "dingtalk", "wecom"] = Field(
        description="A channel's URL is Slack's incoming webhook, `dingtalk://SECRET@TOKEN` or `wecombot://KEY`."
    )
    channels: tuple[SecretName, ...] = Field(
        min_length=1,
        description="A name for each channel, such as `ops`. After saving, enter its URL as the secret of that name.",
    )
    rate_per_recipient: common.RecipientRate = "30/h"


class ChatConfig(Routed, Channels):  # In this order, the form begins with `Channels`.
    def secret_names(self) -> set[str]:
        return set(self.channels)

    def operation(self) -> JSON:
        return {"service": self.service, "allow": sorted(self.secret_names())}


class ChatAdapter(PostingAdapter[ChatConfig]):
    config_class = ChatConfig

    @classmethod
    def vet(cls, operation: JSON, params: JSON) -> list[Problem]:
        service, problems = SERVICES[operation["service"]], common.vet_text(params["text"])
        if params["to"] not in operation["allow"]:
            problems.append(common.not_allowed(operation["allow"]))
        if service.most_bytes and not service.fits(params["text"]):
            expected = f"at most {service.most_bytes:,} bytes of UTF-8"
            problems.append(Problem("text", f"The text is too long for {service.name}.", expected))
        return problems

    @property
    def service(self) -> type[Service]:
        return SERVICES[self.config.service]

    def secret_for(self, to: str) -> str:
        return to

    def tool(self) -> ToolSpec:
        operation = self.config.operation()
        required = {
            "to": {"type": "string", "enum": operation["allow"], "description": "The channel."},
            "text": common.text_schema(self.service.longest),
        }
        description = f"Post a plain-text message to one {self.service.name} channel."
        return common.send_tool(description, operation, self.config.rate_per_recipient, required)
