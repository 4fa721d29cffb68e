// A tracker made with the official TypeScript SDK, like server.py.
// It serves stdio, or with the argument `http` a loopback port, which it prints. It ends with its input.
import { randomUUID } from "node:crypto";
import { createServer } from "node:http";
import process from "node:process";
import { McpServer } from "@modelcontextprotocol/sdk/server/mcp.js";
import { StdioServerTransport } from "@modelcontextprotocol/sdk/server/stdio.js";
import { StreamableHTTPServerTransport } from "@modelcontextprotocol/sdk/server/streamableHttp.js";
import { z } from "zod";

const issues = new Map([
  ["issue-1", { id: "issue-1", customer_id: "customer-1", closings: 0 }],
  ["issue-9", { id: "issue-9", customer_id: "customer-2", closings: 0 }],
]);
const asText = (value) => ({ content: [{ type: "text", text: JSON.stringify(value) }] });

function find(id) {
  if (!issues.has(id)) throw new Error(`Issue ${id} not found`);
  return issues.get(id);
}

function tracker() {
  const server = new McpServer({ name: "tracker", version: "1" });
  const inputSchema = { id: z.string() };
  const outputSchema = { id: z.string(), customer_id: z.string(), closings: z.number().int() };
  const annotations = { readOnlyHint: true };
  const structured = (issue) => ({ ...asText(issue), structuredContent: issue });
  server.registerTool("get_issue", { description: "Read an issue.", inputSchema, outputSchema, annotations }, ({ id }) =>
    structured(find(id)),
  );
  server.registerTool("list_labels", { description: "List the labels.", annotations }, () => asText(["bug", "late"]));
  server.registerTool("close_issue", { description: "Close an issue.", inputSchema, outputSchema }, ({ id }) => {
    find(id).closings += 1;
    return structured(find(id));
  });
  return server;
}

if (process.argv[2] === "http") {
  const sessions = new Map();
  const listener = createServer(async (request, response) => {
    let transport = sessions.get(request.headers["mcp-session-id"]);
    if (!transport) {
      transport = new StreamableHTTPServerTransport({
        sessionIdGenerator: randomUUID,
        onsessioninitialized: (id) => sessions.set(id, transport),
      });
      await tracker().connect(transport);
    }
    await transport.handleRequest(request, response);
  });
  listener.listen(0, "127.0.0.1", () => process.stdout.write(`${listener.address().port}\n`));
  process.stdin.on("end", () => process.exit()).resume();
} else {
  await tracker().connect(new StdioServerTransport());
}
