"""The health and metrics endpoints."""

from django.http import HttpResponse
from prometheus_client.exposition import CONTENT_TYPE_PLAIN_0_0_4
from rest_framework.response import Response

from gateway.api.auth import HasMetricsToken
from gateway.api.request import Request
from gateway.api.views import PublicAPIView
from gateway.telemetry import exposition


class LivenessView(PublicAPIView):
    async def get(self, request: Request) -> Response:
        return Response({"status": "ok"})


class ReadinessView(PublicAPIView):
    async def get(self, request: Request) -> Response:
        """Ready means able to record a call."""
        await request.gateway.readiness.check()
        return Response({"status": "ok"})


class MetricsView(PublicAPIView):
    permission_classes = (HasMetricsToken,)

    async def get(self, request: Request) -> HttpResponse:
        await request.gateway.telemetry.flush()
        return HttpResponse(await request.gateway.orm(exposition.render), CONTENT_TYPE_PLAIN_0_0_4)
