// The official TypeScript client gets a token by itself, lists, calls, and follows a held call to its result.
// It prints the held call's id, and whoever started it approves that call.
import assert from "node:assert/strict";
import { Client, ClientCredentialsProvider, StreamableHTTPClientTransport } from "@modelcontextprotocol/client";

const { REACH_URL, REACH_AGENT, REACH_SECRET } = process.env;
const [mode, revision, order] = process.argv.slice(2);
const id = Number(order);

const authProvider = new ClientCredentialsProvider({
  clientId: REACH_AGENT,
  clientSecret: REACH_SECRET,
  expectedIssuer: REACH_URL,
});
const client = new Client({ name: "check", version: "1" }, { versionNegotiation: { mode } });
await client.connect(new StreamableHTTPClientTransport(new URL(`${REACH_URL}/mcp`), { authProvider }));
assert.equal(client.getNegotiatedProtocolVersion(), revision);

const { tools } = await client.listTools();
assert.deepEqual(
  tools.map((tool) => tool.name).filter((name) => name.includes("__")),
  ["erp__cancelOrder", "erp__getOrder"],
);

const read = await client.callTool({ name: "erp__getOrder", arguments: { id } });
assert.deepEqual(read.structuredContent.result, { did: `GET /orders/${id}` });

const refused = await client.callTool({ name: "erp__refund", arguments: { body: { amount: 1 } } });
assert.equal(refused.isError, true);
assert.match(refused.content[0].text, /^not_granted/);

const held = await client.callTool({ name: "erp__cancelOrder", arguments: { id } });
assert.match(held.content[0].text, /^Waiting for a person/);
console.log(held.structuredContent.id);

const done = await client.callTool({ name: "reach_status", arguments: { id: held.structuredContent.id } });
assert.deepEqual(done.structuredContent.result, { did: `DELETE /orders/${id}` });
await client.close();
