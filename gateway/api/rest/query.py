"""Query parameters and pages."""

from typing import Any
from uuid import UUID

from django.conf import settings
from django.utils.http import urlencode

from gateway.api.request import Request
from gateway.api.schemas import Page
from gateway.domain.answers import Refusal


def number(request: Request, name: str, default: float, maximum: float) -> float:
    """A larger value is cut down to `maximum`."""
    try:
        value = float(request.query_params.get(name, default))
        if value >= 0:
            return min(value, maximum)
    except ValueError:
        pass
    raise Refusal("invalid_request", f"`{name}` is a number from 0 to {maximum}.")


def cursor(request: Request) -> UUID | None:
    if "cursor" not in request.query_params:
        return None
    try:
        return UUID(request.query_params["cursor"])
    except ValueError:
        raise Refusal("invalid_request", "`cursor` comes from `next`.") from None


def page(request: Request, results: list[Any], next_cursor: str | None) -> Page[Any]:
    if not next_cursor:
        return Page(results=results, next=None)
    query = urlencode({**request.query_params, "cursor": next_cursor})
    return Page(results=results, next=f"{settings.REACH_PUBLIC_URL}{request.path}?{query}")
