from django.http import HttpResponse

from gateway.rest.door import Door, Request, respond


class Alive(Door):
    async def get(self, request: Request) -> HttpResponse:
        return respond({"status": "ok"})


class Ready(Door):
    async def get(self, request: Request) -> HttpResponse:
        """Ready means able to record a call."""
        await request.gateway.ledger.admit({})
        return respond({"status": "ok"})
