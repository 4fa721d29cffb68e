import { AsyncLocalStorage } from "node:async_hooks";

import type { Action, ToolDefinitions, ToolFormat } from "./action.js";
import type { Checkrein } from "./client.js";
import type { MessageCheck, ReplyCheck } from "./guards.js";
import { runPath } from "./transport.js";

export interface ProposeOptions {
  /** Decide the call, but queue and send nothing. */
  dryRun?: boolean;
}

const current = new AsyncLocalStorage<Run>();

/** The run of the enclosing {@link Run.within}, or of the action whose function is running. */
export function currentRun(): Run | undefined {
  return current.getStore();
}

/** One task, or one turn of a chat. Its methods use the application's key. */
export class Run {
  readonly id: string;
  readonly #client: Checkrein;
  readonly #token: string | undefined;

  /** @internal */
  constructor(client: Checkrein, id: string, token?: string) {
    this.id = id;
    this.#client = client;
    this.#token = token;
  }

  /** The credential for an agent in another process. The gateway gives it out only when the run starts. */
  get token(): string {
    if (this.#token === undefined) throw new Error("Only the run that `startRun` returned has the token.");
    return this.#token;
  }

  /** @internal */
  get client(): Checkrein {
    return this.#client;
  }

  /** Makes this the run of every guarded function that `work` calls, however asynchronously. */
  within<T>(work: () => T): T {
    return current.run(this, work);
  }

  tools<Format extends ToolFormat = "openai">(format?: Format): Promise<ToolDefinitions[Format][]> {
    return this.#client.tools(format);
  }

  /**
   * Asks for a call, with the facts of the registered functions. A hosted write is left for `resume`.
   * A hosted read is run now, because its only claim comes with the answer.
   */
  propose(tool: string, args: object = {}, { dryRun }: ProposeOptions = {}): Promise<Action> {
    return this.within(async () => {
      const host = this.#client.host();
      const step = await host.propose(this.id, tool, args, dryRun);
      return step.claim ? host.finish(step) : step.action;
    });
  }

  /** Screens what the customer wrote. Give it to the model only if the verdict is `pass`. */
  checkMessage(text: string): Promise<MessageCheck> {
    return this.#client.transport.post("/v1/guard/message", { run: this.id, text });
  }

  /** Checks what the model wrote. Show the customer the answer's `text`, whatever the verdict. */
  checkReply(text: string): Promise<ReplyCheck> {
    return this.#client.transport.post("/v1/guard/reply", { run: this.id, text });
  }

  /** Gives the run's thread to a person, and mutes its agent until {@link handBack}. */
  async handOff(): Promise<void> {
    await this.#client.transport.post(`${runPath(this.id)}/hand-off`);
  }

  async handBack(): Promise<void> {
    await this.#client.transport.post(`${runPath(this.id)}/hand-back`);
  }

  /** Takes no more calls. Actions that wait can still be approved. */
  async finish(): Promise<void> {
    await this.#client.transport.post(`${runPath(this.id)}/finish`);
  }

  /** Takes no more calls, and ends the actions that were not sent. */
  async cancel(): Promise<void> {
    await this.#client.transport.post(`${runPath(this.id)}/cancel`);
  }
}
