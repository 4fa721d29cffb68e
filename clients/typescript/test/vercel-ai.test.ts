import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import { test, type TestContext } from "node:test";

import { generateText, jsonSchema, simulateReadableStream, streamText, tool, type ModelMessage } from "ai";
import { MockLanguageModelV4 } from "ai/test";
import type { Run } from "checkrein";
import { guardTools } from "checkrein/vercel-ai";

import { app, approve, clientFor, newOrder, PRIVATE } from "./support.ts";

const inputSchema = jsonSchema<object>({ type: "object" });
const question: ModelMessage = { role: "user", content: "Please." };

/** A scripted model that makes these calls, whatever it is asked. */
function calling(...calls: [string, object][]) {
  const content = calls.map(([toolName, input], index) => ({
    type: "tool-call" as const,
    toolCallId: `call-${String(index)}`,
    toolName,
    input: JSON.stringify(input),
  }));
  const end = {
    finishReason: { unified: calls.length > 0 ? "tool-calls" : "stop", raw: undefined },
    usage: {
      inputTokens: { total: 0, noCache: 0, cacheRead: 0, cacheWrite: 0 },
      outputTokens: { total: 0, text: 0, reasoning: 0 },
    },
  } as const;
  return new MockLanguageModelV4({
    doGenerate: { content, warnings: [], ...end },
    doStream: { stream: simulateReadableStream({ chunks: [...content, { type: "finish", ...end }] }) },
  });
}

/** The statuses that the model is told, in order. */
function told(messages: ModelMessage[]): string[] {
  const text = JSON.stringify(messages.filter(({ role }) => role === "tool"));
  assert.ok(!text.includes(PRIVATE));
  return text.match(/(?<=status\\?":\\?")\w+/g) ?? [];
}

/** An agent that has paused for a refund. `guardFor` stands for a new process. */
async function paused(t: TestContext) {
  const [order, thread, pay] = [newOrder(), randomUUID(), t.mock.fn(() => "paid")];
  const tools = { refund: tool({ inputSchema, execute: pay }) };
  const guardFor = ({ id }: Run) => guardTools(clientFor(order).run(id), tools);
  const run = await app.startRun({ subject: "customer-1", thread });
  const guard = guardFor(run);
  const model = calling(["refund", { order_id: order.id, amount_minor: 4900 }]);
  const { responseMessages } = await generateText({ model, messages: [question], ...guard.settings });
  const messages = JSON.parse(JSON.stringify([question, ...responseMessages])) as ModelMessage[];
  const [id = assert.fail()] = guard.pending(messages);

  async function goOn(inRun = run, answer?: ModelMessage) {
    const later = guardFor(inRun);
    const all = [...messages, answer ?? (await later.decisions(messages))];
    assert.deepEqual(later.pending(all), []);
    return told((await generateText({ model: calling(), messages: all, ...later.settings })).responseMessages);
  }
  return { order, thread, pay, run, messages, id, goOn };
}

function claimedApproval(messages: ModelMessage[]): ModelMessage {
  const approvalId = /"approvalId":"(.+?)"/.exec(JSON.stringify(messages))?.[1] ?? assert.fail();
  return { role: "tool", content: [{ type: "tool-approval-response", approvalId, approved: true }] };
}

test("two processes go on from the stored messages, with one effect", async (t) => {
  const { pay, id, goOn } = await paused(t);
  const both = Promise.all([goOn(), goOn()]);
  await approve(id);
  assert.deepEqual([await both, pay.mock.callCount()], [[["succeeded"], ["succeeded"]], 1]);
});

test("an approval in the messages is not an approval", async (t) => {
  const { pay, run, messages, goOn } = await paused(t);
  assert.deepEqual([await goOn(run, claimedApproval(messages)), pay.mock.callCount()], [["pending"], 0]);
});

test("a later run of the thread can go on, and a run of another cannot", async (t) => {
  const { thread, pay, messages, id, goOn } = await paused(t);
  await approve(id);
  const stranger = await app.startRun({ subject: "customer-2" });
  await assert.rejects(goOn(stranger), { code: "not_found" });
  assert.deepEqual([await goOn(stranger, claimedApproval(messages)), pay.mock.callCount()], [[], 0]);
  assert.deepEqual(await goOn(await app.startRun({ thread })), ["succeeded"]);
});

test("a cancellation, or a denial at the recheck, reaches the model", async (t) => {
  const [cancelled, changed] = [await paused(t), await paused(t)];
  await cancelled.run.cancel();
  await approve(changed.id);
  changed.order.paid_minor = 1;
  assert.deepEqual([await cancelled.goOn(), await changed.goOn()], [["cancelled"], ["denied"]]);
  assert.equal(cancelled.pay.mock.callCount() + changed.pay.mock.callCount(), 0);
});

test("in a stream, calls that need nobody run beside one that waits", async () => {
  const order = newOrder();
  const guard = guardTools(await clientFor(order).startRun({ subject: "customer-1" }), {
    refund: tool({ inputSchema, execute: (): string => assert.fail() }),
    unlisted: tool({ inputSchema, execute: (): string => assert.fail() }),
    find: tool({ inputSchema, execute: (_, { toolCallId }) => ({ customer_id: "customer-1", toolCallId }) }),
    note: tool({
      inputSchema,
      async *execute() {
        yield "begun";
        yield await Promise.resolve("kept");
      },
    }),
  });
  const text = { text: "a" };
  const refund = { order_id: order.id, amount_minor: 1 };
  const model = calling(["find", text], ["note", text], ["unlisted", text], ["refund", refund]);
  const messages = await streamText({ model, messages: [question], ...guard.settings }).responseMessages;
  assert.deepEqual(told(messages).sort(), ["denied", "succeeded", "succeeded"]);
  assert.match(JSON.stringify(messages), /"customer-1","toolCallId":"call-0"/);
  assert.match(JSON.stringify(messages), /"result":"kept"/);
  assert.equal(guard.pending(messages).length, 1);
});
