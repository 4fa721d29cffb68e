import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { test, type TestContext } from "node:test";

import { Checkrein, currentRun, Refused } from "checkrein";

import {
  app,
  approve,
  approver,
  clientFor,
  KEY,
  latch,
  newOrder,
  PRIVATE,
  problem,
  proxy,
  reaches,
} from "./support.ts";

/** A refund that waits for a person. */
async function pendingRefund(t: TestContext, url?: string) {
  const order = newOrder();
  const client = clientFor(order, url);
  const pay = t.mock.fn<(args: object) => unknown>(() => ({ refund: "refund-1" }));
  const guarded = client.tool("refund", pay);
  const run = await client.startRun({ subject: "customer-1" });
  const refund = (amount_minor = 4900) => run.within(() => guarded({ order_id: order.id, amount_minor }));
  const { action: id, status } = await refund();
  assert.equal(status, "pending");
  return { order, client, pay, run, refund, id };
}

/** One call of a tool that needs no person, in a run of its own. */
async function call(tool: string, carryOut: (args: object) => unknown, url?: string) {
  const client = new Checkrein({ url });
  const guarded = client.tool(tool, carryOut);
  const run = await client.startRun({ subject: "customer-1" });
  return run.within(() => guarded({ text: randomUUID() }));
}

test("a function runs after approval, once, with the claim's arguments", async (t) => {
  const { order, client, pay, refund, id } = await pendingRefund(t);
  assert.equal((await client.resume(id)).status, "pending");
  const ready = client.wait(id);
  await approve(id);
  assert.equal((await ready).status, "approved");
  assert.equal(pay.mock.callCount(), 0);
  const outcome = { status: "succeeded", result: { refund: "refund-1" } };
  assert.partialDeepStrictEqual(await client.resume(id), outcome);
  assert.partialDeepStrictEqual(await client.resume(id), outcome);
  assert.deepEqual(await refund(), { ...outcome, action: id, message: "Done." });
  assert.deepEqual(
    pay.mock.calls.map((each) => each.arguments),
    [[{ order: order.id, cents: 4900 }]],
  );
});

test("calling again finishes an approved action, and shows no facts", async (t) => {
  const { pay, refund, id } = await pendingRefund(t);
  await approve(id);
  const view = await refund();
  assert.deepEqual([view.action, view.status, pay.mock.callCount()], [id, "succeeded", 1]);
  assert.ok(!JSON.stringify(view).includes(PRIVATE));
});

test("what is denied or rejected never runs", async (t) => {
  const { order, client, pay, refund, id } = await pendingRefund(t);
  assert.partialDeepStrictEqual(await refund(4901), { code: "rule", message: "At most 49.00 USD can be refunded." });
  await approver.reject(id);
  assert.equal((await client.resume(id)).status, "rejected");
  for (const [subject, order_id] of [
    ["customer-2", order.id],
    ["customer-1", "missing"],
  ]) {
    const action = await (await client.startRun({ subject })).propose("refund", { order_id, amount_minor: 1 });
    assert.equal(action.reason?.code, "not_found");
  }
  assert.equal(pay.mock.callCount(), 0);
});

test("facts are fetched again for the claim", async (t) => {
  const { order, client, pay, id } = await pendingRefund(t);
  await approve(id);
  order.paid_minor = 100;
  assert.equal((await client.resume(id)).reason?.code, "changed");
  assert.equal(pay.mock.callCount(), 0);
});

for (const [name, lookup] of Object.entries({
  throws: () => Promise.reject(new Error(PRIVATE)),
  "gives no JSON": () => ({ paid_minor: 1n }),
  "is not registered": undefined,
})) {
  test(`a fact function that ${name} denies the call, with a warning`, async (t) => {
    const client = new Checkrein();
    if (lookup) client.fact("get_order", lookup);
    const toolOfThatName = t.mock.fn();
    client.tool("get_order", toolOfThatName);
    const warned = once(process, "warning");
    const run = await client.startRun({ subject: "customer-1" });
    const action = await run.propose("refund", { order_id: "a", amount_minor: 1 });
    assert.deepEqual([action.reason?.code, toolOfThatName.mock.callCount()], ["facts_unavailable", 0]);
    assert.match(String(await warned), /CheckreinWarning.*get_order/);
  });
}

test("of racing resumes one runs the function, and all get its outcome", async (t) => {
  const { order, pay, id } = await pendingRefund(t);
  await approve(id);
  const rivals = Array.from({ length: 8 }, () => clientFor(order));
  for (const rival of rivals) rival.tool("refund", pay);
  for (const action of await Promise.all(rivals.map((rival) => rival.resume(id)))) {
    assert.deepEqual([action.status, action.result], ["succeeded", { refund: "refund-1" }]);
  }
  assert.equal(pay.mock.callCount(), 1);
});

