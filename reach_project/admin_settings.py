from typing import Any

UNFOLD: dict[str, Any] = {"SITE_TITLE": "Agent-Reach", "SITE_HEADER": "Agent-Reach"}
