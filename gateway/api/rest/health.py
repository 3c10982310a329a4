from gateway.api.views import Door, Request, Response, respond


class Alive(Door):
    async def get(self, request: Request) -> Response:
        return respond({"status": "ok"})


class Ready(Door):
    async def get(self, request: Request) -> Response:
        """Ready means able to record a call."""
        await request.gateway.ledger.admit({})
        return respond({"status": "ok"})
