import hmac

from django.conf import settings
from prometheus_client.exposition import CONTENT_TYPE_PLAIN_0_0_4

from gateway.api.views import Door, Request, Response
from gateway.domain.answers import Refusal
from gateway.telemetry import exposition


class Metrics(Door):
    async def get(self, request: Request) -> Response:
        if not settings.REACH_METRICS_TOKEN:
            raise Refusal("unauthenticated", "Metrics are closed. Set REACH_METRICS_TOKEN to open them.")
        scheme, _, token = request.headers.get(b"authorization", b"").partition(b" ")
        if scheme.lower() != b"bearer" or not hmac.compare_digest(token.strip(), settings.REACH_METRICS_TOKEN.encode()):
            raise Refusal("unauthenticated", "Send REACH_METRICS_TOKEN as `Authorization: Bearer <token>`.")
        await request.gateway.telemetry.flush()
        return Response(await request.gateway.orm(exposition.render), 200, {"content-type": CONTENT_TYPE_PLAIN_0_0_4})
