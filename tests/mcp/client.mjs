// Drives an official TypeScript client: node client.mjs 1.x|2.x|2.x-auto [BINARY]
// It reaches CHECKREIN_URL with CHECKREIN_KEY, over HTTP or through `BINARY mcp`, and prints the revision agreed on.
// Then each line of input is a tool call, or {} for the list, and each line of output is its result.
import process from "node:process";
import { createInterface } from "node:readline";

const [mode, binary] = process.argv.slice(2);
const { CHECKREIN_URL, CHECKREIN_KEY } = process.env;
const modules =
  mode === "1.x"
    ? ["sdk/client/index.js", "sdk/client/streamableHttp.js", "sdk/client/stdio.js"]
    : ["client", "client/stdio"];
const { Client, StdioClientTransport, StreamableHTTPClientTransport } = Object.assign(
  {},
  ...(await Promise.all(modules.map((name) => import(`@modelcontextprotocol/${name}`)))),
);

const transport = binary
  ? new StdioClientTransport({ command: binary, args: ["mcp"], env: { CHECKREIN_URL, CHECKREIN_KEY } })
  : new StreamableHTTPClientTransport(new globalThis.URL("/mcp", CHECKREIN_URL), {
      requestInit: { headers: { Authorization: `Bearer ${CHECKREIN_KEY}` } },
    });
const options = mode === "2.x-auto" ? { versionNegotiation: { mode: "auto" } } : {};
const client = new Client({ name: "test", version: "1" }, options);
const print = (value) => process.stdout.write(`${JSON.stringify(value)}\n`);

await client.connect(transport);
print(client.getNegotiatedProtocolVersion?.() ?? transport.protocolVersion ?? null);
for await (const line of createInterface({ input: process.stdin })) {
  const order = JSON.parse(line);
  print(await (order.name ? client.callTool(order) : client.listTools()));
}
await client.close();
