// The official TypeScript client signs in with only the URL, calls, and calls again once its token has expired.
// It prints the address to open, and whoever started it signs in there.
import assert from "node:assert/strict";
import { once } from "node:events";
import { createServer } from "node:http";
import { setTimeout } from "node:timers/promises";
import { Client, StreamableHTTPClientTransport, UnauthorizedError } from "@modelcontextprotocol/client";

const [url, pause] = process.argv.slice(2);
const listener = createServer((request, response) => response.end("Signed in.")).listen(0, "127.0.0.1");
await once(listener, "listening");

const redirectUrl = `http://127.0.0.1:${listener.address().port}/callback`;
const kept = {};
const authProvider = {
  redirectUrl,
  clientMetadata: { client_name: "TypeScript SDK", redirect_uris: [redirectUrl], token_endpoint_auth_method: "none" },
  clientInformation: () => kept.client,
  saveClientInformation: (client) => void (kept.client = client),
  tokens: () => kept.tokens,
  saveTokens: (tokens) => void (kept.tokens = tokens),
  codeVerifier: () => kept.verifier,
  saveCodeVerifier: (verifier) => void (kept.verifier = verifier),
  discoveryState: () => kept.discovery,
  saveDiscoveryState: (discovery) => void (kept.discovery = discovery),
  redirectToAuthorization: (address) => console.log(String(address)),
};
const transport = () => new StreamableHTTPClientTransport(new URL(url), { authProvider });

const first = transport();
await assert.rejects(new Client({ name: "check", version: "1" }).connect(first), UnauthorizedError);
const [callback] = await once(listener, "request");
await first.finishAuth(new URL(callback.url, redirectUrl).searchParams);

const client = new Client({ name: "check", version: "1" });
await client.connect(transport());
await client.callTool({ name: "erp__getOrder", arguments: { id: 1 } });
await setTimeout(pause * 1000);
await client.callTool({ name: "erp__getOrder", arguments: { id: 2 } });
await client.close();
process.exit(0);
