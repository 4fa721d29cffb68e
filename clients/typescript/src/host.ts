// The application's side of a `client` backend: propose, supply facts, claim, run, report.

import type { Action } from "./action.js";
import { CheckreinError, Refused } from "./errors.js";
import { accept, actionPath, isTransient, pause, type Transport } from "./transport.js";

const MAX_ROUNDS = 30;
const MAX_BODY_BYTES = 1024 * 1024;
/** How long an approved action is tried while its resource is held. */
const BUSY_MS = 30_000;

/** It gets one object of arguments. Their shape is the policy's business, so any parameter type fits. */
export type HostFunction = (args: never) => unknown;

/** Two tables, so that a lookup can never run a function that has an effect. */
export interface Functions {
  facts: ReadonlyMap<string, HostFunction>;
  tools: ReadonlyMap<string, HostFunction>;
}

interface Call {
  call: string;
  arguments: unknown;
}

interface Claim extends Call {
  /** On the clock of `performance.now()`. Later, the gateway may give up before the function ends. */
  startBy: number;
}

/** An action, with the leave to run its function if this process has got it. */
export interface Step {
  action: Action;
  claim?: Claim;
}

interface FactsNeeded {
  code: "facts_needed";
  lookups: (Call & { id: string })[];
  lease?: unknown;
}

type Outcome = "succeeded" | "failed" | "unknown";

type Fact = { record: unknown } | { error: true };

export class Host {
  readonly #transport: Transport;
  readonly #functions: Functions;

  constructor(transport: Transport, functions: Functions) {
    this.#transport = transport;
    this.#functions = functions;
  }

  propose(run: string, tool: string, args: object, dryRun = false): Promise<Step> {
    return this.#negotiate("/v1/actions", { run, tool, arguments: args, dry_run: dryRun });
  }

  /** Takes an action as far as it goes without a person, whether this process runs it or another. */
  async finish(step: Step, signal?: AbortSignal): Promise<Action> {
    const deadline = performance.now() + BUSY_MS;
    for (let attempt = 0; !step.claim; attempt++) {
      const { id, status, hosted } = step.action;
      if (step.action.dry_run || !["proposed", "approved", "executing"].includes(status)) return step.action;
      if (status === "approved" && performance.now() > deadline) return step.action;
      if (status === "approved" && hosted) {
        if (attempt > 0) await pause(attempt - 1, signal);
        signal?.throwIfAborted();
        step = (await this.#claim(step.action)) ?? { action: await this.#transport.poll(id, 0, signal) };
      } else {
        // Short, because `unknown` and `pending` do not end the gateway's wait.
        step = { action: await this.#transport.poll(id, 1, signal) };
      }
    }
    return this.#perform(step.action, step.claim);
  }

  /** Gives nothing if the action has to be read again. It cannot be aborted, which could lose the claim. */
  async #claim({ id, request }: Action): Promise<Step | undefined> {
    // There is only one claim, so it is left to a process that can use it.
    if (request && !this.#functions.tools.has(request.path)) throw notRegistered(request.path);
    try {
      return await this.#negotiate(`${actionPath(id)}/claim`, {});
    } catch (error) {
      const isTaken = error instanceof CheckreinError && ["wrong_state", "busy"].includes(error.code);
      if (isTaken || isTransient(error)) return undefined;
      throw error;
    }
  }

  /** Sends a request again and again, with more facts each time, until the gateway decides. */
  async #negotiate(path: string, request: object): Promise<Step> {
    let facts: Record<string, Fact> | undefined, lease: unknown;
    for (let round = 0; round < MAX_ROUNDS; round++) {
      const sentAt = performance.now();
      const answer = await this.#transport.exchange(path, JSON.stringify({ ...request, facts, lease }));
      if (!needsFacts(answer.body)) {
        const { claim, ...action } = accept(answer) as Action & { claim?: Call & { timeout_ms: number } };
        return { action, claim: claim && { ...claim, startBy: sentAt + claim.timeout_ms / 2 } };
      }
      // Facts from before the resource was taken anew may be stale.
      const earlier = answer.body.lease === lease ? facts : undefined;
      lease = answer.body.lease;
      const found = answer.body.lookups.map(async (lookup) => [lookup.id, await this.#lookUp(lookup)] as const);
      facts = { ...earlier, ...Object.fromEntries(await Promise.all(found)) };
    }
    throw new CheckreinError(0, "too_many_rounds", "The gateway kept asking for facts.");
  }

  async #lookUp({ call, arguments: args }: Call): Promise<Fact> {
    try {
      const fetchFact = this.#functions.facts.get(call);
      if (!fetchFact) throw notRegistered(call);
      return { record: JSON.parse(JSON.stringify((await fetchFact((args ?? {}) as never)) ?? null)) };
    } catch (cause) {
      // The caller sees only a denial, so this is the developer's one clue.
      const problem = this.#functions.facts.has(call) ? "threw, or gave no JSON" : "is not registered";
      const warning = new Error(`The fact function "${call}" ${problem}.`, { cause });
      process.emitWarning(Object.assign(warning, { name: "CheckreinWarning" }));
      return { error: true };
    }
  }

  async #perform(action: Action, claim: Claim): Promise<Action> {
    const carryOut = this.#functions.tools.get(claim.call);
    if (!carryOut) {
      await this.#report(action, mishap(action, "failed"));
      throw notRegistered(claim.call);
    }
    if (performance.now() > claim.startBy) return this.#report(action, mishap(action, "failed"));
    let result: unknown;
    try {
      result = await carryOut((claim.arguments ?? {}) as never);
    } catch (error) {
      if (error instanceof Refused) return this.#report(action, "failed", { message: error.message });
      // If this report is lost, the gateway's time-out comes to the same.
      await this.#report(action, "unknown").catch(() => undefined);
      throw error;
    }
    return this.#report(action, "succeeded", result);
  }

  async #report(action: Action, outcome: Outcome, result?: unknown): Promise<Action> {
    const send = (json: string) => this.#transport.insist(`${actionPath(action.id)}/report`, json) as Promise<Action>;
    const whole = sendable({ outcome, result });
    try {
      if (whole !== undefined) return await send(whole);
    } catch (error) {
      if (!(error instanceof CheckreinError && [400, 413].includes(error.status))) throw error;
    }
    // The result cannot be sent. A write has still had its effect; a read is nothing without it.
    return send(JSON.stringify({ outcome: mishap(action, outcome) }));
  }
}

/** A read fails by `unknown`. To the gateway `failed` is a refusal, which with an `owner` means a missing record. */
function mishap(action: Action, ofWrite: Outcome): Outcome {
  return action.effect === "read" ? "unknown" : ofWrite;
}

function needsFacts(body: unknown): body is FactsNeeded {
  return (body as Partial<FactsNeeded> | null)?.code === "facts_needed";
}

function sendable(body: object): string | undefined {
  try {
    const json = JSON.stringify(body);
    return Buffer.byteLength(json) <= MAX_BODY_BYTES ? json : undefined;
  } catch {
    return undefined;
  }
}

function notRegistered(call: string): CheckreinError {
  return new CheckreinError(0, "not_registered", `This process has no function "${call}".`);
}
