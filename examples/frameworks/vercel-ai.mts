// An agent of the Vercel AI SDK that refunds an order. Without the marked lines it is a plain agent, which pays at
// once. With them it pauses for a person, and goes on when the refund is approved or rejected.

import { tool, ToolLoopAgent, type ModelMessage } from "ai";
import { MockLanguageModelV4 } from "ai/test";
import { Checkrein } from "checkrein"; // checkrein
import { guardTools } from "checkrein/vercel-ai"; // checkrein
import { z } from "zod";

const orders = new Map([["order-1", { id: "order-1", customer_id: "customer-1", paid_minor: 4900 }]]);

function getOrder({ order_id }: { order_id: string }) {
  return orders.get(order_id);
}

const tools = {
  refund: tool({
    description: "Refund part or all of an order.",
    inputSchema: z.object({ order_id: z.string(), amount_minor: z.int() }),
    execute({ order_id, amount_minor }) {
      console.log(`Refunded ${String(amount_minor)} of ${order_id}.`);
      return { refunded_minor: amount_minor, paid_minor: getOrder({ order_id })?.paid_minor };
    },
  }),
};

// A scripted model, so that no account is needed: it asks for one refund, and then quotes the tool's answer.
const model = new MockLanguageModelV4({
  doGenerate({ prompt }) {
    const answer = prompt
      .flatMap(({ role, content }) => (role === "tool" ? content : []))
      .findLast((part) => part.type === "tool-result");
    const input = JSON.stringify({ order_id: "order-1", amount_minor: 4900 });
    return Promise.resolve({
      content: answer
        ? [{ type: "text", text: `The tool answered: ${JSON.stringify(answer.output)}` }]
        : [{ type: "tool-call", toolCallId: "call-1", toolName: "refund", input }],
      finishReason: { unified: answer ? "stop" : "tool-calls", raw: undefined },
      usage: {
        inputTokens: { total: 0, noCache: 0, cacheRead: 0, cacheWrite: 0 },
        outputTokens: { total: 0, text: 0, reasoning: 0 },
      },
      warnings: [],
    });
  },
});

const request = "Please refund order-1.";
const run = await new Checkrein().startRun({ subject: "customer-1", request }); // checkrein
const gate = guardTools(run, tools, { facts: { get_order: getOrder }, onPending: console.log }); // checkrein

const settings = { model, tools, instructions: "You are a shop's support agent." };
const agent = new ToolLoopAgent({
  ...settings,
  ...gate.settings, // checkrein
});

const messages: ModelMessage[] = [{ role: "user", content: request }];
let result = await agent.generate({ messages });
while (gate.pending(result.responseMessages).length > 0) { // checkrein
  messages.push(...result.responseMessages, await gate.decisions(result.responseMessages)); // checkrein
  result = await agent.generate({ messages }); // checkrein
} // checkrein
await run.finish(); // checkrein
console.log(result.text);
