import { setTimeout as sleep } from "node:timers/promises";

import type { Action } from "./action.js";
import { CheckreinError } from "./errors.js";

/** How long a request that is safe to repeat is tried while the gateway is away. */
const OUTAGE_MS = 60_000;
/** How long such a request may stay unanswered, beyond the time that it asks the gateway to wait. */
const SILENCE_MS = 15_000;

export interface Answer {
  status: number;
  body: unknown;
}

/** HTTP to one gateway under one credential, which is private so that no inspection prints it. */
export class Transport {
  readonly url: string;
  readonly #credential: string;

  // Neither value is quoted in an error: they may have been swapped.
  constructor(url: string, credential: string | undefined) {
    const base = URL.canParse(url) ? new URL(url) : undefined;
    if (!base || !/^https?:$/.test(base.protocol) || base.href !== base.origin + base.pathname) {
      throw new TypeError("The gateway's URL must be http:// or https://, without user, query or fragment.");
    }
    this.url = base.href.replace(/\/+$/, "");
    this.#credential = credential?.trim() ?? "";
    if (!this.#credential) throw new TypeError("There is no key. Pass `key`, or set CHECKREIN_KEY.");
    if (/[^!-~]/.test(this.#credential)) throw new TypeError("The key has a character that no key has.");
  }

  /** A `POST` of `json`, or a `GET` without it. Resolves to any answer that is JSON. */
  async exchange(path: string, json?: string, signal?: AbortSignal, silenceMs?: number): Promise<Answer> {
    const signals = [signal, silenceMs === undefined ? undefined : AbortSignal.timeout(silenceMs)];
    let status: number, text: string;
    try {
      const response = await fetch(this.url + path, {
        method: json === undefined ? "GET" : "POST",
        headers: { Authorization: `Bearer ${this.#credential}`, "Content-Type": "application/json" },
        body: json,
        redirect: "manual",
        signal: AbortSignal.any(signals.filter((each) => each !== undefined)),
      });
      status = response.status;
      text = await response.text();
    } catch (cause) {
      signal?.throwIfAborted();
      throw new CheckreinError(0, "connection", `There was no answer from ${this.url}.`, { cause });
    }
    try {
      // A proxy's error may quote the request's headers.
      return { status, body: JSON.parse(status < 300 ? text : text.replaceAll(this.#credential, "[redacted]")) };
    } catch {
      throw foreign(status);
    }
  }

  async post<T>(path: string, body: object = {}): Promise<T> {
    return accept(await this.exchange(path, JSON.stringify(body))) as T;
  }

  async get<T>(path: string): Promise<T> {
    return accept(await this.exchange(path)) as T;
  }

  /** For a request that is safe to repeat: sends it again after a broken connection, 502, 503 or 504. */
  async insist(path: string, json?: string, signal?: AbortSignal, waitMs = 0): Promise<unknown> {
    let deadline: number | undefined;
    for (let attempt = 0; ; attempt++) {
      try {
        return accept(await this.exchange(path, json, signal, waitMs + SILENCE_MS));
      } catch (error) {
        deadline ??= performance.now() + OUTAGE_MS;
        if (!isTransient(error) || performance.now() > deadline) throw error;
      }
      await pause(attempt, signal);
    }
  }

  /** Reads an action through outages. The gateway holds the answer for up to `seconds`. */
  async poll(id: string, seconds: number, signal?: AbortSignal): Promise<Action> {
    const path = `${actionPath(id)}?wait=${String(seconds)}`;
    return (await this.insist(path, undefined, signal, seconds * 1000)) as Action;
  }
}

/** The body of a success. Any other answer is thrown. */
export function accept({ status, body }: Answer): unknown {
  if (typeof body !== "object" || body === null) throw foreign(status);
  if (status >= 200 && status < 300) return body;
  const { code, detail } = body as { code?: unknown; detail?: unknown };
  if (typeof code !== "string" || typeof detail !== "string") throw foreign(status);
  throw new CheckreinError(status, code, detail);
}

function foreign(status: number): CheckreinError {
  return new CheckreinError(status, "bad_response", `The answer, with status ${String(status)}, is not a gateway's.`);
}

export function isTransient(error: unknown): boolean {
  return error instanceof CheckreinError && (error.code === "connection" || [502, 503, 504].includes(error.status));
}

/** From 25 ms to a second, with jitter so that rivals do not come back together. */
export async function pause(attempt: number, signal?: AbortSignal): Promise<void> {
  const ms = Math.min(25 * 2 ** attempt, 1000) * (0.5 + Math.random() / 2);
  await sleep(ms, undefined, { signal }).catch(() => signal?.throwIfAborted());
}

/** URL parsers resolve `.` and `..` even when they are percent-encoded, so these are refused. */
function segment(id: string): string {
  if (/^\.{0,2}$/.test(id)) throw new TypeError(`"${id}" is not an id.`);
  return encodeURIComponent(id);
}

export const actionPath = (id: string): string => `/v1/actions/${segment(id)}`;
export const runPath = (id: string): string => `/v1/runs/${segment(id)}`;
