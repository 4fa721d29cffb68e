import type { Json, Status } from "./action.js";

/** What the gateway posts to a webhook. */
export interface Notice {
  /** Such as `action.approved` or `budget.threshold`. */
  type: string;
  timestamp: string;
  data: {
    tenant: string;
    /** Orders a tenant's notices. */
    seq: number;
    run?: string;
    action?: string;
    tool?: string;
    status?: Status;
    [field: string]: Json | undefined;
  };
}

/** Fetch's `Headers`, or an object such as `request.headers` of `node:http`. */
export type WebhookHeaders = { get(name: string): string | null } | Record<string, string | string[] | undefined>;

export interface WebhookOptions {
  /** Milliseconds by which the sending may lie before or after `now`. By default five minutes. */
  tolerance?: number;
  /** Milliseconds since 1970. By default the present. */
  now?: number;
}

/** The request is not a fresh delivery from the gateway. */
export class WebhookError extends Error {
  override name = "WebhookError";
}

/** Checks a Standard Webhooks signature over the raw body, and returns the notice. */
export async function verifyWebhook(
  secret: string,
  headers: WebhookHeaders,
  body: string | Uint8Array | ArrayBuffer,
  { tolerance = 300_000, now = Date.now() }: WebhookOptions = {},
): Promise<Notice> {
  const key = await importSecret(secret);
  const bytes = rawBytes(body);
  const [id, timestamp] = [header(headers, "webhook-id"), header(headers, "webhook-timestamp")];
  if (!/^\d+$/.test(timestamp) || !(Math.abs(now - Number(timestamp) * 1000) <= tolerance)) {
    throw new WebhookError("The webhook's timestamp is not within the tolerance.");
  }
  const signed = Buffer.concat([Buffer.from(`${id}.${timestamp}.`), bytes]);
  for (const entry of header(headers, "webhook-signature").split(" ")) {
    const signature = /^v1,([A-Za-z0-9+/]{43}=)$/.exec(entry)?.[1];
    // `verify` compares in constant time.
    if (signature && (await crypto.subtle.verify("HMAC", key, Buffer.from(signature, "base64"), signed))) {
      return JSON.parse(bytes.toString()) as Notice;
    }
  }
  throw new WebhookError("No signature of the webhook matches.");
}

function importSecret(secret: string) {
  const base64 = /^\s*whsec_([A-Za-z0-9+/]{32,}={0,2})\s*$/.exec(secret)?.[1];
  if (!base64) throw new TypeError("A webhook's secret is `whsec_` and at least 24 bytes in base64.");
  const algorithm = { name: "HMAC", hash: "SHA-256" };
  return crypto.subtle.importKey("raw", Buffer.from(base64, "base64"), algorithm, false, ["verify"]);
}

function rawBytes(body: unknown): Buffer {
  if (typeof body === "string" || body instanceof Uint8Array) return Buffer.from(body);
  if (body instanceof ArrayBuffer) return Buffer.from(new Uint8Array(body));
  throw new TypeError("A webhook is verified over its raw body, not over parsed JSON.");
}

function header(headers: WebhookHeaders, name: string): string {
  const value: unknown =
    typeof headers.get === "function"
      ? headers.get(name)
      : Object.entries(headers).find(([each]) => each.toLowerCase() === name)?.[1];
  const text = Array.isArray(value) ? value.join(" ") : value;
  if (typeof text !== "string" || !text) throw new WebhookError(`The header ${name} is missing.`);
  return text;
}