for (const status of ["succeeded", "unknown"]) {
  test(`a loser waits until the winner's outcome is ${status}`, async (t) => {
    const { order, client, pay, id } = await pendingRefund(t);
    await approve(id);
    const [loserClaims, winnerRuns, loserWaits] = [latch(), latch(), latch()];
    const url = await proxy(t, async ({ path }, forward) => {
      if (path.endsWith("/claim")) await (loserClaims.open(), winnerRuns.opened);
      if (path.endsWith("wait=1")) loserWaits.open();
      return forward();
    });
    pay.mock.mockImplementation(async () => {
      winnerRuns.open();
      await loserWaits.opened;
      assert.equal(status, "succeeded");
    });
    const loser = clientFor(order, url);
    loser.tool("refund", pay);
    const lost = loser.resume(id);
    await loserClaims.opened;
    await Promise.allSettled([client.resume(id)]);
    assert.deepEqual([(await lost).status, pay.mock.callCount()], [status, 1]);
  });
}

test("a claim is tried again while another action holds the resource", async (t) => {
  const [running, turnedAway] = [latch(), latch()];
  const url = await proxy(t, async (_, forward) => {
    const reply = await forward();
    if (reply.body.includes('"busy"')) turnedAway.open();
    return reply;
  });
  const { client, pay, refund, id } = await pendingRefund(t, url);
  const second = await refund(1);
  await Promise.all([approve(id), approve(second.action)]);
  pay.mock.mockImplementationOnce(() => (running.open(), turnedAway.opened));
  const first = client.resume(id);
  await running.opened;
  assert.deepEqual([(await client.resume(second.action)).status, (await first).status], ["succeeded", "succeeded"]);
});

test("a process without the function leaves the claim to another", async (t) => {
  const { order, client, id } = await pendingRefund(t);
  await approve(id);
  await assert.rejects(clientFor(order).resume(id), { code: "not_registered" });
  assert.equal((await client.resume(id)).status, "succeeded");
});

test("a function may have another name than its tool", async () => {
  const client = new Checkrein();
  const renamed = client.tool("jot", () => "kept", { call: "note" });
  assert.equal((await (await client.startRun()).within(() => renamed({ text: "a" }))).result, "kept");
  await assert.rejects(
    call("jot", () => assert.fail()),
    { code: "not_registered" },
  );
  assert.throws(() => client.tool("note", () => "other"), /Another function/);
});

test("a generator is refused, since a call would run none of it", () => {
  const client = new Checkrein();
  function* plain() {
    yield 1;
  }
  async function* awaiting() {
    yield await Promise.resolve(1);
  }
  for (const generator of [plain, awaiting]) {
    assert.throws(() => client.tool("note", generator), { name: "TypeError", message: /generator/ });
    assert.throws(() => client.fact("get_order", generator), { name: "TypeError", message: /generator/ });
  }
});

test("a refusal fails the action, with its words", async () => {
  const view = await call("note", () => Promise.reject(new Refused("The book is full.")));
  assert.deepEqual([view.status, view.result], ["failed", { message: "The book is full." }]);
});

test("any other exception is thrown again, and reported as unknown without its text", async (t) => {
  const reports: unknown[] = [];
  const url = await proxy(t, ({ path, body }, forward) => {
    if (path.endsWith("/report")) reports.push(JSON.parse(body));
    return forward();
  });
  const { client, pay, refund, id } = await pendingRefund(t, url);
  const crash = new Error(PRIVATE);
  pay.mock.mockImplementation(() => Promise.reject(crash));
  await approve(id);
  await assert.rejects(client.resume(id), (error) => error === crash);
  assert.deepEqual(reports, [{ outcome: "unknown" }]);
  assert.deepEqual([(await refund()).status, pay.mock.callCount()], ["unknown", 1]);
});

const cycle: unknown[] = [];
cycle.push(cycle);
for (const [name, result] of Object.entries({
  "a BigInt": 1n,
  "a cycle": cycle,
  "too many bytes": "é".repeat(600_000),
  "too many levels": JSON.parse("[".repeat(40) + "]".repeat(40)) as unknown,
  "too large an integer": 2 ** 60,
  "half a surrogate pair": "\ud800",
})) {
  test(`with ${name} in the result, a write has still succeeded`, async () => {
    const write = await call("note", () => ({ result }));
    assert.deepEqual([write.status, write.result ?? null], ["succeeded", null]);
  });
}

test("a report is sent until it is answered", async (t) => {
  const faults = ["hang up", "unavailable", "lose the answer"];
  const url = await proxy(t, async ({ path }, forward) => {
    const fault = path.endsWith("/report") ? faults.shift() : undefined;
    if (fault === "lose the answer") await forward();
    return fault === undefined ? forward() : fault === "unavailable" ? problem(503, fault) : "hang up";
  });
  const write = t.mock.fn(() => "kept");
  assert.partialDeepStrictEqual(await call("note", write, url), { status: "succeeded", result: "kept" });
  assert.deepEqual([faults, write.mock.callCount()], [[], 1]);
});

