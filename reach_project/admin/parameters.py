"""A tool's input schema as a table that people can read."""

from collections import deque
from typing import Any

from django.utils.text import Truncator
from django.utils.translation import gettext as _

from audit import exactjson
from reach_project.admin.display import Table, badge, code
from registry import paths
from registry.adapters.base import JSON

MOST, DEEPEST = 500, 3
_LIMITS = ("enum", "const", "default", "format", "minimum", "maximum", "minLength", "maxLength", "pattern")


def table(schema: JSON) -> Table:
    """Nested parameters have the dotted paths that rules use. Past `MOST`, the deepest are left out."""
    rows: list[tuple[tuple[int, ...], list[Any]]] = []
    waiting: deque[tuple[tuple[int, ...], str, list[JSON]]] = deque([((), "", paths.alternatives(schema, schema))])
    while waiting and len(rows) <= MOST:
        position, prefix, parts = waiting.popleft()
        required = {name for part in parts for name in part.get("required", ())}
        properties = {name: inner for part in parts for name, inner in part.get("properties", {}).items()}
        for index, (name, inner) in enumerate(properties.items()):
            options = paths.alternatives(schema, inner)
            rows.append(((*position, index), _row(prefix + name, options, name in required)))
            if len(position) + 1 < DEEPEST:
                waiting.append(((*position, index), f"{prefix}{name}.", options))
    title = _("Parameters") if len(rows) <= MOST else _("The first %d parameters") % MOST
    columns = [_("Name"), _("Type"), "", _("Description and limits")]
    return Table(title, columns, [row for _position, row in sorted(rows[:MOST])], _("It takes none."))


def _row(path: str, options: list[JSON], required: bool) -> list[Any]:
    declared = [option["type"] for option in options if "type" in option]
    types = list(dict.fromkeys(name for each in declared for name in ([each] if isinstance(each, str) else each)))
    kind = " | ".join(types).replace("array | ", _("list of") + " ") or _("any")
    limits = {key: exactjson.dumps(option[key]).decode() for option in options for key in _LIMITS if key in option}
    about = next((option["description"] for option in options if option.get("description")), "")
    told = [
        Truncator(about).chars(300),
        ", ".join(f"{key}: {Truncator(text).chars(120)}" for key, text in limits.items()),
    ]
    return [code(path), kind, badge(_("required")) if required else "", "\n".join(filter(None, told))]
