"""Parsers, the renderer and content negotiation."""

from collections.abc import Iterable
from typing import Any
from urllib.parse import parse_qsl

from django.conf import settings
from django.core.exceptions import RequestDataTooBig
from rest_framework.negotiation import BaseContentNegotiation
from rest_framework.parsers import BaseParser
from rest_framework.renderers import BaseRenderer

from audit import exactjson
from gateway.domain.answers import Refusal
from permissions.sessions import SessionRefused

BAD_FORM = "Send a short UTF-8 form with each field, and the client's credentials, once."


class ExactJSONParser(BaseParser):
    """Keeps decimals exact, and refuses what could be read in two ways, such as a duplicate key."""

    media_type = "application/json"
    envelope_depth = 0  # Levels that a protocol wraps around a call, which do not count towards its nesting.

    def parse(self, stream: Any, media_type: str | None = None, parser_context: Any = None) -> Any:
        try:
            return exactjson.parse(stream.read(), max_depth=settings.REACH_MAX_NESTING + self.envelope_depth)
        except RequestDataTooBig:
            raise Refusal("too_large", f"A request has at most {settings.REACH_MAX_REQUEST_BYTES} bytes.") from None
        except exactjson.BadJSON as exc:
            raise Refusal("invalid_request", str(exc)) from None


class OAuthFormParser(BaseParser):
    media_type = "application/x-www-form-urlencoded"

    def parse(self, stream: Any, media_type: str | None = None, parser_context: Any = None) -> dict[str, str]:
        try:
            pairs = parse_qsl(stream.read().decode(), errors="strict", max_num_fields=50)
        except (RequestDataTooBig, ValueError):
            raise SessionRefused(BAD_FORM) from None
        form = dict(pairs)
        if len(form) != len(pairs):
            raise SessionRefused(BAD_FORM)
        return form


class ExactJSONRenderer(BaseRenderer):
    media_type = "application/json"
    charset = None

    def render(self, data: Any, accepted_media_type: str | None = None, renderer_context: Any = None) -> bytes:
        return exactjson.dumps(data)


class SingleFormatNegotiation(BaseContentNegotiation):
    """Each view reads one format and writes one, whatever `Content-Type` and `Accept` say: `curl -d` mislabels JSON."""

    def select_parser(self, request: Any, parsers: Iterable[BaseParser]) -> BaseParser:
        return next(iter(parsers))

    def select_renderer(self, request: Any, renderers: Iterable[BaseRenderer], format_suffix: Any = None) -> Any:
        renderer = next(iter(renderers))
        return renderer, renderer.media_type
