// These tests need a gateway. `pytest tests/test_typescript_client.py` starts one for each file.

import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { createServer } from "node:http";
import type { AddressInfo } from "node:net";
import { text } from "node:stream/consumers";
import type { TestContext } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";

import { Checkrein, type Action, type Status } from "checkrein";

export function setting(name: string): string {
  return process.env[name] ?? assert.fail(`${name} is not set`);
}

export const GATEWAY = setting("CHECKREIN_URL");
export const KEY = setting("CHECKREIN_KEY");
export const PRIVATE = "only-for-rules";

export const app = new Checkrein();
export const approver = new Checkrein({ key: setting("APPROVER_KEY") });

export async function approve(id: string): Promise<void> {
  await approver.approve(id, (await approver.action(id)).hash);
}

export async function reaches(id: string, status: Status): Promise<Action> {
  for (;;) {
    const action = await app.action(id);
    if (action.status === status) return action;
    await sleep(10);
  }
}

export function newOrder() {
  return { id: randomUUID(), customer_id: "customer-1", paid_minor: 4900, remark: PRIVATE };
}

/** A client with the fact functions that `refund` needs, over one order. */
export function clientFor(order: ReturnType<typeof newOrder>, url = GATEWAY): Checkrein {
  const client = new Checkrein({ url });
  client.fact("get_order", ({ order_id }: { order_id: string }) => (order_id === order.id ? order : undefined));
  client.fact("get_customer", ({ id }: { id: string }) => Promise.resolve({ id, blocked: false }));
  return client;
}

export interface Reply {
  status: number;
  body: string;
  headers?: Record<string, string>;
}

type Meddle = (request: { path: string; body: string }, forward: () => Promise<Reply>) => Promise<Reply | "hang up">;

/** The URL of a proxy to the gateway, in which `meddle` handles each request. */
export async function proxy(t: TestContext, meddle: Meddle): Promise<string> {
  const server = createServer((request, response) => {
    const { method, url: path = "", headers } = request;
    void text(request)
      .then((body) =>
        meddle({ path, body }, async () => {
          const options = { method, body: body || undefined, headers: { authorization: headers.authorization ?? "" } };
          const answer = await fetch(GATEWAY + path, options);
          return { status: answer.status, body: await answer.text() };
        }),
      )
      .then((reply) =>
        reply === "hang up" ? response.destroy() : response.writeHead(reply.status, reply.headers).end(reply.body),
      );
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  t.after(() => {
    server.close().closeAllConnections();
  });
  return `http://127.0.0.1:${String((server.address() as AddressInfo).port)}`;
}

export function problem(status: number, code: string, more: object = {}): Reply {
  return { status, body: JSON.stringify({ status, code, detail: "From the test's proxy.", ...more }) };
}

/** A promise that the test resolves. */
export function latch() {
  let open!: () => void;
  const opened = new Promise<void>((resolve) => (open = resolve));
  return { open, opened };
}
