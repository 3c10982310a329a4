"""List tools, call one, and follow a held call over REST. Set REACH_URL, REACH_AGENT and REACH_SECRET."""

import os
import uuid

import httpx

with httpx.Client(base_url=os.environ["REACH_URL"], timeout=70) as reach:
    credentials = os.environ["REACH_AGENT"], os.environ["REACH_SECRET"]
    issued = reach.post("/v1/token", auth=credentials, data={"grant_type": "client_credentials"}).raise_for_status()
    reach.headers["Authorization"] = f"Bearer {issued.json()['access_token']}"

    print("Tools:", *(tool["name"] for tool in reach.get("/v1/tools").json()["results"]))
    print("Order:", reach.post("/v1/calls", json={"tool": "erp.getOrder", "params": {"id": 7}}).json()["result"])

    cancel = {"tool": "erp.cancelOrder", "params": {"id": 7}, "idempotency_key": str(uuid.uuid4())}
    answer = reach.post("/v1/calls", json=cancel | {"reason": "The customer asked for it."}).json()
    if answer["approval"]:
        print("Approve it at", answer["approval"]["url"])
    while answer["status"] in ("pending_approval", "queued", "running"):
        answer = reach.get(f"/v1/calls/{answer['id']}", params={"wait": 60}).json()
    print("Outcome:", answer["status"], answer["error"] or answer["result"])
