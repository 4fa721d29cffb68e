import { forModel, isFinal, type Action, type ModelView, type ToolDefinitions, type ToolFormat } from "./action.js";
import type { Handoff, MessageCheck, ReplyCheck } from "./guards.js";
import { Host, type HostFunction } from "./host.js";
import { currentRun, Run, type ProposeOptions } from "./run.js";
import { actionPath, Transport } from "./transport.js";

const DEFAULT_URL = "http://127.0.0.1:8700";
/** Below the idle time-outs of common proxies. */
const POLL_SECONDS = 25;

export interface CheckreinOptions {
  /** By default `CHECKREIN_URL`, or else `http://127.0.0.1:8700`. */
  url?: string;
  /** A key, a run's token or a JWT. By default `CHECKREIN_KEY`. */
  key?: string;
}

export interface RunOptions {
  /** The customer whom the run serves. */
  subject?: string;
  /** Your name for the conversation. */
  thread?: string;
  /** What the customer asked, for people who read the run. */
  request?: string;
  /** What rules read as `run.attributes`. */
  attributes?: object;
}

export interface WaitOptions {
  /** Milliseconds, after which the action is returned as it is. By default there is no limit. */
  timeout?: number;
  signal?: AbortSignal;
}

type Table = Record<string, HostFunction>;

/** A gateway under one credential, and the functions that its `client` backends name in `call`. */
export class Checkrein {
  /** @internal */
  readonly transport: Transport;
  #facts = new Map<string, HostFunction>();
  #tools = new Map<string, HostFunction>();

  constructor({ url, key }: CheckreinOptions = {}) {
    const { CHECKREIN_URL, CHECKREIN_KEY } = process.env;
    this.transport = new Transport(url ?? (CHECKREIN_URL || DEFAULT_URL), key ?? CHECKREIN_KEY);
  }

