"""The names under which model providers and MCP clients know a tool."""

import hashlib

from permissions.live import Policy

LONGEST = 64


def wire_name(tool: str) -> str:
    """`<connector>__<name>`. One that is too long ends in a digest of itself, so it stays unique and stable."""
    name = tool.replace(".", "__", 1)
    return name if len(name) <= LONGEST else f"{name[: LONGEST - 13]}_{hashlib.sha256(name.encode()).hexdigest()[:12]}"


def tool_name(policy: Policy, name: str) -> str:
    """The inverse of `wire_name`. Any other name comes back as it is."""
    if "." in name or "__" not in name:
        return name
    dotted, tools = name.replace("__", ".", 1), policy.catalogue.tools
    if dotted in tools:
        return dotted
    if len(name) == LONGEST:
        start = dotted[: LONGEST - 14]
        for tool in tools:
            if tool.startswith(start) and wire_name(tool) == name:
                return tool
    return name if name in policy.catalogue.aliases else dotted  # Aliases come last, so none can shadow a tool.
