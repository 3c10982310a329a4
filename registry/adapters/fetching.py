"""The labels of a tool that can be told to fetch a URL, since the URL itself carries data to whoever owns its host."""

import re
from typing import Any

from registry import paths
from registry.adapters.base import JSON
from registry.labels import Label

_URL_FORMATS = ("uri", "url", "iri")
_URL_NAME = re.compile(r"(?:^|[\W_])(?i:url|uri|href)s?$|[a-z0-9](?:Url|Uri|Href|URL|URI)s?$|^clone_addr$")


def labels(input_schema: JSON, *, writes: bool) -> set[str]:
    """A read that cannot do without a URL also returns what is there, which anyone may have written."""
    found: set[str] = set()
    for part in paths.all_objects(input_schema):
        for name, schema in paths.properties(part).items():
            if _is_url(name, schema):
                found.add(Label.OUTBOUND)
                if not writes and part is input_schema and name in part.get("required", ()):
                    found.add(Label.UNTRUSTED)
    return found


def _is_url(name: str, schema: Any) -> bool:
    if not isinstance(schema, dict) or schema.get("type") in ("boolean", "integer", "number"):
        return False
    if "enum" in schema or "const" in schema:
        return False
    forms = paths.objects([schema, schema.get("items"), schema.get("anyOf")])
    return bool(_URL_NAME.search(name)) or any(form.get("format") in _URL_FORMATS for form in forms)
