export type Json = null | boolean | number | string | Json[] | { [name: string]: Json };

const FINAL = ["succeeded", "failed", "denied", "rejected", "expired", "cancelled"] as const;

export type Status = "proposed" | "pending" | "approved" | "executing" | "unknown" | (typeof FINAL)[number];

interface Money {
  minor: number;
  currency: string;
}

/** One call of a tool, with the field names of the HTTP API. Give a model only {@link forModel} of it. */
export interface Action {
  id: string;
  run: string;
  tool: string;
  effect: "read" | "draft" | "reversible" | "irreversible";
  status: Status;
  /** The status in words, for the model. */
  message: string;
  /** What an approval is bound to. */
  hash: string;
  policy: string;
  created_at: string;
  decided_by: string | null;
  arguments?: Json;
  result?: Json;
  reason?: { code: string; message: string; rule?: string };
  amount?: Money;
  approval?: {
    by: "person" | "subject";
    role: string;
    count: number;
    given: number;
    expires_at: string;
    escalated_by?: string[];
  };
  exception?: string;
  note?: string;
  repeat?: boolean;
  dry_run?: boolean;
  mock?: boolean;
  needs_person?: boolean;
  /** Its backend is a `client`: the application runs the function. */
  hosted?: boolean;

  // Only a role that reads gets the rest.
  subject?: string | null;
  thread?: string;
  summary?: string;
  shown?: { label: string; value: Json; from_model?: boolean }[];
  request?: { method: string; path: string; body?: Json };
  facts?: Record<string, Json>;
  approved_by?: string[];
  attempts?: number;
  related?: { id: string; tool: string; status: Status; amount?: Money; updated_at: string }[];
  updated_at?: string;
}

/** What a model may know of an action. */
export interface ModelView {
  /** The action's id. */
  action: string;
  status: Status;
  message: string;
  /** Why it was denied or has failed. */
  code?: string;
  /** From whoever rejected or resolved it. */
  note?: string;
  result?: Json;
}

/** A tool's definition in each format. */
export interface ToolDefinitions {
  openai: { type: "function"; function: { name: string; description: string; parameters: Record<string, Json> } };
  anthropic: { name: string; description: string; input_schema: Record<string, Json> };
  mcp: { name: string; description?: string; inputSchema: Record<string, Json> };
}

export type ToolFormat = keyof ToolDefinitions;

export function isFinal(action: Pick<Action, "status">): boolean {
  return FINAL.some((status) => status === action.status);
}

/** Picks fields by name, so that none which the gateway adds later reaches a model. */
export function forModel({ id, status, message, reason, note, result }: Action): ModelView {
  return {
    action: id,
    status,
    message,
    ...(reason && { code: reason.code }),
    ...(note !== undefined && { note }),
    ...(result !== undefined && { result }),
  };
}
