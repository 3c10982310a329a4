"""List tools, call one, and follow a held call with the official MCP client, which gets its own token.

Set REACH_URL, REACH_AGENT and REACH_SECRET.
"""

import asyncio
import os
import uuid

from mcp import Client
from mcp.client.oauth import ClientCredentialsAuth


async def main():
    url, agent, secret = (os.environ[name] for name in ("REACH_URL", "REACH_AGENT", "REACH_SECRET"))
    auth = ClientCredentialsAuth(f"{url}/mcp", issuer=url, client_id=agent, client_secret=secret, scopes=[])
    async with Client(f"{url}/mcp", auth=auth) as reach:
        print("Tools:", *(tool.name for tool in (await reach.list_tools()).tools))
        print("Order:", (await reach.call_tool("erp__getOrder", {"id": 7})).structured_content["result"])

        meta = {"idempotency_key": str(uuid.uuid4()), "reason": "The customer asked for it."}
        answer = (await reach.call_tool("erp__cancelOrder", {"id": 7}, meta=meta)).structured_content
        if answer["approval"]:
            print("Approve it at", answer["approval"]["url"])
        while answer["status"] in ("pending_approval", "queued", "running"):
            answer = (await reach.call_tool("reach_status", {"id": answer["id"]})).structured_content
        print("Outcome:", answer["status"], answer["error"] or answer["result"])


if __name__ == "__main__":
    asyncio.run(main())