  /** The same gateway and functions under another credential, such as another tenant's. */
  withKey(key: string): Checkrein {
    const other = new Checkrein({ url: this.transport.url, key });
    [other.#facts, other.#tools] = [this.#facts, this.#tools];
    return other;
  }

  async startRun(options: RunOptions = {}): Promise<Run> {
    const { id, token } = await this.transport.post<{ id: string; token: string }>("/v1/runs", options);
    return new Run(this, id, token);
  }

  /** A run that this key's member started earlier, in any process. Makes no request. */
  run(id: string): Run {
    return new Run(this, id);
  }

  /** The definitions to hand to a model. */
  async tools<Format extends ToolFormat = "openai">(format?: Format): Promise<ToolDefinitions[Format][]> {
    const path = `/v1/tools?format=${encodeURIComponent(format ?? "openai")}`;
    return (await this.transport.get<{ items: ToolDefinitions[Format][] }>(path)).items;
  }

  /** Asks for a call when `key` is a run's token or an `agent` key. An application uses {@link Run.propose}. */
  async propose(tool: string, args: object = {}, { dryRun }: ProposeOptions = {}): Promise<Action> {
    return this.transport.post("/v1/actions", { tool, arguments: args, dry_run: dryRun });
  }

  /** {@link Run.checkMessage} for when `key` is a run's token or an `agent` key. */
  async checkMessage(text: string): Promise<MessageCheck> {
    return this.transport.post("/v1/guard/message", { text });
  }

  /** {@link Run.checkReply} for when `key` is a run's token or an `agent` key. */
  async checkReply(text: string): Promise<ReplyCheck> {
    return this.transport.post("/v1/guard/reply", { text });
  }

  /** Every thread that is with a person, of the oldest runs first. */
  async handoffs(): Promise<Handoff[]> {
    const found: Handoff[] = [];
    for (let query = ""; ; ) {
      const page = await this.transport.get<{ items: Handoff[]; next: string | null }>(`/v1/handoffs${query}`);
      found.push(...page.items);
      if (!page.next) return found;
      query = `?cursor=${encodeURIComponent(page.next)}`;
    }
  }

  async action(id: string): Promise<Action> {
    return this.transport.get(actionPath(id));
  }

  /** Waits until the action is final or, for a role that reads, until it is hosted and ready for `resume`. */
  async wait(id: string, { timeout = Infinity, signal }: WaitOptions = {}): Promise<Action> {
    if (!(timeout >= 0)) throw new RangeError("`timeout` must be a number of milliseconds.");
    let action = await this.transport.poll(id, 0, signal);
    // The gateway counts whole seconds, so the time-out cuts its wait short. Timers end at 2^31 ms.
    const expiry = timeout < 2 ** 31 ? AbortSignal.timeout(Math.ceil(timeout)) : undefined;
    const stop = AbortSignal.any([signal, expiry].filter((each) => each !== undefined));
    try {
      while (!endsWait(action)) action = await this.transport.poll(id, POLL_SECONDS, stop);
      return action;
    } catch (error) {
      if (!expiry?.aborted || error !== expiry.reason) throw error;
      return this.action(id);
    }
  }

  /** `hash` is that of the action as the approver saw it. */
  async approve(id: string, hash: string): Promise<Action> {
    return this.transport.post(`${actionPath(id)}/approve`, { hash });
  }

  async reject(id: string, note?: string): Promise<Action> {
    return this.transport.post(`${actionPath(id)}/reject`, { note });
  }

  /**
   * Claims an approved action, runs its function and reports. If another process has the claim, waits for its
   * outcome. An action that is pending, unknown or final is returned as it is.
   */
  async resume(id: string, { signal }: { signal?: AbortSignal } = {}): Promise<Action> {
    const action = await this.transport.poll(id, 0, signal);
    return this.run(action.run).within(() => this.host().finish({ action }, signal));
  }

  /** Registers a lookup, and returns it unchanged. It has no effect, and gives `null` for a missing record. */
  fact<Lookup extends HostFunction>(name: string, lookup: Lookup): Lookup {
    register(this.#facts, name, lookup);
    return lookup;
  }

  /**
   * Registers the function of the tool `name`, and returns one that asks the gateway first, in the current run.
   * Pass `call` if the policy's `execute.call` is not the tool's name.
   */
  tool<Args extends object = object>(
    name: string,
    carryOut: (args: Args) => unknown,
    { call = name }: { call?: string } = {},
  ): (args: Args) => Promise<ModelView> {
    register(this.#tools, call, carryOut);
    return async (args) => {
      const run = currentRun();
      if (!run) throw new Error(`"${name}" is guarded, so it must be called inside \`run.within\`.`);
      const host = new Host(run.client.transport, { facts: this.#facts, tools: this.#tools });
      return forModel(await host.finish(await host.propose(run.id, name, args)));
    };
  }

  /** @internal The registered functions, with others laid over them for one caller. */
  host(facts: Table = {}, tools: Table = {}): Host {
    return new Host(this.transport, {
      facts: new Map([...this.#facts, ...Object.entries(facts)]),
      tools: new Map([...this.#tools, ...Object.entries(tools)]),
    });
  }
}

/** A silent replacement could run one request's closure for another request's customer. */
function register(table: Map<string, HostFunction>, name: string, added: HostFunction): void {
  // Calling one runs none of its body, which would be reported as a success.
  if (added.constructor.name.endsWith("GeneratorFunction")) throw new TypeError(`"${name}" cannot be a generator.`);
  if ((table.get(name) ?? added) !== added) throw new Error(`Another function is registered as "${name}".`);
  table.set(name, added);
}

/** Only a role that reads is told the thread. An agent can claim nothing, so it waits on. */
function endsWait(action: Action): boolean {
  const awaitsClaim = action.status === "approved" && action.hosted === true && action.thread !== undefined;
  return isFinal(action) || action.dry_run === true || awaitsClaim;
}