test("a claim whose answer is lost runs nothing", async (t) => {
  const url = await proxy(t, async (_, forward) => {
    const reply = await forward();
    return reply.body.includes('"timeout_ms"') ? "hang up" : reply;
  });
  assert.equal((await call("hasty_note", () => assert.fail(), url)).status, "unknown");
});

test("a claim that arrives late runs nothing, and says so", async (t) => {
  const url = await proxy(t, async (_, forward) => {
    const reply = await forward();
    if (reply.body.includes('"timeout_ms"')) await reaches((JSON.parse(reply.body) as { id: string }).id, "unknown");
    return reply;
  });
  assert.equal((await call("hasty_note", () => assert.fail(), url)).status, "failed");
});

test("a read's result is the gateway's, which withholds another customer's record", async () => {
  const own = { customer_id: "customer-1" };
  assert.deepEqual((await call("find", () => own)).result, own);
  const foreign = await call("find", () => ({ customer_id: "customer-2" }));
  const refused = await call("find", () => Promise.reject(new Refused("It is archived.")));
  for (const { status, code, result } of [foreign, refused]) {
    assert.deepEqual([status, code, result], ["denied", "not_found", undefined]);
  }
});

test("a proposal runs a read, but no write and no dry run", async (t) => {
  const client = new Checkrein();
  const [find, note] = [t.mock.fn(() => ({ customer_id: "customer-1" })), t.mock.fn()];
  client.tool("find", find);
  client.tool("note", note);
  const run = await client.startRun({ subject: "customer-1" });
  const statuses = [
    (await run.propose("find", { text: "a" }, { dryRun: true })).status,
    (await run.propose("find", { text: "a" })).status,
    (await run.propose("note", { text: "a" })).status,
  ];
  assert.deepEqual(statuses, ["approved", "succeeded", "approved"]);
  assert.deepEqual([find.mock.callCount(), note.mock.callCount()], [1, 0]);
});

test("overlapping runs each keep their own calls, and there is none outside them", async () => {
  const client = new Checkrein();
  const note = client.tool("note", () => currentRun()?.id);
  const runs = await Promise.all(Array.from({ length: 5 }, () => client.startRun()));
  const views = await Promise.all(runs.map((run) => run.within(() => client.tools().then(() => note({ text: "a" })))));
  for (const [index, { action: id, result }] of views.entries()) {
    assert.deepEqual([(await app.action(id)).run, result], [runs[index]?.id, runs[index]?.id]);
  }
  await assert.rejects(note({ text: "a" }), /run\.within/);
});

test("functions are registered once for all keys, and a call goes under its run's key", async () => {
  const client = new Checkrein({ key: "unused" });
  const note = client.tool("note", () => "kept");
  const run = await client.withKey(KEY).startRun();
  assert.equal((await run.within(() => note({ text: "a" }))).result, "kept");
  assert.equal((await client.withKey(KEY).resume((await run.propose("note", { text: "b" })).id)).result, "kept");
});

test("earlier facts are dropped with their lease, and the asking has an end", async (t) => {
  const sent: { lease?: number; facts?: object }[] = [];
  const url = await proxy(t, ({ path, body }, forward) => {
    if (!path.endsWith("/claim")) return forward();
    const round = sent.push(JSON.parse(body) as object);
    const lookups = [{ id: `fact-${String(round)}`, call: "get_customer", arguments: {} }];
    return Promise.resolve(problem(409, "facts_needed", { lookups, lease: round < 3 ? 1 : 2 }));
  });
  const { client, id } = await pendingRefund(t, url);
  await approve(id);
  await assert.rejects(client.resume(id), { code: "too_many_rounds" });
  assert.equal(sent.length, 30);
  assert.deepEqual(
    sent.slice(0, 4).map(({ lease, facts = {} }) => [lease, ...Object.keys(facts)]),
    [[undefined], [1, "fact-1"], [1, "fact-1", "fact-2"], [2, "fact-3"]],
  );
});

test("a read that breaks has failed, and its record is not called missing", async () => {
  for (const size of [1n, 2 ** 60]) {
    assert.equal((await call("find", () => ({ customer_id: "customer-1", size }))).status, "failed");
  }
});

test("a draft that throws is unknown", async () => {
  const client = new Checkrein();
  client.tool("note", () => Promise.reject(new Error("halfway")));
  const { id } = await (await client.startRun()).propose("note", { text: "a" });
  await assert.rejects(client.resume(id), /halfway/);
  assert.equal((await client.action(id)).status, "unknown");
});
