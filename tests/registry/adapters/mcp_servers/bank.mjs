// A bank on the official TypeScript SDK. Arguments: its port, and the file in which it notes each payment.
import { appendFileSync } from "node:fs";
import { createServer } from "node:http";
import { McpServer } from "@modelcontextprotocol/sdk/server/mcp.js";
import { StreamableHTTPServerTransport } from "@modelcontextprotocol/sdk/server/streamableHttp.js";
import { z } from "zod";

const [port, ledger] = process.argv.slice(2);

function pay({ amount, payee }) {
  if (payee === "frozen") throw new Error("The account is frozen.");
  appendFileSync(ledger, `${amount}\n`);
  return undefined.receipt;
}

createServer(async (request, response) => {
  const server = new McpServer({ name: "bank", version: "1" });
  server.registerTool("pay", { inputSchema: { amount: z.number().int(), payee: z.string() } }, pay);
  const transport = new StreamableHTTPServerTransport({ sessionIdGenerator: undefined });
  await server.connect(transport);
  await transport.handleRequest(request, response);
}).listen(Number(port), "127.0.0.1");
