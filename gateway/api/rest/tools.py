import asyncio
import hashlib

from gateway.api.views import Door, Request, Response, respond
from gateway.discovery.tool_listing import DIALECTS, FILTERS, ToolListing
from gateway.domain.answers import Refusal


class Tools(Door):
    async def get(self, request: Request) -> Response:
        listing = await _listing(request)
        start, size = int(request.number("cursor", 0, 10**9)), int(request.number("limit", 100, 500)) or 1

        def page() -> Response:
            tools = listing.tools(**{name: request.query.get(name, "") for name in FILTERS})
            results = [listing.entry(tool, request.query.get("dialect", "")) for tool in tools[start : start + size]]
            following = request.next_page(str(start + size) if start + size < len(tools) else None)
            return _unless_unchanged(request, {"results": results, "next": following})

        return await asyncio.to_thread(page)  # Thousands of tools would hold up the calls.


class OneTool(Door):
    async def get(self, request: Request, name: str) -> Response:
        listing = await _listing(request)
        return _unless_unchanged(request, listing.entry(listing.tool(name), request.query.get("dialect", "")))


async def _listing(request: Request) -> ToolListing:
    caller = await request.caller()
    if request.query.get("dialect", DIALECTS[0]) not in DIALECTS:
        raise Refusal("invalid_request", f"`dialect` is {' or '.join(DIALECTS)}.")
    return ToolListing(await request.gateway.current_policy(caller), caller)


def _unless_unchanged(request: Request, body: object) -> Response:
    """The tag is of what this session would get now, so a revocation shows at once."""
    response = respond(body)
    tag = f'"{hashlib.blake2b(response.body, digest_size=16).hexdigest()}"'
    if tag in request.header(b"if-none-match"):
        response = Response(b"", 304, {})
    response.headers |= {"etag": tag, "cache-control": "private, no-cache", "vary": "Authorization"}
    return response
