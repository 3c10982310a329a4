from typing import Any

from django import template

from approvals.display import Row

register = template.Library()


@register.simple_tag
def grid(sample: list[dict[str, Any]]) -> dict[str, Any]:
    """Rows with a `before`, an `after` or both, as cells. Each has its text, and the new one where that differs."""
    names = list(dict.fromkeys(name for row in sample for side in row.values() for name in side or ()))
    rows = []
    for row in sample:
        before, after = row.get("before"), row.get("after")
        old, new = before or after or {}, after or before or {}
        cells = [(Row((), old.get(name)), Row((), new.get(name))) for name in names]
        rows.append([(was.text, will.text if will != was else None) for was, will in cells])
    first = sample[0] if sample else {}
    verb = (
        "" if "after" not in first else "add" if first["before"] is None else "change" if first["after"] else "delete"
    )
    return {"names": names, "rows": rows, "verb": verb}
