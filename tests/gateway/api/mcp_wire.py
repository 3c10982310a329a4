"""MCP as bytes on the wire, for what an SDK's client would round, mend or refuse to send."""

from audit import exactjson
from tests.harness import Reply

MODERN, EARLIER = "2026-07-28", "2025-11-25"


class Wire:
    def __init__(self, client, revision=MODERN, path="/mcp", **capabilities):
        self.client, self.revision, self.path, self.capabilities = client, revision, path, capabilities

    def send(self, method, params=None, *, headers=None, edit=lambda body: body):
        params = dict(params or {})
        sent = {"accept": "application/json, text/event-stream", "content-type": "application/json"}
        sent["mcp-protocol-version"] = self.revision
        if self.revision == MODERN:
            sent |= {"mcp-method": method} | ({"mcp-name": params["name"]} if "name" in params else {})
            params["_meta"] = params.get("_meta", {}) | {
                "io.modelcontextprotocol/protocolVersion": MODERN,
                "io.modelcontextprotocol/clientCapabilities": self.capabilities,
            }
        body = exactjson.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params})
        headers = self.client.headers | sent | (headers or {})
        return Reply(self.client.web.http.post(self.path, content=edit(body), headers=headers))

    def call(self, name, arguments=None, **meta):
        return self.send("tools/call", {"name": name, "arguments": arguments or {}, "_meta": meta})["result"]

    def answer(self, name, arguments=None, **meta):
        return self.call(name, arguments, **meta)["structuredContent"]

    def tools(self):
        return {tool["name"]: tool for tool in self.send("tools/list")["result"]["tools"]}


def text(result):
    return result["content"][0]["text"]
