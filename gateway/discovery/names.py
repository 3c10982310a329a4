"""The names under which model providers and MCP clients know a tool."""

import hashlib

from permissions.policy import Policy

LONGEST = 64


def wire_name(tool: str) -> str:
    """`<connector>__<name>`. One that is too long ends in a digest of itself, so it stays unique and stable."""
    name = tool.replace(".", "__", 1)
    return name if len(name) <= LONGEST else f"{name[: LONGEST - 13]}_{hashlib.sha256(name.encode()).hexdigest()[:12]}"


def tool_name(policy: Policy, name: str) -> str:
    """The other way round. Any other name comes back as it is."""
    if "." in name or "__" not in name or name in policy.catalogue.aliases:
        return name
    dotted = name.replace("__", ".", 1)
    if len(name) < LONGEST or dotted in policy.catalogue.tools:
        return dotted
    start = dotted[: LONGEST - 14]
    return next((tool for tool in policy.catalogue.tools if tool.startswith(start) and wire_name(tool) == name), dotted)
