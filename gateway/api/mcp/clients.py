"""Ready-to-paste settings for clients that send a fixed header."""

import json
import shlex

from django.conf import settings
from django.utils.translation import gettext as _


def settings_for(token: str) -> list[tuple[str, str, str]]:
    """Each client, where its settings go, and their text."""
    url, bearer = f"{settings.REACH_PUBLIC_URL}/mcp", f"Bearer {token}"
    server = {"url": url, "headers": {"Authorization": bearer}}
    command = ["claude", "mcp", "add", "--transport", "http", "reach", url, "--header", f"Authorization: {bearer}"]
    # This client starts only local programs, and on Windows it splits an argument at a space.
    bridge = {
        "command": "npx",
        "args": ["-y", "mcp-remote", url, "--header", "Authorization:${REACH_BEARER}"],
        "env": {"REACH_BEARER": bearer},
    }
    toml = f'[mcp_servers.reach]\nurl = "{url}"\nhttp_headers = {{ Authorization = "{bearer}" }}'
    return [
        ("Claude Code", _("in a terminal"), shlex.join(command)),
        ("Cursor", "~/.cursor/mcp.json", _file("mcpServers", server)),
        ("VS Code", _("mcp.json in the user's profile"), _file("servers", {"type": "http", **server})),
        ("Codex", "~/.codex/config.toml", toml),
        ("Claude Desktop", _("claude_desktop_config.json, through mcp-remote"), _file("mcpServers", bridge)),
    ]


def _file(key: str, server: object) -> str:
    return json.dumps({key: {"reach": server}}, indent=2)
