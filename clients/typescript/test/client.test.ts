import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import { test } from "node:test";
import { inspect } from "node:util";

import { Checkrein, CheckreinError, forModel } from "checkrein";

import { app, approve, approver, GATEWAY, KEY, latch, PRIVATE, problem, proxy } from "./support.ts";

const startRun = () => app.startRun({ subject: "customer-1" });
const pendingMail = async () => (await startRun()).propose("send_mail", { text: randomUUID() });
const everything = (value: unknown) => inspect(value, { depth: null, showHidden: false }) + JSON.stringify(value);

test("a run has what it was started with", async () => {
  const fields = { subject: "customer-1", thread: randomUUID(), request: "Où?", attributes: { channel: "web" } };
  const run = await app.startRun(fields);
  const answer = await fetch(`${GATEWAY}/v1/runs/${run.id}`, { headers: { authorization: `Bearer ${KEY}` } });
  assert.partialDeepStrictEqual(await answer.json(), fields);
});

test("tools come in each format", async () => {
  const run = await startRun();
  assert.ok((await run.tools()).some((tool) => tool.function.name === "refund" && tool.function.parameters.type));
  assert.ok((await run.tools("anthropic")).some((tool) => tool.name === "refund" && tool.input_schema.type));
  assert.ok((await run.tools("mcp")).some((tool) => tool.name === "refund" && tool.inputSchema.type));
});

test("a token is enough to list, propose and wait, and not to approve", async () => {
  const agent = new Checkrein({ key: (await startRun()).token });
  assert.ok((await agent.tools("mcp")).some((tool) => tool.name === "send_mail"));
  const dry = await agent.propose("send_mail", { text: "a" }, { dryRun: true });
  assert.equal(dry.dry_run, true);
  const { id, hash } = await agent.propose("send_mail", { text: randomUUID() });
  await assert.rejects(agent.approve(id, hash), { status: 403, code: "forbidden" });
  const outcome = agent.wait(id);
  await approver.approve(id, hash);
  assert.equal((await outcome).status, "succeeded");
});

test("a run comes back from its id, without its token", async () => {
  const { id } = await startRun();
  const run = new Checkrein().run(id);
  assert.partialDeepStrictEqual(await run.propose("send_mail", { text: "a" }, { dryRun: true }), {
    run: id,
    status: "pending",
    dry_run: true,
  });
  assert.throws(() => run.token, /startRun/);
});

test("finishing closes a run, and cancelling also ends what waits", async () => {
  const { id, run } = await pendingMail();
  await app.run(run).finish();
  assert.equal((await app.run(run).propose("send_mail", { text: "b" })).reason?.code, "run_closed");
  assert.equal((await app.action(id)).status, "pending");
  const other = await pendingMail();
  await app.run(other.run).cancel();
  assert.equal((await app.wait(other.id)).status, "cancelled");
});

test("a model sees the note of a rejection, and no facts", async () => {
  const { id } = await pendingMail();
  await approver.reject(id, "Too rude.");
  const action = await app.wait(id);
  assert.match(JSON.stringify(action.facts), new RegExp(PRIVATE));
  assert.deepEqual(forModel(action), { action: id, status: "rejected", message: action.message, note: "Too rude." });
});

test("a problem is thrown with its status and code", async () => {
  const { id } = await pendingMail();
  const wrongHash = (await pendingMail()).hash;
  await assert.rejects(approver.approve(id, wrongHash), { name: "CheckreinError", status: 409, code: "wrong_hash" });
  await assert.rejects(approver.startRun(), { status: 403, code: "forbidden" });
});

test("a wait that times out gives the action as it is", async () => {
  const { id } = await pendingMail();
  for (const timeout of [0, 20.5]) assert.equal((await app.wait(id, { timeout })).status, "pending");
  await assert.rejects(app.wait(id, { timeout: NaN }), RangeError);
});

test("a wait can be aborted", async (t) => {
  const controller = new AbortController();
  const url = await proxy(t, ({ path }, forward) => {
    if (path.endsWith("wait=0")) return forward();
    controller.abort(new Error("enough"));
    return new Promise(() => undefined);
  });
  await assert.rejects(new Checkrein({ url }).wait((await pendingMail()).id, controller), /enough/);
});

test("a wait outlasts an outage", async (t) => {
  const faults = ["hang up" as const, problem(503, "unavailable"), { status: 502, body: "<html>" }];
  const mended = latch();
  const url = await proxy(t, async (_, forward) => {
    if (faults.length === 0) mended.open();
    return faults.shift() ?? forward();
  });
  const { id } = await pendingMail();
  const outcome = new Checkrein({ url }).wait(id);
  await mended.opened;
  await approve(id);
  assert.equal((await outcome).status, "succeeded");
});

test("an id stays one segment of the path", async (t) => {
  const paths: string[] = [];
  const url = await proxy(t, ({ path }) => (paths.push(path), Promise.resolve(problem(404, "not_found"))));
  const client = new Checkrein({ url: `${url}/prefix/` });
  await assert.rejects(client.action("../runs?a#b"), { code: "not_found" });
  await assert.rejects(client.run("%2e%2e").cancel(), { code: "not_found" });
  for (const id of ["", ".", ".."]) await assert.rejects(client.reject(id), TypeError);
  assert.deepEqual(paths, ["/prefix/v1/actions/..%2Fruns%3Fa%23b", "/prefix/v1/runs/%252e%252e/cancel"]);
});

test("a redirect is not followed", async (t) => {
  const headers = { location: `${GATEWAY}/v1/tools` };
  const url = await proxy(t, () => Promise.resolve({ status: 307, body: "{}", headers }));
  await assert.rejects(new Checkrein({ url }).tools(), { status: 307, code: "bad_response" });
});

test("no credential is printed with a client, a run or an error", async (t) => {
  const run = await startRun();
  const replies = ["hang up" as const, problem(400, "echo", { detail: KEY }), { status: 500, body: KEY }];
  const url = await proxy(t, () => Promise.resolve(replies.shift() ?? "hang up"));
  const printed = [everything(app), everything(run)];
  while (replies.length > 0) {
    const error = await new Checkrein({ url }).tools().catch((thrown: unknown) => thrown);
    assert.ok(error instanceof CheckreinError);
    printed.push(everything(error));
  }
  for (const options of [{ url: KEY }, { url: GATEWAY.replace("//", `//a:${KEY}@`) }, { key: `${KEY}\nb` }]) {
    assert.throws(
      () => new Checkrein(options),
      (error) => printed.push(everything(error)) > 0 && error instanceof TypeError,
    );
  }
  for (const credential of [KEY, run.token]) assert.ok(!printed.join().includes(credential));
});
