"""Ready-to-paste settings for MCP clients."""

import json
import shlex

from django.conf import settings
from django.utils.translation import gettext as _

from registry.adapters.base import JSON


def settings_for(token: str | None) -> list[tuple[str, str, str]]:
    """Each client, where its settings go, and their text. With no token to send, a client signs its user in."""
    url = f"{settings.REACH_PUBLIC_URL}/mcp"
    server: JSON = {"url": url}
    command = ["claude", "mcp", "add", "--transport", "http", "reach", url]
    bridge: JSON = {"command": "npx", "args": ["-y", "mcp-remote", url]}  # Its client starts only local programs.
    toml = f'[mcp_servers.reach]\nurl = "{url}"'
    if token:
        bearer = f"Bearer {token}"
        server["headers"] = {"Authorization": bearer}
        command += ["--header", f"Authorization: {bearer}"]
        # By a variable, since on Windows the client splits an argument at a space.
        bridge["args"] += ["--header", "Authorization:${REACH_BEARER}"]
        bridge["env"] = {"REACH_BEARER": bearer}
        toml += f'\nhttp_headers = {{ Authorization = "{bearer}" }}'
    else:
        toml += "\n# codex mcp login reach"
    return [
        ("Claude Code", _("in a terminal"), shlex.join(command)),
        ("Cursor", "~/.cursor/mcp.json", _file("mcpServers", server)),
        ("VS Code", _("mcp.json in the user's profile"), _file("servers", {"type": "http", **server})),
        ("Codex", "~/.codex/config.toml", toml),
        ("Claude Desktop", _("claude_desktop_config.json, through mcp-remote"), _file("mcpServers", bridge)),
    ]


def _file(key: str, server: object) -> str:
    return json.dumps({key: {"reach": server}}, indent=2)
