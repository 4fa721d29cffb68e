// Puts the tools of a Vercel AI SDK agent under the guard. It imports only types from `ai`.
//
// The SDK's approval hook proposes a call, and a pending action pauses the agent. The action's id travels in the
// approval request, so the messages are all that a process needs to go on, and nothing is proposed twice.

import type { ModelMessage, Tool, ToolApprovalRequest, ToolApprovalStatus, ToolModelMessage, ToolSet } from "ai";

import { forModel, type Action, type ModelView } from "./action.js";
import { CheckreinError } from "./errors.js";
import type { HostFunction, Step } from "./host.js";
import type { Run } from "./run.js";
import { runPath } from "./transport.js";

const REASON = "Waiting for the approval of ";
const NEVER_SENT = ["denied", "rejected", "expired", "cancelled"];
const POLL_SECONDS = 5;

export interface GuardToolsOptions {
  /** Fact functions for this agent alone, besides the registered ones. */
  facts?: Record<string, HostFunction>;
  /** Called when an action begins to wait for a person. */
  onPending?: (action: Action) => unknown;
}

interface ToolCall {
  toolCall: { toolCallId: string; toolName: string; input: unknown };
  messages: ModelMessage[];
}

export interface GuardedTools<Tools extends ToolSet> {
  /** Spread these into the settings of `ToolLoopAgent`, `generateText` or `streamText`. */
  settings: {
    tools: { [Name in keyof Tools]: Tool };
    toolApproval: (call: ToolCall) => Promise<ToolApprovalStatus>;
  };
  /** The ids of the actions that the agent has paused for. */
  pending(messages: readonly ModelMessage[]): string[];
  /** Waits until each of them is decided, and gives the message with which the agent goes on. */
  decisions(messages: readonly ModelMessage[], options?: { signal?: AbortSignal }): Promise<ToolModelMessage>;
}

/** Guards each tool that has an `execute`, under its name, in `run`. */
export function guardTools<Tools extends ToolSet>(
  run: Run,
  tools: Tools,
  { facts, onPending }: GuardToolsOptions = {},
): GuardedTools<Tools> {
  const { client } = run;
  /** From the approval hook to `execute`, by the id of the tool call. */
  const proposed = new Map<string, Step>();

  async function stepOf({ toolCall, messages }: ToolCall): Promise<Step> {
    const id = resumedAction(messages, toolCall.toolCallId);
    if (id) return { action: await ownAction(run, id) };
    return run.within(() => client.host(facts).propose(run.id, toolCall.toolName, toolCall.input as object));
  }

  async function toolApproval(call: ToolCall): Promise<ToolApprovalStatus> {
    const { toolCallId, toolName } = call.toolCall;
    if (!tools[toolName]?.execute || resumedAction(call.messages, toolCallId)) return "not-applicable";
    const step = await stepOf(call);
    if (step.action.status !== "pending") {
      proposed.set(toolCallId, step);
      return "not-applicable";
    }
    await onPending?.(step.action);
    return { type: "user-approval", reason: REASON + step.action.id };
  }

  function guarded(toolName: string, plain: Tool): Tool {
    if (!plain.execute) return plain;
    const execute: Tool["execute"] = async (input: unknown, options): Promise<ModelView> => {
      const { toolCallId, messages, abortSignal } = options;
      const early = proposed.get(toolCallId);
      proposed.delete(toolCallId);
      const step = early ?? (await stepOf({ toolCall: { toolCallId, toolName, input }, messages }));
      const host = client.host(facts, { [toolName]: (args) => lastValue(plain.execute?.(args, options)) });
      return forModel(await run.within(() => host.finish(step, abortSignal)));
    };
    // The output is now the action, which the tool's own schema and conversion do not fit.
    return { ...plain, execute, outputSchema: undefined, toModelOutput: undefined };
  }

  const wrapped = Object.entries(tools).map(([name, plain]) => [name, guarded(name, plain)]);
  return {
    settings: { tools: Object.fromEntries(wrapped) as Record<keyof Tools, Tool>, toolApproval },
    pending: (messages) => unanswered(messages).map(({ actionId }) => actionId),
    async decisions(messages, { signal } = {}) {
      const responses = unanswered(messages).map(async ({ approvalId, actionId }) => {
        let action = await ownAction(run, actionId);
        while (action.status === "pending") action = await client.transport.poll(actionId, POLL_SECONDS, signal);
        const approved = !NEVER_SENT.includes(action.status);
        const reason = approved ? undefined : JSON.stringify(forModel(action));
        return { type: "tool-approval-response", approvalId, approved, reason } as const;
      });
      return { role: "tool", content: await Promise.all(responses) };
    },
  };
}

/** Messages may have come from a browser, so an id in them is believed only within the run's thread. */
async function ownAction({ id: runId, client }: Run, id: string): Promise<Action> {
  const action = await client.transport.poll(id, 0);
  if (action.run === runId) return action;
  const { thread } = await client.transport.get<{ thread: string }>(runPath(runId));
  if (action.thread !== thread) throw new CheckreinError(0, "not_found", "The action is not of this run's thread.");
  return action;
}

function requests(messages: readonly ModelMessage[]): (ToolApprovalRequest & { actionId: string })[] {
  return messages
    .flatMap(({ role, content }) => (role === "assistant" && typeof content !== "string" ? content : []))
    .filter((part) => part.type === "tool-approval-request")
    .flatMap((part) =>
      part.reason?.startsWith(REASON) ? { ...part, actionId: part.reason.slice(REASON.length) } : [],
    );
}

function answeredIds(messages: readonly ModelMessage[]): string[] {
  return messages
    .flatMap(({ role, content }) => (role === "tool" ? content : []))
    .flatMap((part) => (part.type === "tool-approval-response" ? part.approvalId : []));
}

function unanswered(messages: readonly ModelMessage[]) {
  const answered = answeredIds(messages);
  return requests(messages).filter(({ approvalId }) => !answered.includes(approvalId));
}

/** Only the last message counts, as in the SDK: some providers use a tool call's id again in later turns. */
function resumedAction(messages: readonly ModelMessage[], toolCallId: string): string | undefined {
  const answered = answeredIds(messages.slice(-1));
  return requests(messages).find((each) => each.toolCallId === toolCallId && answered.includes(each.approvalId))
    ?.actionId;
}

/** A tool may be a generator, which does its work only as it is read. Its last value is its result. */
async function lastValue(output: unknown): Promise<unknown> {
  if (typeof output !== "object" || output === null || !(Symbol.asyncIterator in output)) return output;
  let last: unknown;
  for await (last of output as AsyncIterable<unknown>);
  return last;
}
