import hashlib

from django.http import HttpResponseNotModified

from gateway.api.request import Request
from gateway.api.rest import query
from gateway.api.views import AnyResponse, AsyncAPIView, json_response
from gateway.discovery.tool_listing import DIALECTS, FILTERS, ToolListing
from gateway.domain.answers import Refusal
from registry.adapters import shares


class ToolListView(AsyncAPIView):
    async def get(self, request: Request) -> AnyResponse:
        return await shares.compute(True, self.list, request)  # Thousands of tools would hold up the calls.

    def list(self, request: Request) -> AnyResponse:
        listing, dialect = ToolListing(request.policy, request.user), _dialect(request)
        start = int(query.number(request, "cursor", 0, 10**9))
        end = start + max(1, int(query.number(request, "limit", 100, 500)))
        tools = listing.tools(**{name: request.query_params.get(name, "") for name in FILTERS})
        results = [listing.entry(tool, dialect) for tool in tools[start:end]]
        return _with_etag(request, query.page(request, results, str(end) if end < len(tools) else None))


class ToolDetailView(AsyncAPIView):
    async def get(self, request: Request, name: str) -> AnyResponse:
        listing, dialect = ToolListing(request.policy, request.user), _dialect(request)
        return _with_etag(request, listing.entry(listing.tool(name), dialect))


def _dialect(request: Request) -> str:
    dialect = request.query_params.get("dialect", "")
    if dialect and dialect not in DIALECTS:
        raise Refusal("invalid_request", f"`dialect` is {' or '.join(DIALECTS)}.")
    return dialect


def _with_etag(request: Request, data: object) -> AnyResponse:
    """The tag is a digest of what this session would get now, so a revocation shows at once."""
    headers = {"cache-control": "private, no-cache", "vary": "Authorization"}
    response = json_response(data, headers=headers)
    tag = f'"{hashlib.blake2b(response.content, digest_size=16).hexdigest()}"'
    if tag in request.headers.get("if-none-match", ""):
        return HttpResponseNotModified(headers=headers | {"etag": tag})
    response.headers["etag"] = tag
    return response
