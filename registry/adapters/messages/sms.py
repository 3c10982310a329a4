"""The SMS adapter."""

import re
from typing import Annotated, Literal

import phonenumbers
from pydantic import BeforeValidator, Field

from registry.adapters.base import JSON, Problem, ToolSpec
from registry.adapters.messages import common
from registry.adapters.messages.posting import PostingAdapter, Routed
from registry.adapters.messages.services import Service, Twilio


def _is_canonical(text: str) -> bool:
    """Whether this is a number's one E.164 spelling. A carrier would also take +44 0 20… for +44 20…."""
    try:
        number = phonenumbers.parse(text)
    except phonenumbers.NumberParseException:
        return False
    whole = phonenumbers.is_possible_number_with_reason(number) == phonenumbers.ValidationResult.IS_POSSIBLE
    return whole and phonenumbers.format_number(number, phonenumbers.PhoneNumberFormat.E164) == text


def _allowed(entry: object) -> str:
    if not (isinstance(entry, str) and (re.fullmatch(r"\+[1-9][0-9]{0,13}\*", entry) or _is_canonical(entry))):
        raise ValueError('must be a number such as "+12025550123" or a prefix such as "+1202*". In YAML, quote it')
    return entry


class Numbers(common.MessageConfig):
    service: Literal["twilio"] = Field(
        "twilio", description=f"Who carries the messages. After saving, enter the secret `url` as `{Twilio.form}`."
    )
    allow: tuple[Annotated[str, BeforeValidator(_allowed)], ...] = Field(
        min_length=1,
        description="Who may be written to: a number such as `+12025550123`, or a prefix such as `+1202*`.",
    )
    rate_per_recipient: common.RecipientRate = "5/h"


class SmsConfig(Routed, Numbers):  # In this order, the form begins with `Numbers`.
    def secret_names(self) -> set[str]:
        return {"url"}

    def operation(self) -> JSON:
        return {"allow": list(self.allow)}


class SmsAdapter(PostingAdapter[SmsConfig]):
    config_class = SmsConfig

    @classmethod
    def vet(cls, operation: JSON, params: JSON) -> list[Problem]:
        to, allow, problems = params["to"], operation["allow"], common.vet_text(params["text"])
        if not _is_canonical(to):
            expected = "+, the country code and digits, with no spaces or national prefix, such as +12025550123"
            problems.append(Problem("to", "The recipient is not one phone number in E.164 form.", expected))
        elif not any(to.startswith(entry[:-1]) if entry.endswith("*") else to == entry for entry in allow):
            problems.append(common.not_allowed(allow))
        return problems

    @property
    def service(self) -> type[Service]:
        return Twilio

    def secret_for(self, to: str) -> str:
        return "url"

    def tool(self) -> ToolSpec:
        required = {
            "to": {"type": "string", "maxLength": 32, "description": "One number in E.164 form, such as +12025550123."},
            "text": common.text_schema(self.service.longest),
        }
        config = self.config
        return common.send_tool("Send an SMS to one person.", config.operation(), config.rate_per_recipient, required)
