import assert from "node:assert/strict";
import { test } from "node:test";

import { verifyWebhook, WebhookError } from "checkrein";

import { app, setting } from "./support.ts";

// The gateway has signed this delivery with both secrets.
const { headers, body, secrets } = JSON.parse(setting("DELIVERY")) as {
  headers: Record<string, string>;
  body: string;
  secrets: [string, string];
};
const [secret] = secrets;
const sentAt = Number(headers["webhook-timestamp"]) * 1000;

test("a delivery passes under either secret, and names its action", async () => {
  for (const each of secrets) {
    const { type, data } = await verifyWebhook(each, headers, body);
    assert.equal(type, "action.approved");
    assert.equal((await app.action(data.action ?? "")).status, "approved");
  }
});

test("headers and body may come as any server has them", async () => {
  const shouted = Object.fromEntries(Object.entries(headers).map(([name, value]) => [name.toUpperCase(), [value]]));
  await verifyWebhook(secret, shouted, Buffer.from(body));
  await verifyWebhook(secret, new Headers(headers), await new Response(body).arrayBuffer());
});

test("signatures that are malformed or of another version are passed over", async () => {
  const signatures = `v1a,AAAA v1,!! v1 ${headers["webhook-signature"] ?? ""}`;
  await verifyWebhook(secret, { ...headers, "webhook-signature": signatures }, body);
});

test("any change is refused", async () => {
  await assert.rejects(verifyWebhook(secret, headers, `${body} `), WebhookError);
  await assert.rejects(verifyWebhook(`whsec_${"A".repeat(32)}`, headers, body), WebhookError);
  for (const change of [
    { "webhook-id": "other" },
    { "webhook-id": undefined },
    { "webhook-timestamp": String(sentAt / 1000 + 1) },
    { "webhook-timestamp": "soon" },
    { "webhook-signature": "v1," },
    { "webhook-signature": headers["webhook-signature"]?.replaceAll("v1,", "v2,") },
  ]) {
    await assert.rejects(verifyWebhook(secret, { ...headers, ...change }, body), WebhookError);
  }
});

test("the tolerance holds in both directions", async () => {
  for (const sign of [1, -1]) {
    await verifyWebhook(secret, headers, body, { now: sentAt + sign * 300_000 });
    const now = sentAt + sign * 300_001;
    await assert.rejects(verifyWebhook(secret, headers, body, { now }), /tolerance/);
    await verifyWebhook(secret, headers, body, { now, tolerance: 400_000 });
  }
});

test("an empty secret or a parsed body is the caller's mistake", async () => {
  await assert.rejects(verifyWebhook("", headers, body), TypeError);
  await assert.rejects(verifyWebhook(secret, headers, JSON.parse(body) as string), /raw body/);
});
