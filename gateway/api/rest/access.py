from rest_framework.response import Response

from gateway.api.request import Request
from gateway.api.schemas import AccessRequest, Receipt
from gateway.api.views import AsyncAPIView
from gateway.domain.answers import Refusal
from permissions import access
from registry.adapters.base import BadConfig


class AccessRequestView(AsyncAPIView):
    async def post(self, request: Request) -> Response:
        """The answer is the same for a tool that exists, one that does not, and one that was asked for already."""
        caller, body = request.user, request.data
        if not isinstance(body, dict) or body.keys() != AccessRequest.__required_keys__:
            raise Refusal("invalid_request", "Send a JSON object with `tool` and `reason`, and nothing else.")
        try:
            await request.gateway.orm(access.request, caller.agent_id, body["tool"], body["reason"], by=caller)
        except BadConfig as error:
            raise Refusal("invalid_request", str(error)) from None
        except access.TooMany:
            message = f"This agent, or this user of it, has {access.MOST} requests that wait or were just rejected."
            raise Refusal("rate_limited", message, retry_after=3600) from None
        message = "A person will decide. If it is granted, the tool appears in /v1/tools."
        return Response(Receipt(status="received", message=message), 202)
