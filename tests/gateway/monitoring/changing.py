"""A system that serves its own document, and ways to change it."""

import copy
import json

from registry import services
from registry.adapters.base import Document
from registry.models import Tool
from tests.system import ERP

ORDER = {
    "type": "object",
    "required": ["id", "total"],
    "properties": {"id": {"type": "integer"}, "total": {"type": "number"}, "phone": {"type": "string"}},
}
SHOP = copy.deepcopy(ERP)
SHOP["paths"]["/orders/{id}"]["get"]["responses"]["200"]["content"] = {"application/json": {"schema": ORDER}}


def renamed(old, new):
    return json.loads(json.dumps(SHOP).replace(f'"{old}"', f'"{new}"'))


def upload(system, document, by="staff:ana"):
    files = Document("api.json", {"api.json": json.dumps(document).encode()})
    return services.save_connector("erp", "rest", {"base_url": system.url}, {}, document=files, by=by)[1]


def serve(system, document=SHOP, order=None):
    order = order or {"id": 7, "total": 5, "phone": "555"}
    system.reply = lambda seen: document if seen.path == "/openapi.json" else order


def tool(name):
    return Tool.objects.get(name=f"erp.{name}")


def decide(client, page, **typed):
    """Open a page that shows a difference, and submit it."""
    return client.post(page, {"shown": client.get(page).context["form"]["shown"].value(), **typed}, follow=True)
