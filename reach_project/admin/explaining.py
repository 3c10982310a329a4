"""Lets the explain page and what-if take the steps that `Job.decide` takes before the decision."""

from datetime import datetime

from gateway.discovery import names
from gateway.discovery.tool_listing import ToolListing
from gateway.domain.answers import Refusal
from permissions.insight.explaining import OBJECTIONS, SPELLINGS
from permissions.live import Caller, Policy
from registry.adapters.base import JSON
from registry.catalogue import LiveTool


def _asks_back(policy: Policy, caller: Caller, tool: LiveTool, params: JSON, now: datetime) -> str:
    try:
        if tool.settings.ask:
            ToolListing(policy, caller, now).ask_back(tool, params)
    except Refusal as refusal:
        return str(refusal)
    return ""


SPELLINGS.append(names.tool_name)
OBJECTIONS.append(_asks_back)
